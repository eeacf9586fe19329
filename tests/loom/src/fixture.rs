//! Streams and buffers for the models. They call `order` as gpu-safe's own do, but take no borrows.

use std::ops::Range;
use std::sync::Arc;

use crate::backend::{Backend, Driver, DriverStream, EventKind, Health};
use crate::device::{Access, Device, MAX_STREAMS};
use crate::error::Result;
use crate::order::{Deferral, History, Mode, Timeline, Timelines, Use};

pub(crate) struct Context {
    pub(crate) device: Arc<Device>,
    pub(crate) timelines: Timelines,
    pub(crate) streams: [Stream; MAX_STREAMS],
    /// Buffers that are never dropped.
    pub(crate) x: Buffer,
    pub(crate) y: Buffer,
}

pub(crate) struct Stream {
    pub(crate) timeline: Arc<Timeline>,
    driver: DriverStream,
    device: Arc<Device>,
}

pub(crate) struct Buffer {
    id: usize,
    pub(crate) history: History,
}

/// A range of a buffer, and whether it is written.
pub(crate) type Argument<'a> = (&'a Buffer, Range<usize>, bool);

/// Frees the buffer with this id when dropped.
pub(crate) struct Allocation(pub(crate) Arc<Device>, pub(crate) usize);

impl Drop for Allocation {
    fn drop(&mut self) {
        self.0.free(self.1);
    }
}

impl Context {
    /// With `attaches_events` the driver is like OpenCL's, and otherwise like CUDA's.
    pub(crate) fn new(attaches_events: bool) -> Arc<Self> {
        let backend: Arc<dyn Backend> = Arc::new(Driver {
            health: Arc::new(Health),
            attaches_events,
        });
        let (device, timelines) = (Arc::<Device>::default(), Timelines::default());
        let streams = std::array::from_fn(|index| {
            let driver = DriverStream::new(backend.clone(), device.clone(), index);
            Stream {
                timeline: timelines.open(driver.clone()),
                driver,
                device: device.clone(),
            }
        });
        Arc::new(Self {
            device,
            timelines,
            streams,
            x: Buffer::new(0),
            y: Buffer::new(1),
        })
    }

    /// Runs `first` and `second` on two threads.
    pub(crate) fn race(
        self: &Arc<Self>,
        first: impl FnOnce(&Self) + 'static,
        second: impl FnOnce(&Self),
    ) {
        let context = self.clone();
        let thread = loom::thread::spawn(move || first(&context));
        second(self);
        thread.join().unwrap();
    }

    /// Writes both buffers on a stream that nothing else has used. The device refuses that if any
    /// use was lost from a log, or was logged in too early an epoch.
    pub(crate) fn check_logs(&self) {
        // One at a time, because the wait for one could hide a missing wait for the other.
        for buffer in [&self.x, &self.y] {
            self.streams[MAX_STREAMS - 1]
                .launch(&[buffer.write()])
                .unwrap();
        }
    }
}

impl Buffer {
    pub(crate) fn new(id: usize) -> Self {
        Self {
            id,
            history: History::default(),
        }
    }

    pub(crate) fn read(&self) -> Argument<'_> {
        (self, 0..usize::MAX, false)
    }

    pub(crate) fn write(&self) -> Argument<'_> {
        (self, 0..usize::MAX, true)
    }
}

fn to_use<'a>((buffer, range, write): &Argument<'a>) -> Use<'a> {
    Use {
        history: &buffer.history,
        start: range.start,
        end: range.end,
        write: *write,
    }
}

fn to_accesses(arguments: &[Argument<'_>]) -> Vec<Access> {
    let access = |(buffer, range, write): &Argument<'_>| Access {
        buffer: buffer.id,
        range: range.clone(),
        write: *write,
    };
    arguments.iter().map(access).collect()
}

