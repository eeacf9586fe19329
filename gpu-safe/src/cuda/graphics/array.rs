//! Device memory in the layout that textures read best.

use std::fmt;

use gpu_sys::cuda::CUarray;

use super::Texel;
use crate::error::Result;
use crate::kernel::{Loan, Lower, Lowered, Object, Value};
use crate::memory::{Access, Elements, Lends, Overwrites, Span};
use crate::{Context, Feature, Image, Rect, RectReadable, RectWritable, Stream};

/// A CUDA array: texels along one to three axes, in a layout that only the driver knows.
///
/// Kernels read it through a [`Texture`](super::Texture) and write it through its
/// [`surface`](Self::surface). Every call that copies a [`Rect`] takes one in place of a buffer.
/// Like a buffer, it can be used on any stream and dropped at any time. It needs
/// [`Feature::Textures`]. It is an [`Image`] of CUDA, and converts into one.
///
/// ```
/// use gpu_safe::{Feature, Rect, cuda::Array};
/// # let stream = gpu_safe::Context::global()?.stream()?;
/// # if !stream.context().device().supports(Feature::Textures) { return Ok(()) }
///
/// let mut image = Array::<u8>::zeros(&stream, [3, 2])?;
/// stream.write_rect(&mut image, Rect::new([2, 1]).at([1, 1]), &[7, 8], Rect::new([2, 1]))?;
/// let mut all = [9; 6];
/// stream.read_rect(&mut all, image.rect(), &image, image.rect())?;
/// assert_eq!(all, [0, 0, 0, 0, 7, 8]);
/// # Ok::<(), gpu_safe::Error>(())
/// ```
#[doc(alias = "CUarray")]
pub struct Array<T>(pub(super) Image<T>);

impl<T> From<Array<T>> for Image<T> {
    fn from(array: Array<T>) -> Self {
        array.0
    }
}

impl<T: Texel> Array<T> {
    /// An array of `[width]`, `[width, height]` or `[width, height, depth]` texels, cleared on
    /// `stream`. Kernels address it with as many coordinates. No axis may be empty.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) without [`Feature::Textures`], and on a stream that
    /// is recording a graph; [`InvalidInput`](crate::ErrorKind::InvalidInput) if an axis is empty or
    /// longer than the device allows; [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the array does not
    /// fit.
    #[doc(alias = "cuArrayCreate", alias = "cuArray3DCreate")]
    pub fn zeros<const N: usize>(stream: &Stream, extent: [usize; N]) -> Result<Self> {
        stream.ensure_not_recording("making an array")?;
        stream.context().cuda_with_feature(Feature::Textures)?;
        stream.zeroed_image(extent).map(Self)
    }
}

impl<T> Array<T> {
    /// Its width, height and depth, with 1 for an axis that it lacks.
    pub fn extent(&self) -> [usize; 3] {
        self.0.extent()
    }

    /// How many coordinates kernels address it with.
    pub fn axes(&self) -> usize {
        self.0.driver().description().kind.axes()
    }

    /// All of it, or as many texels in memory with no padding.
    pub fn rect(&self) -> Rect {
        self.0.rect()
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        self.0.context()
    }

    /// The driver's handle. To use it in work on a stream, see [`Stream::cuda_lend`].
    pub fn handle(&self) -> CUarray {
        self.bytes().place().memory.0 as CUarray
    }

    pub(super) fn bytes(&self) -> Span<'_> {
        self.0.bytes()
    }
}

macro_rules! borrows {
    ($($form:ty: $rect:ident, $sealed:ident, $write:literal;)*) => {$(
        impl<'a, T> Lends<'a> for $form {
            fn span(self) -> Span<'a> {
                self.0.bytes()
            }
        }

        impl<'a, T: Texel> $sealed<T> for $form {}
        impl<'a, T: Texel> $rect<'a, T> for $form {}
        impl<'a, T: Texel> Loan for $form {}

        impl<'a, T: Texel> Lower for $form {
            fn lower(&self) -> Lowered<'_> {
                let access = Access { span: self.bytes(), write: $write };
                Lowered::object::<Array<T>>(Value::Object { object: Object::Refused("is an array, not a texture or a surface of it"), access, owner: None }, false)
            }
        }
    )*};
}

borrows! {
    &'a Array<T>: RectReadable, Elements, false;
    &'a mut Array<T>: RectWritable, Overwrites, true;
}

impl<T> fmt::Debug for Array<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Array<{}>({:?} on {})",
            std::any::type_name::<T>(),
            self.extent(),
            self.context().device()
        )
    }
}
