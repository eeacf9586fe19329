//! What the core asks of a driver.
//!
//! A back end only translates. It trusts that handles are its own and alive, that ranges are in
//! bounds and not empty, and that what it is asked to do is among its [`DeviceInfo::features`].
//! Those are the safety conditions of every `unsafe fn` here; each adds only what is its own.
#![allow(unsafe_code)]

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use super::{
    Advice, Allocation, Attach, DeviceInfo, Edge, EventHandle, EventKind, Health, HostAllocation,
    Images, Language, Location, MapMode, MemHandle, Modules, Node, PagesHandle, Place, Placement,
    Priority, Step, StreamHandle, Transfer,
};
use crate::error::Result;

/// A device that has not been opened.
pub(crate) trait Adapter: Any + Send + Sync {
    fn info(&self) -> &DeviceInfo;
    /// Whether [`Modules::compile`] would take this language now. May load a compiler.
    fn accepts(&self, language: Language) -> bool;
    fn open(self: Arc<Self>) -> Result<Arc<dyn Backend>>;
    /// Lines for the diagnostic report about the compiler, if that is a separate library.
    fn describe_compiler(&self) -> Vec<String> {
        Vec::new()
    }
}

/// An open device.
pub(crate) trait Backend:
    Streams
    + Allocator
    + VirtualMemory
    + UnifiedMemory
    + Peers
    + Transfers
    + Images
    + Modules
    + Graphs
    + Any
{
    fn health(&self) -> &Arc<Health>;
    /// Whether its owner may destroy the context as soon as our last object has been dropped.
    fn is_borrowed(&self) -> bool {
        false
    }
    /// Whether commands on different streams that use one allocation must be ordered as if each used
    /// all of it.
    fn orders_whole_allocations(&self) -> bool {
        false
    }
    /// Sets up one of the library's threads, before it waits for work and releases what that work
    /// kept alive.
    fn prepare_thread(&self) {}
}

/// In-order streams and their events.
pub(crate) trait Streams: Send + Sync {
    /// Whether a command's own event is better than one recorded after it.
    fn attaches_events(&self) -> bool {
        false
    }
    fn create_stream(&self, priority: Priority, profiling: bool) -> Result<StreamHandle>;
    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()>;
    unsafe fn synchronize(&self, stream: StreamHandle) -> Result<()>;
    /// An event after all work so far. That work is sure to start without a further call.
    unsafe fn record(&self, stream: StreamHandle, kind: EventKind) -> Result<EventHandle>;
    /// Makes later work on `stream` wait for `event`, without blocking the host.
    unsafe fn enqueue_wait(&self, stream: StreamHandle, event: EventHandle) -> Result<()>;
    /// Whether `event` is complete. If so, its work's writes are as visible as after `wait`.
    unsafe fn query(&self, event: EventHandle) -> Result<bool>;
    /// Blocks until `event` completes or fails, waking as soon after as it can.
    unsafe fn wait(&self, event: EventHandle, kind: EventKind) -> Result<()>;
    /// As `wait`, but leaves the processor free. The event is not of kind `Order`.
    unsafe fn sleep(&self, event: EventHandle, kind: EventKind) -> Result<()>;
    /// Zero if `end` came first. Both are complete. The driver refuses events that are not timed.
    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Duration>;
    /// Whether `nanoseconds_at` may be called for `event`, and so for all before it on its stream.
    /// An error if its command has failed.
    #[cfg_attr(not(feature = "trace"), allow(dead_code))]
    unsafe fn may_read_times(&self, _event: EventHandle) -> Result<bool> {
        Ok(true)
    }
    /// The device's clock at an edge of `event`, or `None` until that is complete. A driver that only
    /// gives differences counts from `origin`, which is complete by then. `may_read_times` comes first.
    #[cfg_attr(not(feature = "trace"), allow(dead_code))]
    unsafe fn nanoseconds_at(
        &self,
        event: EventHandle,
        edge: Edge,
        origin: EventHandle,
    ) -> Result<Option<i64>>;
    /// Adds a reference to a command's own event. Only a back end that attaches events is asked.
    #[cfg_attr(not(feature = "trace"), allow(dead_code))]
    unsafe fn retain_event(&self, _event: EventHandle) -> Result<()> {
        Err(crate::error::error!(
            Unsupported,
            "this driver's events have one owner"
        ))
    }
    unsafe fn release_event(&self, event: EventHandle, kind: EventKind) -> Result<()>;
    /// As `release_event`, for an event that another library created.
    unsafe fn release_foreign_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the caller gives up the event.
        unsafe { self.release_event(event, EventKind::Time) }
    }
}

