//! The raw handles and attributes of the common types.

use bytemuck::Pod;
use gpu_sys::opencl::{
    CL_MEM_REFERENCE_COUNT, cl_command_queue, cl_context, cl_device_id, cl_device_info, cl_event,
    cl_kernel, cl_mem, cl_platform_id, cl_program,
};

use super::{as_opencl, region};
use crate::backend::opencl::{ClContext, ClDevice, ClEntry, ClProgram};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::memory::Span;
use crate::{Buffer, Context, Device, Event, Function, Module, Slice, SliceMut, Stream};

impl Device {
    /// The driver's handle.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported) on another driver.
    pub fn opencl_handle(&self) -> Result<cl_device_id> {
        as_opencl(&**self.adapter()).map(ClDevice::id)
    }

    /// The handle of its platform.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported) on another driver.
    pub fn opencl_platform(&self) -> Result<cl_platform_id> {
        as_opencl::<ClDevice>(&**self.adapter()).map(|device| device.platform as cl_platform_id)
    }

    /// Any attribute that the driver knows, as elements of `T`: one for a number, and `u8` with a
    /// last NUL for text.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported) on another driver; [`Driver`](ErrorKind::Driver) if
    /// the driver does not know the attribute; [`InvalidInput`](ErrorKind::InvalidInput) if the
    /// value is not a whole number of `T`.
    #[doc(alias = "clGetDeviceInfo")]
    pub fn opencl_attribute<T: Pod>(&self, name: cl_device_info) -> Result<Vec<T>> {
        let bytes = as_opencl::<ClDevice>(&**self.adapter())?
            .attribute(name)
            .map_err(|cause| Error::from_driver(ErrorKind::Driver, cause))?;
        let size = crate::memory::byte_size::<T>(1)?;
        ensure!(
            bytes.len().is_multiple_of(size),
            InvalidInput,
            "attribute {name:#x} has {} bytes, which is not a whole number of elements of {size}",
            bytes.len()
        );
        Ok(bytes
            .chunks_exact(size)
            .map(bytemuck::pod_read_unaligned)
            .collect())
    }
}

impl Context {
    /// The driver's handle.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported) on another driver.
    pub fn opencl_handle(&self) -> Result<cl_context> {
        self.opencl().map(ClContext::handle)
    }
}

impl Stream {
    /// The driver's handle. Work that you enqueue on it is ordered against other queues, and keeps
    /// its memory from being reused, only within [`opencl_lend`](Self::opencl_lend).
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported) on another driver, and on a stream that is recording
    /// a graph.
    pub fn opencl_handle(&self) -> Result<cl_command_queue> {
        self.context().opencl_handle()?;
        Ok(self.ensure_not_recording("using the raw queue")?.handle().0 as cl_command_queue)
    }
}

impl Event {
    /// The driver's handle.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported) on another driver, or for the event of a transfer
    /// that needed no driver event.
    pub fn opencl_handle(&self) -> Result<cl_event> {
        as_opencl::<ClContext>(&**self.backend())?;
        Ok(self.handle()?.0 as cl_event)
    }
}

impl Module {
    /// The driver's handle.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported) on another driver.
    pub fn opencl_handle(&self) -> Result<cl_program> {
        as_opencl(self.program()).map(ClProgram::handle)
    }
}

impl<T> Buffer<T> {
    /// The driver's count of references to its memory, for finding leaks; zero if it is empty.
    /// The count of maps is [`map_count`](Self::map_count), on either driver.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported) on another driver.
    #[doc(alias = "CL_MEM_REFERENCE_COUNT")]
    #[allow(unsafe_code)]
    pub fn opencl_reference_count(&self) -> Result<u32> {
        let context = self.context().opencl()?;
        self.bytes().memory().ensure_allocated()?;
        if self.is_empty() {
            Ok(0)
        } else {
            // SAFETY: `self` keeps the memory alive, and the count is a `cl_uint`.
            unsafe { context.memory_info(region(self.bytes().place()).0, CL_MEM_REFERENCE_COUNT) }
        }
    }
}

impl<T> crate::Image<T> {
    /// The driver's handle. To use it in work on a queue, see [`Stream::opencl_lend`].
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported) on another driver.
    pub fn opencl_handle(&self) -> Result<cl_mem> {
        region_of(self.bytes()).map(|(image, _)| image)
    }
}

impl Function {
    /// The driver's handle. Each launch sets all its arguments, so don't set any while another
    /// thread may be launching it.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported) on another driver.
    pub fn opencl_handle(&self) -> Result<cl_kernel> {
        as_opencl(self.entry()).map(ClEntry::handle)
    }
}

fn region_of(span: Span<'_>) -> Result<(cl_mem, usize)> {
    span.memory().context().opencl()?;
    span.memory().fix_address()?;
    Ok(if span.bytes() == 0 {
        (std::ptr::null_mut(), 0)
    } else {
        region(span.place())
    })
}

macro_rules! memory_handles {
    ($($memory:ty),*) => {$(
        impl<T> $memory {
            /// The memory object that holds it, which may be larger, and the byte at which it
            /// starts there; null if it is empty. To use it in work on a queue, see
            /// [`Stream::opencl_lend`].
            ///
            /// # Errors
            ///
            /// [`Unsupported`](ErrorKind::Unsupported) on another driver.
            pub fn opencl_handle(&self) -> Result<(cl_mem, usize)> {
                region_of(self.bytes())
            }
        }
    )*};
}

memory_handles!(Buffer<T>, Slice<'_, T>, SliceMut<'_, T>);
