//! Images and samplers.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use gpu_sys::opencl::*;

use super::ClContext;
use crate::backend::{
    Address, Addressing, ChannelType, DriverImage, Filter, ImageDescription, ImageFormat,
    ImageKind, ImageRequest, Images, MemHandle, Sampler, Strided,
};
use crate::error::{Result, ensure, log_failure};

/// `gpu_std/opencl_images.h` clamps coordinates so that their product with this fits in an `int`.
const MAX_AXIS: usize = 1 << 15;

struct ClImage {
    context: Arc<ClContext>,
    /// The `cl_mem`.
    handle: usize,
    description: ImageDescription,
}

fn image_type(kind: ImageKind) -> cl_mem_object_type {
    match kind {
        ImageKind::D1 => CL_MEM_OBJECT_IMAGE1D,
        ImageKind::D2 => CL_MEM_OBJECT_IMAGE2D,
        ImageKind::D3 => CL_MEM_OBJECT_IMAGE3D,
        ImageKind::LayeredD1 => CL_MEM_OBJECT_IMAGE1D_ARRAY,
        ImageKind::LayeredD2 => CL_MEM_OBJECT_IMAGE2D_ARRAY,
    }
}

fn image_format(format: ImageFormat) -> cl_image_format {
    cl_image_format {
        image_channel_order: match format.channels() {
            1 => CL_R,
            2 => CL_RG,
            _ => CL_RGBA,
        },
        image_channel_data_type: match format.channel_type() {
            ChannelType::U8 => CL_UNSIGNED_INT8,
            ChannelType::U16 => CL_UNSIGNED_INT16,
            ChannelType::U32 => CL_UNSIGNED_INT32,
            ChannelType::I8 => CL_SIGNED_INT8,
            ChannelType::I16 => CL_SIGNED_INT16,
            ChannelType::I32 => CL_SIGNED_INT32,
            ChannelType::Unorm8 => CL_UNORM_INT8,
            ChannelType::Unorm16 => CL_UNORM_INT16,
            ChannelType::Snorm8 => CL_SNORM_INT8,
            ChannelType::Snorm16 => CL_SNORM_INT16,
            ChannelType::F16 => CL_HALF_FLOAT,
            ChannelType::F32 => CL_FLOAT,
        },
    }
}

impl ClContext {
    fn max_image_extent(&self, kind: ImageKind) -> Result<[usize; 3]> {
        let (width, height) = (CL_DEVICE_IMAGE2D_MAX_WIDTH, CL_DEVICE_IMAGE2D_MAX_HEIGHT);
        let names: &[_] = match kind {
            ImageKind::D1 => &[width],
            ImageKind::D2 => &[width, height],
            ImageKind::D3 => &[
                CL_DEVICE_IMAGE3D_MAX_WIDTH,
                CL_DEVICE_IMAGE3D_MAX_HEIGHT,
                CL_DEVICE_IMAGE3D_MAX_DEPTH,
            ],
            ImageKind::LayeredD1 => &[width, CL_DEVICE_IMAGE_MAX_ARRAY_SIZE],
            ImageKind::LayeredD2 => &[width, height, CL_DEVICE_IMAGE_MAX_ARRAY_SIZE],
        };
        let mut extent = [1; 3];
        for (len, name) in extent.iter_mut().zip(names) {
            *len = MAX_AXIS.min(self.call(|_| self.device.value(*name))?);
        }
        Ok(extent)
    }

    /// # Safety
    /// `sampler` is one of `self.samplers`, and is not used again.
    pub(super) unsafe fn release_sampler(&self, sampler: usize) -> Result<()> {
        // SAFETY: the caller gives up the reference.
        self.call(|cl| unsafe { cl.clReleaseSampler(sampler as _) })
    }
}

impl Images for ClContext {
    fn image_formats(&self, kind: ImageKind) -> Result<Vec<ImageFormat>> {
        let list = |room: cl_uint, formats: *mut cl_image_format| {
            let (mut count, kind) = (0, image_type(kind));
            // SAFETY: both calls below give null or a list with `room` items.
            self.call(|cl| unsafe {
                cl.clGetSupportedImageFormats(
                    self.handle(),
                    CL_MEM_READ_WRITE,
                    kind,
                    room,
                    formats,
                    &mut count,
                )
            })
            .map(|()| count)
        };
        let count = list(0, ptr::null_mut())?;
        let mut listed = vec![cl_image_format::default(); count as usize];
        if count != 0 {
            list(count, listed.as_mut_ptr())?;
        }
        let pair = |it: &cl_image_format| (it.image_channel_order, it.image_channel_data_type);
        let is_listed = |format: &ImageFormat| {
            listed
                .iter()
                .any(|it| pair(it) == pair(&image_format(*format)))
        };
        let broken = (self.device.quirks.drops_writes_of_one_half)
            .then_some(ImageFormat::new(ChannelType::F16, 1));
        Ok(ImageFormat::all()
            .filter(|it| is_listed(it) && Some(*it) != broken)
            .collect())
    }

