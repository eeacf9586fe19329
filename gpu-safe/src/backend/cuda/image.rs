//! Images, which are CUDA arrays.
//!
//! A texture object joins an array and its sampling, but a portable kernel may pair any of its
//! images with any sampler. So its image parameter has a texture object for every sampler, and its
//! sampler parameter is an index.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use gpu_sys::cuda::{
    CUDA_ARRAY3D_DESCRIPTOR_v2, CUDA_ARRAY3D_LAYERED, CUDA_ARRAY3D_SURFACE_LDST, CUarray,
};
use once_cell::sync::OnceCell;

use super::{CudaContext, DriverObject, array_format, array_resource, describe_sampling};
use crate::backend::{
    Addressing, ChannelType, DriverImage, Filter, ImageDescription, ImageFormat, ImageKind,
    ImageRequest, Images, MemHandle, PORTABLE_IMAGE_BYTES, Sampler, Strided,
};
use crate::error::{ErrorKind, Result, ensure};

const TOO_LONG: &str = "an axis is longer than the device's surfaces allow";

/// The fields are dropped in this order.
pub(crate) struct CudaImage {
    /// By [`Sampler::index`].
    textures: [OnceCell<DriverObject>; Sampler::COUNT],
    surface: OnceCell<DriverObject>,
    /// The parameters of portable source, for reading and for writing.
    parameters: [OnceCell<Vec<u8>>; 2],
    description: ImageDescription,
    array: MemHandle,
    /// The array itself, or the registered image that it is a part of.
    owner: Arc<DriverObject>,
}

impl CudaImage {
    /// # Safety
    /// `array` is as `description` says, and lives as long as `owner`.
    pub(crate) unsafe fn new(
        array: CUarray,
        description: ImageDescription,
        owner: Arc<DriverObject>,
    ) -> Self {
        Self {
            textures: Default::default(),
            surface: OnceCell::new(),
            parameters: Default::default(),
            description,
            array: MemHandle(array as u64),
            owner,
        }
    }

    pub(crate) fn surface(&self) -> Result<&u64> {
        // SAFETY: `owner` keeps the array, and is dropped after the surface.
        let create = || unsafe { DriverObject::surface(&self.owner.cuda, self.array.0 as _) };
        Ok(&self.surface.get_or_try_init(create)?.handle)
    }

    /// A setting that means nothing for this image gives way to the default one.
    fn texture(&self, sampler: Sampler) -> Result<&u64> {
        let format = self.description.format;
        let mut sampler = sampler
            .validate()
            .unwrap_or_else(|_| Sampler::new().filter(sampler.filter));
        if format.channel_type().read_as() != ChannelType::F32 {
            sampler.filter = Filter::Nearest;
        }
        let create = || {
            // The hardware also filters along the axes that an image lacks, where it must not
            // meet a border.
            let mut addressing = [Addressing::Clamp; 3];
            addressing[..self.description.kind.axes()].fill(sampler.addressing);
            let sampling = describe_sampling(
                format,
                addressing,
                sampler.filter,
                sampler.normalized_coordinates,
            );
            let resource = array_resource(self.array.0 as _);
            // SAFETY: `owner` keeps the array, and is dropped after the textures.
            unsafe { DriverObject::texture(&self.owner.cuda, &resource, &sampling) }
        };
        Ok(&self.textures[sampler.index()]
            .get_or_try_init(create)?
            .handle)
    }

    /// The `gpu_image` of `gpu_std/cuda_images.h`. It begins with `handle`, so it also suits a
    /// kernel of unknown parameters that takes only that.
    fn portable_parameter(&self, handle: u64, write: bool) -> Result<Vec<u8>> {
        let ImageDescription { format, extent, .. } = self.description;
        let mut bytes = handle.to_ne_bytes().to_vec();
        bytes.extend(
            extent
                .into_iter()
                .flat_map(|len| (len as i32).to_ne_bytes()),
        );
        let channels = [format.channel_type() as u16, format.channels() as u16];
        bytes.extend(channels.into_iter().flat_map(u16::to_ne_bytes));
        for index in (0..Sampler::COUNT).filter(|_| !write) {
            bytes.extend(self.texture(Sampler::from_index(index))?.to_ne_bytes());
        }
        bytes.resize(PORTABLE_IMAGE_BYTES as usize, 0);
        Ok(bytes)
    }
}

