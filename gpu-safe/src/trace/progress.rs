//! Finding out which of a stream's commands may be asked for their times, in few calls of the
//! driver. Each call competes with the program's launches for the driver's lock.

use std::collections::VecDeque;
use std::time::Instant;

use super::track::Command;
use crate::error::Result;

/// When the host began to enqueue the latest command whose times are known to be readable.
#[derive(Clone, Copy)]
pub(super) struct Progress(Option<Instant>);

impl Progress {
    /// Bisects one stream's `commands`. Those of different threads can be out of order there, so
    /// only the driver's answers count, and not the position at which the search ends.
    pub(super) fn of(commands: &VecDeque<Command>) -> Self {
        let mut latest = None;
        commands.partition_point(|command| {
            let is_readable = ask_driver(command).unwrap_or(false);
            latest = latest.max(is_readable.then_some(command.enqueued[0]));
            is_readable
        });
        Self(latest)
    }

    /// A stream runs its commands in order, so this asks the driver only about one that may be later.
    pub(super) fn may_read_times(self, command: &Command) -> Result<bool> {
        Ok(Some(command.enqueued[1]) < self.0 || ask_driver(command)?)
    }
}

fn ask_driver(command: &Command) -> Result<bool> {
    (command.timing.as_ref()).map_or(Ok(false), |timing| timing.end.0.may_read_times())
}
