//! A driver's streams and events as owned values, through which `order` needs no `unsafe`.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use super::{Backend, EventHandle, EventKind, HandleOwner, Priority, StreamHandle};
use crate::error::{Result, ensure, log_failure};

/// A `CUstream` or `cl_command_queue`. Some drivers block in its drop while it has work.
pub(crate) struct DriverStream {
    backend: Arc<dyn Backend>,
    handle: StreamHandle,
    owner: HandleOwner,
    /// Its kernels run on only a share of the device.
    pub(crate) is_in_partition: bool,
}

/// A `CUevent` or `cl_event` that has been recorded.
pub(crate) struct DriverEvent {
    backend: Arc<dyn Backend>,
    handle: EventHandle,
    kind: EventKind,
    /// `None` unless another library recorded it.
    foreign: Option<HandleOwner>,
}

/// Receives the event of the command that is being enqueued. The command must be on the stream
/// whose [`take_event`](DriverStream::take_event) later empties the slot.
#[derive(Default)]
pub(crate) struct EventSlot {
    pub(super) event: Option<EventHandle>,
    /// Nothing will wait for the event, so the back end need not make sure that the command starts.
    #[cfg_attr(not(feature = "opencl"), allow(dead_code))]
    pub(super) is_only_for_times: bool,
}

#[cfg(feature = "trace")]
impl EventSlot {
    pub(crate) fn only_for_times() -> Self {
        Self {
            event: None,
            is_only_for_times: true,
        }
    }
}

/// `Some` if the core wants the command's own event, which it asks only of a back end that
/// [attaches events](super::Streams::attaches_events). The back end may leave the slot empty.
pub(crate) type Attach<'a> = Option<&'a mut EventSlot>;

impl DriverStream {
    pub(crate) fn create(
        backend: &Arc<dyn Backend>,
        priority: Priority,
        profiling: bool,
    ) -> Result<Self> {
        Ok(Self {
            handle: backend.create_stream(priority, profiling)?,
            backend: backend.clone(),
            owner: HandleOwner::default(),
            is_in_partition: false,
        })
    }

    /// # Safety
    /// `handle` is an in-order stream of `backend` that lives as `owner` says.
    pub(crate) unsafe fn wrap(
        backend: Arc<dyn Backend>,
        handle: StreamHandle,
        owner: HandleOwner,
    ) -> Self {
        Self {
            backend,
            handle,
            owner,
            is_in_partition: false,
        }
    }

    pub(crate) fn backend(&self) -> &Arc<dyn Backend> {
        &self.backend
    }

    /// Valid while `self` lives.
    pub(crate) fn handle(&self) -> StreamHandle {
        self.handle
    }

    /// Whether it holds a `KeptBy` value. If so it should be dropped promptly, since the user may
    /// be waiting for that.
    pub(crate) fn has_keep_alive(&self) -> bool {
        self.owner.has_keep_alive()
    }

    /// Whether nobody else can destroy it while `self` lives.
    #[cfg(feature = "trace")]
    pub(crate) fn is_owned(&self) -> bool {
        self.owner.must_release() && !self.has_keep_alive()
    }

    /// An event after all work so far.
    pub(crate) fn record(&self, kind: EventKind) -> Result<DriverEvent> {
        // SAFETY: `self` keeps the stream alive.
        let handle = unsafe { self.backend.record(self.handle, kind)? };
        Ok(self.event(handle, kind))
    }

    /// The event that a command on this stream left in `slot`, if it left one.
    pub(crate) fn take_event(&self, slot: &mut EventSlot, kind: EventKind) -> Option<DriverEvent> {
        slot.event.take().map(|handle| self.event(handle, kind))
    }

    /// As [`take_event`](Self::take_event), but the slot keeps its own reference.
    #[cfg(feature = "trace")]
    pub(crate) fn share_event(&self, slot: &EventSlot) -> Option<DriverEvent> {
        let handle = slot.event?;
        // SAFETY: the slot has a reference to the event, which is of this back end.
        unsafe { self.backend.retain_event(handle).ok()? };
        Some(self.event(handle, EventKind::Trace))
    }

    fn event(&self, handle: EventHandle, kind: EventKind) -> DriverEvent {
        DriverEvent {
            backend: self.backend.clone(),
            handle,
            kind,
            foreign: None,
        }
    }

