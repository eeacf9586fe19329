//! Reading memory from a kernel through the texture units.
#![allow(unreachable_pub, reason = "a sealed trait")]

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use gpu_sys::cuda::{CUDA_RESOURCE_DESC_v1, CUtexObject};

use super::resource;
use super::{Array, Sampling, Texel};
use crate::backend::cuda::DriverObject;
use crate::error::{Rejected, Result, error};
use crate::kernel::{
    Bind, Declare, Declared, Lower, Lowered, Object, Sink, Value, holds_its_argument,
};
use crate::memory::{Block, HasFormat as _, Span};
use crate::{Buffer, Feature, Slice, process};

/// What a [`Texture`] reads: an [`Array`] or a [`Buffer`], owned, borrowed or in an `Arc`, or a
/// [`Slice`].
pub trait TextureMemory: Sealed {
    /// Its element.
    type Texel: Texel;
}

pub trait Sealed {
    fn span(&self) -> Span<'_>;
    /// Zero for linear memory.
    fn count_axes(&self) -> usize;
}

macro_rules! memory {
    ($axes:expr; $($form:ty),*) => {$(
        impl<T: Texel> TextureMemory for $form {
            type Texel = T;
        }

        impl<T> Sealed for $form {
            fn span(&self) -> Span<'_> {
                self.bytes()
            }

            fn count_axes(&self) -> usize {
                $axes(self)
            }
        }
    )*};
}

