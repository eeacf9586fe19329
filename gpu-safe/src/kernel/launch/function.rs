//! A kernel whose launches are unsafe, and its attributes.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::fast_path::fall_back;
use super::slices::Alignments;
use crate::backend::{Entry, EntryInfo, Parameter, Variant};
use crate::error::{Result, ensure, error};
use crate::kernel::args::check;
use crate::kernel::args::lower::Lowered;
use crate::kernel::{Args, Expanded, Grid, Module, with_list};
use crate::memory::NamedEntry;
use crate::stream::Stream;

/// A kernel of a [`Module`]. It takes any existing kernel as it is, and each launch is unsafe.
/// For safe launches, see [`Kernel`](crate::Kernel).
///
/// ```
/// # let context = gpu_safe::Context::global()?;
/// # let stream = context.stream()?;
/// let text = "KERNEL void twice(GLOBAL int* x, u32 n) { if (global_id(0) < n) x[global_id(0)] *= 2; }";
/// let twice = context.compile(gpu_safe::Source::portable(text))?.function("twice")?;
/// let mut x = stream.upload(&[1, 2, 3])?;
/// // SAFETY: the kernel touches only the first `n` elements, and `x` has three.
/// unsafe { twice.launch(&stream, 3, (&mut x, 3u32))? };
/// assert_eq!(stream.download(&x)?, [2, 4, 6]);
/// # Ok::<(), gpu_safe::Error>(())
/// ```
#[doc(alias = "CUfunction", alias = "cl_kernel")]
#[derive(Clone)]
pub struct Function(
    pub(in crate::kernel) Arc<Inner>,
    pub(in crate::kernel) Promises,
);

/// What the user has promised of a kernel, beyond that its launches are sound.
#[derive(Clone, Copy, Default)]
pub(in crate::kernel) struct Promises {
    pub(in crate::kernel) is_self_contained: bool,
    /// Set only if the driver can make use of it.
    pub(in crate::kernel) is_dependent: bool,
    pub(in crate::kernel) allows_overlap: bool,
}

pub(in crate::kernel) struct Inner {
    /// Declared before `module`, so that it is dropped first.
    pub(in crate::kernel) entry: Arc<dyn Entry>,
    pub(in crate::kernel) info: EntryInfo,
    pub(in crate::kernel) name: String,
    /// `None` if the driver can't even count them.
    pub(in crate::kernel) parameters: Option<Vec<Parameter>>,
    /// For each of `parameters`.
    pub(in crate::kernel) alignments: Vec<Alignments>,
    /// An offset with none of these bits is aligned for each of `parameters`.
    pub(in crate::kernel) alignment_mask: usize,
    /// See [`Alignments::offsets_mask`].
    pub(in crate::kernel) offsets_mask: usize,
    /// The [digest](check::digest) of the last arguments that matched `parameters`.
    accepted: AtomicU64,
    /// For each [`Variant`], whether `entry` has adopted it.
    pub(in crate::kernel) has_variant: [OnceLock<bool>; Variant::COUNT],
    pub(in crate::kernel) module: Module,
}

impl NamedEntry for Inner {
    fn entry(&self) -> &dyn Entry {
        &*self.entry
    }

    fn name(&self) -> &str {
        &self.name
    }
}

impl Function {
    pub(in crate::kernel) fn new(
        module: Module,
        name: &str,
        entry: Arc<dyn Entry>,
        parameters: Option<Vec<Parameter>>,
    ) -> Self {
        let alignments = parameters.iter().flatten().map(|it| it.memory_alignment());
        let alignment_mask = alignments.max().unwrap_or(1) - 1;
        Self(
            Arc::new(Inner {
                info: entry.info().clone(),
                alignments: parameters
                    .iter()
                    .flatten()
                    .map(|it| Alignments::of(Some(it), &module))
                    .collect(),
                offsets_mask: Alignments::offsets_mask(
                    parameters.as_deref().unwrap_or(&[]),
                    &module,
                ),
                entry,
                name: name.to_owned(),
                parameters,
                alignment_mask,
                accepted: u64::MAX.into(),
                has_variant: Default::default(),
                module,
            }),
            Promises::default(),
        )
    }

    /// Enqueues the kernel, after the work on other streams that conflicts with its buffers.
    ///
    /// The arguments' number, sizes, types and `const` are compared with the kernel's, as far as
    /// its driver tells them. `grid` is a count, `[width, height]`, or a [`Grid`].
    ///
    /// # Errors
    ///
    /// [`Signature`](crate::ErrorKind::Signature) if the arguments don't match the kernel's
    /// parameters; otherwise as for [`Kernel::launch`](crate::Kernel::launch).
    ///
    /// # Safety
    ///
    /// With these arguments and this grid, which may be rounded up, the kernel has no undefined
    /// behaviour: it stays inside each buffer, writes only to those that are borrowed mutably,
    /// reads nothing uninitialised, and has no data race. Where the driver can't tell the
    /// parameters, the arguments match them. On a stream that is recording a
    /// [`Graph`](crate::Graph), this holds for every replay, with whatever the buffers and the
    /// module's globals contain by then.
    #[doc(alias = "cuLaunchKernel", alias = "clEnqueueNDRangeKernel")]
    #[inline]
    #[allow(unsafe_code)]
    pub unsafe fn launch(
        &self,
        stream: &Stream,
        grid: impl Into<Grid>,
        args: impl Args,
    ) -> Result<()> {
        let (grid, accepted) = (grid.into(), self.0.accepted.load(Ordering::Relaxed));

        let args = args.expand();
        // SAFETY: the caller promises that the kernel is sound with these arguments, and both paths
        // compare them with its parameters.
        unsafe {
            self.launch_packed(
                stream,
                &grid,
                Some(accepted),
                #[inline(always)]
                |packer| args.push_all(packer),
            )
            .unwrap_or_else(|| {
                fall_back(move || {
                    with_list(
                        |list| args.push_all(list),
                        |args| {
                            self.check_arguments(args)?;
                            self.launch_lowered(stream, grid, args)
                        },
                    )
                })
            })
        }
    }

