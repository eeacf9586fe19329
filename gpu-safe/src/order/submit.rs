//! The one way to put a command on a stream. The [module's page](super) describes the protocol.

use std::sync::Arc;

use smallvec::SmallVec;

use super::command::Command;
use super::{Epoch, Marker, Timeline, Use};
use crate::backend::{Attach, EventKind};
use crate::error::Result;
use crate::logging::DeferLogging;
use crate::trace;

/// A launch's longest tuple of arguments. A command with no more uses than this allocates nothing.
const INLINE_USES: usize = 24;

/// What a command's `enqueue` closure does, which decides the locks that it runs under.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// It makes driver calls that don't wait for the device, and calls nothing of `order`: a
    /// launch, a fill, a copy on the device. It may run with the submit lock held exclusively.
    Direct,
    /// As `Direct`, and it runs with the submit lock held exclusively whenever that is free: a
    /// graph launch.
    PreferExclusive,
    /// It may block, and may call `order` but submits no command with uses: a copy of pageable
    /// memory, a collective.
    MayBlock,
    /// As `MayBlock`, and it may submit any command: a loan, whose closure is the user's.
    Nesting,
    /// As `MayBlock`, and it returns only when it, and so all work before it, is complete: a
    /// blocking transfer. After an error too, nothing is still running when `submit` returns.
    Complete,
    /// As `MayBlock`, and if it succeeds its uses stay claimed as a map. Conflicting commands are
    /// then refused until a command of mode `Unmap`, or [`Use::end_map`].
    Map,
    /// As `MayBlock`, for the command that ends a map with the same uses. The map ends even if it
    /// fails.
    Unmap,
}

/// What a command's `enqueue` closure is given.
pub(crate) struct Enqueue<'a> {
    /// To be passed to the *last* driver command that it enqueues, or ignored.
    pub(crate) event: Attach<'a>,
    /// No other call on the stream can overlap with this one.
    pub(crate) is_exclusive: bool,
}

impl Timeline {
    /// Runs `enqueue`, which puts work on this stream, after all work that conflicts with `uses`.
    /// The caller holds the `Stream`, and keeps the memory of `uses` alive for the call.
    #[inline(always)]
    pub(crate) fn submit<'a, R>(
        self: &Arc<Self>,
        uses: impl Iterator<Item = Use<'a>> + Clone,
        mode: Mode,
        enqueue: impl FnOnce(Enqueue<'_>) -> Result<R>,
    ) -> Result<R> {
        // The logger is the user's code, which must not run with the submit lock held exclusively.
        let direct = matches!(mode, Mode::Direct | Mode::PreferExclusive).then(DeferLogging::new);
        if direct.is_some()
            && let Some(_exclusive) = self.submit_lock.try_lock_exclusive()
        {
            let epoch = self.epoch();
            if uses.clone().all(|used| used.try_log(self, epoch)) {
                let result = enqueue(Enqueue {
                    event: None,
                    is_exclusive: true,
                });
                self.trace_uses(epoch, uses);
                return result;
            }
        }
        self.submit_marked(uses, mode, None, enqueue)
            .map(|(value, _)| value)
    }

    /// If a trace is running, tells it that the stream's latest command made `uses` in `epoch`.
    #[inline(always)]
    pub(super) fn trace_uses<'a>(&self, epoch: Epoch, uses: impl Iterator<Item = Use<'a>>) {
        if trace::is_on() {
            self.note_in_trace(epoch, uses);
        }
    }

    #[cold]
    #[inline(never)]
    fn note_in_trace<'a>(&self, epoch: Epoch, uses: impl Iterator<Item = Use<'a>>) {
        if let Some(command) = self.track.latest_is_in(epoch) {
            for used in uses {
                (used.history.usage).note(self.id(), used.range(), used.write, &command);
            }
        }
    }

    /// As [`submit`](Self::submit) without its shortcut, and with a marker of the kind `wanted`
    /// right after the work. The marker is `None` if the driver failed to record it; whoever needs
    /// one later tries again.
    #[inline(never)]
    pub(crate) fn submit_marked<'a, R>(
        self: &Arc<Self>,
        uses: impl Iterator<Item = Use<'a>>,
        mode: Mode,
        wanted: Option<EventKind>,
        enqueue: impl FnOnce(Enqueue<'_>) -> Result<R>,
    ) -> Result<(R, Option<Arc<Marker>>)> {
        let mut uses: SmallVec<[Use<'_>; INLINE_USES]> = uses.collect();
        let mut command = Command::begin(self, &mut uses, mode, wanted)?;
        let result = enqueue(command.enqueue());
        let marker = command.finish(result.is_ok());
        result.map(|value| (value, marker))
    }

    /// As [`submit`](Self::submit) in the mode `MayBlock`, for a library that may still enqueue its
    /// work after a failure. `enqueue` then sets `is_reserved`, and the uses stay claimed as in the
    /// mode `Map`, with no other command between.
    #[allow(dead_code, reason = "only the feature `nccl` calls it")]
    pub(crate) fn submit_or_reserve<'a>(
        self: &Arc<Self>,
        uses: impl Iterator<Item = Use<'a>>,
        is_reserved: &mut bool,
        enqueue: impl FnOnce(&mut bool) -> Result<()>,
    ) -> Result<()> {
        let mut uses: SmallVec<[Use<'_>; INLINE_USES]> = uses.collect();
        let command = Command::begin(self, &mut uses, Mode::MayBlock, None)?;
        let result = enqueue(is_reserved);
        if *is_reserved {
            command.finish_as_map();
        } else {
            command.finish(result.is_ok());
        }
        result
    }
}
