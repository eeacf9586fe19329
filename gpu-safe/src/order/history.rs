//! One allocation's side of the protocol: its claims, and the log of its uses.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use super::claims::{Claims, Holder};
use super::eager_events::EagerEvents;
use super::last_use::LastUse;
use super::use_log::UseLog;
use super::{Deferral, Epoch, Timeline};
use crate::error::{Result, log_failure};
use crate::sync::{
    self, AtomicBool, AtomicU64, AtomicUsize, Condvar, Mutex, MutexGuard, Ordering, lock,
};
use crate::trace::{self, Causes, Usage};

const NO_USER: u64 = 0;
const MANY_USERS: u64 = u64::MAX;

/// The fields are described on the [module's page](super).
#[derive(Default)]
pub(crate) struct History {
    last_use: LastUse,
    map_count: AtomicUsize,
    /// Set by the first deferral that claims it.
    was_deferred: AtomicBool,
    written: AtomicBool,
    /// The id of the only timeline that has ever been in the log; or [`NO_USER`] or [`MANY_USERS`].
    sole_user: AtomicU64,
    state: Mutex<State>,
    claim_released: Condvar,
    pub(crate) usage: Usage,
}

#[derive(Default)]
struct State {
    /// A context lists each timeline until its work is complete and all that it kept has been
    /// released. So dropping the last reference to one here, under the lock, releases no such
    /// value.
    log: UseLog<Arc<Timeline>>,
    claims: Claims,
    /// The threads that are asleep on `claim_released`.
    sleepers: u32,
    events: EagerEvents,
}

/// A read or write of a byte range, which is not empty, of an allocation.
#[derive(Clone, Copy)]
pub(crate) struct Use<'a> {
    pub(crate) history: &'a History,
    pub(crate) start: usize,
    /// `usize::MAX` stands for the end of the allocation.
    pub(crate) end: usize,
    pub(crate) write: bool,
}

/// What step 1 of the protocol finds out for the later ones.
#[derive(Default)]
pub(super) struct Dependencies {
    /// Work of other streams that the command must wait for.
    pub(super) work: Vec<(Arc<Timeline>, Epoch)>,
    /// Some of the memory is likely to go to another stream next.
    pub(super) wants_event: bool,
}

impl Dependencies {
    /// Adds the work that `used` conflicts with, and tells whether there was any.
    fn add_conflicts(&mut self, state: &mut State, timeline: &Timeline, used: Use<'_>) -> bool {
        let known = self.work.len();
        state.for_each_conflict(timeline, used, |other, epoch| {
            self.work.push((other.clone(), epoch));
        });
        self.work.len() > known
    }
}

impl State {
    /// Visits the work that `timeline` must wait for before `used`, and has not waited for yet.
    #[inline]
    fn for_each_conflict(
        &mut self,
        timeline: &Timeline,
        used: Use<'_>,
        visit: impl FnMut(&Arc<Timeline>, Epoch),
    ) {
        let is_ordered = |other: &Arc<Timeline>, epoch| timeline.is_ordered_after(other, epoch);
        let range = used.as_ordered_by(timeline).range();
        self.log
            .for_each_conflict(timeline.id(), &range, used.write, is_ordered, visit);
    }
}

impl<'a> Use<'a> {
    /// A use of all of an allocation.
    pub(crate) fn whole(history: &'a History, write: bool) -> Self {
        Self {
            history,
            start: 0,
            end: usize::MAX,
            write,
        }
    }

    #[inline]
    pub(super) fn range(self) -> Range<usize> {
        self.start..self.end
    }

    /// The use that stands for this one in finding the commands that it must follow.
    #[inline]
    pub(super) fn as_ordered_by(self, timeline: &Timeline) -> Self {
        match timeline.orders_whole_allocations {
            true => Self::whole(self.history, self.write),
            false => self,
        }
    }

    /// Adds to `causes` the bytes on which this use conflicts with work that `timeline` must wait for.
    pub(super) fn explain_conflicts(self, timeline: &Timeline, causes: &mut Causes) {
        lock(&self.history.state).for_each_conflict(timeline, self, |other, epoch| {
            (self.history.usage).explain((other.id(), epoch), self.range(), self.write, causes);
        });
    }

