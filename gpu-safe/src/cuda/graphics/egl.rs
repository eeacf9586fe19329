//! Frames that EGL shares with CUDA.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fmt;
use std::ptr;
use std::sync::{Arc, Weak};

use gpu_sys::cuda::{CUeglColorFormat, CUeglFrame_v1, CUeglFrameType, CUgraphicsResource};

use super::egl_formats::subsampling;
use super::foreign_array::{adopt_array, ensure_format};
use super::{Array, Texel};
use crate::backend::cuda::DriverObject;
use crate::error::{Rejected, Result, ensure, error};
use crate::memory::{Block, Release};
use crate::{Buffer, BufferOptions, Context, Feature};

/// An `EGLImage` that CUDA can use where it is. It needs [`Feature::EglImages`].
///
/// Its [planes](Self::take_plane) are arrays or buffers like any other. The image is unregistered
/// some time after it and they have been dropped and their work is complete. To know when, call
/// [`unregister`](Self::unregister). The example `egl_to_nv12` does the whole job.
#[doc(alias = "cuGraphicsEGLRegisterImage", alias = "CUeglFrame")]
pub struct EglImage {
    registration: Arc<DriverObject>,
    frame: Frame,
    /// The memory of each plane that has been taken.
    taken: [Option<Weak<Block>>; 3],
    context: Context,
}

struct Frame(CUeglFrame_v1);

// SAFETY: its pointers are handles and device addresses, which the driver takes from any thread.
unsafe impl Send for Frame {}
// SAFETY: as for `Send`.
unsafe impl Sync for Frame {}

/// One plane of an [`EglImage`], in the layout that the driver chose.
#[derive(Debug)]
#[non_exhaustive]
pub enum Plane<T> {
    /// The usual layout on a graphics card.
    Array(Array<T>),
    /// Rows in linear memory, for [`Texture::pitched`](super::Texture::pitched) and
    /// [`Rect::row_pitch`](crate::Rect::row_pitch).
    #[non_exhaustive]
    Pitched {
        /// From the first texel to the last.
        buffer: Buffer<T>,
        /// Its width and height.
        extent: [usize; 2],
        /// The elements from the start of one row to the next.
        pitch: usize,
    },
}

impl EglImage {
    /// Registers an image for reading and writing.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) without [`Feature::EglImages`];
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `image` is null;
    /// [`Driver`](crate::ErrorKind::Driver) if the driver refuses the image.
    ///
    /// # Safety
    ///
    /// `image` is an `EGLImage` on this context's device, and it and its display stay valid until
    /// it is unregistered. Work on its planes does not overlap with other work on the image, unless
    /// both only read: put `glFinish`, a synchronise or a semaphore between them.
    pub unsafe fn register(context: &Context, image: *mut c_void) -> Result<Self> {
        let cuda = context.cuda_with_feature(Feature::EglImages)?;
        ensure!(!image.is_null(), InvalidInput, "the image is EGL_NO_IMAGE");
        let (mut resource, mut frame) = (ptr::null_mut(), CUeglFrame_v1::default());
        // SAFETY: the caller keeps the image valid, the pointer is to a local, and
        // `cuGraphicsUnregisterResource` undoes the registration.
        let registration = unsafe {
            DriverObject::new(
                &cuda,
                |cu| {
                    cu.cuGraphicsEGLRegisterImage(&mut resource, image, 0)
                        .map(|()| resource as u64)
                },
                |cu, resource| cu.cuGraphicsUnregisterResource(resource as CUgraphicsResource),
            )
        };
        let registration =
            registration.map_err(|error| error.during("could not register an EGL image"))?;
        // SAFETY: the resource is registered, and for EGL that needs no map.
        cuda.call(|cu| unsafe {
            cu.cuGraphicsResourceGetMappedEglFrame(&mut frame, resource, 0, 0)
        })?;
        Ok(Self {
            registration: Arc::new(registration),
            frame: Frame(frame),
            taken: Default::default(),
            context: context.clone(),
        })
    }

    /// The width and height of its first plane.
    pub fn extent(&self) -> [usize; 2] {
        [self.frame.0.width as usize, self.frame.0.height as usize]
    }

    /// The number of its planes: one for RGBA, and two for NV12.
    pub fn plane_count(&self) -> usize {
        (self.frame.0.planeCount as usize).min(self.taken.len())
    }

    /// What its channels mean.
    pub fn color_format(&self) -> CUeglColorFormat {
        self.frame.0.eglColorFormat
    }

    /// The driver's handle.
    pub fn handle(&self) -> CUgraphicsResource {
        self.registration.handle as CUgraphicsResource
    }

