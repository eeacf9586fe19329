//! Texture and surface objects, and formats as the driver takes them.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use gpu_sys::cuda::{
    CU_TRSF_NORMALIZED_COORDINATES, CU_TRSF_READ_AS_INTEGER, CUDA_RESOURCE_DESC_v1,
    CUDA_TEXTURE_DESC_v1, CUaddress_mode, CUarray, CUarray_format, CUfilter_mode, CUresourcetype,
};

use super::{CudaContext, DriverObject};
use crate::backend::{Addressing, ChannelType, Filter, ImageFormat};
use crate::error::Result;

/// Whether integers are normalised is a setting of the texture, and not of its memory.
pub(crate) fn array_format(format: ImageFormat) -> CUarray_format {
    match format.channel_type() {
        ChannelType::U8 | ChannelType::Unorm8 => CUarray_format::CU_AD_FORMAT_UNSIGNED_INT8,
        ChannelType::U16 | ChannelType::Unorm16 => CUarray_format::CU_AD_FORMAT_UNSIGNED_INT16,
        ChannelType::U32 => CUarray_format::CU_AD_FORMAT_UNSIGNED_INT32,
        ChannelType::I8 | ChannelType::Snorm8 => CUarray_format::CU_AD_FORMAT_SIGNED_INT8,
        ChannelType::I16 | ChannelType::Snorm16 => CUarray_format::CU_AD_FORMAT_SIGNED_INT16,
        ChannelType::I32 => CUarray_format::CU_AD_FORMAT_SIGNED_INT32,
        ChannelType::F16 => CUarray_format::CU_AD_FORMAT_HALF,
        ChannelType::F32 => CUarray_format::CU_AD_FORMAT_FLOAT,
    }
}

pub(crate) fn array_resource(array: CUarray) -> CUDA_RESOURCE_DESC_v1 {
    let mut resource = CUDA_RESOURCE_DESC_v1 {
        resType: CUresourcetype::CU_RESOURCE_TYPE_ARRAY,
        ..Default::default()
    };
    resource.res.array.hArray = array;
    resource
}

pub(crate) fn describe_sampling(
    format: ImageFormat,
    addressing: [Addressing; 3],
    filter: Filter,
    normalized_coordinates: bool,
) -> CUDA_TEXTURE_DESC_v1 {
    let is_integer = format.channel_type().read_as() != ChannelType::F32;
    let flag = |is_set, flag| if is_set { flag } else { 0 };
    CUDA_TEXTURE_DESC_v1 {
        addressMode: addressing.map(|axis| match axis {
            Addressing::Clamp => CUaddress_mode::CU_TR_ADDRESS_MODE_CLAMP,
            Addressing::Border => CUaddress_mode::CU_TR_ADDRESS_MODE_BORDER,
            Addressing::Wrap => CUaddress_mode::CU_TR_ADDRESS_MODE_WRAP,
            Addressing::Mirror => CUaddress_mode::CU_TR_ADDRESS_MODE_MIRROR,
        }),
        filterMode: match filter {
            Filter::Nearest => CUfilter_mode::CU_TR_FILTER_MODE_POINT,
            Filter::Linear => CUfilter_mode::CU_TR_FILTER_MODE_LINEAR,
        },
        flags: flag(normalized_coordinates, CU_TRSF_NORMALIZED_COORDINATES)
            | flag(is_integer, CU_TRSF_READ_AS_INTEGER),
        ..Default::default()
    }
}

impl DriverObject {
    /// # Safety
    /// `resource` is memory of `cuda` that outlives the result.
    pub(crate) unsafe fn texture(
        cuda: &Arc<CudaContext>,
        resource: &CUDA_RESOURCE_DESC_v1,
        sampling: &CUDA_TEXTURE_DESC_v1,
    ) -> Result<Self> {
        let mut handle = 0;
        // SAFETY: the caller vouches for the memory, the handle is a local, and
        // `cuTexObjectDestroy` destroys what `cuTexObjectCreate` makes.
        unsafe {
            Self::new(
                cuda,
                |cu| {
                    cu.cuTexObjectCreate(&mut handle, resource, sampling, ptr::null())
                        .map(|()| handle)
                },
                |cu, handle| cu.cuTexObjectDestroy(handle),
            )
        }
    }

    /// # Safety
    /// `array` is of `cuda`, and outlives the result.
    pub(super) unsafe fn surface(cuda: &Arc<CudaContext>, array: CUarray) -> Result<Self> {
        let (resource, mut handle) = (array_resource(array), 0);
        // SAFETY: the caller vouches for the array, the pointers are to locals, and
        // `cuSurfObjectDestroy` destroys what `cuSurfObjectCreate` makes.
        unsafe {
            Self::new(
                cuda,
                |cu| {
                    cu.cuSurfObjectCreate(&mut handle, &resource)
                        .map(|()| handle)
                },
                |cu, handle| cu.cuSurfObjectDestroy(handle),
            )
        }
    }
}