    /// The shortcut's step: logs this use, unless it needs a wait or an event, or meets a claim.
    /// The caller holds the timeline's submit lock exclusively, and `epoch` is the open one.
    #[inline]
    pub(super) fn try_log(self, timeline: &Arc<Timeline>, epoch: Epoch) -> bool {
        self.history
            .last_use
            .covers(timeline.id(), epoch, self.range(), self.write)
            || self
                .history
                .try_log(self.range(), self.write, timeline, epoch)
    }

    /// `is_ordered` says that the stream follows every logged use that this one, [as it is
    /// ordered](Self::as_ordered_by), conflicts with.
    #[inline]
    fn log(self, state: &mut State, timeline: &Arc<Timeline>, epoch: Epoch, is_ordered: bool) {
        state.log.insert(timeline, epoch, self.range(), self.write);
        self.history.add_user(timeline);
        if self.write {
            self.history.written.store(true, Ordering::Relaxed);
        }
        // The shortcut looks at no claim when the last use covers it, and it reads that with no mutex.
        let last_use = &self.history.last_use;
        if !is_ordered
            || state.events.left > 0
            || state.claims.conflict_with(self.as_ordered_by(timeline))
        {
            last_use.clear();
        } else {
            last_use.set(timeline.id(), epoch, self.range(), self.write);
        }
    }

    /// Fails as submitting it would, if it conflicts with a map now. A call of several commands
    /// asks this first, so that it is not refused halfway.
    #[inline]
    pub(crate) fn ensure_unmapped(self) -> Result<()> {
        match self.history.map_count() {
            0 => Ok(()),
            _ => lock(&self.history.state).claims.ensure_unmapped(self),
        }
    }

    /// As [`ensure_unmapped`](Self::ensure_unmapped), for deferred work.
    #[inline]
    pub(crate) fn ensure_not_deferred(self) -> Result<()> {
        if !self.history.was_deferred.load(Ordering::Relaxed) {
            return Ok(());
        }
        lock(&self.history.state).claims.ensure_not_deferred(self)
    }

    /// Ends a map of this use that needs no command to end it. See [`Mode::Map`](super::Mode::Map).
    pub(crate) fn end_map(self) {
        let mut state = lock(&self.history.state);
        state.claims.remove(self, Holder::Map);
        self.history.count_maps(&state);
    }
}

/// The steps of the protocol. Each takes those of a command's uses that are of this history.
impl History {
    /// The rest of [`Use::try_log`]. It takes the use in parts, so that its caller can keep them in
    /// registers.
    fn try_log(
        &self,
        range: Range<usize>,
        write: bool,
        timeline: &Arc<Timeline>,
        epoch: Epoch,
    ) -> bool {
        let used = Use {
            history: self,
            start: range.start,
            end: range.end,
            write,
        };
        let mut state = lock(&self.state);
        if state.events.left > 0 || state.claims.conflict_with(used.as_ordered_by(timeline)) {
            return false;
        }
        let mut is_ordered = true;
        state.for_each_conflict(timeline, used, |_, _| is_ordered = false);
        if is_ordered {
            used.log(&mut state, timeline, epoch, true);
        }
        is_ordered
    }

