//! One stream's progress: its epochs, and waiting for them on the host.

use std::sync::{Arc, Weak};

use super::Marker;
use super::keep_alive::Kept;
use super::markers::Markers;
use super::release_count::ReleaseCount;
use super::submit_lock::{SharedGuard, SubmitLock};
use super::use_log::Progress;
use super::waiter_count::WaiterCount;
use super::waits::{Awaited, Waits};
use super::watch::Watchers;
use crate::backend::{Attach, Backend, DriverEvent, DriverStream, Health, StreamHandle};
use crate::error::{Result, error, log_failure};
use crate::sync::{AtomicU64, Mutex, Ordering};
use crate::trace::{self, Track, Work};

/// Numbers a stretch of one stream's work, from 1. Epoch 0 has no work, and so is always complete.
pub(crate) type Epoch = u64;

/// Unique in the process, and never zero.
pub(super) type TimelineId = u64;

const FIRST_EPOCH: Epoch = 1;

/// The shared fields are described on the [module's page](super).
pub(crate) struct Timeline {
    backend: Arc<dyn Backend>,
    health: Arc<Health>,
    id: TimelineId,
    /// Its commands are ordered as if each of their uses were of a whole allocation.
    pub(super) orders_whole_allocations: bool,
    /// `markers` owns the stream while the user has it, and `kept` from then until its work is
    /// complete.
    stream: Weak<DriverStream>,
    handle: StreamHandle,
    open_epoch: AtomicU64,
    /// Every epoch up to this one is known to be complete.
    completed: AtomicU64,
    pub(super) submit_lock: SubmitLock,
    pub(super) markers: Mutex<Markers>,
    pub(super) kept: Mutex<Kept>,
    pub(super) waits: Mutex<Waits>,
    pub(super) watchers: Mutex<Watchers>,
    /// That of its context, if it is a stream's.
    pub(super) waiter_count: Option<Arc<WaiterCount>>,
    /// The same.
    pub(super) releases: Option<Arc<ReleaseCount>>,
    pub(crate) track: Track,
}

impl Timeline {
    pub(super) fn new(
        stream: DriverStream,
        waiter_count: Arc<WaiterCount>,
        releases: Arc<ReleaseCount>,
    ) -> Self {
        let (backend, stream) = (stream.backend().clone(), Arc::new(stream));
        Self {
            handle: stream.handle(),
            stream: Arc::downgrade(&stream),
            waiter_count: Some(waiter_count),
            releases: Some(releases),
            ..Self::with_markers(backend, Markers::of_stream(stream))
        }
    }

    /// A timeline of no stream, whose only marker is another library's event.
    pub(crate) fn ending_at(event: DriverEvent) -> (Arc<Self>, Arc<Marker>) {
        let (backend, marker) = (event.backend().clone(), Marker::new(event, FIRST_EPOCH));
        (
            Arc::new(Self::with_markers(
                backend,
                Markers::ending_at(marker.clone()),
            )),
            marker,
        )
    }

    fn with_markers(backend: Arc<dyn Backend>, markers: Markers) -> Self {
        // It only hands out distinct numbers, so it is no part of the loom models.
        static NEXT_ID: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
        Self {
            health: backend.health().clone(),
            orders_whole_allocations: backend.orders_whole_allocations(),
            backend,
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            stream: Weak::new(),
            handle: StreamHandle(0),
            open_epoch: AtomicU64::new(FIRST_EPOCH),
            completed: AtomicU64::new(0),
            submit_lock: SubmitLock::default(),
            markers: Mutex::new(markers),
            kept: Mutex::default(),
            waits: Mutex::default(),
            watchers: Mutex::default(),
            waiter_count: None,
            releases: None,
            track: Track::default(),
        }
    }

    #[inline]
    pub(crate) fn backend(&self) -> &Arc<dyn Backend> {
        &self.backend
    }

    #[inline]
    pub(crate) fn health(&self) -> &Health {
        &self.health
    }

    /// For a command's driver call. It is valid while the caller holds the `Stream`.
    #[inline]
    pub(crate) fn handle(&self) -> StreamHandle {
        self.handle
    }

