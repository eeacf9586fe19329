//! Buffers and textures that OpenGL shares with CUDA.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::{fmt, ptr};

use bytemuck::Pod;
use gpu_sys::cuda::{CUgraphicsRegisterFlags, CUgraphicsResource};

use super::Texel;
use super::foreign_array::adopt_array;
use super::gl_resource::GlResource;
use crate::backend::cuda::{DriverObject, place_at};
use crate::error::Result;
use crate::memory::{Release, byte_size, ensure_aligned};
use crate::{Buffer, BufferOptions, Context, Image, SliceMut, Stream};

/// An OpenGL buffer object that CUDA can use where it is. It needs [`Feature::OpenGl`](crate::Feature::OpenGl).
///
/// It stays on the thread that registered it. Dropping it waits for its work, and unregisters it.
///
/// ```no_run
/// # fn animate(stream: &gpu_safe::Stream, vertex_buffer: u32) -> gpu_safe::Result<()> {
/// // SAFETY: the OpenGL context stays current, and the buffer was made with data and outlives this.
/// let mut vertices = unsafe { gpu_safe::cuda::GlBuffer::register(stream.context(), vertex_buffer)? };
/// vertices.map::<[f32; 3], _>(stream, |positions| stream.fill(positions, [0.0f32; 3]))?;
/// // OpenGL's next draw call sees the new positions.
/// # Ok(()) }
/// ```
#[doc(alias = "cuGraphicsGLRegisterBuffer", alias = "vbo", alias = "pbo")]
pub struct GlBuffer(GlResource);

/// An OpenGL texture or renderbuffer that CUDA can use where it is. It is used as a [`GlBuffer`] is.
///
/// ```no_run
/// # fn read(stream: &gpu_safe::Stream, name: u32) -> gpu_safe::Result<()> {
/// const GL_TEXTURE_2D: u32 = 0x0de1;
/// // SAFETY: the OpenGL context stays current, and the texture has been drawn and outlives this.
/// let mut texture = unsafe { gpu_safe::cuda::GlTexture::register(stream.context(), GL_TEXTURE_2D, name)? };
/// let pixels: Vec<[u8; 4]> = texture.map(stream, |image| stream.download_image(image))?;
/// # Ok(()) }
/// ```
#[doc(alias = "cuGraphicsGLRegisterImage")]
pub struct GlTexture {
    resource: GlResource,
    normalized: bool,
}

impl GlBuffer {
    /// Registers the buffer object with this name, for reading and writing.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) without [`Feature::OpenGl`](crate::Feature::OpenGl);
    /// [`Driver`](crate::ErrorKind::Driver) if no OpenGL context of this card is current, or it has no such
    /// object.
    ///
    /// # Safety
    ///
    /// The object's OpenGL context is current whenever the result is mapped or dropped. Until that drop, the
    /// object is not deleted or given new storage, and OpenGL does not use it during a map. What is read of it
    /// has been initialised.
    pub unsafe fn register(context: &Context, name: u32) -> Result<Self> {
        // SAFETY: the driver looks the name up, and writes a new resource.
        unsafe {
            GlResource::new(context, |cu, resource| {
                cu.cuGraphicsGLRegisterBuffer(resource, name, 0)
            })
        }
        .map(Self)
    }

    /// Calls `work` with all the buffer's whole elements. Work on them, on any stream of the context, comes
    /// after OpenGL's calls so far, and before those that follow the map. It can't be recorded in a graph.
    ///
    /// # Errors
    ///
    /// The error of `work`; [`WrongContext`](crate::ErrorKind::WrongContext) for a stream of another context;
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on one that is recording a graph;
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the memory is not aligned for `T`.
    #[doc(
        alias = "cuGraphicsMapResources",
        alias = "cuGraphicsResourceGetMappedPointer"
    )]
    pub fn map<T: Pod, R>(
        &mut self,
        stream: &Stream,
        work: impl FnOnce(SliceMut<'_, T>) -> Result<R>,
    ) -> Result<R> {
        let (mut map, mut start, mut bytes) = (self.0.map(stream)?, 0, 0);
        let resource = map.resource();
        // SAFETY: the resource is mapped, and the pointers are to locals.
        (resource.cuda()).call(|cu| unsafe {
            cu.cuGraphicsResourceGetMappedPointer_v2(&mut start, &mut bytes, resource.handle())
        })?;
        let (place, bytes) = (
            ensure_aligned::<T>(place_at(start))?,
            bytes - bytes % byte_size::<T>(1)?,
        );
        // SAFETY: the driver has just given this range, and the unmap follows all work on the buffer.
        let mut buffer: Buffer<T> = unsafe {
            stream.context().adopt(
                place,
                bytes,
                BufferOptions::new(),
                Release::With(Box::new(())),
            )
        };
        map.lend(buffer.memory_mut());
        let result = work(buffer.as_mut_slice());
        drop(buffer);
        let ended = map.end();
        result.and_then(|value| ended.map(|()| value))
    }

    /// The driver's handle.
    pub fn handle(&self) -> CUgraphicsResource {
        self.0.handle()
    }
}