    /// Makes later work wait for `event`, without blocking the host.
    pub(crate) fn enqueue_wait(&self, event: &DriverEvent) -> Result<()> {
        ensure!(
            Arc::ptr_eq(&self.backend, &event.backend) || self.backend.is_peer(&*event.backend),
            WrongContext,
            "a stream can't wait for an event of another context"
        );
        // SAFETY: both handles are kept alive by their owners, and are of this back end or a peer.
        unsafe { self.backend.enqueue_wait(self.handle, event.handle) }
    }

    /// Blocks until all work so far is complete.
    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: `self` keeps the stream alive.
        unsafe { self.backend.synchronize(self.handle) }
    }
}

impl Drop for DriverStream {
    fn drop(&mut self) {
        if self.owner.must_release() {
            // SAFETY: `self` owns the stream, and this is its last use.
            let destroyed = unsafe { self.backend.destroy_stream(self.handle) };
            log_failure("destroy a stream", destroyed);
        }
    }
}

impl DriverEvent {
    /// # Safety
    /// `handle` is an event of `backend` that lives as `owner` says, and is not recorded again.
    pub(crate) unsafe fn wrap(
        backend: Arc<dyn Backend>,
        handle: EventHandle,
        owner: HandleOwner,
    ) -> Self {
        Self {
            backend,
            handle,
            kind: EventKind::Time,
            foreign: Some(owner),
        }
    }

    pub(crate) fn backend(&self) -> &Arc<dyn Backend> {
        &self.backend
    }

    /// Valid while `self` lives.
    pub(crate) fn handle(&self) -> EventHandle {
        self.handle
    }

    pub(crate) fn kind(&self) -> EventKind {
        self.kind
    }

    /// Whether it is complete.
    pub(crate) fn query(&self) -> Result<bool> {
        // SAFETY: `self` keeps the event alive.
        unsafe { self.backend.query(self.handle) }
    }

    /// Blocks until it completes or fails, waking as soon after as it can.
    pub(crate) fn wait(&self) -> Result<()> {
        // SAFETY: `self` keeps the event alive, and it was recorded with this kind.
        unsafe { self.backend.wait(self.handle, self.kind) }
    }

    /// As `wait`, but leaves the processor free, which an event of kind `Order` can't.
    pub(crate) fn sleep(&self) -> Result<()> {
        if self.kind == EventKind::Order {
            return self.wait();
        }
        // SAFETY: `self` keeps the event alive, and its kind has just been checked.
        unsafe { self.backend.sleep(self.handle, self.kind) }
    }

    /// Waits for both, and gives the device's time from `start` to this event.
    pub(crate) fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        ensure!(
            Arc::ptr_eq(&self.backend, &start.backend),
            WrongContext,
            "events of different contexts have no common clock"
        );
        // The work before an event can be known to have ended while the event itself has not.
        start.wait()?;
        self.wait()?;
        // SAFETY: both events are complete, are kept alive by their owners, and are of this back end.
        unsafe { self.backend.elapsed(start.handle, self.handle) }
    }

    /// As [`Streams::may_read_times`](super::Streams::may_read_times).
    #[cfg(feature = "trace")]
    pub(crate) fn may_read_times(&self) -> Result<bool> {
        // SAFETY: `self` keeps the event alive.
        unsafe { self.backend.may_read_times(self.handle) }
    }

    /// As [`Streams::nanoseconds_at`](super::Streams::nanoseconds_at).
    #[cfg(feature = "trace")]
    pub(crate) fn nanoseconds_at(&self, edge: super::Edge, origin: &Self) -> Result<Option<i64>> {
        ensure!(
            Arc::ptr_eq(&self.backend, &origin.backend),
            WrongContext,
            "events of different contexts have no common clock"
        );
        // SAFETY: both events are kept alive by their owners, and are of this back end.
        unsafe {
            self.backend
                .nanoseconds_at(self.handle, edge, origin.handle)
        }
    }
}

impl Drop for DriverEvent {
    fn drop(&mut self) {
        // SAFETY: `self` owns the event. Both drivers keep a pending event, and the waits already
        // enqueued for it, intact when it is released.
        let released = unsafe {
            match &self.foreign {
                None => self.backend.release_event(self.handle, self.kind),
                Some(owner) if owner.must_release() => {
                    self.backend.release_foreign_event(self.handle)
                }
                Some(_) => Ok(()),
            }
        };
        log_failure("release an event", released);
    }
}
