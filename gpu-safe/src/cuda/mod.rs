//! What only CUDA has, and the raw handles of its objects.
//!
//! The methods are on the common types and begin with `cuda_`. On an object of another driver each
//! gives an [`Unsupported`](crate::ErrorKind::Unsupported) error. A handle is valid while its
//! object lives, and must not be destroyed. Most types here come with a Cargo feature: `graphics`, `ipc`,
//! `partitions` or `tensor-maps`.
//!
//! ```
//! use gpu_safe::sys::cuda::CUdevice_attribute;
//!
//! let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE;
//! match gpu_safe::Device::best()?.cuda_attribute(attribute) {
//!     Ok(bytes) => println!("{bytes} bytes of L2 cache"),
//!     Err(error) => println!("{error}"),
//! }
//! # Ok::<(), gpu_safe::Error>(())
//! ```

mod enqueue;
mod foreign;
#[cfg(feature = "graphics")]
mod graphics;
mod handles;
mod image;
#[cfg(all(feature = "ipc", target_os = "linux"))]
pub mod ipc;
#[cfg(feature = "partitions")]
mod partition;
#[cfg(feature = "tensor-maps")]
mod tensor_map;

use std::any::Any;
use std::sync::Arc;

#[cfg(feature = "graphics")]
pub use graphics::{
    Addressing, Array, EglImage, Filter, GlBuffer, GlTexture, InTexture, OutSurface, Plane,
    Sampling, Surface, Texel, Texture, TextureMemory,
};
#[cfg(all(feature = "graphics", unix))]
pub use graphics::{BinarySemaphore, ExternalMemory, TimelineSemaphore};

pub use image::SampledImage;
#[cfg(feature = "partitions")]
pub use partition::Partition;
#[cfg(feature = "tensor-maps")]
pub use tensor_map::{Swizzle, TensorLayout, TensorMap};

use crate::backend::cuda::CudaContext;
use crate::error::{Error, Result, error};
use crate::{Context, Feature};

fn not_cuda_error() -> Error {
    error!(
        Unsupported,
        "this call needs CUDA, and the object is of another driver"
    )
}

pub(crate) fn as_cuda<T: Any>(object: &dyn Any) -> Result<&T> {
    crate::process::ensure_not_fork()?;
    object.downcast_ref().ok_or_else(not_cuda_error)
}

impl Context {
    pub(crate) fn cuda(&self) -> Result<&CudaContext> {
        as_cuda(&*self.parts().backend)
    }

    /// The back end, if it is CUDA and has `feature`.
    fn cuda_with_feature(&self, feature: Feature) -> Result<Arc<CudaContext>> {
        let cuda = self.shared_cuda()?;
        self.device().require(feature).map(|()| cuda)
    }

    /// The back end of a context that can still be used, for something that outlives the call.
    fn shared_cuda(&self) -> Result<Arc<CudaContext>> {
        self.parts().health.check()?;
        (self.parts().backend.clone() as Arc<dyn Any + Send + Sync>)
            .downcast()
            .map_err(|_| not_cuda_error())
    }
}
