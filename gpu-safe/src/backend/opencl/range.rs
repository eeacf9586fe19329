//! Grids as `clEnqueueNDRangeKernel` takes them.

use crate::backend::Geometry;

/// The block of a launch for which the driver chooses one.
pub(super) const ANY_BLOCK: [usize; 3] = [0; 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Range {
    pub(super) rank: u32,
    pub(super) offset: [usize; 3],
    pub(super) threads: [usize; 3],
    /// Or [`ANY_BLOCK`].
    pub(super) block: [usize; 3],
}

impl Range {
    /// The offset of a padded grid is its padding, as `padded.cl` expects.
    pub(super) fn of(geometry: &Geometry) -> Self {
        Self {
            rank: geometry.rank,
            offset: [0, 1, 2]
                .map(|axis| geometry.offset[axis] + usize::from(geometry.padding[axis])),
            threads: [0, 1, 2].map(|axis| geometry.blocks[axis] * geometry.block[axis]),
            block: if geometry.is_drivers_block {
                ANY_BLOCK
            } else {
                geometry.block
            },
        }
    }

    /// The real threads of a padded grid as grids with no padding. Each axis has its whole blocks,
    /// and then the rest in blocks of one. The offset of each of the two is the size of the other, as
    /// `padded.cl` expects with `GPU_SAFE_SPLIT`.
    pub(super) fn split(geometry: &Geometry) -> impl Iterator<Item = Self> {
        let padded = Self::of(geometry);
        let part = move |rests: usize| {
            let mut part = padded;
            for axis in 0..3 {
                let size = padded.threads[axis] - padded.offset[axis];
                let side = padded.block[axis].min(size);
                (part.threads[axis], part.block[axis]) = match rests >> axis & 1 {
                    0 => (size - size % side, side),
                    _ => (size % side, 1),
                };
                part.offset[axis] = size - part.threads[axis];
            }
            part
        };
        (0..8).map(part).filter(|part| !part.threads.contains(&0))
    }
}
