//! Putting the events that time a command on its stream. A failure costs only the times.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::clock::Stamp;
use crate::backend::{Attach, DriverEvent, DriverStream, Edge, EventKind, EventSlot};
use crate::error::Result;

/// A command that the host begins this soon after the last one takes that one's end for its start,
/// which halves the events of a run of launches. No other library's launch fits in between.
const MAX_GAP: Duration = Duration::from_micros(2);

pub(super) struct Timing {
    pub(super) start: Stamp,
    pub(super) end: Stamp,
    /// `start` is the end of the command before, which may be long past: the thread can be held up
    /// between recording that and reading the host's clock.
    pub(super) shares_start: bool,
    /// Its stream, if the driver may hold the command back until that is flushed.
    unflushed: Option<Weak<DriverStream>>,
}

/// The end of a stream's latest command, and when the host had enqueued it.
pub(super) struct LatestEnd(Weak<DriverEvent>, Instant);

impl Timing {
    pub(super) fn unflushed_stream(&self) -> Option<Arc<DriverStream>> {
        self.unflushed.as_ref()?.upgrade()
    }

    pub(super) fn as_latest_end(&self, enqueued: Instant) -> LatestEnd {
        LatestEnd(Arc::downgrade(&self.end.0), enqueued)
    }
}

impl LatestEnd {
    /// The start of a command that the host begins to enqueue `now`, if this can stand for it.
    pub(super) fn as_start(&self, now: Instant) -> Option<Stamp> {
        let event = self.0.upgrade().filter(|_| now - self.1 < MAX_GAP)?;
        Some(Stamp(event, Edge::End))
    }
}

/// For one command of a driver that attaches events.
pub(super) fn with_own_event<R>(
    stream: &Arc<DriverStream>,
    event: Attach<'_>,
    enqueue: impl FnOnce(Attach<'_>) -> Result<R>,
) -> (Result<R>, Option<Timing>) {
    // A flush costs several launches. But the trace can't use another library's stream later.
    let unflushed = (event.is_none() && stream.is_owned()).then(|| Arc::downgrade(stream));
    let mut own = match unflushed {
        Some(_) => EventSlot::only_for_times(),
        None => EventSlot::default(),
    };
    let (result, event) = match event {
        Some(slot) => (enqueue(Some(slot)), stream.share_event(slot)),
        None => (
            enqueue(Some(&mut own)),
            stream.take_event(&mut own, EventKind::Trace),
        ),
    };
    let timing = event.map(Arc::new).map(|event| Timing {
        start: Stamp(event.clone(), Edge::Start),
        end: Stamp(event, Edge::End),
        shares_start: false,
        unflushed,
    });
    (result, timing)
}

/// Records an event after the work, and one before it unless there is a `start`.
pub(super) fn between_events<R>(
    stream: &DriverStream,
    start: Option<Stamp>,
    enqueue: impl FnOnce() -> Result<R>,
) -> (Result<R>, Option<Timing>) {
    let stamp = || {
        let event = stream.record(EventKind::Trace).ok()?;
        Some(Stamp(Arc::new(event), Edge::End))
    };
    let shares_start = start.is_some();
    let (start, result) = (start.or_else(stamp), enqueue());
    let timing = start.filter(|_| result.is_ok()).and_then(|start| {
        Some(Timing {
            start,
            end: stamp()?,
            shares_start,
            unflushed: None,
        })
    });
    (result, timing)
}