    /// Step 1: claims all of `uses` and adds to `found`, or else gives false and changes nothing.
    pub(super) fn try_claim(
        &self,
        uses: &[Use<'_>],
        holder: Holder,
        is_nested: bool,
        timeline: &Arc<Timeline>,
        found: &mut Dependencies,
    ) -> Result<bool> {
        let mut state = lock(&self.state);
        if state.claims.must_wait(uses, is_nested, timeline)? {
            return Ok(false);
        }
        self.last_use.clear();
        for used in uses {
            state.claims.add(*used, holder);
            let must_wait = found.add_conflicts(&mut state, timeline, *used);
            found.wants_event |= state.events.take(must_wait);
        }
        Ok(true)
    }

    /// Step 1 of a map that no stream takes part in: claims `used` as a map, and gives the work that it
    /// conflicts with. `None` if it must first wait for another command to be submitted.
    pub(super) fn try_claim_for_host(
        &self,
        used: Use<'_>,
        is_nested: bool,
        timeline: &Timeline,
    ) -> Result<Option<Dependencies>> {
        let mut state = lock(&self.state);
        if state.claims.must_wait(&[used], is_nested, timeline)? {
            return Ok(None);
        }
        self.last_use.clear();
        state.claims.add(used, Holder::Map);
        self.count_maps(&state);
        self.written.fetch_or(used.write, Ordering::Relaxed);
        let mut found = Dependencies::default();
        let note = |other: &Arc<Timeline>, epoch| found.work.push((other.clone(), epoch));
        (state.log).for_each_conflict(NO_USER, &used.range(), used.write, |_, _| false, note);
        Ok(Some(found))
    }

    /// Step 1 of an unmap: hands the map's claim to `holder`, so that no other command comes
    /// between. The map has kept conflicting work from its own bytes, so this waits, and adds to
    /// `found`, only where `timeline` orders whole allocations.
    pub(super) fn claim_from_map(
        &self,
        uses: &[Use<'_>],
        holder: Holder,
        timeline: &Timeline,
        found: &mut Dependencies,
    ) {
        let mut state = lock(&self.state);
        state.sleepers += 1;
        while (uses.iter()).any(|used| state.claims.has_command_ahead_of(*used, timeline)) {
            state = sync::wait(&self.claim_released, state);
        }
        state.sleepers -= 1;
        for used in uses {
            state.claims.remove(*used, Holder::Map);
            state.claims.add(*used, holder);
            found.add_conflicts(&mut state, timeline, *used);
        }
        self.last_use.clear();
        self.count_maps(&state);
    }

    pub(super) fn defer<'a>(
        &self,
        deferral: Deferral,
        uses: impl Iterator<Item = Use<'a>> + Clone,
    ) -> Result<()> {
        let mut state = lock(&self.state);
        self.was_deferred.store(true, Ordering::Relaxed);
        self.last_use.clear();
        state.claims.defer(deferral, uses)
    }

    pub(super) fn end_deferral(&self, deferral: Deferral) {
        lock(&self.state).claims.end_deferral(deferral);
    }

    /// Sleeps until `try_claim` would no longer give false.
    pub(super) fn wait_for_claims(&self, uses: &[Use<'_>], is_nested: bool, timeline: &Timeline) {
        let _span = trace::blocked(|| "another thread's command".into());
        let mut state = lock(&self.state);
        state.sleepers += 1;
        while matches!(state.claims.must_wait(uses, is_nested, timeline), Ok(true)) {
            state = sync::wait(&self.claim_released, state);
        }
        state.sleepers -= 1;
    }

    /// Step 4: releases the claims of `holder`. If its command was enqueued, logs `uses` with the
    /// timeline and epoch in `enqueued`. With `leaves_map`, a map takes the claims over.
    pub(super) fn release(
        &self,
        uses: &[Use<'_>],
        holder: Holder,
        enqueued: Option<(&Arc<Timeline>, Epoch)>,
        leaves_map: bool,
    ) {
        let mut state = lock(&self.state);
        for used in uses {
            state.claims.remove(*used, holder);
            if leaves_map {
                state.claims.add(*used, Holder::Map);
                self.count_maps(&state);
            }
        }
        if let Some((timeline, epoch)) = enqueued {
            // Other streams may have used other bytes of the allocation while a loan's closure ran.
            let is_loan = matches!(holder, Holder::Command { nests: true, .. });
            let is_ordered = !(is_loan && timeline.orders_whole_allocations);
            uses.iter()
                .for_each(|used| used.log(&mut state, timeline, epoch, is_ordered));
        }
        if state.sleepers > 0 {
            self.claim_released.notify_all();
        }
    }

    /// Called with the state locked, or before the history is shared.
    #[inline]
    fn add_user(&self, timeline: &Timeline) {
        let known = self.sole_user.load(Ordering::Relaxed);
        if known != timeline.id() {
            self.sole_user.store(
                if known == NO_USER {
                    timeline.id()
                } else {
                    MANY_USERS
                },
                Ordering::Relaxed,
            );
        }
    }

    fn count_maps(&self, state: &MutexGuard<'_, State>) {
        self.map_count
            .store(state.claims.map_count(), Ordering::Release);
    }
}

/// What allocators, graphs and destructors ask.
impl History {
    /// The history of memory on which `work` may be unfinished. Any use will be ordered after all
    /// of it.
    pub(crate) fn after(work: impl IntoIterator<Item = (Arc<Timeline>, Epoch)>) -> Self {
        let mut history = Self::default();
        let log = UseLog::of_writes(
            work.into_iter()
                .inspect(|(timeline, _)| history.add_user(timeline)),
        );
        history.state = Mutex::new(State {
            log,
            ..State::default()
        });
        history
    }

    /// Gives each later use an event of its own.
    pub(crate) fn mark_every_use(&mut self) {
        let events = &mut lock(&self.state).events;
        (events.left, events.is_permanent) = (1, true);
    }

    /// Empties the log, and gives its unfinished work. A stream may come more than once.
    pub(crate) fn take_unfinished<W: Default + Extend<(Arc<Timeline>, Epoch)>>(&mut self) -> W {
        let (mut uses, mut work) = (smallvec::SmallVec::<[_; 2]>::new(), W::default());
        let log = std::mem::take(&mut lock(&self.state).log);
        log.for_each_unfinished(|timeline, epoch| uses.push((timeline.clone(), epoch)));
        work.extend(uses);
        work
    }

    #[inline]
    pub(crate) fn map_count(&self) -> usize {
        self.map_count.load(Ordering::Acquire)
    }

    /// Whether `timeline` could overwrite all of the memory without waiting for another stream. The
    /// caller owns the memory, so no use is being submitted.
    #[inline]
    pub(crate) fn is_free_for(&self, timeline: &Timeline) -> bool {
        let user = self.sole_user.load(Ordering::Relaxed);
        user == NO_USER || user == timeline.id() || self.is_ordered_before(timeline)
    }

    fn is_ordered_before(&self, timeline: &Timeline) -> bool {
        let mut is_free = true;
        lock(&self.state)
            .for_each_conflict(timeline, Use::whole(self, true), |_, _| is_free = false);
        is_free
    }

    /// Whether a write may be unfinished.
    pub(crate) fn is_being_written(&self) -> bool {
        let (all, mut is_written) = (0..usize::MAX, false);
        lock(&self.state).log.for_each_conflict(
            NO_USER,
            &all,
            false,
            |_, _| false,
            |_, _| is_written = true,
        );
        is_written
    }

    /// Logs work that was submitted without this use, as a read of all of the memory. That work is
    /// ordered after every logged write, and no write has been submitted since.
    pub(crate) fn add_reader(&self, timeline: &Arc<Timeline>, epoch: Epoch) {
        Use::whole(self, false).log(&mut lock(&self.state), timeline, epoch, true);
    }

    /// Each stream that may have unfinished work on this memory, with the last epoch of that work.
    pub(crate) fn unfinished(&self) -> Vec<(Arc<Timeline>, Epoch)> {
        let mut work = Vec::new();
        lock(&self.state)
            .log
            .for_each_unfinished(|timeline, epoch| work.push((timeline.clone(), epoch)));
        keep_latest_of_each_stream(&mut work);
        work
    }

    /// Drops `value` after the work so far on this memory. With `promptly`, a thread waits to drop
    /// it as soon as that work ends; otherwise it is dropped when some later call notices.
    pub(crate) fn keep_alive<T: Send + Sync + 'static>(&self, value: T, promptly: bool) {
        let value = Arc::new(value);
        for (timeline, epoch) in self.unfinished() {
            timeline.keep(epoch, Box::new(value.clone()));
            if promptly {
                log_failure("watch a stream", timeline.watch(epoch, drop));
            }
        }
    }

    /// Whether a write has been submitted or recorded since [`reset_written`](Self::reset_written).
    pub(crate) fn was_written(&self) -> bool {
        self.written.load(Ordering::Relaxed)
    }

    /// Makes [`was_written`](Self::was_written) true, for a write that a graph has only recorded.
    pub(crate) fn mark_written(&self) {
        self.written.store(true, Ordering::Relaxed);
    }

    pub(crate) fn reset_written(&self) {
        let _state = lock(&self.state);
        // A write that the last use covers is not logged, and so would not set the flag.
        self.last_use.clear();
        self.written.store(false, Ordering::Relaxed);
    }
}

/// A stream runs its work in order, so its latest epoch stands for its earlier ones.
pub(super) fn keep_latest_of_each_stream(work: &mut Vec<(Arc<Timeline>, Epoch)>) {
    work.sort_unstable_by_key(|(timeline, epoch)| (timeline.id(), Reverse(*epoch)));
    work.dedup_by_key(|(timeline, _)| timeline.id());
}