impl GlTexture {
    /// Registers the object with this name, for reading and writing. `target` is `GL_TEXTURE_2D`,
    /// `GL_TEXTURE_RECTANGLE`, `GL_TEXTURE_3D`, `GL_TEXTURE_2D_ARRAY`, `GL_TEXTURE_CUBE_MAP` or
    /// `GL_RENDERBUFFER`, and its format has one, two or four channels.
    ///
    /// # Errors
    ///
    /// As for [`GlBuffer::register`].
    ///
    /// # Safety
    ///
    /// As for [`GlBuffer::register`]. No closure of [`map`](Self::map) moves its image out, as `mem::swap` would.
    pub unsafe fn register(context: &Context, target: u32, name: u32) -> Result<Self> {
        let flags = CUgraphicsRegisterFlags::CU_GRAPHICS_REGISTER_FLAGS_SURFACE_LDST.0;
        // SAFETY: the driver looks the name up, and writes a new resource.
        let resource = unsafe {
            GlResource::new(context, |cu, resource| {
                cu.cuGraphicsGLRegisterImage(resource, name, target, flags as _)
            })?
        };
        Ok(Self {
            resource,
            normalized: false,
        })
    }

    /// Whether kernels take its integers as floats, as shaders do those of `GL_RGBA8`. See
    /// [`ImageLayout::normalized`](crate::ImageLayout::normalized).
    #[must_use]
    pub fn normalized(self, normalized: bool) -> Self {
        Self { normalized, ..self }
    }

    /// As [`GlBuffer::map`], with its first mipmap level as an image: of its first layer, if it has several.
    ///
    /// # Errors
    ///
    /// As for [`GlBuffer::map`], and [`InvalidInput`](crate::ErrorKind::InvalidInput) if `T` is not its texel.
    #[doc(alias = "cuGraphicsSubResourceGetMappedArray")]
    pub fn map<T: Texel, R>(
        &mut self,
        stream: &Stream,
        work: impl FnOnce(&mut Image<T>) -> Result<R>,
    ) -> Result<R> {
        self.map_layer(stream, 0, 0, work)
    }

    /// As [`map`](Self::map), with one layer or face, at one mipmap level.
    ///
    /// # Errors
    ///
    /// As for [`map`](Self::map), and [`Driver`](crate::ErrorKind::Driver) if it has no such layer or level.
    pub fn map_layer<T: Texel, R>(
        &mut self,
        stream: &Stream,
        layer: u32,
        level: u32,
        work: impl FnOnce(&mut Image<T>) -> Result<R>,
    ) -> Result<R> {
        let (mut map, mut array) = (self.resource.map(stream)?, ptr::null_mut());
        let resource = map.resource();
        // SAFETY: the resource is mapped, and the pointer is to a local. The array is the resource's, so there
        // is nothing to destroy. The unmap follows all work on the image.
        let mut image = unsafe {
            let owner = DriverObject::new(
                resource.cuda(),
                |cu| {
                    cu.cuGraphicsSubResourceGetMappedArray(
                        &mut array,
                        resource.handle(),
                        layer,
                        level,
                    )
                    .map(|()| array as u64)
                },
                |_, _| Ok(()),
            )?;
            adopt_array(
                stream.context(),
                array,
                Arc::new(owner),
                "this OpenGL texture",
                self.normalized,
            )?
        };
        map.lend(image.memory_mut());
        let result = work(&mut image);
        drop(image);
        let ended = map.end();
        result.and_then(|value| ended.map(|()| value))
    }

    /// The driver's handle.
    pub fn handle(&self) -> CUgraphicsResource {
        self.resource.handle()
    }
}

impl fmt::Debug for GlBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "GlBuffer({:?} on {})",
            self.handle(),
            self.0.context.device()
        )
    }
}

impl fmt::Debug for GlTexture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "GlTexture({:?} on {})",
            self.handle(),
            self.resource.context.device()
        )
    }
}
