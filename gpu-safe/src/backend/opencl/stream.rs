//! Queues and events.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpu_sys::opencl::*;

use super::latch::CallbackLatch;
use super::object::{ClEvent, event_info};
use super::{ClContext, query};
use crate::backend::{
    Adapter, Edge, EventHandle, EventKind, Feature, Priority, StreamHandle, Streams,
};
use crate::error::{Result, error};

/// The longest that `sleep` waits before it queries the event again. The specification says that a
/// callback runs for a failed event too, but `sleep` does not rely on that.
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Where callbacks come late or not at all, `sleep` polls. The interval is the time waited so far
/// divided by this.
const POLL_BACKOFF_DIVISOR: u32 = 8;

/// # Safety
/// As for [`CallbackLatch::notify`].
unsafe extern "system" fn on_event_complete(_event: cl_event, _status: cl_int, latch: *mut c_void) {
    // SAFETY: the driver calls this once, with what `sleep` gave it.
    unsafe { CallbackLatch::notify(latch) }
}

/// Whether a driver has refused a callback because it has none at all.
pub(super) fn lacks_callbacks(error: gpu_sys::Error) -> bool {
    matches!(error.status(), None | Some(CL_INVALID_OPERATION))
}

impl ClContext {
    /// Blocks until all commands so far have ended, whether or not they succeeded.
    ///
    /// # Safety
    /// The queue is alive.
    pub(super) unsafe fn finish(&self, queue: cl_command_queue) -> Result<()> {
        // SAFETY: the caller keeps the queue alive, and the marker's event is ours.
        self.call(|cl| unsafe {
            if !self.device.quirks.finishes_early {
                return cl.clFinish(queue);
            }
            let mut marker = ptr::null_mut();
            self.enqueue_marker(cl, queue, &mut marker)?;
            let marker = ClEvent::new(&self.device, marker);
            cl.clFlush(queue).and_then(|()| marker.wait())
        })
    }

    /// In nanoseconds, on the device's clock.
    ///
    /// # Safety
    /// The event is alive and complete. For one that is not, NVIDIA's driver uses an array that its
    /// own thread may be reallocating, and so corrupts the heap.
    unsafe fn time_of(&self, event: EventHandle, edge: Edge) -> Result<cl_ulong> {
        let name = match edge {
            Edge::Start => CL_PROFILING_COMMAND_START,
            Edge::End => CL_PROFILING_COMMAND_END,
        };
        self.call(|cl| {
            // SAFETY: the caller keeps the event alive, and `query` passes a buffer of `size` bytes.
            query::value(|size, value, len| unsafe {
                cl.clGetEventProfilingInfo(event.0 as _, name, size, value, len)
            })
        })
    }

    /// A latch that opens when `event` has ended. `None` if the driver has no callbacks.
    ///
    /// # Safety
    /// The event is alive.
    unsafe fn latch_on(&self, event: cl_event) -> Result<Option<Arc<CallbackLatch>>> {
        if self.device.quirks.has_no_callbacks {
            return Ok(None);
        }
        // SAFETY: the caller keeps the event alive, and a callback that is refused never runs.
        let latch = unsafe {
            CallbackLatch::new(|data| {
                self.call(|cl| {
                    cl.clSetEventCallback(event, CL_COMPLETE, Some(on_event_complete), data)
                })
            })
        };
        match latch {
            Err(error) if error.driver().is_some_and(lacks_callbacks) => Ok(None),
            latch => latch.map(Some),
        }
    }
}

impl Streams for ClContext {
    // On NVIDIA's driver, queues that wait for each other's markers hardly overlap at all.
    fn attaches_events(&self) -> bool {
        true
    }

    fn create_stream(&self, priority: Priority, profiling: bool) -> Result<StreamHandle> {
        let (context, device) = (self.handle(), self.device.id());
        let flags = if profiling {
            CL_QUEUE_PROFILING_ENABLE
        } else {
            0
        };
        let level = match priority {
            _ if !self
                .device
                .info()
                .features
                .contains(&Feature::StreamPriority) =>
            {
                None
            }
            Priority::Low => Some(CL_QUEUE_PRIORITY_LOW_KHR),
            Priority::Normal => None,
            Priority::High => Some(CL_QUEUE_PRIORITY_HIGH_KHR),
        };
        // SAFETY: the device is the context's. The properties end in zero, and the feature is
        // listed only from OpenCL 2.0, which brought that call.
        let queue = self.call(|cl| unsafe {
            let Some(level) = level else {
                return cl.clCreateCommandQueue(context, device, flags);
            };
            let properties = [
                CL_QUEUE_PROPERTIES.into(),
                flags,
                CL_QUEUE_PRIORITY_KHR,
                level.into(),
                0,
            ];
            cl.clCreateCommandQueueWithProperties(context, device, properties.as_ptr())
        })?;
        Ok(StreamHandle(queue as usize))
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller gives up the queue.
        self.call(|cl| unsafe { cl.clReleaseCommandQueue(stream.0 as _) })
    }

    unsafe fn synchronize(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller keeps the queue alive.
        unsafe { self.finish(stream.0 as _)? };
        self.in_flight.settle(self, stream.0)
    }

