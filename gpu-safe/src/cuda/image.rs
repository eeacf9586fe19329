//! An image's CUDA array, and its texture objects.

use gpu_sys::cuda::CUarray;

use crate::backend::ChannelType;
use crate::error::{Result, ensure};
use crate::kernel::{Lower, Lowered, ReadsImage};
use crate::{Filter, Image, Sampler, Texel};

/// An [`Image`] with a [`Sampler`], as one `cudaTextureObject_t`. See [`Image::cuda_texture`].
#[derive(Clone, Copy, Debug)]
pub struct SampledImage<'a, T>(&'a Image<T>, Sampler);

impl<T: Texel> Image<T> {
    /// The driver's handle. To use it in work on a stream, lend the image with
    /// [`Stream::cuda_lend`](crate::Stream::cuda_lend).
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on another driver.
    pub fn cuda_handle(&self) -> Result<CUarray> {
        self.context().cuda()?;
        Ok(self.driver().handle().0 as CUarray)
    }

    /// The argument for a `cudaTextureObject_t` of CUDA C++ that samples the image so. A plain
    /// `&image` has [`Sampler::new`]. The image keeps its texture objects, so this costs nothing.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on another driver;
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `sampler` wraps or mirrors without
    /// normalised coordinates, or is linear for texels that are not read as floats.
    #[doc(alias = "cuTexObjectCreate")]
    pub fn cuda_texture(&self, sampler: Sampler) -> Result<SampledImage<'_, T>> {
        self.context().cuda()?;
        let format = self.format();
        ensure!(
            sampler.filter == Filter::Nearest
                || format.channel_type().read_as() == ChannelType::F32,
            InvalidInput,
            "a linear filter gives floats, so an image of {format} must be normalised"
        );
        Ok(SampledImage(self, sampler.validate()?))
    }
}

impl<T: Texel> ReadsImage for SampledImage<'_, T> {}

impl<T: Texel> Lower for SampledImage<'_, T> {
    fn lower(&self) -> Lowered<'_> {
        Lowered::image(self.0, false, Some(self.1))
    }
}
