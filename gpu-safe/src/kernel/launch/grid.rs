//! How many threads a launch has, and how they are cut into blocks.

use super::block_choice::{BlockChoice, block_side, product};
use crate::backend::{EntryInfo, Feature, Geometry};
use crate::device::Device;
use crate::error::{Result, ensure};
use crate::memory::pad_axes;

/// Some drivers count a thread's id, which here includes the padding, in an `int`.
const MAX_PADDED_SIDE: usize = i32::MAX as usize - 2 * u16::MAX as usize;

/// The threads of a launch. A count, `[width, height]` or `[width, height, depth]` converts into
/// one.
///
/// With no block given, one is chosen from the kernel's occupancy, and the grid is **rounded up**
/// to whole blocks, so the kernel must test its index. Kernels from
/// [`Source::opencl`](crate::Source::opencl), SPIR-V or an OpenCL binary see exactly the threads asked for,
/// as OpenCL has it.
///
/// A grid with no threads launches nothing.
///
/// ```
/// use gpu_safe::Grid;
///
/// let chosen = Grid::from([1920, 1080]);
/// let tiled = Grid::from([1920, 1080]).block([16, 8]);
/// let explicit = Grid::blocks([120, 135], [16, 8]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    rank: usize,
    /// In blocks if `counts_blocks`, and otherwise in threads.
    size: [usize; 3],
    counts_blocks: bool,
    block: Option<[usize; 3]>,
    /// Set only with no `block`.
    leaves_block_to_driver: bool,
    offset: [usize; 3],
    pub(in crate::kernel) shared_bytes: usize,
    cluster: Option<[usize; 3]>,
    cooperative: bool,
}

// With a second integer type here, a literal count would fall back to `i32` and no longer compile.
impl From<usize> for Grid {
    #[inline]
    fn from(count: usize) -> Self {
        [count].into()
    }
}

impl<const N: usize> From<[usize; N]> for Grid {
    #[inline]
    fn from(threads: [usize; N]) -> Self {
        let size = pad_axes(threads, 1);
        Self {
            rank: N,
            size,
            counts_blocks: false,
            block: None,
            leaves_block_to_driver: false,
            offset: [0; 3],
            shared_bytes: 0,
            cluster: None,
            cooperative: false,
        }
    }
}

impl Grid {
    /// So many blocks along each axis, each of so many threads: CUDA's `<<<blocks, block>>>`.
    #[inline]
    pub fn blocks<const N: usize>(blocks: [usize; N], block: [usize; N]) -> Self {
        Self {
            counts_blocks: true,
            ..Self::from(blocks)
        }
        .block(block)
    }

    /// The threads of one block: OpenCL's local size.
    #[must_use]
    #[inline]
    pub fn block<const N: usize>(self, block: [usize; N]) -> Self {
        Self {
            rank: self.rank.max(N),
            block: Some(pad_axes(block, 1)),
            leaves_block_to_driver: false,
            ..self
        }
    }

    /// Lets OpenCL's driver choose the block, as a null local size does. Any kernel then gets exactly
    /// the threads asked for, of which there may be as many as [blocks](crate::Limits::max_blocks).
    ///
    /// It changes nothing if the grid or the kernel names a block, nor on CUDA, where the usual block
    /// is already the driver's suggestion.
    #[must_use]
    #[doc(alias = "local_work_size")]
    pub fn driver_block(self) -> Self {
        Self {
            leaves_block_to_driver: self.block.is_none(),
            ..self
        }
    }

    /// What is added to each thread's global id. It needs [`Feature::GlobalOffset`].
    #[must_use]
    pub fn offset<const N: usize>(self, offset: [usize; N]) -> Self {
        Self {
            rank: self.rank.max(N),
            offset: pad_axes(offset, 0),
            ..self
        }
    }

    /// The size of the kernel's `extern __shared__` array, up to the device's
    /// [limit](crate::Limits::max_shared_bytes). It needs [`Feature::DynamicSharedMemory`].
    #[must_use]
    pub fn shared_bytes(self, shared_bytes: usize) -> Self {
        Self {
            shared_bytes,
            ..self
        }
    }

