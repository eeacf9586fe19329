//! Device memory in the layout that samplers read best.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::layout::ImageLayout;
use super::texel::Texel;
use crate::backend::{DriverImage, ImageFormat};
use crate::context::Context;
use crate::memory::{
    Block, BufferOptions, Elements, Lends, Memory, Overwrites, Rect, RectReadable, RectWritable,
    Span,
};

/// Texels along one to three axes, perhaps in layers, in a layout that only the driver knows. It is
/// made by [`Stream::upload_image`](crate::Stream::upload_image) or
/// [`Stream::zeroed_image`](crate::Stream::zeroed_image).
///
/// Like a buffer, it can be used on any stream and dropped at any time. Kernels take `&image` to read
/// it and `&mut image` to write it, and every call that copies a [`Rect`] takes it in place of a
/// buffer. It needs [`Feature::Images`](crate::Feature::Images).
///
/// ```
/// use gpu_safe::{Feature, Rect};
/// # let stream = gpu_safe::Context::global()?.stream()?;
/// # if !stream.context().device().supports(Feature::Images) { return Ok(()) }
///
/// let mut image = stream.zeroed_image::<f32>([3, 2])?;
/// stream.write_rect(&mut image, Rect::new([2, 1]).at([1, 1]), &[7.0, 8.0], Rect::new([2, 1]))?;
/// assert_eq!(stream.download_image(&image)?, [0.0, 0.0, 0.0, 0.0, 7.0, 8.0]);
/// # Ok::<(), gpu_safe::Error>(())
/// ```
#[doc(alias = "image2d_t", alias = "texture", alias = "clCreateImage")]
pub struct Image<T> {
    /// Shared with the memory's block, which keeps it until the work on it is complete.
    driver: Arc<dyn DriverImage>,
    memory: Memory,
    texel: PhantomData<T>,
}

impl<T> Image<T> {
    /// `driver` is of `context`, has texels of `T`, and is in no other `Image`. With `is_own`, it
    /// counts as the context's memory.
    pub(crate) fn new(context: &Context, driver: Arc<dyn DriverImage>, is_own: bool) -> Self {
        let block = Block::of_image(context, driver.clone());
        let block = if is_own {
            block.count_as_owned()
        } else {
            block
        };
        Self {
            driver,
            memory: context.adopt_bytes(block, BufferOptions::new()),
            texel: PhantomData,
        }
    }

    /// Its size along each axis, then its layers if it has any, and 1 for the rest.
    pub fn extent(&self) -> [usize; 3] {
        self.driver.description().extent
    }

    /// All of it, or as many texels in memory with no padding.
    pub fn rect(&self) -> Rect {
        Rect::new(self.extent())
    }

    /// How its texels are stored and read.
    pub fn format(&self) -> ImageFormat {
        self.driver.description().format
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        self.memory.context()
    }

    #[cfg(feature = "graphics")]
    pub(crate) fn memory_mut(&mut self) -> &mut Memory {
        &mut self.memory
    }

    pub(crate) fn driver(&self) -> &dyn DriverImage {
        &*self.driver
    }

    pub(crate) fn bytes(&self) -> Span<'_> {
        Span::whole(&self.memory)
    }
}

impl<T: Texel> Image<T> {
    /// The layout that it was made with, to make another like it.
    pub fn layout(&self) -> ImageLayout {
        ImageLayout::of::<T>(self.driver.description())
    }
}

macro_rules! borrows {
    ($($form:ty: $rect:ident, $sealed:ident;)*) => {$(
        impl<'a, T> Lends<'a> for $form {
            fn span(self) -> Span<'a> {
                Span::whole(&self.memory)
            }
        }

        impl<'a, T: Texel> $sealed<T> for $form {}
        impl<'a, T: Texel> $rect<'a, T> for $form {}
    )*};
}

borrows! {
    &'a Image<T>: RectReadable, Elements;
    &'a mut Image<T>: RectWritable, Overwrites;
}

impl<T> fmt::Debug for Image<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Image({} on {})",
            self.driver.description(),
            self.context().device()
        )
    }
}
