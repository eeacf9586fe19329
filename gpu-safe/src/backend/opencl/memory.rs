//! Device memory and page-locked host memory.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use gpu_sys::opencl::*;

use super::latch::CallbackLatch;
use super::stream::lacks_callbacks;
use super::{ClContext, query};
use crate::backend::{
    Adapter, Allocation, Allocator, DeviceKind, HostAllocation, MemHandle, OnRelease, Peers,
    Placement, VirtualMemory,
};
use crate::error::{Result, ensure, error, log_failure};

/// How long to wait for the destructor callback. The buffer is idle by then, so only a driver that
/// never calls back reaches this.
const DELETION_TIMEOUT: Duration = Duration::from_secs(10);

/// # Safety
/// As for [`CallbackLatch::notify`].
unsafe extern "system" fn on_buffer_deleted(_buffer: cl_mem, latch: *mut c_void) {
    // SAFETY: the driver calls this once, with what `unlock_pages` gave it.
    unsafe { CallbackLatch::notify(latch) }
}

/// # Safety
/// `on_release` is a `Box<OnRelease>` that nothing else has.
unsafe extern "system" fn call_on_release(_buffer: cl_mem, on_release: *mut c_void) {
    // SAFETY: the driver calls this once, with what `buffer_over` gave it.
    unsafe { Box::from_raw(on_release.cast::<OnRelease>())() }
}

/// One reference to a `cl_mem`, until it is handed on.
struct OwnedMem<'a>(&'a ClContext, cl_mem);

impl OwnedMem<'_> {
    fn into_handle(self) -> MemHandle {
        MemHandle(std::mem::ManuallyDrop::new(self).1 as u64)
    }
}

impl Drop for OwnedMem<'_> {
    fn drop(&mut self) {
        log_failure(
            "release memory",
            // SAFETY: `self` owns the reference. The driver frees the memory after the work that
            // uses it.
            self.0.call(|cl| unsafe { cl.clReleaseMemObject(self.1) }),
        );
    }
}