    /// Groups the blocks into clusters of this many. It needs [`Feature::ClusterLaunch`].
    #[must_use]
    pub fn cluster<const N: usize>(self, blocks: [usize; N]) -> Self {
        Self {
            cluster: Some(pad_axes(blocks, 1)),
            ..self
        }
    }

    /// Runs all blocks at once, so that the whole grid can synchronise. There may be at most
    /// [`max_resident_blocks`](crate::Function::max_resident_blocks) of them. It needs
    /// [`Feature::CooperativeLaunch`].
    #[must_use]
    pub fn cooperative(self) -> Self {
        Self {
            cooperative: true,
            ..self
        }
    }

    /// The blocks and the threads of each that [`resolve`](Self::resolve) gives for the usual grid,
    /// of one axis with no extras. `None` for any other, and for one that is empty or wrong.
    #[inline(always)]
    pub(in crate::kernel) fn resolve_one_axis(
        &self,
        device: &Device,
        kernel: &EntryInfo,
        exact: bool,
    ) -> Option<(usize, usize)> {
        let has_extras = self.offset[0] != 0
            || self.leaves_block_to_driver
            || self.shared_bytes != 0
            || self.cluster.is_some()
            || self.cooperative;
        if self.rank != 1 || has_extras || kernel.required_block.is_some() {
            return None;
        }
        let (limits, size) = (device.limits(), self.size[0]);
        let max = limits.max_block()[0].min(limits.max_block_threads());
        let choice = self.choice(device, kernel);
        let threads = self.block.map_or_else(
            || block_side(size, choice.thread_budget().min(max), exact),
            |block| block[0],
        );
        let is_poor = exact && self.block.is_none() && choice.is_poor([threads, 1, 1]);
        if threads == 0 || threads > max || is_poor {
            return None;
        }
        let blocks = if self.counts_blocks {
            size
        } else {
            size.div_ceil(threads)
        };
        let all = blocks.checked_mul(threads)?;
        let fits = (1..=limits.max_blocks()[0]).contains(&blocks)
            && all <= limits.axis_threads
            && (self.counts_blocks || !exact || all == size);
        fits.then_some((blocks, threads))
    }

    /// Checks the grid and chooses what it leaves open. `None` if it has no threads.
    /// `shared_bytes` is all the launch's dynamic shared memory.
    pub(in crate::kernel) fn resolve(
        &self,
        device: &Device,
        kernel: &EntryInfo,
        exact: bool,
        shared_bytes: usize,
    ) -> Result<Option<Geometry>> {
        let limits = device.limits();
        if self.offset != [0; 3] || shared_bytes != 0 || self.cluster.is_some() || self.cooperative
        {
            self.check_extras(device, kernel, shared_bytes)?;
        }
        let is_drivers_block = self.leaves_block_to_driver
            && kernel.required_block.is_none()
            && device.info().chooses_blocks;
        let block = match (self.block, kernel.required_block) {
            (Some(given), Some(required)) => {
                ensure!(
                    given == required,
                    InvalidInput,
                    "the block is {given:?}, and the kernel was compiled for {required:?} only"
                );
                given
            }
            (Some(block), None) | (None, Some(block)) => block,
            (None, None) if is_drivers_block => [1; 3],
            (None, None) => self.choice(device, kernel).block(exact),
        };
        let (max_block, max_threads, max_blocks) = (
            limits.max_block(),
            limits.max_block_threads(),
            limits.max_blocks(),
        );
        ensure!(
            (0..3).all(|axis| (1..=max_block[axis]).contains(&block[axis]))
                && product(block) <= max_threads,
            InvalidInput,
            "a block of {block:?} threads is not possible on {device}: each axis takes from 1 up to {max_block:?}, and all together {max_threads}"
        );
        if self.size.contains(&0) {
            return Ok(None);
        }
        let mut blocks = self.size;
        for axis in 0..self.rank {
            let (size, threads) = (self.size[axis], block[axis]);
            if !self.counts_blocks {
                blocks[axis] = size.div_ceil(threads);
                ensure!(
                    !exact || size.is_multiple_of(threads),
                    InvalidInput,
                    "blocks of {block:?} don't divide {:?} threads, and an OpenCL kernel may count on getting no more: use Grid::blocks to round up",
                    self.size
                );
            }
        }
        let cluster = self
            .cluster
            .map(|cluster| self.fit_clusters(cluster, &mut blocks))
            .transpose()?;
        let end = |axis: usize| {
            blocks[axis]
                .checked_mul(block[axis])?
                .checked_add(self.offset[axis])
        };
        ensure!(
            (0..3).all(|axis| blocks[axis] <= max_blocks[axis] && end(axis).is_some()),
            InvalidInput,
            "{blocks:?} blocks of {block:?} threads are too many: {device} takes up to {max_blocks:?} blocks"
        );
        ensure!(
            (0..3).all(|axis| end(axis) <= Some(limits.axis_threads)),
            InvalidInput,
            "{blocks:?} blocks of {block:?} threads are too many: {device} counts up to {} threads along an axis",
            limits.axis_threads
        );
        ensure!(
            product(blocks) <= limits.all_blocks,
            InvalidInput,
            "{blocks:?} blocks are too many: {device} takes up to {} in all",
            limits.all_blocks
        );
        let (rank, offset, cooperative) = (self.rank as u32, self.offset, self.cooperative);
        Ok(Some(Geometry {
            rank,
            blocks,
            block,
            offset,
            shared_bytes,
            cluster,
            cooperative,
            dependent: false,
            with_offsets: false,
            padding: [0; 3],
            is_drivers_block,
        }))
    }

