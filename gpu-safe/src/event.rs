//! Events: waiting for a point in a stream, from the host, a task or another stream.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, Waker};
use std::time::Duration;

use crate::backend::{Backend, DriverEvent, EventHandle, EventKind};
use crate::error::{Result, ensure, error, log_failure};
use crate::order::{Epoch, Marker, Timeline};
use crate::stream::Stream;
use crate::sync::lock;
use crate::threads::CALLBACKS;

/// A point in a stream, which is complete once all the work before it is.
///
/// Work on buffers is ordered without events. Use them to wait on the host, to time work, and to
/// order work that shares no buffer. An event can be awaited on any executor.
///
/// ```
/// # let context = gpu_safe::Context::global()?;
/// let stream = context.stream_with(gpu_safe::StreamOptions::new().profiling(true))?;
/// let start = stream.record()?;
/// let _zeros = stream.zeros::<u8>(1 << 20)?;
/// let end = stream.record()?;
/// println!("the fill took {:?}", end.elapsed_since(&start)?);
/// assert!(end.is_complete()?);
/// # Ok::<(), gpu_safe::Error>(())
/// ```
#[doc(alias = "CUevent", alias = "cl_event")]
#[derive(Clone)]
pub struct Event {
    timeline: Arc<Timeline>,
    epoch: Epoch,
    /// `None` only for a transfer that was empty, or after which recording failed.
    marker: Option<Arc<Marker>>,
    /// The generation of the context's abort flag when the event was made.
    generation: u64,
}

impl Stream {
    /// An event after all the stream's work so far.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on a stream that is recording a graph.
    #[doc(alias = "cuEventRecord", alias = "clEnqueueMarker")]
    pub fn record(&self) -> Result<Event> {
        self.ensure_not_recording("an event")?
            .mark(self.event_kind())
            .map(|marker| self.event_at(Some(marker)))
    }

    /// As [`record`](Self::record), for work that is already in flight, so that the call must not
    /// fail. If recording fails, it is left to whoever waits for the event.
    pub(crate) fn record_or_defer(&self) -> Event {
        self.record().unwrap_or_else(|_| self.event_at(None))
    }

    pub(crate) fn event_kind(&self) -> EventKind {
        if self.is_profiling() {
            EventKind::Time
        } else {
            EventKind::Wake
        }
    }

    /// The event of `marker`. With no marker, the event follows all work so far, and whoever waits
    /// for it records a marker then.
    pub(crate) fn event_at(&self, marker: Option<Arc<Marker>>) -> Event {
        let timeline = self.timeline().clone();
        let epoch = marker
            .as_ref()
            .map_or_else(|| timeline.epoch(), |marker| marker.epoch());
        Event {
            generation: timeline.health().abort_flag.generation(),
            epoch,
            timeline,
            marker,
        }
    }

    /// An event that is complete already.
    pub(crate) fn completed_event(&self) -> Event {
        Event {
            epoch: 0,
            ..self.event_at(None)
        }
    }

    /// Makes the stream's later work wait for each of `events`, which are of the same context.
    /// The host goes on at once.
    ///
    /// # Errors
    ///
    /// [`WrongContext`](crate::ErrorKind::WrongContext) for an event of another context;
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on a stream that is recording a graph.
    ///
    /// # Examples
    ///
    /// ```
    /// # let context = gpu_safe::Context::global()?;
    /// let (a, b, last) = (context.stream()?, context.stream()?, context.stream()?);
    /// last.wait_for([&a.record()?, &b.record()?])?;
    /// # Ok::<(), gpu_safe::Error>(())
    /// ```
    #[doc(alias = "cuStreamWaitEvent", alias = "clEnqueueBarrierWithWaitList")]
    pub fn wait_for<'a>(&self, events: impl IntoIterator<Item = &'a Event>) -> Result<()> {
        let timeline = self.ensure_not_recording("waiting for an event")?;
        let events: Vec<&Event> = events.into_iter().collect();
        let is_ours = |event: &&Event| Arc::ptr_eq(event.backend(), timeline.backend());
        ensure!(
            events.iter().all(is_ours),
            WrongContext,
            "a stream can't wait for an event of another context"
        );
        events
            .iter()
            .try_for_each(|event| timeline.order_after(&event.timeline, event.epoch))
    }
}

impl Event {
    /// An event that another library recorded.
    pub(crate) fn from_driver(event: DriverEvent) -> Self {
        let (timeline, marker) = Timeline::ending_at(event);
        Self {
            generation: timeline.health().abort_flag.generation(),
            timeline,
            epoch: marker.epoch(),
            marker: Some(marker),
        }
    }