impl Stream {
    pub(crate) fn launch(&self, arguments: &[Argument<'_>]) -> Result<()> {
        self.timeline
            .submit(arguments.iter().map(to_use), Mode::Direct, |enqueue| {
                self.driver.launch(&to_accesses(arguments), enqueue.event);
                Ok(())
            })
    }

    /// An asynchronous transfer, and then a wait for its event.
    pub(crate) fn transfer_with_event(&self, argument: Argument<'_>) {
        let (uses, wanted) = ([to_use(&argument)].into_iter(), Some(EventKind::Wake));
        let submitted = self
            .timeline
            .submit_marked(uses, Mode::MayBlock, wanted, |enqueue| {
                self.driver.launch(&to_accesses(&[argument]), enqueue.event);
                Ok(())
            });
        self.timeline
            .wait(submitted.unwrap().1.unwrap().epoch())
            .unwrap();
    }

    pub(crate) fn blocking_transfer(&self, argument: Argument<'_>) -> Result<()> {
        self.timeline
            .submit([to_use(&argument)].into_iter(), Mode::Complete, |_| {
                self.driver
                    .launch_in_two_steps(&to_accesses(&[argument]), false);
                self.driver.synchronize()
            })
    }

    /// A loan whose closure enqueues its own work, and then calls `then`.
    pub(crate) fn lend<R>(
        &self,
        arguments: &[Argument<'_>],
        then: impl FnOnce() -> R,
    ) -> Result<R> {
        self.timeline
            .submit(arguments.iter().map(to_use), Mode::Nesting, |_| {
                self.driver
                    .launch_in_two_steps(&to_accesses(arguments), false);
                Ok(then())
            })
    }

    /// A command whose first driver call is enqueued, and whose second fails.
    pub(crate) fn fail_halfway(&self, argument: Argument<'_>, mode: Mode) {
        let failed = self
            .timeline
            .submit([to_use(&argument)].into_iter(), mode, |_| {
                self.driver.launch(&to_accesses(&[argument]), None);
                Err::<(), _>("refused".to_owned())
            });
        assert!(failed.is_err());
    }

    /// A graph launch where that is allowed, and otherwise the graph's commands one by one.
    pub(crate) fn replay(&self, arguments: &[Argument<'_>]) -> Result<()> {
        self.timeline.submit(
            arguments.iter().map(to_use),
            Mode::PreferExclusive,
            |enqueue| {
                self.driver
                    .launch_in_two_steps(&to_accesses(arguments), enqueue.is_exclusive);
                Ok(())
            },
        )
    }

    /// As `Graph::run`: claims the memory, calls `meanwhile`, and then launches.
    pub(crate) fn run(&self, argument: Argument<'_>, meanwhile: impl FnOnce()) -> Result<()> {
        let (deferral, used) = (Deferral::new(), to_use(&argument));
        deferral.claim(used.history, [used].into_iter())?;
        deferral.record(meanwhile);
        let launched = deferral.submit(|| self.replay(&[argument]));
        deferral.release(used.history);
        launched
    }

    /// Maps, uses the memory on the host, and unmaps: with a command if `has_unmap_command`.
    pub(crate) fn map(&self, argument: Argument<'_>, has_unmap_command: bool) -> Result<()> {
        let (used, accesses) = (to_use(&argument), to_accesses(&[argument]));
        self.timeline
            .submit([used].into_iter(), Mode::Map, |_| Ok(()))?;
        self.timeline.synchronize()?;
        self.device.map(&accesses[0]);
        loom::thread::yield_now();
        self.device.unmap(&accesses[0]);
        if !has_unmap_command {
            used.end_map();
            return Ok(());
        }
        self.timeline
            .submit([used].into_iter(), Mode::Unmap, |enqueue| {
                self.driver.launch(&accesses, enqueue.event);
                Ok(())
            })
    }

    /// As `map`, for unified memory: only the host waits.
    pub(crate) fn map_on_host(&self, argument: Argument<'_>) -> Result<()> {
        let (used, accesses) = (to_use(&argument), to_accesses(&[argument]));
        used.map_on_host(&self.timeline)?;
        self.device.map(&accesses[0]);
        loom::thread::yield_now();
        self.device.unmap(&accesses[0]);
        used.end_map();
        Ok(())
    }

    /// Records an event and waits for it.
    pub(crate) fn wait_for_event(&self) {
        let marker = self.timeline.mark(EventKind::Wake).unwrap();
        self.timeline.wait(marker.epoch()).unwrap();
    }
}
