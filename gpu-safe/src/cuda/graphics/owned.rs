//! One object of the driver's.

use std::sync::Arc;

use gpu_sys::cuda::Cuda;

use crate::backend::cuda::CudaContext;
use crate::error::{Result, log_failure};
use crate::{Context, Feature};

type Status = Result<(), gpu_sys::Error>;

/// Destroys its object when dropped, which its holder does only once that is idle.
pub(super) struct Owned {
    pub(super) cuda: Arc<CudaContext>,
    pub(super) handle: u64,
    destroy: unsafe fn(&Cuda, u64) -> Status,
}

impl Owned {
    /// # Safety
    /// If `create` succeeds, it gives a new object, and `destroy` is the call for that.
    pub(super) unsafe fn new(
        cuda: &Arc<CudaContext>,
        create: impl FnOnce(&Cuda) -> Result<u64, gpu_sys::Error>,
        destroy: unsafe fn(&Cuda, u64) -> Status,
    ) -> Result<Self> {
        cuda.call(create).map(|handle| Self { cuda: cuda.clone(), handle, destroy })
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: `self` owns the object, which is idle.
        log_failure("destroy an object", self.cuda.release(|cu| unsafe { (self.destroy)(cu, self.handle) }));
    }
}

impl Context {
    /// The back end, if it is CUDA and has `feature`.
    pub(super) fn cuda_with(&self, feature: Feature) -> Result<Arc<CudaContext>> {
        let cuda = self.shared_cuda()?;
        self.device().require(feature).map(|()| cuda)
    }
}