    /// As [`Kernel::assume_self_contained`](crate::Kernel::assume_self_contained).
    ///
    /// # Safety
    ///
    /// As for that.
    #[must_use]
    #[allow(unsafe_code)]
    pub unsafe fn assume_self_contained(mut self) -> Self {
        self.1.is_self_contained = true;
        self
    }

    /// As [`Kernel::allow_overlap`](crate::Kernel::allow_overlap).
    ///
    /// # Safety
    ///
    /// As for that.
    #[must_use]
    #[allow(unsafe_code)]
    pub unsafe fn allow_overlap(mut self) -> Self {
        self.1.allows_overlap = true;
        self
    }

    /// As [`Kernel::with_dependent_launch`](crate::Kernel::with_dependent_launch).
    ///
    /// # Safety
    ///
    /// As for that.
    #[must_use]
    #[allow(unsafe_code)]
    pub unsafe fn with_dependent_launch(mut self) -> Self {
        self.1.is_dependent = self.0.entry.can_be_dependent();
        if self.1.is_dependent {
            self.module()
                .context()
                .memory()
                .heap
                .allow_for_dependent_launches();
        }
        self
    }

    /// Whether its launches may start early: it has [opted in](Self::with_dependent_launch), and
    /// the device and the compiled code allow it.
    pub fn has_dependent_launch(&self) -> bool {
        self.1.is_dependent
    }

    fn check_arguments(&self, args: &[Lowered<'_>]) -> Result<()> {
        let digest = args.iter().fold(0, check::digest);
        if self.0.accepted.load(Ordering::Relaxed) != digest {
            self.0.parameters.iter().try_for_each(|wanted| {
                check::arguments(self.name(), wanted, args, self.module().context().device())
            })?;
            self.0.accepted.store(digest, Ordering::Relaxed);
        }
        Ok(())
    }

    /// The name by which it was looked up.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The module that it is in.
    pub fn module(&self) -> &Module {
        &self.0.module
    }

    /// The number of its parameters. `None` for a CUDA binary on a driver before 12.4.
    pub fn parameter_count(&self) -> Option<usize> {
        self.0.parameters.as_ref().map(Vec::len)
    }

    /// The most threads in a block that the driver promises for it.
    pub fn max_block_threads(&self) -> usize {
        self.0.info.max_block_threads
    }

    /// The number of threads in a block that keeps the device fullest.
    #[doc(alias = "cuOccupancyMaxPotentialBlockSize")]
    pub fn best_block_threads(&self) -> usize {
        self.0.info.best_block_threads
    }

    /// The shared (local) memory that it declares itself, in bytes for each block.
    pub fn static_shared_bytes(&self) -> usize {
        self.0.info.static_shared_bytes
    }

    /// Its stack and spills, in bytes for each thread: CUDA's local and OpenCL's private memory.
    pub fn private_bytes(&self) -> usize {
        self.0.info.private_bytes
    }

    /// The registers of each thread, if the driver tells.
    pub fn registers(&self) -> Option<usize> {
        self.0.info.registers
    }

    /// How many blocks of so many threads and so much dynamic shared memory the whole device runs
    /// at once. OpenCL can't tell.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `block_threads` is zero, or either
    /// number is above the device's limit; [`Unsupported`](crate::ErrorKind::Unsupported) on
    /// OpenCL.
    #[doc(alias = "cuOccupancyMaxActiveBlocksPerMultiprocessor")]
    pub fn max_resident_blocks(&self, block_threads: usize, shared_bytes: usize) -> Result<usize> {
        let device = self.module().context().device();
        let (max_threads, max_shared) = (
            device.limits().max_block_threads(),
            device.limits().max_shared_bytes(),
        );
        ensure!(
            (1..=max_threads).contains(&block_threads) && shared_bytes <= max_shared,
            InvalidInput,
            "a block on {device} has from 1 to {max_threads} threads and up to {max_shared} shared bytes, not {block_threads} and {shared_bytes}"
        );
        let each = self.0.entry.resident_blocks(block_threads, shared_bytes)?;
        Ok(each
            .ok_or_else(|| error!(Unsupported, "{device} does not tell a kernel's occupancy"))?
            * device.limits().compute_units())
    }

    pub(crate) fn entry(&self) -> &dyn Entry {
        &*self.0.entry
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Function({} of {:?})", self.name(), self.module())
    }
}
