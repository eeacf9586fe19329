//! One allocation of the driver's, and a buffer's hold on one.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering, fence};
use std::sync::{Arc, Mutex};

use super::{BufferId, BufferOptions};
use crate::backend::{Allocation, Backend, Place, Placement};
use crate::context::Context;
use crate::error::{Result, log_failure};
use crate::order::History;
use crate::process;
use crate::threads::{CALLBACKS, lock};

type Callback = Box<dyn FnOnce() + Send>;

/// A context's bytes from the driver.
#[derive(Default)]
pub(super) struct Ledger {
    pub(super) reserved: AtomicUsize,
    /// The part of those that only unfinished work still holds.
    pub(super) retiring: AtomicUsize,
}

/// Frees the allocation when dropped, which is only once it is idle.
struct Idle {
    backend: Arc<dyn Backend>,
    allocation: Allocation,
    callbacks: Mutex<Vec<Callback>>,
    ledger: Arc<Ledger>,
    bytes: usize,
}

impl Drop for Idle {
    fn drop(&mut self) {
        // SAFETY: `Block` gave each stream that used the memory a reference to keep until its work
        // was complete, and this was the last.
        log_failure("free memory", unsafe { self.backend.free(self.allocation) });
        self.ledger.reserved.fetch_sub(self.bytes, Ordering::Relaxed);
        self.ledger.retiring.fetch_sub(self.bytes, Ordering::Relaxed);
        lock(&self.callbacks).drain(..).for_each(call_later);
    }
}

fn call_later(callback: Callback) {
    log_failure("run a callback", CALLBACKS.run(callback));
}

/// Device memory with its history. Dropping it never blocks: the free follows the work on it.
pub(crate) struct Block {
    history: History,
    place: Place,
    capacity: usize,
    placement: Placement,
    /// Its bin in the cache, if its size is one of the cache's.
    pub(super) bin: Option<usize>,
    /// It has a callback, so it must really be freed.
    watched: AtomicBool,
    /// A buffer has it. Cleared only while a graph has it too; the cache's blocks keep it set.
    held: AtomicBool,
    /// The graph whose temporary it is, unless another graph has used it; otherwise zero.
    owner: AtomicU64,
    idle: ManuallyDrop<Idle>,
}

impl Block {
    pub(super) fn allocate(
        context: &Context,
        capacity: usize,
        placement: Placement,
        bin: Option<usize>,
    ) -> Result<Arc<Self>> {
        let backend = context.parts().backend.clone();
        let allocation = backend.allocate(capacity, placement)?;
        let ledger = context.parts().cache.ledger.clone();
        ledger.reserved.fetch_add(capacity, Ordering::Relaxed);
        Ok(Arc::new(Self {
            history: History::default(),
            place: Place { memory: allocation.handle, offset: 0 },
            capacity,
            placement,
            bin,
            watched: false.into(),
            held: true.into(),
            owner: 0.into(),
            idle: ManuallyDrop::new(Idle { backend, allocation, callbacks: Mutex::default(), ledger, bytes: capacity }),
        }))
    }

    #[inline]
    pub(crate) fn history(&self) -> &History {
        &self.history
    }

