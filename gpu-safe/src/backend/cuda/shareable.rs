//! Device memory that other processes can map.
#![allow(unsafe_code)]

use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use gpu_sys::cuda::{CUmemAllocationHandleType, CUmemAllocationProp, Cuda};

use super::{CudaContext, DriverObject};
use crate::backend::{PagesHandle, VirtualMemory};
use crate::error::{Result, error, log_failure};

const AS_DESCRIPTOR: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// Whole pages with addresses of their own. It is dropped only when no work of this process uses it. The
/// driver frees the pages when every process has let go of them.
pub(crate) struct ShareablePages {
    pub(crate) addresses: Range<usize>,
    is_mapped: bool,
    pages: DriverObject,
}

impl ShareablePages {
    /// At least `bytes`, with any contents.
    pub(crate) fn create(cuda: &Arc<CudaContext>, bytes: usize) -> Result<Self> {
        let properties = CUmemAllocationProp {
            requestedHandleTypes: AS_DESCRIPTOR,
            ..cuda.page_properties()
        };
        // SAFETY: both pointers are to locals, and the call makes a handle of that size.
        unsafe {
            Self::new(cuda, bytes, |cu, handle, bytes| {
                cu.cuMemCreate(handle, bytes, &properties, 0)
            })
        }
    }

    /// # Safety
    /// `fd` came from [`export`](Self::export) of pages that were made for `bytes`.
    pub(crate) unsafe fn import(
        cuda: &Arc<CudaContext>,
        fd: BorrowedFd<'_>,
        bytes: usize,
    ) -> Result<Self> {
        let fd = std::ptr::without_provenance_mut(fd.as_raw_fd() as usize);
        // SAFETY: the caller vouches for the descriptor, which the driver doesn't keep, and for the size.
        unsafe {
            Self::new(cuda, bytes, |cu, handle, _| {
                cu.cuMemImportFromShareableHandle(handle, fd, AS_DESCRIPTOR)
            })
        }
    }

    /// # Safety
    /// If `get_handle` succeeds, it has written a new handle to pages of the size that it is given.
    unsafe fn new(
        cuda: &Arc<CudaContext>,
        bytes: usize,
        get_handle: impl FnOnce(&Cuda, &mut u64, usize) -> Result<(), gpu_sys::Error>,
    ) -> Result<Self> {
        let (mut handle, bytes) = (0, bytes.next_multiple_of(cuda.query_page_bytes()?));
        // SAFETY: `cuMemRelease` gives up such a handle.
        let pages = unsafe {
            DriverObject::new(
                cuda,
                |cu| get_handle(cu, &mut handle, bytes).map(|()| handle),
                |cu, handle| cu.cuMemRelease(handle),
            )?
        };
        let mut shareable = Self {
            addresses: cuda.reserve_addresses(bytes)?,
            is_mapped: false,
            pages,
        };
        // SAFETY: the range has just been reserved, and is as long as the pages.
        unsafe { cuda.map_pages(shareable.addresses.clone(), PagesHandle(handle))? };
        shareable.is_mapped = true;
        Ok(shareable)
    }

    /// A new descriptor of all the pages, which is closed when another program is executed.
    pub(crate) fn export(&self) -> Result<OwnedFd> {
        let mut fd: RawFd = -1;
        // SAFETY: for this type of handle the driver writes an `int`, which is a new descriptor.
        let exported = unsafe {
            (self.pages.cuda).call(|cu| {
                cu.cuMemExportToShareableHandle(
                    (&raw mut fd).cast(),
                    self.pages.handle,
                    AS_DESCRIPTOR,
                    0,
                )
            })?;
            OwnedFd::from_raw_fd(fd)
        };
        // The driver doesn't say whether its own descriptor has that flag, and a duplicate always does.
        exported
            .try_clone()
            .map_err(|cause| error!(Io, "could not duplicate a file descriptor: {cause}"))
    }
}

impl Drop for ShareablePages {
    fn drop(&mut self) {
        let (cuda, at) = (&self.pages.cuda, &self.addresses);
        // SAFETY: `self` owns the mapping, which is idle, and the addresses, which are freed only once
        // nothing is mapped there.
        let freed = unsafe {
            let unmapped = if self.is_mapped {
                cuda.unmap_pages(at.clone())
            } else {
                Ok(())
            };
            unmapped.and_then(|()| cuda.free_addresses(at.clone()))
        };
        log_failure("unmap memory", freed);
    }
}