    fn check_extras(&self, device: &Device, kernel: &EntryInfo, shared_bytes: usize) -> Result<()> {
        let asked = [
            (self.offset != [0; 3], Feature::GlobalOffset),
            (self.shared_bytes != 0, Feature::DynamicSharedMemory),
            (self.cluster.is_some(), Feature::ClusterLaunch),
            (self.cooperative, Feature::CooperativeLaunch),
        ];
        asked
            .into_iter()
            .filter(|(used, _)| *used)
            .try_for_each(|(_, feature)| device.require(feature))?;
        let available = device
            .limits()
            .max_shared_bytes()
            .saturating_sub(kernel.static_shared_bytes)
            .min(u32::MAX as usize);
        ensure!(
            shared_bytes <= available,
            InvalidInput,
            "the launch asks for {shared_bytes} bytes of shared memory, and this kernel has room for {available} on {device}"
        );
        Ok(())
    }

    fn fit_clusters(&self, cluster: [usize; 3], blocks: &mut [usize; 3]) -> Result<[u32; 3]> {
        ensure!(
            (1..=u16::MAX.into()).contains(&product(cluster)),
            InvalidInput,
            "a cluster of {cluster:?} blocks is not possible"
        );
        let whole = [0, 1, 2].map(|axis| {
            blocks[axis]
                .checked_next_multiple_of(cluster[axis])
                .unwrap_or(usize::MAX)
        });
        ensure!(
            !self.counts_blocks || whole == *blocks,
            InvalidInput,
            "clusters of {cluster:?} don't divide {blocks:?} blocks"
        );
        *blocks = whole;
        Ok(cluster.map(|blocks| blocks as u32))
    }

    #[inline]
    fn choice<'a>(&self, device: &'a Device, kernel: &'a EntryInfo) -> BlockChoice<'a> {
        BlockChoice {
            device,
            kernel,
            size: self.size,
            rank: self.rank,
        }
    }

    /// Whether a kernel that must see exactly these threads would run much faster if the grid were
    /// rounded up unseen, and the grid allows that.
    pub(in crate::kernel) fn gains_from_padding(
        &self,
        device: &Device,
        kernel: &EntryInfo,
    ) -> bool {
        self.block.or(kernel.required_block).is_none()
            && self.offset == [0; 3]
            && !self.leaves_block_to_driver
            && self.size.iter().all(|side| *side <= MAX_PADDED_SIDE)
            && self.choice(device, kernel).divides_badly()
    }

    /// The threads that `geometry`, which this grid was rounded up to, has beyond it.
    pub(in crate::kernel) fn padding_of(&self, geometry: &Geometry) -> [u16; 3] {
        // Each is less than a side of a block that `BlockChoice` made.
        [0, 1, 2]
            .map(|axis| (geometry.blocks[axis] * geometry.block[axis] - self.size[axis]) as u16)
    }
}
