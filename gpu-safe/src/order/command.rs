//! A command on its way through the four steps of the protocol.

use std::cell::Cell;
use std::sync::Arc;

use super::claims::Holder;
use super::history::{Dependencies, keep_latest_of_each_stream};
use super::submit_lock::{ExclusiveGuard, SharedGuard};
use super::{Enqueue, Epoch, Marker, Mode, Timeline, Use};
use crate::backend::{EventKind, EventSlot};
use crate::error::{Result, log_failure};
use crate::sync::thread_local;
use crate::trace::{self, Causes};

thread_local! {
    /// How many commands of [`Mode::Nesting`] this thread is inside.
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro takes no `const` block")]
    static NESTING_DEPTH: Cell<usize> = Cell::new(0);
}

/// Whether this thread is inside a command of [`Mode::Nesting`].
pub(super) fn is_nested() -> bool {
    NESTING_DEPTH.with(Cell::get) > 0
}

/// Dropping it is step 4, so that step is also taken when the enqueue panics.
pub(super) struct Command<'a> {
    timeline: &'a Arc<Timeline>,
    /// The uses that are claimed, sorted by history.
    claimed: &'a [Use<'a>],
    holder: Holder,
    mode: Mode,
    stage: Stage,
    guard: Option<Guard<'a>>,
    /// The kind of marker that should follow the command.
    wanted: Option<EventKind>,
    /// The epoch that was closed just before the enqueue, for the command's own event or its
    /// completion to stand for.
    closed: Option<Epoch>,
    event: EventSlot,
}

#[derive(Clone, Copy)]
enum Stage {
    /// Nothing may be logged: the stream is not yet ordered after the work that the uses conflict
    /// with.
    Claiming,
    /// The enqueue has begun.
    Ordered,
    /// The enqueue succeeded, and the work is complete when this epoch is.
    Enqueued(Epoch),
}