    #[inline]
    pub(crate) fn place(&self) -> Place {
        self.place
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    /// Where the host can use it at any time, if it can.
    pub(super) fn host(&self) -> Option<NonNull<u8>> {
        self.idle.allocation.host
    }

    /// Whether a buffer has it, and so whether a borrow is needed to use it.
    pub(crate) fn is_held(&self) -> bool {
        self.held.load(Ordering::Acquire)
    }

    /// Notes that only graphs have it.
    pub(crate) fn release(&self) {
        self.held.store(false, Ordering::Release);
    }

    /// Makes it a temporary of `graph`, which may then [`claim`](Self::claim) it again.
    pub(crate) fn own(&self, graph: u64) {
        self.owner.store(graph, Ordering::Relaxed);
    }

    /// Notes that `graph` uses it. What two graphs use, neither may give to a new buffer.
    pub(crate) fn used_by(&self, graph: u64) {
        if self.owner.load(Ordering::Relaxed) != graph {
            self.own(0);
        }
    }

    /// Takes a temporary of `graph` for a new buffer, if no buffer has it and it suits.
    pub(crate) fn claim(&self, graph: u64, bytes: usize, placement: Placement) -> bool {
        let suits = placement == self.placement && (bytes..=bytes.saturating_mul(2).max(512)).contains(&self.capacity);
        // The rest can change only while a buffer has it, so that is asked first.
        let is_ours = !self.is_held() && self.owner.load(Ordering::Relaxed) == graph && self.is_reusable();
        suits && is_ours && !self.held.swap(true, Ordering::AcqRel)
    }

    #[inline]
    fn is_reusable(&self) -> bool {
        !self.watched.load(Ordering::Relaxed) && self.history.map_count() == 0
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if process::is_fork() {
            return;
        }
        // SAFETY: this is the only place that takes it, and nothing follows a drop.
        let idle = Arc::new(unsafe { ManuallyDrop::take(&mut self.idle) });
        idle.ledger.retiring.fetch_add(idle.bytes, Ordering::Relaxed);
        for (timeline, epoch) in self.history.pending() {
            timeline.keep(epoch, Box::new(idle.clone()));
            if *self.watched.get_mut() {
                // Otherwise the end of the work is noticed only by some later call.
                log_failure("watch a stream", timeline.watch(epoch, drop));
            }
        }
    }
}

/// What a buffer is, apart from its element type.
pub(crate) struct Memory {
    /// `None` if it has no bytes.
    block: Option<Arc<Block>>,
    bytes: usize,
    options: BufferOptions,
    /// Zero until someone asks.
    id: AtomicU64,
    /// Callbacks of an empty buffer, which has no block to hold them.
    #[allow(clippy::box_collection, reason = "it keeps every buffer two words smaller")]
    callbacks: Option<Box<Mutex<Vec<Callback>>>>,
    context: Context,
}

impl Memory {
    /// `block` has at least `bytes` bytes, and no other buffer has it.
    #[inline]
    pub(super) fn new(context: Context, block: Option<Arc<Block>>, bytes: usize, options: BufferOptions) -> Self {
        Self { block, bytes, options, id: AtomicU64::new(0), callbacks: None, context }
    }

    #[inline]
    pub(crate) fn block(&self) -> Option<&Arc<Block>> {
        self.block.as_ref()
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(crate) fn options(&self) -> BufferOptions {
        self.options
    }

    #[inline]
    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    pub(super) fn id(&self) -> BufferId {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let assign = |id| (id == 0).then(|| NEXT.fetch_add(1, Ordering::Relaxed));
        let _ = self.id.fetch_update(Ordering::Relaxed, Ordering::Relaxed, assign);
        BufferId(self.id.load(Ordering::Relaxed))
    }

    pub(super) fn on_release(&mut self, callback: Callback) {
        match &self.block {
            Some(block) => {
                block.watched.store(true, Ordering::Relaxed);
                lock(&block.idle.callbacks).push(callback);
            }
            None => lock(self.callbacks.get_or_insert_default()).push(callback),
        }
    }
}

impl Drop for Memory {
    #[inline]
    fn drop(&mut self) {
        if process::is_fork() {
            return;
        }
        if let Some(callbacks) = &self.callbacks {
            lock(callbacks).drain(..).for_each(call_later);
        }
        let Some(block) = self.block.take() else { return };
        // Only a graph shares a block, and it can't come by one without borrowing this buffer.
        if Arc::strong_count(&block) == 1 && block.is_reusable() {
            fence(Ordering::Acquire);
            self.context.parts().cache.put(block);
        } else {
            block.release();
        }
    }
}
