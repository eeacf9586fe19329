//! How a texture turns coordinates into values.

use gpu_sys::cuda::CUDA_TEXTURE_DESC_v1;

use crate::backend::cuda::describe_sampling;
use crate::backend::{Addressing, ChannelType, Filter, ImageFormat, Sampler};
use crate::error::{Result, ensure, error};

/// Settings for a [`Texture`](super::Texture).
///
/// ```
/// use gpu_safe::cuda::{Addressing, Filter, Sampling};
///
/// let tiled = Sampling::new().normalized_coordinates(true).addressing([Addressing::Wrap; 2]);
/// let smooth = Sampling::new().normalized_reads(true).filter(Filter::Linear);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[doc(alias = "CUDA_TEXTURE_DESC")]
pub struct Sampling {
    addressing: [Addressing; 3],
    filter: Filter,
    normalized_coordinates: bool,
    normalized_reads: bool,
}

impl Sampling {
    /// Coordinates count texels and are clamped, and the nearest texel is read as it is.
    pub fn new() -> Self {
        Self::default()
    }

    /// What lies outside the texture, along each axis in turn. The axes left out clamp.
    #[must_use]
    pub fn addressing<const N: usize>(self, axes: [Addressing; N]) -> Self {
        const { assert!(N >= 1 && N <= 3, "there are one to three axes") };
        Self {
            addressing: std::array::from_fn(|axis| axes.get(axis).copied().unwrap_or_default()),
            ..self
        }
    }

    /// What lies between texels.
    #[must_use]
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Whether each axis runs from 0 to 1.
    #[must_use]
    pub fn normalized_coordinates(self, normalized_coordinates: bool) -> Self {
        Self {
            normalized_coordinates,
            ..self
        }
    }

    /// Whether integers of 8 or 16 bits are read as floats from 0 to 1, or from -1 if signed.
    #[must_use]
    pub fn normalized_reads(self, normalized_reads: bool) -> Self {
        Self {
            normalized_reads,
            ..self
        }
    }

    /// The driver's descriptor. Settings that the driver would silently ignore are refused.
    /// `is_linear` is for linear memory, which is only read by index.
    pub(super) fn describe(
        self,
        format: ImageFormat,
        is_linear: bool,
    ) -> Result<CUDA_TEXTURE_DESC_v1> {
        let Self {
            addressing,
            filter,
            normalized_coordinates,
            normalized_reads,
        } = self;
        ensure!(
            !is_linear || self == Self::new().normalized_reads(normalized_reads),
            InvalidInput,
            "a texture over linear memory is read by index, with no addressing or filter: use Texture::pitched or an array"
        );
        let read = match normalized_reads {
            true => format.normalized().ok_or_else(|| {
                error!(
                    InvalidInput,
                    "normalised reads take integers of 8 or 16 bits, not {format}"
                )
            })?,
            false => format,
        };
        ensure!(
            filter == Filter::Nearest || read.channel_type().read_as() == ChannelType::F32,
            InvalidInput,
            "a linear filter gives floats, so {format} needs normalised reads"
        );
        for axis in addressing {
            let sampler = Sampler::new().normalized_coordinates(normalized_coordinates);
            sampler.addressing(axis).validate()?;
        }
        Ok(describe_sampling(
            read,
            addressing,
            filter,
            normalized_coordinates,
        ))
    }
}