    /// Blocks until it is complete.
    ///
    /// # Errors
    ///
    /// Only [those that any call can give](crate::ErrorKind#errors-that-any-call-can-give).
    #[doc(
        alias = "cuEventSynchronize",
        alias = "clWaitForEvents",
        alias = "wait"
    )]
    pub fn synchronize(&self) -> Result<()> {
        self.timeline
            .wait(self.epoch)
            .and_then(|()| self.check_abort_flag())
    }

    /// Whether it is complete. It doesn't wait for the event. If that is complete, what its work kept
    /// alive is released, for which CUDA may wait for the whole device.
    ///
    /// # Errors
    ///
    /// Only [those that any call can give](crate::ErrorKind#errors-that-any-call-can-give).
    #[doc(alias = "cuEventQuery", alias = "query")]
    pub fn is_complete(&self) -> Result<bool> {
        self.timeline
            .query(self.epoch)
            .and_then(|complete| self.check_abort_flag().map(|()| complete))
    }

    /// Waits for both events, and gives the device's time from `start` to this one; zero if this
    /// one came first. Both must be of streams with [profiling](crate::StreamOptions::profiling).
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if either event was recorded without
    /// profiling, or is that of an empty transfer; [`WrongContext`](crate::ErrorKind::WrongContext)
    /// if they are of different contexts.
    #[doc(alias = "cuEventElapsedTime", alias = "clGetEventProfilingInfo")]
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        ensure!(
            Arc::ptr_eq(self.backend(), start.backend()),
            WrongContext,
            "events of different contexts have no common clock"
        );
        let (from, to) = (start.timed_event()?, self.timed_event()?);
        start.synchronize()?;
        self.synchronize()?;
        to.elapsed_since(from)
    }

    fn timed_event(&self) -> Result<&DriverEvent> {
        let event = self.marker.as_deref().map(Marker::event);
        event
            .filter(|event| event.kind() == EventKind::Time)
            .ok_or_else(|| {
                error!(
                    InvalidInput,
                    "this event has no time: make its stream with StreamOptions::profiling"
                )
            })
    }

    /// Calls `callback` when the event completes or fails. The stream does not wait for it.
    ///
    /// Callbacks run one at a time on a thread of this library, never on the driver's, so they may
    /// use any part of the API. A panic ends that callback only.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the thread that waits for the event can't
    /// be started. After an error, `callback` is never called.
    ///
    /// # Examples
    ///
    /// ```
    /// # let stream = gpu_safe::Context::global()?.stream()?;
    /// let (tell, told) = std::sync::mpsc::channel();
    /// stream.record()?.on_complete(move |outcome| tell.send(outcome).unwrap())?;
    /// told.recv().unwrap()?;
    /// # Ok::<(), gpu_safe::Error>(())
    /// ```
    #[doc(alias = "cuLaunchHostFunc", alias = "clSetEventCallback")]
    pub fn on_complete(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        self.watch(|outcome| log_failure("run a callback", CALLBACKS.run(|| callback(outcome))))
    }

    fn watch(&self, watcher: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        let (health, generation) = (self.backend().health().clone(), self.generation);
        self.timeline.watch(self.epoch, move |outcome| {
            watcher(outcome.and_then(|()| health.abort_flag.check(generation)))
        })
    }

    /// As [`synchronize`](Self::synchronize), for a caller that takes no results from the work.
    #[cfg(feature = "graphics")]
    pub(crate) fn wait_for_completion(&self) -> Result<()> {
        self.timeline.wait(self.epoch)
    }

    fn check_abort_flag(&self) -> Result<()> {
        self.timeline.health().abort_flag.check(self.generation)
    }

    pub(crate) fn backend(&self) -> &Arc<dyn Backend> {
        self.timeline.backend()
    }

    /// The driver's event, which is valid while `self` lives.
    pub(crate) fn handle(&self) -> Result<EventHandle> {
        let marker = self.marker.as_ref().ok_or_else(|| {
            error!(
                Unsupported,
                "no driver event was recorded for this transfer"
            )
        })?;
        Ok(marker.event().handle())
    }

    /// Drops `value` once the event is seen to be complete.
    pub(crate) fn keep_alive(&self, value: impl Send + 'static) {
        self.timeline.keep(self.epoch, Box::new(value));
    }

    /// As `synchronize`, but after an error it still waits in the driver, because work that uses
    /// borrowed memory must end before the borrow does.
    pub(crate) fn synchronize_even_on_error(&self) -> Result<()> {
        self.timeline
            .wait(self.epoch)
            .inspect_err(|_| self.timeline.wait_after_error())
            .and_then(|()| self.check_abort_flag())
    }

    /// Whether a wait is known to succeed, without asking the driver.
    pub(crate) fn has_passed(&self) -> bool {
        self.timeline.has_passed(self.epoch)
            && self
                .timeline
                .health()
                .abort_flag
                .is_clear_since(self.generation)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event({} of stream {})", self.epoch, self.timeline.id())
    }
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        EventFuture {
            event: self,
            shared: None,
        }
    }
}

/// Awaiting an [`Event`]. While it is pending, a thread of this library sleeps in the driver.
#[derive(Debug)]
#[must_use = "a future does nothing until it is awaited"]
pub struct EventFuture {
    pub(crate) event: Event,
    /// Set once a watcher has been registered.
    shared: Option<Arc<Mutex<Progress>>>,
}

#[derive(Debug)]
enum Progress {
    Waiting(Waker),
    Ended(Result<()>),
}

impl Future for EventFuture {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Result<()>> {
        crate::process::ensure_not_fork()?;
        // A waker is the user's code, so it is cloned and dropped with no lock held.
        let waiting = Progress::Waiting(context.waker().clone());
        if let Some(shared) = &self.shared {
            let mut progress = lock(shared);
            if let Progress::Ended(outcome) = &*progress {
                return Poll::Ready(outcome.clone());
            }
            let earlier = std::mem::replace(&mut *progress, waiting);
            drop((progress, earlier));
            return Poll::Pending;
        }
        if self.event.is_complete()? {
            return Poll::Ready(Ok(()));
        }
        let shared = Arc::new(Mutex::new(waiting));
        let watched = Arc::downgrade(&shared);
        self.event.watch(move |outcome| {
            let earlier = watched
                .upgrade()
                .map(|shared| std::mem::replace(&mut *lock(&shared), Progress::Ended(outcome)));
            if let Some(Progress::Waiting(waker)) = earlier {
                waker.wake();
            }
        })?;
        self.shared = Some(shared);
        Poll::Pending
    }
}
