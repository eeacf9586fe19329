//! Device memory and page-locked host memory.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::Arc;

use gpu_sys::cuda::{
    CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CU_MEMHOSTREGISTER_DEVICEMAP,
    CU_MEMHOSTREGISTER_PORTABLE,
};

use super::CudaContext;
use crate::backend::{
    Allocation, Allocator, HostAllocation, MemHandle, OnRelease, Placement, Priority, Streams,
};
use crate::error::{Result, error, log_failure};

impl CudaContext {
    /// Freeing memory of the driver's pool waits for nothing. Freeing any other may wait for the
    /// whole device, so the pool is used wherever there is one.
    fn allocate_on_device(&self, bytes: usize) -> Result<Allocation> {
        let mut address = 0;
        if !self.has_pools {
            // SAFETY: the pointer is to a local.
            self.call(|cu| unsafe { cu.cuMemAlloc_v2(&mut address, bytes) })?;
            return Ok(Allocation::on_device(MemHandle(address)));
        }
        let stream = *self
            .allocation_stream
            .get_or_try_init(|| self.create_stream(Priority::Normal, false))?;
        // SAFETY: the pointer is to a local, and `self` owns the stream.
        self.call(|cu| unsafe { cu.cuMemAllocAsync(&mut address, bytes, stream.0 as _) })?;
        let allocation = Allocation::on_device(MemHandle(address));
        // The stream has no other work, so this is quick; after it, any stream may use the memory.
        // SAFETY: `self` owns the stream.
        unsafe { self.synchronize(stream) }
            .map(|()| allocation)
            .inspect_err(|_| {
                // SAFETY: nothing has used the memory.
                log_failure("free memory", unsafe { self.free(allocation) });
            })
    }

    fn allocate_pinned(&self, bytes: usize, flags: u32) -> Result<HostAllocation> {
        let mut start = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        self.call(|cu| unsafe {
            cu.cuMemHostAlloc(&mut start, bytes, CU_MEMHOSTALLOC_PORTABLE | flags)
        })?;
        let start = NonNull::new(start.cast())
            .ok_or_else(|| error!(Driver, "cuMemHostAlloc gave a null pointer"))?;
        Ok(HostAllocation {
            start,
            handle: MemHandle(0),
        })
    }
}

impl Allocator for CudaContext {
    fn allocate(&self, bytes: usize, placement: Placement) -> Result<Allocation> {
        match placement {
            Placement::Device => return self.allocate_on_device(bytes),
            Placement::Unified => return self.allocate_managed(bytes),
            Placement::HostVisible => {}
        }
        let (pages, mut address) = (self.allocate_pinned(bytes, CU_MEMHOSTALLOC_DEVICEMAP)?, 0);
        // SAFETY: the pages were just allocated as mapped, and the other pointer is to a local.
        self.call(|cu| unsafe {
            cu.cuMemHostGetDevicePointer_v2(&mut address, pages.start.as_ptr().cast(), 0)
        })
        // SAFETY: nothing has used the pages.
        .inspect_err(|_| log_failure("free host memory", unsafe { self.free_host(pages) }))?;
        Ok(Allocation {
            handle: MemHandle(address),
            host: Some(pages.start),
            unified: None,
        })
    }

    unsafe fn free(&self, allocation: Allocation) -> Result<()> {
        // SAFETY: the caller gives up the memory, which is idle; its addresses tell which call made it.
        self.release(|cu| unsafe {
            match allocation.host.filter(|_| allocation.unified.is_none()) {
                Some(start) => cu.cuMemFreeHost(start.as_ptr().cast()),
                None => cu.cuMemFree_v2(allocation.handle.0),
            }
        })
    }

    fn trim_pool(&self) -> Result<()> {
        if self.allocation_stream.get().is_none() {
            return Ok(());
        }
        let mut pool = ptr::null_mut();
        // SAFETY: the pointer is to a local, and trimming leaves all allocations as they are.
        self.release(|cu| unsafe {
            cu.cuDeviceGetMemPool(&mut pool, self.device.handle)?;
            cu.cuMemPoolTrimTo(pool, 0)
        })
    }

    fn free_bytes(&self) -> Result<Option<u64>> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to locals.
        self.call(|cu| unsafe { cu.cuMemGetInfo_v2(&mut free, &mut total) })?;
        Ok(Some(free as u64))
    }

    fn allocate_host(&self, bytes: usize) -> Result<HostAllocation> {
        self.allocate_pinned(bytes, 0)
    }

    unsafe fn free_host(&self, allocation: HostAllocation) -> Result<()> {
        // SAFETY: the caller gives up the memory, which is idle.
        self.release(|cu| unsafe { cu.cuMemFreeHost(allocation.start.as_ptr().cast()) })
    }

    unsafe fn lock_pages(&self, start: NonNull<u8>, bytes: usize) -> Result<HostAllocation> {
        // SAFETY: the caller keeps the memory valid until it is unlocked.
        self.call(|cu| unsafe {
            cu.cuMemHostRegister_v2(start.as_ptr().cast(), bytes, CU_MEMHOSTREGISTER_PORTABLE)
        })?;
        Ok(HostAllocation {
            start,
            handle: MemHandle(0),
        })
    }

    unsafe fn unlock_pages(&self, allocation: HostAllocation) -> Result<()> {
        // SAFETY: `lock_pages` registered this address, and the memory is idle.
        self.release(|cu| unsafe { cu.cuMemHostUnregister(allocation.start.as_ptr().cast()) })
    }

    unsafe fn share_host_memory(
        self: Arc<Self>,
        start: NonNull<u8>,
        bytes: usize,
        on_release: OnRelease,
    ) -> Result<(Allocation, Box<dyn Send + Sync>)> {
        let (host, mut address) = (start.as_ptr().cast(), 0);
        let flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the caller keeps the memory valid until `on_release`, which follows its
        // unregistering.
        self.call(|cu| unsafe { cu.cuMemHostRegister_v2(host, bytes, flags) })?;
        let mut shared = SharedHostMemory {
            pages: HostAllocation {
                start,
                handle: MemHandle(0),
            },
            context: self,
            on_release: None,
        };
        (shared.context)
            // SAFETY: the pages were just registered as mapped, and the other pointer is to a local.
            .call(|cu| unsafe { cu.cuMemHostGetDevicePointer_v2(&mut address, host, 0) })?;
        shared.on_release = Some(on_release);
        let allocation = Allocation {
            handle: MemHandle(address),
            host: Some(start),
            unified: None,
        };
        Ok((allocation, Box::new(shared)))
    }
}

/// Registered host memory, which is unregistered when this is dropped.
struct SharedHostMemory {
    context: Arc<CudaContext>,
    pages: HostAllocation,
    on_release: Option<OnRelease>,
}

impl Drop for SharedHostMemory {
    fn drop(&mut self) {
        // SAFETY: the pages are registered, and this is dropped only when they are idle.
        let unlocked = unsafe { self.context.unlock_pages(self.pages) };
        let released = unlocked.map(|()| self.on_release.take().map(|call| call()));
        log_failure("unlock host memory", released);
    }
}