memory!(Array::axes; Array<T>, &Array<T>, Arc<Array<T>>);
memory!(|_| 0; Buffer<T>, &Buffer<T>, Arc<Buffer<T>>, Slice<'_, T>);

/// Memory with a [`Sampling`]. A kernel takes `&texture` as its `cudaTextureObject_t`, and that is
/// ordered as a read of the memory.
///
/// It owns or borrows its memory, as `M` does, and can be dropped at any time. To change the texels
/// between launches, let it own them and use [`memory_mut`](Self::memory_mut). It needs
/// [`Feature::Textures`].
///
/// ```
/// use gpu_safe::cuda::{Array, Filter, InTexture, Sampling, Texture};
/// use gpu_safe::{Feature, Out, Rect, Source};
/// # let context = gpu_safe::Context::global()?;
/// # let stream = context.stream()?;
/// # if !context.device().supports(Feature::Textures) { return Ok(()) }
///
/// let text = "__global__ void middle(cudaTextureObject_t t, float* out, size_t len) {
///     if (len > 0) out[0] = tex2D<float>(t, 1.0f, 0.5f);
/// }";
/// let module = context.compile(Source::cuda(text))?;
/// // SAFETY: the kernel tests its length, and a texture can be read anywhere.
/// let middle = unsafe { module.kernel::<(InTexture<f32>, Out<f32>)>("middle")? };
///
/// let sampling = Sampling::new().filter(Filter::Linear);
/// let mut texture = Texture::new(Array::zeros(&stream, [2, 1])?, sampling)?;
/// stream.write_rect(texture.memory_mut(), Rect::new([2, 1]), &[1.0f32, 3.0], Rect::new([2, 1]))?;
/// let mut out = stream.zeros::<f32>(1)?;
/// middle.launch(&stream, 1, (&texture, &mut out))?;
/// assert_eq!(stream.get(&out, 0)?, 2.0);
/// # Ok::<(), gpu_safe::Error>(())
/// ```
#[doc(alias = "CUtexObject", alias = "cuTexObjectCreate")]
pub struct Texture<M> {
    /// A [`TextureObject`]. It is declared before `memory` so that it drops first: it shares the
    /// block, and a buffer can go back to the cache only when nothing else does.
    object: Arc<dyn Send + Sync>,
    handle: CUtexObject,
    axes: usize,
    /// The address of the block that the object reads, and the range of it.
    memory_id: (usize, usize, usize),
    memory: M,
}

/// In a [`Kernel`](crate::Kernel)'s signature, one `cudaTextureObject_t`, which takes a borrowed
/// [`Texture`] of `T` with so many axes: 2 for `tex2D`, and 0 for `tex1Dfetch` on linear memory.
///
/// The hardware keeps each read inside the texture. A [`Sampling`] changes only what values are
/// read.
#[derive(Debug)]
pub struct InTexture<T, const AXES: usize = 2>(PhantomData<fn() -> T>);

/// A texture object, which is destroyed after the work on the memory that it reads.
struct TextureObject(Option<DriverObject>, Arc<Block>);

impl Drop for TextureObject {
    fn drop(&mut self) {
        if process::is_fork() {
            std::mem::forget(self.0.take())
        } else {
            self.1.history().keep_alive(self.0.take(), false)
        }
    }
}

fn memory_id_of(span: Span<'_>) -> (usize, usize, usize) {
    (
        span.memory()
            .block()
            .map_or(0, |block| Arc::as_ptr(block).addr()),
        span.offset(),
        span.bytes(),
    )
}

impl<M: TextureMemory> Texture<M> {
    /// A texture over an array, or over linear memory, which kernels read with `tex1Dfetch`.
    ///
    /// A slice must start at a multiple of [`pitch_alignment`](crate::Limits::pitch_alignment).
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) without [`Feature::Textures`];
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the memory is empty, misaligned or
    /// longer than the device allows, or if `sampling` does not suit the texel or the memory.
    pub fn new(memory: M, sampling: Sampling) -> Result<Self, Rejected<M>> {
        Self::create(memory.count_axes(), memory, sampling, |span| {
            resource::whole(span, M::Texel::SEALED_FORMAT, size_of::<M::Texel>())
        })
    }

    /// A texture of `[width, height]` over linear memory whose rows are `pitch` elements apart, as
    /// [`Stream::pitched`](crate::Stream::pitched) makes it. Kernels read it with `tex2D`.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new), and [`InvalidInput`](crate::ErrorKind::InvalidInput) if the
    /// memory is an array, the rows are not inside it, a size is zero or above the device's limit,
    /// or `pitch` is misaligned.
    pub fn pitched(
        memory: M,
        extent: [usize; 2],
        pitch: usize,
        sampling: Sampling,
    ) -> Result<Self, Rejected<M>> {
        Self::create(2, memory, sampling, |span| {
            resource::pitched(
                span,
                M::Texel::SEALED_FORMAT,
                size_of::<M::Texel>(),
                extent,
                pitch,
            )
        })
    }

    #[allow(unsafe_code)]
    fn create(
        axes: usize,
        memory: M,
        sampling: Sampling,
        describe: impl FnOnce(Span<'_>) -> Result<CUDA_RESOURCE_DESC_v1>,
    ) -> Result<Self, Rejected<M>> {
        let span = memory.span();
        let created = span
            .memory()
            .context()
            .cuda_with_feature(Feature::Textures)
            .and_then(|cuda| {
                span.memory().ensure_allocated()?;
                let block = span.memory().block().filter(|_| span.bytes() != 0);
                let block =
                    block.ok_or_else(|| error!(InvalidInput, "a texture can't be empty"))?;
                let resource = describe(span)?;
                let sampling = sampling.describe(M::Texel::SEALED_FORMAT, axes == 0)?;
                span.memory().context().parts().timelines.reap();
                // SAFETY: the resource is inside the block, which the object keeps.
                let object = unsafe { DriverObject::texture(&cuda, &resource, &sampling)? };
                let handle = object.handle;
                Ok((
                    Arc::new(TextureObject(Some(object), block.clone())),
                    handle,
                    memory_id_of(span),
                ))
            });
        match created {
            Ok((object, handle, memory_id)) => Ok(Self {
                object,
                handle,
                axes,
                memory_id,
                memory,
            }),
            Err(error) => Err(Rejected::new(error, memory)),
        }
    }
}

impl<M> Texture<M> {
    /// What it reads.
    pub fn memory(&self) -> &M {
        &self.memory
    }

    /// What it reads, to write to. If you put other memory in its place, launches refuse the
    /// texture.
    pub fn memory_mut(&mut self) -> &mut M {
        &mut self.memory
    }

    /// Drops the texture, and gives its memory back.
    pub fn into_memory(self) -> M {
        self.memory
    }

    /// The driver's handle. To use it in work on a stream, lend its memory with
    /// [`Stream::cuda_lend`](crate::Stream::cuda_lend).
    pub fn handle(&self) -> CUtexObject {
        self.handle
    }
}

impl<M: TextureMemory> Lower for &Texture<M> {
    fn lower(&self) -> Lowered<'_> {
        let span = self.memory.span();
        let object = match memory_id_of(span) == self.memory_id {
            true => Object::Handle(&self.handle),
            false => Object::Refused("is a texture whose memory has been replaced: make a new one"),
        };
        Lowered::object::<Texture<M>>(
            Value::Object {
                object,
                access: span.read(),
                owner: Some(&self.object),
            },
            true,
        )
    }
}

impl<T: Texel, const AXES: usize> Declare for InTexture<T, AXES> {
    fn declare(all: &mut Vec<Declared>) {
        all.push(Declared::object::<Self>());
    }
}

impl<'a, M: TextureMemory, const AXES: usize> Bind<&'a Texture<M>> for InTexture<M::Texel, AXES> {
    holds_its_argument!(&'a Texture<M>);

    fn bind<'b>(argument: &'b &'a Texture<M>, sink: &mut impl Sink<'b>) -> bool {
        let reason = "is a texture with another number of axes than its `InTexture`, for which linear memory has 0";
        sink.push(if argument.axes == AXES {
            argument.lower()
        } else {
            argument.lower().with_error(reason)
        })
    }
}

impl<M: fmt::Debug> fmt::Debug for Texture<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Texture").field(&self.memory).finish()
    }
}