/// It may run on a thread of the driver, so it neither blocks nor panics.
pub(crate) type OnRelease = Box<dyn FnOnce() + Send + Sync>;

/// Memory. What is allocated is ready for every stream; what is freed must be idle.
pub(crate) trait Allocator {
    fn allocate(&self, bytes: usize, placement: Placement) -> Result<Allocation>;
    unsafe fn free(&self, allocation: Allocation) -> Result<()>;
    /// Hands memory that the driver kept after `free` back to the system.
    fn trim_pool(&self) -> Result<()> {
        Ok(())
    }
    /// The device's free bytes, if the driver tells.
    fn free_bytes(&self) -> Result<Option<u64>>;
    fn allocate_host(&self, bytes: usize) -> Result<HostAllocation>;
    unsafe fn free_host(&self, allocation: HostAllocation) -> Result<()>;
    /// The memory stays valid, and is borrowed by nothing else, until `unlock_pages`.
    unsafe fn lock_pages(&self, start: NonNull<u8>, bytes: usize) -> Result<HostAllocation>;
    unsafe fn unlock_pages(&self, allocation: HostAllocation) -> Result<()>;

    /// Device memory that is the host's bytes at `start`, and a value to drop once it is idle. The
    /// bytes stay valid, and are used by nothing else, until `on_release` is called on some thread.
    /// After an error that is never called, and nothing has the bytes.
    unsafe fn share_host_memory(
        self: Arc<Self>,
        start: NonNull<u8>,
        bytes: usize,
        on_release: OnRelease,
    ) -> Result<(Allocation, Box<dyn Send + Sync>)>;
}

/// Addresses and physical memory, allocated separately. All sizes and addresses are multiples of
/// the page size, and the other methods are called only if there is one.
pub(crate) trait VirtualMemory {
    /// `None` if the device has no virtual memory.
    fn page_bytes(&self) -> Option<usize> {
        None
    }
    fn reserve_addresses(&self, _bytes: usize) -> Result<Range<usize>> {
        Err(no_virtual_memory())
    }
    /// `addresses` is one whole reservation, in which nothing is mapped.
    unsafe fn free_addresses(&self, _addresses: Range<usize>) -> Result<()> {
        Err(no_virtual_memory())
    }
    fn create_pages(&self, _bytes: usize) -> Result<PagesHandle> {
        Err(no_virtual_memory())
    }
    unsafe fn release_pages(&self, _pages: PagesHandle) -> Result<()> {
        Err(no_virtual_memory())
    }
    /// Maps all of `pages` for the device to read and write. `at` is reserved, unmapped and as long
    /// as the pages, which may be mapped elsewhere too.
    unsafe fn map_pages(&self, _at: Range<usize>, _pages: PagesHandle) -> Result<()> {
        Err(no_virtual_memory())
    }
    /// `at` is one whole mapping, which no unfinished work uses.
    unsafe fn unmap_pages(&self, _at: Range<usize>) -> Result<()> {
        Err(no_virtual_memory())
    }
}

fn no_virtual_memory() -> crate::error::Error {
    crate::error::error!(Unsupported, "this device has no virtual memory")
}

