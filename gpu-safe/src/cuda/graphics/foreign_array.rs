//! CUDA arrays that a graphics API has made.
#![allow(unsafe_code)]

use std::sync::Arc;

use gpu_sys::cuda::{CUDA_ARRAY3D_DESCRIPTOR_v2, CUarray, CUarray_format};

use super::Texel;
use crate::backend::ImageFormat;
use crate::backend::cuda::{CudaImage, DriverObject, array_format};
use crate::error::{Result, ensure};
use crate::{Context, Image, ImageLayout};

/// The array as an image. `what` names it in the error if its texels are not `T`.
///
/// # Safety
/// `array` is of `context` and in no other image. It is valid during all work on the result, which keeps
/// `owner` until then.
pub(super) unsafe fn adopt_array<T: Texel>(
    context: &Context,
    array: CUarray,
    owner: Arc<DriverObject>,
    what: &str,
    normalized: bool,
) -> Result<Image<T>> {
    let mut found = CUDA_ARRAY3D_DESCRIPTOR_v2::default();
    // SAFETY: the caller vouches for the array, and the pointer is to a local.
    (owner.cuda).call(|cu| unsafe { cu.cuArray3DGetDescriptor_v2(&mut found, array) })?;
    ensure_format::<T>(what, found.Format, found.NumChannels)?;
    let layout = match [found.Width, found.Height, found.Depth] {
        [width, 0, 0] => ImageLayout::from([width]),
        [width, height, 0] => [width, height].into(),
        [width, height, depth] => [width, height.max(1), depth].into(),
    };
    let description = layout.normalized(normalized).describe::<T>()?;
    // SAFETY: the driver has just told its type and sizes, and the caller vouches for its lifetime.
    let driver = Arc::new(unsafe { CudaImage::new(array, description, owner) });
    Ok(Image::new(context, driver, false))
}

pub(super) fn ensure_format<T: Texel>(
    what: &str,
    channel: CUarray_format,
    channels: u32,
) -> Result<()> {
    let is_found = |format: &ImageFormat| {
        (array_format(*format), format.channels()) == (channel, channels as usize)
    };
    ensure!(
        is_found(&T::SEALED_FORMAT),
        InvalidInput,
        "{what} has texels of {}, not {}",
        ImageFormat::all().find(is_found).map_or_else(
            || format!("{channels} channels of CUarray_format {:#x}", channel.0),
            |format| format.to_string()
        ),
        T::SEALED_FORMAT
    );
    Ok(())
}
