//! Managed memory.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

use gpu_sys::cuda::{CU_DEVICE_CPU, CUdevice, CUmem_advise, CUmemAttach_flags};

use super::{CudaContext, address};
use crate::backend::{
    Adapter, Advice, Allocation, Feature, Location, MemHandle, Place, StreamHandle, UnifiedMemory,
};
use crate::error::Result;

impl CudaContext {
    /// Without this, the host faults if it touches managed memory while any kernel runs, and the driver
    /// refuses hints.
    fn has_concurrent_access(&self) -> bool {
        self.device
            .info()
            .features
            .contains(&Feature::ConcurrentUnifiedMemory)
    }

    fn processor(&self, location: Location) -> CUdevice {
        match location {
            Location::Device => self.device.handle,
            Location::Host => CU_DEVICE_CPU,
        }
    }

    pub(super) fn allocate_managed(&self, bytes: usize) -> Result<Allocation> {
        let (mut start, flags) = (0, CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL.0);
        // SAFETY: the pointer is to a local.
        self.call(|cu| unsafe { cu.cuMemAllocManaged(&mut start, bytes, flags as _) })?;
        let unified = NonNull::new(ptr::with_exposed_provenance_mut(start as usize));
        Ok(Allocation {
            handle: MemHandle(start),
            host: unified.filter(|_| self.has_concurrent_access()),
            unified,
        })
    }
}

impl UnifiedMemory for CudaContext {
    unsafe fn prefetch(
        &self,
        stream: StreamHandle,
        place: Place,
        bytes: usize,
        to: Location,
    ) -> Result<()> {
        if !self.has_concurrent_access() {
            return Ok(());
        }
        // SAFETY: the caller keeps the stream and the range alive, and the range is managed.
        self.call(|cu| unsafe {
            cu.cuMemPrefetchAsync(address(place), bytes, self.processor(to), stream.0 as _)
        })
    }

    unsafe fn advise(&self, place: Place, bytes: usize, advice: Advice) -> Result<()> {
        if !self.has_concurrent_access() {
            return Ok(());
        }
        let device = self.device.handle;
        let duplication = match advice {
            Advice::ReadMostly => CUmem_advise::CU_MEM_ADVISE_SET_READ_MOSTLY,
            _ => CUmem_advise::CU_MEM_ADVISE_UNSET_READ_MOSTLY,
        };
        let (preference, preferred) = match advice {
            Advice::Prefer(at) => (
                CUmem_advise::CU_MEM_ADVISE_SET_PREFERRED_LOCATION,
                self.processor(at),
            ),
            _ => (CUmem_advise::CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION, device),
        };
        // SAFETY: the caller keeps the range alive, and it is managed.
        self.call(|cu| unsafe {
            cu.cuMemAdvise(address(place), bytes, duplication, device)?;
            cu.cuMemAdvise(address(place), bytes, preference, preferred)
        })
    }
}
