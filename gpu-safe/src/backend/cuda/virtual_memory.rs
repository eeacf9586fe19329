//! Reserving addresses, and mapping physical memory at them.
#![allow(unsafe_code)]

use std::ops::Range;

use gpu_sys::cuda::{
    CUdevice, CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationGranularity_flags,
    CUmemAllocationProp, CUmemAllocationType, CUmemLocation, CUmemLocationType,
};

use super::CudaContext;
use crate::backend::{Adapter, Feature, PagesHandle, VirtualMemory};
use crate::error::{Result, ensure, log_failure};
use crate::sync::lock;

fn location_of(device: CUdevice) -> CUmemLocation {
    let mut location = CUmemLocation {
        type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
        ..Default::default()
    };
    location.anon1.id = device;
    location
}

/// Lets `device` read and write.
pub(super) fn access_for(device: CUdevice) -> CUmemAccessDesc {
    CUmemAccessDesc {
        location: location_of(device),
        flags: CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    }
}

impl CudaContext {
    /// The size of a page, on a device that has virtual memory.
    pub(super) fn query_page_bytes(&self) -> Result<usize> {
        let (mut bytes, which) = (
            0,
            CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_RECOMMENDED,
        );
        // SAFETY: both pointers are to locals.
        self.call(|cu| unsafe {
            cu.cuMemGetAllocationGranularity(&mut bytes, &self.page_properties(), which)
        })?;
        ensure!(
            bytes.is_power_of_two(),
            Driver,
            "the driver gave {bytes} as its page size"
        );
        Ok(bytes)
    }

    pub(super) fn page_properties(&self) -> CUmemAllocationProp {
        CUmemAllocationProp {
            type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            location: location_of(self.device.handle),
            ..Default::default()
        }
    }
}

impl VirtualMemory for CudaContext {
    fn page_bytes(&self) -> Option<usize> {
        if !self.device.info().features.contains(&Feature::GrowInPlace) {
            return None;
        }
        self.query_page_bytes().ok()
    }

    fn reserve_addresses(&self, bytes: usize) -> Result<Range<usize>> {
        let mut start = 0;
        // SAFETY: the pointer is to a local. An alignment of zero is the page size.
        self.call(|cu| unsafe { cu.cuMemAddressReserve(&mut start, bytes, 0, 0, 0) })?;
        Ok(start as usize..start as usize + bytes)
    }

    unsafe fn free_addresses(&self, addresses: Range<usize>) -> Result<()> {
        // SAFETY: the caller gives up a whole reservation in which nothing is mapped.
        self.release(|cu| unsafe { cu.cuMemAddressFree(addresses.start as u64, addresses.len()) })
    }

    fn create_pages(&self, bytes: usize) -> Result<PagesHandle> {
        let mut handle = 0;
        // SAFETY: both pointers are to locals.
        self.call(|cu| unsafe { cu.cuMemCreate(&mut handle, bytes, &self.page_properties(), 0) })?;
        Ok(PagesHandle(handle))
    }

    unsafe fn release_pages(&self, pages: PagesHandle) -> Result<()> {
        // SAFETY: the caller gives up the handle.
        self.release(|cu| unsafe { cu.cuMemRelease(pages.0) })
    }

    unsafe fn map_pages(&self, at: Range<usize>, pages: PagesHandle) -> Result<()> {
        let (start, bytes) = (at.start as u64, at.len());
        // SAFETY: the caller has reserved the range, which is unmapped and as long as the pages.
        self.call(|cu| unsafe { cu.cuMemMap(start, bytes, 0, pages.0, 0) })?;
        let mut peers = lock(&self.peers);
        peers.mappings.insert(at.start, bytes);
        let devices = peers.readers.iter().copied().chain([self.device.handle]);
        let access: Vec<_> = devices.map(access_for).collect();
        // SAFETY: the range has just been mapped, and the list has the length that is given.
        let granted = self
            .call(|cu| unsafe { cu.cuMemSetAccess(start, bytes, access.as_ptr(), access.len()) });
        drop(peers);
        // SAFETY: nothing has been able to use the mapping.
        granted.inspect_err(|_| log_failure("unmap memory", unsafe { self.unmap_pages(at) }))
    }

    unsafe fn unmap_pages(&self, at: Range<usize>) -> Result<()> {
        lock(&self.peers).mappings.remove(&at.start);
        // SAFETY: the caller gives up one whole mapping, which is idle.
        self.release(|cu| unsafe { cu.cuMemUnmap(at.start as u64, at.len()) })
    }
}
