//! What only OpenCL has, and the raw handles of its objects.
//!
//! The methods are on the common types and begin with `opencl_`. On an object of another driver each
//! gives an [`Unsupported`](crate::ErrorKind::Unsupported) error. A handle is valid while its object
//! lives; retain it to keep it longer.
//!
//! ```
//! use gpu_safe::sys::opencl::CL_DEVICE_EXTENSIONS;
//!
//! match gpu_safe::Device::best()?.opencl_attribute::<u8>(CL_DEVICE_EXTENSIONS) {
//!     Ok(text) => println!("{}", String::from_utf8_lossy(&text)),
//!     Err(error) => println!("{error}"),
//! }
//! # Ok::<(), gpu_safe::Error>(())
//! ```
#![allow(unsafe_code)]

use std::any::Any;

use bytemuck::Pod;
use gpu_sys::opencl::{
    CL_MEM_REFERENCE_COUNT, cl_command_queue, cl_context, cl_device_id, cl_device_info, cl_event, cl_platform_id,
    cl_program,
};

use crate::backend::opencl::{ClContext, ClDevice, ClProgram};
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::{Buffer, Context, Device, Event, Module, Stream};

fn as_opencl<T: Any>(object: &dyn Any) -> Result<&T> {
    crate::process::ensure_not_fork()?;
    object
        .downcast_ref()
        .ok_or_else(|| error!(Unsupported, "this call needs OpenCL, and the object is of another driver"))
}

impl Device {
    /// The driver's handle.
    pub fn opencl_handle(&self) -> Result<cl_device_id> {
        as_opencl(&**self.adapter()).map(ClDevice::id)
    }

    /// The handle of its platform.
    pub fn opencl_platform(&self) -> Result<cl_platform_id> {
        as_opencl::<ClDevice>(&**self.adapter()).map(|device| device.platform as cl_platform_id)
    }

    /// Any attribute that the driver knows, as elements of `T`: one for a number, and `u8` with a
    /// last NUL for text.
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
        Ok(bytes.chunks_exact(size).map(bytemuck::pod_read_unaligned).collect())
    }
}

impl Context {
    /// The driver's handle.
    pub fn opencl_handle(&self) -> Result<cl_context> {
        as_opencl(&*self.parts().backend).map(ClContext::handle)
    }
}

impl Stream {
    /// The driver's handle. Work that you enqueue on it is not ordered against other queues.
    pub fn opencl_handle(&self) -> Result<cl_command_queue> {
        self.context().opencl_handle()?;
        Ok(self.live("using the raw queue")?.handle().0 as cl_command_queue)
    }
}

impl Event {
    /// The driver's handle.
    pub fn opencl_handle(&self) -> Result<cl_event> {
        as_opencl::<ClContext>(&**self.backend())?;
        Ok(self.handle()?.0 as cl_event)
    }
}

impl Module {
    /// The driver's handle.
    pub fn opencl_handle(&self) -> Result<cl_program> {
        as_opencl(self.program()).map(ClProgram::handle)
    }
}

impl<T> Buffer<T> {
    /// The driver's count of references to its memory, for finding leaks; zero if it is empty.
    /// The count of maps is [`map_count`](Self::map_count), on either driver.
    #[doc(alias = "CL_MEM_REFERENCE_COUNT")]
    pub fn opencl_reference_count(&self) -> Result<u32> {
        let context = as_opencl::<ClContext>(&*self.context().parts().backend)?;
        if self.is_empty() {
            Ok(0)
        } else {
            // SAFETY: `self` keeps the memory alive, and the count is a `cl_uint`.
            unsafe { context.memory_count(self.bytes().place().memory, CL_MEM_REFERENCE_COUNT) }
        }
    }
}
