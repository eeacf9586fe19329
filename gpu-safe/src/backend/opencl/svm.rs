//! Shared virtual memory. Each allocation has a buffer over it, so every command takes it as it does
//! other memory.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use gpu_sys::opencl::*;

use super::ClContext;
use crate::backend::{
    Adapter, Allocation, Feature, Location, MemHandle, Place, StreamHandle, UnifiedMemory,
};
use crate::error::{Result, error, log_failure};

impl ClContext {
    pub(super) fn allocate_shared_virtual(&self, bytes: usize) -> Result<Allocation> {
        let info = self.device.info();
        let is_fine_grained = info.features.contains(&Feature::ConcurrentUnifiedMemory);
        let grain = if is_fine_grained {
            CL_MEM_SVM_FINE_GRAIN_BUFFER
        } else {
            0
        };
        // SAFETY: `self` keeps the context alive. An alignment of zero suits every type.
        let start = self.call(|cl| unsafe {
            cl.clSVMAlloc(self.handle(), CL_MEM_READ_WRITE | grain, bytes, 0)
        })?;
        let start = NonNull::new(start.cast::<u8>())
            .ok_or_else(|| error!(OutOfMemory, "clSVMAlloc has no room for {bytes} bytes"))?;
        let flags = CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR;
        // SAFETY: the memory has `bytes` bytes, and `free` releases the buffer before it.
        let buffer = self.call(|cl| unsafe {
            cl.clCreateBuffer(self.handle(), flags, bytes, start.as_ptr().cast())
        });
        let buffer = buffer.inspect_err(|_| {
            // SAFETY: nothing has the memory.
            log_failure("free memory", unsafe { self.free_shared_virtual(start) })
        })?;
        Ok(Allocation {
            handle: MemHandle(buffer as u64),
            host: is_fine_grained.then_some(start),
            unified: Some(start),
        })
    }

    /// # Safety
    /// `start` came from `clSVMAlloc` in this context, and nothing uses it any more.
    pub(super) unsafe fn free_shared_virtual(&self, start: NonNull<u8>) -> Result<()> {
        // SAFETY: the caller gives up the memory.
        self.call(|cl| unsafe { cl.clSVMFree(self.handle(), start.as_ptr().cast()) })
    }
}

impl UnifiedMemory for ClContext {
    unsafe fn prefetch(
        &self,
        stream: StreamHandle,
        place: Place,
        bytes: usize,
        to: Location,
    ) -> Result<()> {
        if !self.has_version(2, 1) || self.device.info().shares_host_memory {
            return Ok(());
        }
        let flags = match to {
            Location::Device => 0,
            Location::Host => CL_MIGRATE_MEM_OBJECT_HOST,
        };
        // SAFETY: the caller keeps the queue and the buffer alive. The range is inside the memory that the
        // buffer is over, and the lists of one are locals.
        unsafe {
            let base: usize = self.memory_info(place.memory.0 as _, CL_MEM_HOST_PTR)?;
            let (queue, mut start) = (stream.0 as _, (base + place.offset) as *const c_void);
            self.enqueue(queue, None, |cl, event| {
                cl.clEnqueueSVMMigrateMem(
                    queue,
                    1,
                    &mut start,
                    &bytes,
                    flags,
                    0,
                    ptr::null(),
                    event,
                )
            })
        }
    }
}