    unsafe fn record(&self, stream: StreamHandle, _kind: EventKind) -> Result<EventHandle> {
        let (queue, mut event) = (stream.0 as _, ptr::null_mut());
        // SAFETY: the caller keeps the queue alive, and the pointer is to a local.
        self.call(|cl| unsafe { self.enqueue_marker(cl, queue, &mut event) })?;
        self.flush_for_event(queue, event)
    }

    unsafe fn enqueue_wait(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: the caller keeps both alive, and an event is flushed when it is made or wrapped.
        unsafe { self.enqueue_barrier(stream.0 as _, event.0 as _) }
    }

    unsafe fn query(&self, event: EventHandle) -> Result<bool> {
        let name = CL_EVENT_COMMAND_EXECUTION_STATUS;
        // SAFETY: the caller keeps the event alive.
        let status = self.call(|cl| unsafe { event_info(cl, event.0 as _, name) })?;
        match status {
            // A query is no synchronisation point: only a wait, which now has nothing to wait for,
            // makes what the commands wrote visible to the host and to other queues.
            // SAFETY: as above.
            CL_COMPLETE => unsafe { self.wait(event, EventKind::Order) }.map(|()| true),
            status @ ..0 => Err(self.record_failed_command(status)),
            _ => Ok(false),
        }
    }

    unsafe fn wait(&self, event: EventHandle, _kind: EventKind) -> Result<()> {
        let event = event.0 as cl_event;
        // SAFETY: the caller keeps the event alive, and the list of one is a local.
        let (queue, status) = self.call(|cl| unsafe {
            cl.clWaitForEvents(1, &event)?;
            if self.device.quirks.reports_failures_at_waits && !self.in_flight.has_commands() {
                return Ok((0, CL_COMPLETE));
            }
            // rusticl's wait succeeds whatever the status is.
            let status = event_info(cl, event, CL_EVENT_COMMAND_EXECUTION_STATUS)?;
            Ok((event_info(cl, event, CL_EVENT_COMMAND_QUEUE)?, status))
        })?;
        if status < 0 {
            return Err(self.record_failed_command(status));
        }
        self.in_flight.settle(self, queue)
    }

    // This waits for a callback, because NVIDIA's `clWaitForEvents` spins.
    unsafe fn sleep(&self, event: EventHandle, _: EventKind) -> Result<()> {
        // SAFETY: the caller keeps the event alive.
        let (latch, start) = (unsafe { self.latch_on(event.0 as _)? }, Instant::now());
        // SAFETY: as above.
        while !unsafe { self.query(event)? } {
            let backoff = (start.elapsed() / POLL_BACKOFF_DIVISOR).min(MAX_POLL_INTERVAL);
            let Some(latch) = &latch else {
                std::thread::sleep(backoff);
                continue;
            };
            let is_late = self.device.quirks.calls_back_late;
            if latch.wait_timeout(if is_late { backoff } else { MAX_POLL_INTERVAL }) {
                // Some drivers call back just before they set the status.
                // SAFETY: as above.
                return unsafe { self.wait(event, EventKind::Wake) };
            }
        }
        Ok(())
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Duration> {
        // SAFETY: the caller keeps both events alive, and has waited for them.
        let time = |event| unsafe { self.time_of(event, Edge::End) };
        Ok(Duration::from_nanos(
            time(end)?.saturating_sub(time(start)?),
        ))
    }

    unsafe fn may_read_times(&self, event: EventHandle) -> Result<bool> {
        let name = CL_EVENT_COMMAND_EXECUTION_STATUS;
        // SAFETY: the caller keeps the event alive.
        match self.call(|cl| unsafe { event_info(cl, event.0 as _, name) })? {
            status @ ..0 => Err(error!(DeviceFault, "it ended with status {status}")),
            status => Ok(status == CL_COMPLETE),
        }
    }

    unsafe fn nanoseconds_at(
        &self,
        event: EventHandle,
        edge: Edge,
        _: EventHandle,
    ) -> Result<Option<i64>> {
        // SAFETY: the caller keeps the event alive, and has seen it or a later one complete.
        let time = || match unsafe { self.time_of(event, edge) } {
            Ok(time) => Ok((time != 0).then_some(time.cast_signed())),
            Err(error) => match error.driver().and_then(|cause| cause.status()) {
                Some(CL_PROFILING_INFO_NOT_AVAILABLE) => Ok(None),
                _ => Err(error),
            },
        };
        if let Some(time) = time()? {
            return Ok(Some(time));
        }
        // The specification doesn't say that a driver sets an earlier command's status first.
        // SAFETY: as above.
        if !unsafe { self.may_read_times(event)? } {
            return Ok(None);
        }
        time()?.map(Some).ok_or_else(|| error!(
            Unsupported,
            "the driver has none: start the trace before making the stream, or use StreamOptions::profiling"
        ))
    }

    unsafe fn retain_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the caller keeps the event alive.
        self.call(|cl| unsafe { cl.clRetainEvent(event.0 as _) })
    }

    unsafe fn release_event(&self, event: EventHandle, _kind: EventKind) -> Result<()> {
        // SAFETY: the caller gives up the event.
        self.call(|cl| unsafe { cl.clReleaseEvent(event.0 as _) })
    }
}
