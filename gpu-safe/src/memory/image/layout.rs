//! The shape of a new image.

use super::texel::Texel;
use crate::backend::{ImageDescription, ImageKind};
use crate::error::{Result, ensure, error};
use crate::memory::{byte_size, pad_axes};

/// The axes of an [`Image`](crate::Image), and how kernels read its integers. `[width]`,
/// `[width, height]` and `[width, height, depth]` convert into one.
///
/// ```
/// use gpu_safe::ImageLayout;
///
/// let photo = ImageLayout::from([1920, 1080]).normalized(true);
/// let frames = photo.layers(8);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ImageLayout {
    extent: [usize; 3],
    axes: usize,
    layers: Option<usize>,
    normalized: bool,
}

impl<const N: usize> From<[usize; N]> for ImageLayout {
    fn from(extent: [usize; N]) -> Self {
        Self {
            extent: pad_axes(extent, 1),
            axes: N,
            layers: None,
            normalized: false,
        }
    }
}

impl ImageLayout {
    /// Makes it an array of so many images, of one or two axes each. In coordinates and in a
    /// [`Rect`](crate::Rect), the layer comes after the last axis.
    #[must_use]
    pub fn layers(self, layers: usize) -> Self {
        Self {
            layers: Some(layers),
            ..self
        }
    }

    /// Whether kernels read and write its integers, which have 8 or 16 bits, as floats from 0 to 1,
    /// or from -1 if they are signed.
    #[must_use]
    pub fn normalized(self, normalized: bool) -> Self {
        Self { normalized, ..self }
    }

    pub(super) fn of<T: Texel>(description: &ImageDescription) -> Self {
        let (axes, mut extent) = (description.kind.axes(), description.extent);
        let layers =
            (description.kind.is_layered()).then(|| std::mem::replace(&mut extent[axes], 1));
        Self {
            extent,
            axes,
            layers,
            normalized: description.format != T::SEALED_FORMAT,
        }
    }

    pub(super) fn kind(self) -> Result<ImageKind> {
        ImageKind::new(self.axes, self.layers.is_some())
            .ok_or_else(|| error!(InvalidInput, "an image with three axes can't have layers"))
    }

    pub(crate) fn describe<T: Texel>(self) -> Result<ImageDescription> {
        let (kind, mut extent, mut format) = (self.kind()?, self.extent, T::SEALED_FORMAT);
        if let Some(layers) = self.layers {
            extent[self.axes] = layers;
        }
        if self.normalized {
            format = format.normalized().ok_or_else(|| {
                error!(
                    InvalidInput,
                    "only integers of 8 or 16 bits can be normalised, not {format}"
                )
            })?;
        }
        let description = ImageDescription {
            kind,
            format,
            extent,
        };
        ensure!(
            !extent.contains(&0),
            InvalidInput,
            "an image of {description} has an empty axis"
        );
        let len = extent.into_iter().try_fold(1, usize::checked_mul);
        byte_size::<T>(len.ok_or_else(|| {
            error!(
                InvalidInput,
                "an image of {description} is more than any memory holds"
            )
        })?)?;
        Ok(description)
    }
}
