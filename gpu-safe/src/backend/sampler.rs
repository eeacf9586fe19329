//! How a kernel turns coordinates into values of an image.

use crate::error::{Result, ensure};

/// What a sampler or a texture gives for a coordinate outside its image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Addressing {
    /// The nearest texel on its edge.
    #[default]
    Clamp,
    /// Zero. In OpenCL C and portable source, an image of fewer than four channels gives an alpha of one.
    Border,
    /// The image repeats. It needs normalised coordinates.
    Wrap,
    /// The image repeats, reversed every other time. It needs normalised coordinates.
    Mirror,
}

/// What a sampler or a texture gives for a coordinate between the centres of texels, which are at halves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Filter {
    /// The texel that the coordinate is in.
    #[default]
    Nearest,
    /// A blend of the neighbours, on a GPU with weights of 8 bits. It needs texels that are read as
    /// floats.
    Linear,
}

/// How a kernel samples an [`Image`](crate::Image): the argument for a `sampler_t`.
///
/// It is a plain value that belongs to no context.
///
/// ```
/// use gpu_safe::{Addressing, Filter, Sampler};
///
/// let smooth = Sampler::new().filter(Filter::Linear);
/// let tiled = smooth.normalized_coordinates(true).addressing(Addressing::Wrap);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[doc(alias = "cl_sampler", alias = "sampler_t")]
pub struct Sampler {
    pub(crate) addressing: Addressing,
    pub(crate) filter: Filter,
    pub(crate) normalized_coordinates: bool,
}

impl Sampler {
    /// One more than the largest [`index`](Self::index).
    pub(crate) const COUNT: usize = 16;

    /// Coordinates count texels and are clamped, and the nearest texel is read.
    pub fn new() -> Self {
        Self::default()
    }

    /// What lies outside the image.
    #[must_use]
    pub fn addressing(self, addressing: Addressing) -> Self {
        Self { addressing, ..self }
    }

    /// What lies between texels.
    #[must_use]
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Whether each axis runs from 0 to 1. A layer is always given by its number.
    #[must_use]
    pub fn normalized_coordinates(self, normalized_coordinates: bool) -> Self {
        Self {
            normalized_coordinates,
            ..self
        }
    }

    /// Refuses the settings that OpenCL leaves undefined and CUDA ignores.
    pub(crate) fn validate(self) -> Result<Self> {
        ensure!(
            self.normalized_coordinates
                || !matches!(self.addressing, Addressing::Wrap | Addressing::Mirror),
            InvalidInput,
            "Addressing::Wrap and Addressing::Mirror need normalised coordinates"
        );
        Ok(self)
    }

    /// Its number, whose bits are the `CLK_` constants of `gpu_std/cuda_images.h`.
    pub(crate) fn index(self) -> usize {
        usize::from(self.normalized_coordinates)
            | (self.filter as usize) << 1
            | (self.addressing as usize) << 2
    }

    pub(crate) fn from_index(index: usize) -> Self {
        use Addressing::{Border, Clamp, Mirror, Wrap};
        Self {
            addressing: [Clamp, Border, Wrap, Mirror][index >> 2 & 3],
            filter: [Filter::Nearest, Filter::Linear][index >> 1 & 1],
            normalized_coordinates: index & 1 != 0,
        }
    }
}
