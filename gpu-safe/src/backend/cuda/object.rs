//! An owned CUDA object of any type, with the call that destroys it.
#![allow(unsafe_code)]

use std::sync::Arc;

use gpu_sys::cuda::Cuda;

use super::CudaContext;
use crate::error::{Result, log_failure};

type Status = Result<(), gpu_sys::Error>;

/// Destroys the object when dropped. Its holder must not drop it while work that uses it is in
/// flight.
pub(crate) struct DriverObject {
    pub(crate) cuda: Arc<CudaContext>,
    pub(crate) handle: u64,
    /// `None` once it has been destroyed.
    destroy: Option<unsafe fn(&Cuda, u64) -> Status>,
}

impl DriverObject {
    /// # Safety
    /// If `create` succeeds it returns a new object, and `destroy` is the call that destroys that
    /// type of object.
    pub(crate) unsafe fn new(
        cuda: &Arc<CudaContext>,
        create: impl FnOnce(&Cuda) -> Result<u64, gpu_sys::Error>,
        destroy: unsafe fn(&Cuda, u64) -> Status,
    ) -> Result<Self> {
        cuda.call(create).map(|handle| Self {
            cuda: cuda.clone(),
            handle,
            destroy: Some(destroy),
        })
    }

    /// Does now what a drop would, and can be tried again after an error.
    ///
    /// # Safety
    /// The object is idle, and after a success its handle is not used again.
    pub(crate) unsafe fn destroy(&mut self) -> Result<()> {
        let Some(destroy) = self.destroy else {
            return Ok(());
        };
        // SAFETY: `self` owns the object, which the caller says is idle.
        self.cuda
            .release(|cu| unsafe { destroy(cu, self.handle) })
            .map(|()| self.destroy = None)
    }
}

impl Drop for DriverObject {
    fn drop(&mut self) {
        // SAFETY: holders keep a `DriverObject` until the work that uses it is complete, and this
        // is its last use.
        log_failure("destroy an object", unsafe { self.destroy() });
    }
}