    /// For a caller that holds the `Stream`. Any other finds the stream in `markers`, and keeps
    /// that locked, since the owner of a wrapped stream may destroy it once its work is complete.
    pub(super) fn stream(&self) -> Result<Arc<DriverStream>> {
        self.stream
            .upgrade()
            .ok_or_else(|| error!(InvalidInput, "this stream has been dropped"))
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// The open epoch. It covers all the work that was enqueued before this call.
    #[inline]
    pub(crate) fn epoch(&self) -> Epoch {
        self.open_epoch.load(Ordering::SeqCst)
    }

    /// Whether `epoch` is known to be complete. Does not ask the driver.
    #[inline]
    pub(crate) fn has_passed(&self, epoch: Epoch) -> bool {
        self.completed.load(Ordering::Acquire) >= epoch
    }

    /// Closes the open epoch and gives its number. The caller then records an event or
    /// synchronises. The guard shows that the shortcut has no command logged but not yet enqueued.
    pub(super) fn close_epoch(&self, _: &SharedGuard<'_>) -> Epoch {
        self.open_epoch.fetch_add(1, Ordering::SeqCst)
    }

    /// Makes the driver call that puts `work` on this stream, and shows it in the trace if one is
    /// running. The caller is submitting a command. `enqueue` passes its argument to the driver in
    /// the place of `event`.
    #[inline(always)]
    pub(crate) fn traced<'w, R>(
        &self,
        work: impl FnOnce() -> Work<'w>,
        event: Attach<'_>,
        enqueue: impl FnOnce(Attach<'_>) -> Result<R>,
    ) -> Result<R> {
        match trace::is_on() {
            true => self.enqueue_traced(work, event, enqueue),
            false => enqueue(event),
        }
    }

    #[cold]
    #[inline(never)]
    fn enqueue_traced<'w, R>(
        &self,
        work: impl FnOnce() -> Work<'w>,
        event: Attach<'_>,
        enqueue: impl FnOnce(Attach<'_>) -> Result<R>,
    ) -> Result<R> {
        self.track.time(&self.stream()?, work(), event, enqueue)
    }

    /// Runs `wait`, which blocks this thread until some of the stream's work is complete.
    #[inline]
    pub(crate) fn blocked<R>(&self, wait: impl FnOnce() -> R) -> R {
        let _span = trace::blocked(|| self.track.name());
        wait()
    }

    /// Blocks until all work so far is complete. The caller holds the `Stream`.
    pub(crate) fn synchronize(&self) -> Result<()> {
        self.health.check()?;
        let epoch = self.close_epoch(&self.submit_lock.lock_shared());
        self.blocked(|| self.stream()?.synchronize())?;
        self.advance(epoch);
        Ok(())
    }

    /// Blocks until `epoch` is complete.
    pub(crate) fn wait(&self, epoch: Epoch) -> Result<()> {
        self.health.check()?;
        if let Some(marker) = self.marker_for(epoch)? {
            self.blocked(|| marker.event().wait())?;
            self.advance(marker.epoch());
        }
        Ok(())
    }

    /// Asks the driver whether `epoch` is complete.
    pub(crate) fn query(&self, epoch: Epoch) -> Result<bool> {
        self.health.check()?;
        let Some(marker) = self.marker_for(epoch)? else {
            return Ok(true);
        };
        let is_complete = marker.event().query()?;
        if is_complete {
            self.advance(marker.epoch());
        }
        Ok(is_complete)
    }

    /// Notes that `epoch` is complete, and releases what was held for its work. What that work
    /// waited for on other streams has ended too, so their markers are queried, and those streams
    /// advance in turn.
    pub(super) fn advance(&self, epoch: Epoch) {
        // A list and not recursion, because a chain of waits may pass through any number of
        // streams.
        let mut awaited = Vec::new();
        self.set_completed(epoch, true, &mut awaited);
        while let Some((other, marker)) = awaited.pop() {
            if other.has_passed(marker.epoch()) {
                continue;
            }
            // Only its own event says that the work succeeded: OpenCL leaves open what a failure
            // does to the queues that wait for it.
            match marker.event().query() {
                Ok(true) => other.set_completed(marker.epoch(), false, &mut awaited),
                outcome => log_failure("query an event", outcome),
            }
        }
    }

    /// The part of `advance` that is this timeline's own. It adds what the work waited for to
    /// `awaited`.
    fn set_completed(&self, epoch: Epoch, may_block: bool, awaited: &mut Vec<Awaited>) {
        self.completed.fetch_max(epoch, Ordering::AcqRel);
        self.release_markers(epoch, may_block);
        self.take_finished_waits(epoch, awaited);
        self.release_kept(epoch);
    }
}

impl Progress for Arc<Timeline> {
    #[inline]
    fn id(&self) -> TimelineId {
        self.id
    }

    #[inline]
    fn has_passed(&self, epoch: Epoch) -> bool {
        Timeline::has_passed(self, epoch)
    }
}