impl DriverImage for CudaImage {
    fn handle(&self) -> MemHandle {
        self.array
    }

    fn description(&self) -> &ImageDescription {
        &self.description
    }

    fn argument(&self, request: ImageRequest) -> Result<&[u8]> {
        let handle = match request.write {
            true => self.surface()?,
            false => self.texture(request.sampler)?,
        };
        if request.is_handle {
            return Ok(bytemuck::bytes_of(handle));
        }
        let create = || self.portable_parameter(*handle, request.write);
        Ok(self.parameters[usize::from(request.write)].get_or_try_init(create)?)
    }
}

impl Images for CudaContext {
    fn image_formats(&self, _: ImageKind) -> Result<Vec<ImageFormat>> {
        Ok(ImageFormat::all().collect())
    }

    fn create_image(
        self: Arc<Self>,
        description: ImageDescription,
    ) -> Result<Arc<dyn DriverImage>> {
        let ImageDescription {
            kind,
            format,
            extent: extent @ [x, y, z],
        } = description;
        // The driver takes these as `size_t`, but its limits are each an `int`.
        ensure!(
            extent.iter().all(|len| i32::try_from(*len).is_ok()),
            InvalidInput,
            "{TOO_LONG}"
        );
        let (height, depth) = match kind {
            ImageKind::D1 => (0, 0),
            ImageKind::D2 => (y, 0),
            ImageKind::D3 | ImageKind::LayeredD2 => (y, z),
            ImageKind::LayeredD1 => (0, y),
        };
        let layered = if kind.is_layered() {
            CUDA_ARRAY3D_LAYERED
        } else {
            0
        };
        let shape = CUDA_ARRAY3D_DESCRIPTOR_v2 {
            Width: x,
            Height: height,
            Depth: depth,
            Format: array_format(format),
            NumChannels: format.channels() as _,
            Flags: CUDA_ARRAY3D_SURFACE_LDST | layered,
        };
        let mut array = ptr::null_mut();
        // SAFETY: the pointers are to locals, and `cuArrayDestroy` destroys what `cuArray3DCreate`
        // makes.
        let owner = unsafe {
            DriverObject::new(
                &self,
                |cu| {
                    cu.cuArray3DCreate_v2(&mut array, &shape)
                        .map(|()| array as u64)
                },
                |cu, array| cu.cuArrayDestroy(array as CUarray),
            )
        };
        let owner = owner.map_err(|error| match error.kind() {
            ErrorKind::Driver => error.with_kind(ErrorKind::InvalidInput).during(TOO_LONG),
            _ => error,
        })?;
        // SAFETY: the array has just been made from this description, and is `owner`.
        Ok(Arc::new(unsafe {
            CudaImage::new(array, description, Arc::new(owner))
        }))
    }

    // The layers of an array with one axis are its planes, where other images have their rows.
    fn can_copy_image(&self, dst: &Strided, src: &Strided, _: [usize; 3]) -> bool {
        let has_layered_rows = |end: &Strided| Some(end.in_image?.kind == ImageKind::LayeredD1);
        (has_layered_rows(dst).zip(has_layered_rows(src))).is_none_or(|(dst, src)| dst == src)
    }

    fn sampler_argument(&self, sampler: Sampler) -> Result<&[u8]> {
        static INDICES: [u32; Sampler::COUNT] =
            [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
        Ok(bytemuck::bytes_of(&INDICES[sampler.index()]))
    }
}
