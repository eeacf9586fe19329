//! Checking the memory of a texture or a surface, and describing it to the driver.

use gpu_sys::cuda::{
    CUDA_RESOURCE_DESC_v1, CUDA_RESOURCE_DESC_v1_res_linear, CUDA_RESOURCE_DESC_v1_res_pitch2D,
    CUarray, CUdevice_attribute as Attribute, CUdeviceptr, CUresourcetype,
};

use crate::backend::ImageFormat;
use crate::backend::cuda::{address, array_format, array_resource};
use crate::error::{Result, ensure};
use crate::memory::Span;

fn of_type(kind: CUresourcetype) -> CUDA_RESOURCE_DESC_v1 {
    CUDA_RESOURCE_DESC_v1 {
        resType: kind,
        ..Default::default()
    }
}

fn is_array(span: Span<'_>) -> bool {
    span.memory()
        .block()
        .is_some_and(|block| block.image().is_some())
}

fn limit(span: Span<'_>, attribute: Attribute) -> Result<usize> {
    span.memory()
        .context()
        .device()
        .cuda_attribute(attribute)
        .map(|value| value.max(1) as usize)
}

fn start(span: Span<'_>) -> Result<CUdeviceptr> {
    let (start, alignment) = (
        address(span.place()),
        span.memory().context().device().limits().pitch_alignment(),
    );
    ensure!(
        start.is_multiple_of(alignment as u64),
        InvalidInput,
        "a texture starts at a multiple of {alignment} bytes, and this memory is at {start:#x}"
    );
    Ok(start)
}

/// All of an array, or of linear memory whose texels have `size` bytes.
pub(super) fn whole(
    span: Span<'_>,
    format: ImageFormat,
    size: usize,
) -> Result<CUDA_RESOURCE_DESC_v1> {
    if is_array(span) {
        return Ok(array_resource(span.place().memory.0 as CUarray));
    }
    let (len, max) = (
        span.bytes() / size,
        limit(
            span,
            Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH,
        )?,
    );
    ensure!(
        len <= max,
        InvalidInput,
        "a texture over linear memory has up to {max} texels, not {len}"
    );
    let mut resource = of_type(CUresourcetype::CU_RESOURCE_TYPE_LINEAR);
    resource.res.linear = CUDA_RESOURCE_DESC_v1_res_linear {
        devPtr: start(span)?,
        format: array_format(format),
        numChannels: format.channels() as _,
        sizeInBytes: span.bytes(),
    };
    Ok(resource)
}

pub(super) fn pitched(
    span: Span<'_>,
    format: ImageFormat,
    size: usize,
    [width, height]: [usize; 2],
    pitch: usize,
) -> Result<CUDA_RESOURCE_DESC_v1> {
    ensure!(
        !is_array(span),
        InvalidInput,
        "an array has no pitch: use Texture::new"
    );
    let max = [
        limit(
            span,
            Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_WIDTH,
        )?,
        limit(
            span,
            Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_HEIGHT,
        )?,
        limit(
            span,
            Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_PITCH,
        )? / size,
    ];
    ensure!(
        [width, height, pitch]
            .iter()
            .zip(max)
            .all(|(given, max)| (1..=max).contains(given)),
        InvalidInput,
        "a pitched texture's width, height and pitch go from 1 up to {max:?}, not {:?}",
        [width, height, pitch]
    );
    let len = span.bytes() / size;
    ensure!(
        width <= pitch && ((height - 1) as u64 * pitch as u64 + width as u64) <= len as u64,
        InvalidInput,
        "{height} rows of {width} texels with a pitch of {pitch} are not inside {len} elements"
    );
    let alignment = limit(span, Attribute::CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT)?;
    ensure!(
        (pitch * size).is_multiple_of(alignment),
        InvalidInput,
        "a texture's rows are a multiple of {alignment} bytes apart, not {}: make the memory with Stream::pitched",
        pitch * size
    );
    let mut resource = of_type(CUresourcetype::CU_RESOURCE_TYPE_PITCH2D);
    resource.res.pitch2D = CUDA_RESOURCE_DESC_v1_res_pitch2D {
        devPtr: start(span)?,
        format: array_format(format),
        numChannels: format.channels() as _,
        width,
        height,
        pitchInBytes: pitch * size,
    };
    Ok(resource)
}
