//! The shape of a tensor and of its tiles, and the checks of both.

use crate::error::{Result, ensure, error};

const MAX_AXES: usize = 5;
const MAX_AXIS_LEN: u64 = 1 << 31;
const MAX_TILE_LEN: usize = 256;
/// The accelerator moves this many bytes at a time.
pub(super) const UNIT_BYTES: usize = 16;
const STRIDE_LIMIT_BYTES: u64 = 1 << 40;

/// How the accelerator permutes the 16-byte units of a tile in shared memory, so that reading a column
/// meets no bank conflict. A tile's rows are at most as long as the span.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Swizzle {
    /// Rows lie one after the other.
    #[default]
    None,
    /// Within spans of 32 bytes.
    Bytes32,
    /// Within spans of 64 bytes.
    Bytes64,
    /// Within spans of 128 bytes.
    Bytes128,
}

/// A tensor of `N` axes, from 1 to 5, and the tiles in which kernels copy it. All numbers count elements,
/// and the axis that is contiguous in memory comes first: `[width, height]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorLayout<const N: usize> {
    pub(super) shape: [usize; N],
    pub(super) tile: [usize; N],
    strides: [usize; N],
    pub(super) swizzle: Swizzle,
}

impl<const N: usize> TensorLayout<N> {
    /// A tensor with no padding. CUDA calls the tile a box. Each of its axes has 1 to 256 elements, and its
    /// first a multiple of 16 bytes.
    pub fn new(shape: [usize; N], tile: [usize; N]) -> Self {
        const { assert!(1 <= N && N <= MAX_AXES, "a tensor map has 1 to 5 axes") };
        let mut next = 1usize;
        let strides = shape.map(|len| {
            let stride = next;
            next = next.saturating_mul(len);
            stride
        });
        Self {
            shape,
            tile,
            strides,
            swizzle: Swizzle::None,
        }
    }

    /// The distance between neighbours along each axis. The first is 1, and the others are multiples of
    /// 16 bytes that span all of the axis before.
    #[must_use]
    pub fn strides(self, strides: [usize; N]) -> Self {
        Self { strides, ..self }
    }

    /// How a tile is laid out in shared memory.
    #[must_use]
    pub fn swizzle(self, swizzle: Swizzle) -> Self {
        Self { swizzle, ..self }
    }

    /// Checks the tensor against a slice of `len` elements of `size` bytes, and gives its strides in bytes.
    pub(super) fn check_tensor(&self, size: usize, len: usize) -> Result<[u64; N]> {
        let Self { shape, strides, .. } = self;
        ensure!(
            shape
                .iter()
                .all(|len| (1..=MAX_AXIS_LEN).contains(&(*len as u64))),
            InvalidInput,
            "each axis of a tensor map has 1 to {MAX_AXIS_LEN} elements, and the shape is {shape:?}"
        );
        let in_bytes = strides.map(|stride| (stride as u64).saturating_mul(size as u64));
        let is_allowed =
            |stride: &u64| stride.is_multiple_of(UNIT_BYTES as u64) && *stride < STRIDE_LIMIT_BYTES;
        ensure!(
            strides[0] == 1 && in_bytes[1..].iter().all(is_allowed),
            InvalidInput,
            "a tensor map's first stride is 1, and the others are multiples of {UNIT_BYTES} bytes below 2^40, not \
             {strides:?} elements of {size}: pad the rows, and give the strides"
        );
        ensure!(
            (1..N).all(|axis| strides[axis] >= strides[axis - 1].saturating_mul(shape[axis - 1])),
            InvalidInput,
            "each stride of a tensor map spans all of the axis before it, and {strides:?} don't for {shape:?}"
        );
        let mut steps = shape.iter().zip(strides);
        let last = steps.try_fold(0usize, |at, (len, stride)| {
            at.checked_add((len - 1).checked_mul(*stride)?)
        });
        last.filter(|last| *last < len)
            .map(|_| in_bytes)
            .ok_or_else(|| {
                error!(
                    InvalidInput,
                    "a tensor of {shape:?} with strides {strides:?} is not inside {len} elements"
                )
            })
    }

    /// Checks the tile against a block's `shared_bytes`, for elements of `size` bytes, and gives its bytes.
    pub(super) fn check_tile(&self, size: usize, shared_bytes: usize) -> Result<usize> {
        let Self { tile, swizzle, .. } = self;
        ensure!(
            tile.iter().all(|len| (1..=MAX_TILE_LEN).contains(len))
                && (tile[0] * size).is_multiple_of(UNIT_BYTES),
            InvalidInput,
            "each axis of a tile has 1 to {MAX_TILE_LEN} elements, and the first a multiple of {UNIT_BYTES} bytes, \
             not {tile:?} elements of {size}"
        );
        let row = tile[0] * size;
        let span = match swizzle {
            Swizzle::None => row,
            Swizzle::Bytes32 => 32,
            Swizzle::Bytes64 => 64,
            Swizzle::Bytes128 => 128,
        };
        ensure!(
            row <= span,
            InvalidInput,
            "with Swizzle::{swizzle:?} a tile's rows have up to {span} bytes, not {row}"
        );
        let bytes = tile
            .iter()
            .fold(size, |bytes, len| bytes.saturating_mul(*len));
        ensure!(
            bytes <= shared_bytes,
            InvalidInput,
            "a tile of {tile:?} has {bytes} bytes, and a block has {shared_bytes} of shared memory"
        );
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tensor_must_end_inside_its_slice() {
        let padded = TensorLayout::new([5, 3], [4, 1]).strides([1, 8]);
        assert_eq!(padded.check_tensor(4, 21).unwrap(), [4, 32]);
        assert!(padded.check_tensor(4, 20).is_err());
        assert!(padded.strides([1, 4]).check_tensor(4, 100).is_err());
        assert!(
            TensorLayout::new([5, 3], [4, 1])
                .check_tensor(4, 100)
                .is_err()
        );
        assert!(
            TensorLayout::new([1 << 31; 5], [4; 5])
                .check_tensor(4, usize::MAX)
                .is_err()
        );
        assert!(
            TensorLayout::new([4, 0], [4, 1])
                .check_tensor(4, 100)
                .is_err()
        );
    }

    #[test]
    fn a_tile_must_suit_the_accelerator() {
        let check = |tile, swizzle| {
            TensorLayout::new([512, 512], tile)
                .swizzle(swizzle)
                .check_tile(4, 48 << 10)
        };
        assert_eq!(check([32, 8], Swizzle::Bytes128).unwrap(), 1024);
        for tile in [[0, 1], [3, 1], [4, 257], [256, 256], [usize::MAX, 1]] {
            assert!(check(tile, Swizzle::None).is_err());
        }
        assert!(check([32, 8], Swizzle::Bytes64).is_err());
    }
}
