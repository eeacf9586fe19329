//! Copies between ordinary host memory and a device across a bus.
//!
//! A device can only reach page-locked memory, so a driver moves other memory through a buffer of
//! its own, on one thread, at a fraction of the bus's speed. This does the same on several.

mod lanes;
mod slots;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use slots::{Slot, Slots};

use super::Access;
use crate::backend::{Backend, DeviceInfo};
use crate::error::Result;
use crate::order::Timelines;
use crate::stream::Stream;

pub(crate) fn tune(i: usize) -> usize {
    static T: once_cell::sync::Lazy<Vec<usize>> = once_cell::sync::Lazy::new(|| {
        let mut v = vec![16 << 10, 256 << 10, 1 << 20, 1 << 20, 512 << 10, 256 << 10, 2 << 20, 0, 0];
        for p in std::env::var("TUNE").unwrap_or_default().split(',') {
            if let Some((a, b)) = p.split_once('=') {
                v[a.parse::<usize>().unwrap()] = b.parse::<usize>().unwrap();
            }
        }
        v
    });
    T[i]
}

const MOST_THREADS: usize = 12;
/// Two slots for each thread, 48 MiB in all.
const CHUNK_BYTES: usize = 2 << 20;
/// Writes up to this size are set aside in page-locked memory, and don't block.
const SMALL_WRITE_BYTES: usize = 256 << 10;
/// The most that small writes in flight hold. With the chunks, that makes 64 MiB.
const ASIDE_BYTES: usize = 16 << 20;

pub(crate) struct Staging {
    /// Zero if copies are left to the driver.
    threads: usize,
    /// The device is across a bus.
    is_remote: bool,
    chunks: Arc<Slots>,
    small: Arc<Slots>,
    /// Bytes on the heap for tiny writes in flight.
    on_heap: Arc<AtomicUsize>,
}

/// A private copy of the source of a small write.
pub(super) enum Aside {
    Heap(Vec<u8>, Arc<AtomicUsize>),
    Slot(Slot),
}

impl Aside {
    /// It stays the same when `self` is moved.
    pub(super) fn start(&self) -> *mut u8 {
        match self {
            Self::Heap(bytes, _) => bytes.as_ptr().cast_mut(),
            Self::Slot(slot) => slot.start(),
        }
    }
}

impl Drop for Aside {
    fn drop(&mut self) {
        if let Self::Heap(bytes, total) = self {
            total.fetch_sub(heap_cost(bytes.len()), Ordering::Relaxed);
        }
    }
}

/// With its bookkeeping, so that writes of one byte are bounded too.
fn heap_cost(bytes: usize) -> usize {
    bytes + 128
}

impl Staging {
    pub(crate) fn new(backend: Arc<dyn Backend>, device: &DeviceInfo, threads: Option<usize>) -> Self {
        let is_remote = !device.shares_host_memory;
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            threads: if is_remote { threads.unwrap_or(MOST_THREADS).min(MOST_THREADS).min(cores()) } else { 0 },
            is_remote,
            chunks: Arc::new(Slots::new(backend.clone(), CHUNK_BYTES, 2 * MOST_THREADS)),
            small: Arc::new(Slots::new(backend, SMALL_WRITE_BYTES, ASIDE_BYTES / 2 / SMALL_WRITE_BYTES)),
            on_heap: Arc::default(),
        }
    }

    /// Whether the driver may block in a copy of ordinary memory that is meant to be asynchronous.
    pub(super) fn is_remote(&self) -> bool {
        self.is_remote
    }

    /// A copy of `host`, if it is small and there is room, if need be after reaping finished work.
    pub(super) fn set_aside(&self, host: &[u8], timelines: &Timelines) -> Option<Aside> {
        if host.len() <= tune(0) {
            let reserve = |total: usize| Some(total + heap_cost(host.len())).filter(|total| *total <= ASIDE_BYTES / 2);
            let reserve = || self.on_heap.fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve).ok();
            reserve().or_else(|| {
                timelines.reap();
                reserve()
            })?;
            return Some(Aside::Heap(host.to_vec(), self.on_heap.clone()));
        }
        if self.threads == 0 || host.len() > tune(1) {
            return None;
        }
        let slot = self.small.take_idle().or_else(|| {
            timelines.reap();
            self.small.take()
        })?;
        // SAFETY: the slot is ours alone, and `host` was just found to fit in it.
        unsafe { slot.start().copy_from_nonoverlapping(host.as_ptr(), host.len()) };
        Some(Aside::Slot(slot))
    }

    pub(super) fn trim(&self) {
        self.chunks.trim();
        self.small.trim();
    }
}

impl Stream {
    /// Copies between `access`, which is admitted and not empty, and host memory, and waits for it.
    ///
    /// # Safety
    /// For the length of the call and of `access`, `host` can be read if that is a write to the
    /// device, and otherwise written; and nothing else writes it.
    pub(super) unsafe fn exchange(&self, access: Access<'_>, host: *mut u8) -> Result<()> {
        let (parts, bytes) = (self.context().parts(), access.span.bytes());
        let least = if access.write { tune(2) } else { tune(3) };
        if parts.staging.threads != 0
            && bytes >= least
            && !parts.pinned.holds(host, bytes)
            && let Some(slots) = parts.staging.chunks.take_pair()
        {
            // SAFETY: the caller vouches for `host`.
            return self.ordered(&[access], |_| unsafe { lanes::run(self, access, host, slots) });
        }
        // SAFETY: the caller vouches for `host`.
        unsafe { self.transfer_and_wait(access, access.with_host(host)) }
    }
}