    fn create_image(
        self: Arc<Self>,
        description: ImageDescription,
    ) -> Result<Arc<dyn DriverImage>> {
        let ImageDescription {
            kind,
            format,
            extent,
        } = description;
        let max = self.max_image_extent(kind)?;
        ensure!(
            (0..3).all(|axis| extent[axis] <= max[axis]),
            InvalidInput,
            "an axis is longer than the device allows, which is {:?}",
            &max[..kind.axes() + usize::from(kind.is_layered())]
        );
        let len = |axis: usize| if axis < kind.axes() { extent[axis] } else { 0 };
        let shape = cl_image_desc {
            image_type: image_type(kind),
            image_width: len(0),
            image_height: len(1),
            image_depth: len(2),
            image_array_size: if kind.is_layered() {
                extent[kind.axes()]
            } else {
                0
            },
            ..Default::default()
        };
        let (flags, format) = (CL_MEM_READ_WRITE | self.eager_flags(), image_format(format));
        // SAFETY: the pointers are to locals, and no flag asks for host memory.
        let handle = self.call(|cl| unsafe {
            cl.clCreateImage(self.handle(), flags, &format, &shape, ptr::null_mut())
        })?;
        let image = ClImage {
            context: self,
            handle: handle as usize,
            description,
        };
        // SAFETY: `image` owns the handle.
        unsafe { image.context.allocate_now(handle)? };
        Ok(Arc::new(image))
    }

    // A buffer's end has no pitch, and two images must be alike.
    fn can_copy_image(&self, dst: &Strided, src: &Strided, extent: [usize; 3]) -> bool {
        let linear = match (dst.in_image, src.in_image) {
            (Some(dst), Some(src)) => return (dst.kind, dst.format) == (src.kind, src.format),
            (Some(_), None) => src,
            (None, _) => dst,
        };
        let Address::Device(place) = linear.start else {
            return true;
        };
        let is_misplaced = self.device.quirks.scales_offsets_of_image_copies
            && src.in_image.is_some()
            && place.offset != 0;
        linear.has_no_gaps(extent) && !is_misplaced
    }

    fn copies_only_first_layer(&self) -> bool {
        self.device.quirks.copies_only_first_layer
    }

    fn sampler_argument(&self, sampler: Sampler) -> Result<&[u8]> {
        let addressing = match sampler.addressing {
            Addressing::Clamp => CL_ADDRESS_CLAMP_TO_EDGE,
            Addressing::Border => CL_ADDRESS_CLAMP,
            Addressing::Wrap => CL_ADDRESS_REPEAT,
            Addressing::Mirror => CL_ADDRESS_MIRRORED_REPEAT,
        };
        let filter = match sampler.filter {
            Filter::Nearest => CL_FILTER_NEAREST,
            Filter::Linear => CL_FILTER_LINEAR,
        };
        let is_normalized = sampler.normalized_coordinates.into();
        let create = || {
            // SAFETY: `self` owns the context, and the rest are plain values.
            self.call(|cl| unsafe {
                cl.clCreateSampler(self.handle(), is_normalized, addressing, filter)
            })
            .map(|handle| handle as usize)
        };
        let handle = self.samplers[sampler.index()].get_or_try_init(create)?;
        Ok(bytemuck::bytes_of(handle))
    }
}

impl DriverImage for ClImage {
    fn handle(&self) -> MemHandle {
        MemHandle(self.handle as u64)
    }

    fn description(&self) -> &ImageDescription {
        &self.description
    }

    fn argument(&self, _: ImageRequest) -> Result<&[u8]> {
        Ok(bytemuck::bytes_of(&self.handle))
    }
}

impl Drop for ClImage {
    fn drop(&mut self) {
        // SAFETY: `self` owns the reference.
        let released = (self.context).call(|cl| unsafe { cl.clReleaseMemObject(self.handle as _) });
        log_failure("release an image", released);
    }
}
