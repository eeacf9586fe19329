//! One large copy, shared between threads.
//!
//! Each thread is a *lane* with two slots. It takes the next chunk from a common counter, and works
//! on one slot while the other is on the bus. All lanes use the caller's stream: the order of the
//! chunks doesn't matter, and the copy needs no ordering of its own.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::slots::{Slot, Slots};
use super::{MOST_THREADS, tune};
use crate::backend::{Address, EventKind, Place, Transfer};
use crate::error::{Error, Result};
use crate::memory::Access;
use crate::order::{Epoch, Timeline};
use crate::stream::Stream;
use crate::threads::{Pool, lock};

static HELPERS: Pool = Pool::new("gpu-safe-copy", MOST_THREADS - 1);

/// What a lane needs. Its pointer and its stream are valid while the caller waits for the lanes.
#[derive(Clone)]
struct Job {
    timeline: Arc<Timeline>,
    slots: Arc<Slots>,
    device: Place,
    host: *mut u8,
    bytes: usize,
    chunk: usize,
    to_device: bool,
}

// SAFETY: lanes use disjoint chunks of `host`, and only while `run` keeps its borrow alive.
unsafe impl Send for Job {}

struct Crew {
    next: AtomicUsize,
    state: Mutex<State>,
    left: Condvar,
}

struct State {
    /// Taken away when the caller's own lane ends, so that a helper that wakes late does nothing.
    job: Option<Job>,
    helping: usize,
    failure: Option<Error>,
}

/// # Safety
/// As for `Stream::exchange`.
pub(super) unsafe fn run(stream: &Stream, access: Access<'_>, host: *mut u8, slots: [Slot; 2]) -> Result<()> {
    let (staging, timeline, bytes) = (&stream.context().parts().staging, stream.timeline(), access.span.bytes());
    let lanes = (bytes / tune(4)).clamp(1, staging.threads);
    let chunk = (bytes / lanes / 4).next_power_of_two().clamp(tune(5), tune(6));
    if lanes > 1 {
        // Lanes spin while they wait, and only one should do so behind a long kernel.
        timeline.synchronize()?;
    }
    let job = Job {
        timeline: timeline.clone(),
        slots: staging.chunks.clone(),
        device: access.span.place(),
        host,
        bytes,
        chunk,
        to_device: access.write,
    };
    let state = State { job: Some(job.clone()), helping: 0, failure: None };
    let crew = Arc::new(Crew { next: AtomicUsize::new(0), state: Mutex::new(state), left: Condvar::new() });
    for _ in 1..lanes {
        let crew = crew.clone();
        // With fewer threads the copy is only slower.
        let _ = HELPERS.run_within(staging.threads - 1, move || crew.help());
    }
    let _closing = Closing(&crew);
    crew.work(&job, slots);
    drop(_closing);
    let failure = lock(&crew.state).failure.take();
    failure.map_or(Ok(()), Err)
}

/// Lets no more helpers in, and waits for those at work; also if the caller's lane unwinds.
struct Closing<'a>(&'a Crew);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.job = None;
        drop(self.0.left.wait_while(state, |state| state.helping != 0).unwrap_or_else(PoisonError::into_inner));
    }
}

/// A helper at work.
struct Helping<'a>(&'a Crew);

impl Drop for Helping<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        if std::thread::panicking() {
            state.failure.get_or_insert_with(|| crate::error::error!(Driver, "a staging thread panicked"));
        }
        state.helping -= 1;
        if state.helping == 0 {
            self.0.left.notify_one();
        }
    }
}

impl Crew {
    fn help(&self) {
        let mut state = lock(&self.state);
        let Some(job) = state.job.clone() else { return };
        state.helping += 1;
        drop(state);
        let _helping = Helping(self);
        // Rebound, so that it is dropped before the caller is let go.
        let job = job;
        if let Some(slots) = job.slots.take_pair() {
            self.work(&job, slots);
        }
    }

    fn work(&self, job: &Job, slots: [Slot; 2]) {
        if let Err(error) = self.lane(job, &slots) {
            self.next.store(job.bytes, Ordering::Relaxed);
            lock(&self.state).failure.get_or_insert(error);
            // A copy may still be using the slots.
            job.timeline.settle();
            job.timeline.keep(job.timeline.epoch(), Box::new(slots));
        }
    }

    fn lane(&self, job: &Job, slots: &[Slot; 2]) -> Result<()> {
        let mut on_bus: [Option<(Range<usize>, Epoch)>; 2] = [None, None];
        for turn in [0, 1].into_iter().cycle() {
            let slot = &slots[turn];
            if let Some((range, epoch)) = on_bus[turn].take() {
                job.timeline.wait(epoch)?;
                if !job.to_device {
                    // SAFETY: the slot has this chunk now, and the counter gave its range to this lane alone.
                    unsafe { copy_out(job.host.add(range.start), slot.start(), range.len()) };
                }
            }
            let start = self.next.fetch_add(job.chunk, Ordering::Relaxed);
            if start < job.bytes {
                let range = start..job.bytes.min(start + job.chunk);
                on_bus[turn] = Some((range.clone(), job.send(slot, range)?));
            } else if on_bus[1 - turn].is_none() {
                break;
            }
        }
        Ok(())
    }
}

unsafe fn copy_out(dst: *mut u8, src: *const u8, bytes: usize) {
    unsafe { stream_copy(dst, src, bytes, tune(7) != 0) }
}

unsafe fn stream_copy(dst: *mut u8, src: *const u8, bytes: usize, nt: bool) {
    use std::arch::x86_64::*;
    unsafe {
        if !nt {
            return dst.copy_from_nonoverlapping(src, bytes);
        }
        let head = dst.align_offset(64).min(bytes);
        dst.copy_from_nonoverlapping(src, head);
        let mut at = head;
        while at + 64 <= bytes {
            let v = [0, 16, 32, 48].map(|o| _mm_loadu_si128(src.add(at + o).cast()));
            for (i, v) in v.into_iter().enumerate() {
                _mm_stream_si128(dst.add(at + 16 * i).cast(), v);
            }
            at += 64;
        }
        _mm_sfence();
        dst.add(at).copy_from_nonoverlapping(src.add(at), bytes - at);
    }
}

impl Job {
    /// Puts a chunk on the bus through an idle slot, and returns the epoch that it ends with.
    fn send(&self, slot: &Slot, range: Range<usize>) -> Result<Epoch> {
        let (device, staged, bytes) =
            (Address::Device(self.device.plus(range.start)), Address::Host(slot.start()), range.len());
        let (dst, src) = if self.to_device { (device, staged) } else { (staged, device) };
        // SAFETY: the range is inside both the host memory and the device's, and no longer than a
        // slot. The lane waits for the returned epoch before it touches the slot again.
        unsafe {
            if self.to_device {
                stream_copy(slot.start(), self.host.add(range.start), bytes, tune(8) != 0);
            }
            self.timeline.backend().transfer(self.timeline.handle(), &Transfer::Copy { dst, src, bytes })?;
        }
        Ok(self.timeline.mark(EventKind::Order)?.epoch())
    }
}
