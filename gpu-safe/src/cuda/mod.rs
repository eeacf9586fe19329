//! What only CUDA has, and the raw handles of its objects.
//!
//! The methods are on the common types and begin with `cuda_`. On an object of another driver each
//! gives an [`Unsupported`](crate::ErrorKind::Unsupported) error. A handle is valid while its object
//! lives, and must not be destroyed.
//!
//! ```
//! use gpu_safe::sys::cuda::CUdevice_attribute;
//!
//! match gpu_safe::Device::best()?.cuda_attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE) {
//!     Ok(bytes) => println!("{bytes} bytes of L2 cache"),
//!     Err(error) => println!("{error}"),
//! }
//! # Ok::<(), gpu_safe::Error>(())
//! ```
#![allow(unsafe_code)]

use std::any::Any;

use gpu_sys::cuda::{
    CUcontext, CUdevice, CUdevice_attribute, CUevent, CUfunction, CUfunction_attribute, CUmodule, CUstream,
};

use crate::backend::cuda::{CudaContext, CudaDevice, CudaEntry, CudaProgram};
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::{Context, Device, Event, Function, Module, Stream};

pub(crate) fn as_cuda<T: Any>(object: &dyn Any) -> Result<&T> {
    crate::process::ensure_not_fork()?;
    object
        .downcast_ref()
        .ok_or_else(|| error!(Unsupported, "this call needs CUDA, and the object is of another driver"))
}

impl Device {
    /// The driver's handle.
    pub fn cuda_handle(&self) -> Result<CUdevice> {
        as_cuda::<CudaDevice>(&**self.adapter()).map(|device| device.handle)
    }

    /// Any attribute that the driver knows.
    #[doc(alias = "cuDeviceGetAttribute")]
    pub fn cuda_attribute(&self, attribute: CUdevice_attribute) -> Result<i32> {
        as_cuda::<CudaDevice>(&**self.adapter())?
            .attribute(attribute)
            .map_err(|cause| Error::from_driver(ErrorKind::Driver, cause))
    }
}

impl Context {
    /// The driver's handle: the device's primary context.
    pub fn cuda_handle(&self) -> Result<CUcontext> {
        as_cuda(&*self.parts().backend).map(CudaContext::handle)
    }
}

impl Stream {
    /// The driver's handle. Work that you enqueue on it is not ordered against other streams.
    pub fn cuda_handle(&self) -> Result<CUstream> {
        self.context().cuda_handle()?;
        Ok(self.live("using the raw stream")?.handle().0 as CUstream)
    }
}

impl Event {
    /// The driver's handle. It must not be recorded again.
    pub fn cuda_handle(&self) -> Result<CUevent> {
        as_cuda::<CudaContext>(&**self.backend())?;
        Ok(self.handle()?.0 as CUevent)
    }
}

impl Module {
    /// The driver's handle.
    pub fn cuda_handle(&self) -> Result<CUmodule> {
        as_cuda(self.program()).map(CudaProgram::handle)
    }
}

impl Function {
    /// The driver's handle.
    pub fn cuda_handle(&self) -> Result<CUfunction> {
        as_cuda(self.entry()).map(CudaEntry::handle)
    }

    /// Any attribute that the driver knows.
    #[doc(alias = "cuFuncGetAttribute")]
    pub fn cuda_attribute(&self, attribute: CUfunction_attribute) -> Result<i32> {
        let (entry, mut value) = (as_cuda::<CudaEntry>(self.entry())?, 0);
        // SAFETY: `self` keeps the function alive, and the pointer is to a local.
        entry.context.call(|cu| unsafe { cu.cuFuncGetAttribute(&mut value, attribute, entry.handle()) }).map(|()| value)
    }

    /// Asks that this percentage of each multiprocessor's L1 cache serve as shared memory when the
    /// kernel runs. The limit on dynamic shared memory needs no call: a launch raises it.
    #[doc(alias = "cuFuncSetAttribute", alias = "cuFuncSetCacheConfig")]
    pub fn cuda_set_shared_carveout(&self, percent: u8) -> Result<()> {
        let entry = as_cuda::<CudaEntry>(self.entry())?;
        ensure!(percent <= 100, InvalidInput, "a carveout is a percentage, not {percent}");
        let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
        // SAFETY: `self` keeps the function alive, and this attribute is only a hint.
        entry.context.call(|cu| unsafe { cu.cuFuncSetAttribute(entry.handle(), attribute, percent.into()) })
    }
}