impl ClContext {
    /// # Safety
    /// `host` is null, or what `flags` ask for.
    unsafe fn create_buffer(
        &self,
        flags: cl_mem_flags,
        bytes: usize,
        host: *mut c_void,
    ) -> Result<OwnedMem<'_>> {
        // SAFETY: the caller vouches for `host`.
        self.call(|cl| unsafe {
            cl.clCreateBuffer(self.handle(), CL_MEM_READ_WRITE | flags, bytes, host)
        })
        .map(|memory| OwnedMem(self, memory))
    }

    /// Maps a buffer until it is freed, which is how OpenCL gives page-locked memory: drivers lock
    /// the pages of a mapped buffer, and recognise their addresses in reads and writes of other
    /// buffers.
    fn map_persistently(&self, buffer: OwnedMem<'_>, bytes: usize) -> Result<HostAllocation> {
        let (queue, flags) = (self.allocation_queue()?, CL_MAP_READ | CL_MAP_WRITE);
        // SAFETY: the buffer has `bytes` bytes, and `self` owns the queue.
        let start = self.call(|cl| unsafe {
            cl.clEnqueueMapBuffer(
                queue,
                buffer.1,
                CL_TRUE,
                flags,
                0,
                bytes,
                0,
                ptr::null(),
                ptr::null_mut(),
            )
        })?;
        if self.device.quirks.finishes_early {
            // SAFETY: `self` owns the queue.
            unsafe { self.finish(queue)? };
        }
        let start = NonNull::new(start.cast())
            .ok_or_else(|| error!(Driver, "clEnqueueMapBuffer gave a null pointer"))?;
        Ok(HostAllocation {
            start,
            handle: buffer.into_handle(),
        })
    }

    /// On a CPU this flag gives the same memory, and makes the driver allocate it at once.
    pub(super) fn eager_flags(&self) -> cl_mem_flags {
        let is_eager = self.device.quirks.aborts_on_late_allocation
            && self.device.info().kind == DeviceKind::Cpu;
        if is_eager { CL_MEM_ALLOC_HOST_PTR } else { 0 }
    }

    /// Drivers allocate at first use. This does it now, so that a full device is this call's error.
    ///
    /// # Safety
    /// `memory` is alive, of this context, and has no contents yet.
    pub(super) unsafe fn allocate_now(&self, memory: cl_mem) -> Result<()> {
        if self.device.info().shares_host_memory || !self.has_version(1, 2) {
            return Ok(());
        }
        let (queue, flags) = (
            self.allocation_queue()?,
            CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED,
        );
        // SAFETY: `self` owns the queue, and the list of one object outlives the call.
        unsafe {
            self.call(|cl| {
                cl.clEnqueueMigrateMemObjects(
                    queue,
                    1,
                    &memory,
                    flags,
                    0,
                    ptr::null(),
                    ptr::null_mut(),
                )
            })?;
            self.finish(queue)
        }
    }

    /// A buffer whose bytes are those at `start`. `on_release` is called when the driver has deleted
    /// it, and never after an error.
    ///
    /// # Safety
    /// The bytes are valid until then.
    pub(super) unsafe fn buffer_over(
        &self,
        start: NonNull<u8>,
        bytes: usize,
        on_release: OnRelease,
    ) -> Result<MemHandle> {
        ensure!(
            self.reports_deletion()?,
            Unsupported,
            "this driver doesn't tell when it has let go of host memory"
        );
        // SAFETY: the caller vouches for the bytes. The driver has the box only if it takes the
        // callback.
        unsafe {
            let buffer = self.create_buffer(CL_MEM_USE_HOST_PTR, bytes, start.as_ptr().cast())?;
            let data = Box::into_raw(Box::new(on_release));
            let set = self.call(|cl| {
                cl.clSetMemObjectDestructorCallback(buffer.1, Some(call_on_release), data.cast())
            });
            // After an error the buffer is released first, since `on_release` may own its bytes.
            set.map(|()| buffer.into_handle())
                .inspect_err(|_| drop(Box::from_raw(data)))
        }
    }

    fn reports_deletion(&self) -> Result<bool> {
        extern "system" fn ignore(_buffer: cl_mem, _data: *mut c_void) {}
        let probe = || {
            if self.device.quirks.has_no_callbacks {
                return Ok(false);
            }
            // SAFETY: no flag asks for a pointer.
            let buffer = unsafe { self.create_buffer(0, 1, ptr::null_mut())? };
            self.call(|cl| {
                // SAFETY: the buffer is ours, and the callback does nothing.
                let set = unsafe {
                    cl.clSetMemObjectDestructorCallback(buffer.1, Some(ignore), ptr::null_mut())
                };
                match set {
                    Err(error) if lacks_callbacks(error) => Ok(false),
                    set => set.map(|()| true),
                }
            })
        };
        self.reports_deletion.get_or_try_init(probe).copied()
    }

    /// # Safety
    /// `memory` is alive.
    pub(crate) unsafe fn memory_info<T: bytemuck::Pod>(
        &self,
        memory: cl_mem,
        name: cl_mem_info,
    ) -> Result<T> {
        self.call(|cl| {
            // SAFETY: the caller keeps the memory alive, and `query` passes a buffer of `size`
            // bytes.
            query::value(|size, value, len| unsafe {
                cl.clGetMemObjectInfo(memory, name, size, value, len)
            })
        })
    }
}

impl VirtualMemory for ClContext {}

impl Peers for ClContext {}

impl Allocator for ClContext {
    fn allocate(&self, bytes: usize, placement: Placement) -> Result<Allocation> {
        let flags = match placement {
            Placement::HostVisible => CL_MEM_ALLOC_HOST_PTR,
            Placement::Device => self.eager_flags(),
            Placement::Unified => return self.allocate_shared_virtual(bytes),
        };
        // SAFETY: neither flag asks for a pointer.
        let buffer = unsafe { self.create_buffer(flags, bytes, ptr::null_mut())? };
        if placement == Placement::Device {
            // SAFETY: `buffer` owns the handle.
            unsafe { self.allocate_now(buffer.1)? };
        }
        Ok(Allocation::on_device(buffer.into_handle()))
    }