/// Copies, fills and maps.
pub(crate) trait Transfers: Streams {
    /// Whether `Transfer::Fill` takes a pattern of this size, at an offset that it divides and up
    /// to the offset `end`.
    fn can_fill(&self, pattern_bytes: usize, end: usize) -> bool;
    /// Host memory in `transfer` stays valid and otherwise unused until the work completes.
    /// After an error, nothing of it is in flight.
    unsafe fn transfer(
        &self,
        stream: StreamHandle,
        transfer: &Transfer,
        event: Attach<'_>,
    ) -> Result<()>;
    /// As `transfer`, and returns when that and all work before it is complete.
    unsafe fn transfer_and_wait(
        &self,
        stream: StreamHandle,
        transfer: &Transfer,
        event: Attach<'_>,
    ) -> Result<()> {
        // SAFETY: the caller's conditions are those of both calls.
        unsafe {
            self.transfer(stream, transfer, event)
                .and_then(|()| self.synchronize(stream))
        }
    }
    /// If not, the core maps through a copy, and never calls `map` or `unmap`.
    fn has_maps(&self) -> bool {
        false
    }
    /// Enqueues a map. The pointer is usable once that completes.
    unsafe fn map(
        &self,
        _stream: StreamHandle,
        _place: Place,
        _bytes: usize,
        _mode: MapMode,
    ) -> Result<NonNull<u8>> {
        Err(crate::error::error!(Unsupported, "this driver has no maps"))
    }
    /// Enqueues the end of a map that `map` gave.
    unsafe fn unmap(
        &self,
        _stream: StreamHandle,
        _memory: MemHandle,
        _start: NonNull<u8>,
    ) -> Result<()> {
        Ok(())
    }
}

/// Hints for unified memory. A driver may ignore any.
pub(crate) trait UnifiedMemory {
    unsafe fn prefetch(
        &self,
        stream: StreamHandle,
        place: Place,
        bytes: usize,
        to: Location,
    ) -> Result<()>;
    unsafe fn advise(&self, _place: Place, _bytes: usize, _advice: Advice) -> Result<()> {
        Ok(())
    }
}

/// Work with other contexts.
pub(crate) trait Peers {
    /// Whether [`enable_peer_access`](Self::enable_peer_access) can succeed.
    fn can_access_peer(&self, _other: &dyn Backend) -> Result<bool> {
        Ok(false)
    }
    /// Lets kernels use all that `other` has allocated and will allocate. `can_access_peer` holds.
    fn enable_peer_access(&self, _other: &Arc<dyn Backend>) -> Result<()> {
        Ok(())
    }
    /// Whether kernels can use the memory of `other` now, by its own handles.
    fn has_peer_access(&self, _other: &dyn Backend) -> bool {
        false
    }
    /// Whether this back end's streams can wait for `other`'s events and copy from its memory.
    fn is_peer(&self, _other: &dyn Backend) -> bool {
        false
    }
    /// Copies from memory of `other`, for which `is_peer` holds.
    unsafe fn copy_from_peer(
        &self,
        _stream: StreamHandle,
        _dst: Place,
        _other: &dyn Backend,
        _src: Place,
        _bytes: usize,
    ) -> Result<()> {
        Err(crate::error::error!(
            Unsupported,
            "this driver can't copy between contexts"
        ))
    }
}

/// Recorded work in the driver's own form.
pub(crate) trait Graphs {
    /// If not, the core enqueues a graph's commands one by one.
    fn has_graphs(&self) -> bool {
        false
    }
    /// The nodes touch no host memory. What they use is alive now, and in each launch that no
    /// update has changed them for.
    unsafe fn instantiate(self: Arc<Self>, _nodes: &[Node<'_>]) -> Result<Box<dyn Executable>> {
        Err(crate::error::error!(
            Unsupported,
            "this driver has no graphs"
        ))
    }
}

/// What another library enqueued on a stream that was being captured.
pub(crate) trait Captured: Any + Send + Sync {}

/// A driver's graph. It is dropped only when no launch of it is in flight.
pub(crate) trait Executable: Send + Sync {
    /// The driver's handle.
    fn handle(&self) -> usize;
    /// Not called from two threads at once, nor during any other call that enqueues on the stream.
    unsafe fn launch(&self, stream: StreamHandle) -> Result<()>;
    /// As `launch`, but slower, and other calls on the stream may overlap with it.
    unsafe fn launch_beside(&self, stream: StreamHandle) -> Result<()>;
    /// Makes node `index` run `step`; launches already made keep the old one. The step is of the
    /// same kind. A launch keeps its kernel, and whether it is cooperative, clustered or dependent.
    unsafe fn update(&self, index: usize, step: &Step<'_>) -> Result<()>;
}