#[expect(dead_code, reason = "the guards are held for their drops")]
enum Guard<'a> {
    Shared(SharedGuard<'a>),
    Exclusive(ExclusiveGuard<'a>),
}

fn by_history<'a>(uses: &'a [Use<'a>]) -> impl Iterator<Item = &'a [Use<'a>]> {
    uses.chunk_by(|a, b| std::ptr::eq(a.history, b.history))
}

impl<'a> Command<'a> {
    /// Steps 1 and 2. It returns with the submit lock held.
    pub(super) fn begin<'h: 'a>(
        timeline: &'a Arc<Timeline>,
        uses: &'a mut [Use<'h>],
        mode: Mode,
        wanted: Option<EventKind>,
    ) -> Result<Self> {
        // All commands claim in one order, so that two can't keep making each other start again.
        uses.sort_unstable_by_key(|used| std::ptr::from_ref(used.history));
        let holder = Holder::Command {
            id: uses.as_ptr().addr(),
            nests: mode == Mode::Nesting,
        };
        let mut command = Self {
            timeline,
            claimed: &[],
            holder,
            mode,
            stage: Stage::Claiming,
            guard: None,
            wanted,
            closed: None,
            event: EventSlot::default(),
        };
        let Dependencies {
            mut work,
            wants_event,
        } = command.claim(uses)?;
        keep_latest_of_each_stream(&mut work);
        let mut causes = Causes::default();
        if !work.is_empty() && trace::is_on() {
            command.explain_waits(&work, &mut causes);
        }
        work.iter().try_for_each(|(other, epoch)| {
            timeline.order_after_conflict(other, *epoch, &mut causes)
        })?;

        if wants_event && mode != Mode::Complete {
            command.wanted.get_or_insert(EventKind::Order);
        }
        command.lock();
        command.stage = Stage::Ordered;
        if mode == Mode::Nesting {
            NESTING_DEPTH.with(|depth| depth.set(depth.get() + 1));
        }
        Ok(command)
    }

    /// Claims all of `uses`. Before it waits for another command, it releases those that it has.
    fn claim(&mut self, uses: &'a [Use<'a>]) -> Result<Dependencies> {
        let is_nested = is_nested();
        'again: loop {
            let mut found = Dependencies::default();
            for group in by_history(uses) {
                let history = group[0].history;
                if self.mode == Mode::Unmap {
                    history.claim_from_map(group, self.holder, self.timeline, &mut found);
                } else if !history.try_claim(
                    group,
                    self.holder,
                    is_nested,
                    self.timeline,
                    &mut found,
                )? {
                    self.release(None, false);
                    history.wait_for_claims(group, is_nested, self.timeline);
                    continue 'again;
                }
                self.claimed = &uses[..self.claimed.len() + group.len()];
            }
            return Ok(found);
        }
    }

    /// Finds out for the trace why the command must wait for `work`.
    #[cold]
    fn explain_waits(&self, work: &[(Arc<Timeline>, Epoch)], causes: &mut Causes) {
        // The shortcut tells the trace of a use only after logging it, but before it unlocks.
        for (other, _) in work {
            drop(other.submit_lock.lock_shared());
        }
        for used in self.claimed {
            used.explain_conflicts(self.timeline, causes);
        }
    }

    fn lock(&mut self) {
        let (timeline, lock) = (self.timeline, &self.timeline.submit_lock);
        let shared = lock.lock_shared();
        // An event or a wait that comes with the command says nothing of work that other threads
        // enqueue after it. So it can only stand for an epoch that was closed before.
        if self.mode == Mode::Complete
            || self.wanted.is_some() && timeline.backend().attaches_events()
        {
            self.closed = Some(timeline.close_epoch(&shared));
        }
        self.guard = Some(if self.mode == Mode::PreferExclusive {
            drop(shared);
            lock.try_lock_exclusive()
                .map_or_else(|| Guard::Shared(lock.lock_shared()), Guard::Exclusive)
        } else {
            Guard::Shared(shared)
        });
    }

    /// What step 3 is given.
    pub(super) fn enqueue(&mut self) -> Enqueue<'_> {
        Enqueue {
            event: self.wanted.and(self.closed).map(|_| &mut self.event),
            is_exclusive: matches!(self.guard, Some(Guard::Exclusive(_))),
        }
    }

    /// Step 4, and then the marker if one is wanted.
    pub(super) fn finish(mut self, succeeded: bool) -> Option<Arc<Marker>> {
        self.guard = None;
        let (timeline, wanted) = (self.timeline, self.wanted);
        let attached = wanted
            .zip(self.closed)
            .and_then(|(kind, closed)| timeline.adopt_event(&mut self.event, kind, closed));
        let completed = self.closed.filter(|_| self.mode == Mode::Complete);
        if !succeeded {
            if completed.is_some() {
                timeline.wait_after_error();
            }
            return None;
        }
        let covering = completed.or(attached.as_ref().map(|marker| marker.epoch()));
        self.stage = Stage::Enqueued(covering.unwrap_or_else(|| timeline.epoch()));
        drop(self);

        // These may drop what finished work kept alive, which no other command should have to wait
        // for.
        if let Some(epoch) = completed {
            timeline.advance(epoch);
        }
        if attached.is_some() {
            timeline.poll_if_due();
            return attached;
        }
        let marked = timeline.mark(wanted?);
        marked
            .map_err(|error| log_failure::<()>("record an event", Err(error)))
            .ok()
    }

    /// Step 4, after which the uses stay claimed as a map's do.
    pub(super) fn finish_as_map(mut self) {
        (self.mode, self.stage) = (Mode::Map, Stage::Enqueued(self.timeline.epoch()));
    }

    fn release(&mut self, epoch: Option<Epoch>, leaves_map: bool) {
        let enqueued = epoch.map(|epoch| (self.timeline, epoch));
        if let Some(epoch) = epoch {
            (self.timeline).trace_uses(epoch, self.claimed.iter().copied());
        }
        for group in by_history(std::mem::take(&mut self.claimed)) {
            group[0]
                .history
                .release(group, self.holder, enqueued, leaves_map);
        }
    }
}

impl Drop for Command<'_> {
    fn drop(&mut self) {
        match self.stage {
            Stage::Claiming => return self.release(None, false),
            Stage::Ordered => self.release(Some(self.timeline.epoch()), false),
            Stage::Enqueued(epoch) => self.release(Some(epoch), self.mode == Mode::Map),
        }
        if self.mode == Mode::Nesting {
            NESTING_DEPTH.with(|depth| depth.set(depth.get() - 1));
        }
    }
}