    unsafe fn free(&self, allocation: Allocation) -> Result<()> {
        // SAFETY: the caller gives up the memory.
        let release = || self.call(|cl| unsafe { cl.clReleaseMemObject(allocation.handle.0 as _) });
        super::svm::freeing_deleted(release)
    }

    fn free_bytes(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    fn allocate_host(&self, bytes: usize) -> Result<HostAllocation> {
        self.map_persistently(
            // SAFETY: the flag asks for no pointer.
            unsafe { self.create_buffer(CL_MEM_ALLOC_HOST_PTR, bytes, ptr::null_mut())? },
            bytes,
        )
    }

    unsafe fn free_host(&self, allocation: HostAllocation) -> Result<()> {
        let (buffer, queue) = (
            OwnedMem(self, allocation.handle.0 as _),
            self.allocation_queue()?,
        );
        // SAFETY: the caller gives up the memory, which `map_persistently` mapped at this address.
        unsafe {
            let start = allocation.start.as_ptr().cast();
            self.call(|cl| {
                cl.clEnqueueUnmapMemObject(queue, buffer.1, start, 0, ptr::null(), ptr::null_mut())
            })?;
            self.finish(queue)?;
            // Released here rather than by the drop, so that a failure is returned: the driver has
            // the locked pages until their buffer is gone.
            self.call(|cl| cl.clReleaseMemObject(buffer.into_handle().0 as _))
        }
    }

    unsafe fn lock_pages(&self, start: NonNull<u8>, bytes: usize) -> Result<HostAllocation> {
        if !self.reports_deletion()? {
            // Nothing would tell when the driver has let go of the pages, so they are not locked.
            // Copies take any host memory.
            let handle = MemHandle(0);
            return Ok(HostAllocation { start, handle });
        }
        // While the buffer is mapped the memory is the host's to use, at its own address.
        self.map_persistently(
            // SAFETY: the caller keeps the memory valid until it is unlocked.
            unsafe { self.create_buffer(CL_MEM_USE_HOST_PTR, bytes, start.as_ptr().cast())? },
            bytes,
        )
    }

    unsafe fn unlock_pages(&self, allocation: HostAllocation) -> Result<()> {
        // The driver may delete the buffer later on a thread of its own, and may use the pages
        // until then. So wait for the destructor callback.
        let buffer = allocation.handle.0 as cl_mem;
        if buffer.is_null() {
            return Ok(());
        }
        // SAFETY: the caller still owns the buffer, and a callback that is refused never runs.
        let latch = unsafe {
            CallbackLatch::new(|data| {
                self.call(|cl| {
                    cl.clSetMemObjectDestructorCallback(buffer, Some(on_buffer_deleted), data)
                })
            })
        };
        // SAFETY: `map_persistently` made the allocation, and the caller gives it up.
        unsafe { self.free_host(allocation)? };
        ensure!(
            latch?.wait_timeout(DELETION_TIMEOUT),
            Driver,
            "the driver still holds page-locked memory {DELETION_TIMEOUT:?} after its release"
        );
        Ok(())
    }

    unsafe fn share_host_memory(
        self: Arc<Self>,
        start: NonNull<u8>,
        bytes: usize,
        on_release: OnRelease,
    ) -> Result<(Allocation, Box<dyn Send + Sync>)> {
        // SAFETY: the caller keeps the memory valid until `on_release`.
        let handle = unsafe { self.buffer_over(start, bytes, on_release)? };
        let allocation = Allocation::on_device(handle);
        Ok((allocation, Box::new(SharedHostMemory(self, handle))))
    }
}

/// One reference to a buffer over host memory.
struct SharedHostMemory(Arc<ClContext>, MemHandle);

impl Drop for SharedHostMemory {
    fn drop(&mut self) {
        drop(OwnedMem(&self.0, self.1.0 as _));
    }
}