    /// One of its planes, each of which can be taken once. If `T` is not its texel, the error says
    /// what is.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if there is no such plane, it has been
    /// taken, or `T` is not its texel; [`Unsupported`](crate::ErrorKind::Unsupported) if the
    /// frame's layout or colour format is unknown.
    #[doc(alias = "cuGraphicsResourceGetMappedEglFrame")]
    pub fn take_plane<T: Texel>(&mut self, index: usize) -> Result<Plane<T>> {
        self.context.parts().health.check()?;
        let count = self.plane_count();
        ensure!(
            index < count,
            InvalidInput,
            "there is no plane {index} in an image of {count}"
        );
        ensure!(
            self.taken[index].is_none(),
            InvalidInput,
            "plane {index} has been taken already"
        );
        let plane = match self.frame.0.frameType {
            CUeglFrameType::CU_EGL_FRAME_TYPE_ARRAY => self.array(index)?,
            CUeglFrameType::CU_EGL_FRAME_TYPE_PITCH => self.pitched(index)?,
            other => {
                return Err(error!(
                    Unsupported,
                    "this frame has the unknown layout {}", other.0
                ));
            }
        };
        let span = match &plane {
            Plane::Array(array) => array.bytes(),
            Plane::Pitched { buffer, .. } => buffer.bytes(),
        };
        self.taken[index] = span.memory().block().map(Arc::downgrade);
        Ok(plane)
    }

    /// Waits for the context's work and unregisters the image, which may then be destroyed. It is
    /// refused while a plane, or a graph that uses one, has not been dropped.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) while a plane, or a texture or graph that
    /// uses one, is alive.
    #[doc(alias = "cuGraphicsUnregisterResource")]
    pub fn unregister(mut self) -> Result<(), Rejected<Self>> {
        if let Some(index) = self.taken.iter().position(|plane| {
            plane
                .as_ref()
                .is_some_and(|plane| plane.strong_count() != 0)
        }) {
            let error = error!(
                InvalidInput,
                "plane {index} is still in use: drop it, and its textures and graphs"
            );
            return Err(Rejected::new(error, self));
        }
        // Another thread may be the one that notices the end of a plane's work, and releases it.
        loop {
            if let Some(registration) = Arc::get_mut(&mut self.registration) {
                // SAFETY: no plane or work has it any more, and after a success `self` is dropped.
                return unsafe { registration.destroy() }
                    .map_err(|error| Rejected::new(error, self));
            }
            let parts = self.context.parts();
            if let Err(error) = parts
                .health
                .check()
                .and_then(|()| parts.timelines.synchronize())
            {
                return Err(Rejected::new(error, self));
            }
            std::thread::yield_now();
        }
    }

    fn array<T: Texel>(&self, index: usize) -> Result<Plane<T>> {
        // SAFETY: both members of the union are three pointers.
        let (handle, owner) = (
            unsafe { self.frame.0.frame.pArray[index] },
            self.registration.clone(),
        );
        // SAFETY: the registration keeps the array, and the plane is given only once.
        let image = unsafe {
            adopt_array(
                &self.context,
                handle,
                owner,
                &format!("plane {index}"),
                false,
            )?
        };
        Ok(Plane::Array(Array(image)))
    }

    fn pitched<T: Texel>(&self, index: usize) -> Result<Plane<T>> {
        let (frame, size) = (&self.frame.0, size_of::<T>());
        // The driver describes the first plane only. The others' rows shrink as their widths do.
        let ([x_subsampling, y_subsampling], channels) = match (index, self.plane_count()) {
            (0, _) => ([1, 1], frame.numChannels),
            (_, count) => {
                let unknown = || {
                    error!(
                        Unsupported,
                        "the planes of EGL colour format {:#x} are not known",
                        frame.eglColorFormat.0
                    )
                };
                (
                    subsampling(frame.eglColorFormat).ok_or_else(unknown)?,
                    if count == 2 { 2 } else { 1 },
                )
            }
        };
        ensure_format::<T>(&format!("plane {index}"), frame.cuFormat, channels)?;
        let row =
            frame.pitch as usize / x_subsampling * if index == 0 { 1 } else { channels as usize };
        let ([width, height], pitch) = (
            [
                self.extent()[0] / x_subsampling,
                self.extent()[1] / y_subsampling,
            ],
            row / size,
        );
        ensure!(
            row.is_multiple_of(size) && (1..=pitch).contains(&width) && height != 0,
            Unsupported,
            "plane {index} has {height} rows of {width} texels that are {row} bytes apart"
        );
        // SAFETY: both members of the union are three pointers.
        let (start, bytes) = (
            unsafe { frame.frame.pPitch[index] } as u64,
            (height - 1) * row + width * size,
        );
        let place = self.context.cuda_place::<T>(start, bytes)?;
        let release = Release::With(Box::new(self.registration.clone()));
        // SAFETY: the driver knows both ends, the registration keeps them, and the plane is given
        // only once.
        let buffer = unsafe {
            self.context
                .adopt(place, bytes, BufferOptions::new(), release)
        };
        Ok(Plane::Pitched {
            buffer,
            extent: [width, height],
            pitch,
        })
    }
}

impl fmt::Debug for EglImage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "EglImage({:?} in {} planes on {})",
            self.extent(),
            self.plane_count(),
            self.context.device()
        )
    }
}
