//! Launching a kernel, or one of its hidden entry points.
#![allow(unsafe_code)]

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::{iter, ptr};

use gpu_sys::opencl::*;
use smallvec::SmallVec;

use super::arguments::{Parts, parts, set_arguments, sub_buffers};
use super::grid_order::{GridClass, GridOrder};
use super::kernel::ClKernel;
use super::object::SubBuffer;
use super::range::{ANY_BLOCK, Range};
use super::{ClContext, ClProgram, signature, variant};
use crate::backend::{
    Adapter, Argument, Attach, Entry, EntryInfo, Geometry, PackedArguments, Program, StreamHandle,
    Variant,
};
use crate::error::{Result, error};
use crate::sync::lock;

/// OpenCL has no occupancy query. This many fills any GPU that allows it, and suits a CPU too.
const BEST_BLOCK_THREADS: usize = 256;

type Status = Result<(), gpu_sys::Error>;

pub(crate) struct ClEntry {
    own: Launcher,
    symbol: String,
    /// By [`Variant`].
    hidden: [OnceLock<Launcher>; Variant::COUNT],
    /// The user has had the `cl_kernel`, and may have set things on it that another would lack.
    is_handed_out: AtomicBool,
    info: EntryInfo,
    /// The largest block that the driver has promised to take, or has taken.
    proven_threads: AtomicUsize,
}

struct Launcher {
    kernel: ClKernel,
    /// A `cl_kernel` stores its arguments, so setting them and enqueueing happen under this lock.
    arguments: Mutex<()>,
    grid_order: Option<Arc<GridOrder>>,
}

impl Launcher {
    fn new(kernel: ClKernel, symbol: &str) -> Self {
        let is_ordered = kernel.context.device.quirks.aborts_on_overlapping_grids;
        Self {
            kernel,
            arguments: Mutex::default(),
            grid_order: is_ordered.then(|| GridOrder::of(symbol)),
        }
    }

    /// # Safety
    /// `stream` is a live queue of the kernel's context. `set_arguments` sets them all, to values
    /// with which the kernel is sound in `range`.
    #[inline]
    unsafe fn launch(
        &self,
        (stream, attach): (StreamHandle, Attach<'_>),
        range: &Range,
        sub_buffers: impl ExactSizeIterator<Item = SubBuffer>,
        set_arguments: impl FnOnce(&OpenCl, cl_kernel) -> Status,
    ) -> Result<()> {
        let (context, kernel, queue) = (&*self.kernel.context, self.kernel.handle(), stream.0 as _);
        let has_offset = range.offset != [0; 3];
        let enqueue = |cl: &OpenCl, event| {
            let _arguments = lock(&self.arguments);
            set_arguments(cl, kernel)?;
            let offset = if has_offset {
                range.offset.as_ptr()
            } else {
                ptr::null()
            };
            let threads = range.threads.as_ptr();
            let block = if range.block == ANY_BLOCK {
                ptr::null()
            } else {
                range.block.as_ptr()
            };
            // SAFETY: the caller vouches for the launch, and the driver copies the three arrays.
            unsafe {
                cl.clEnqueueNDRangeKernel(
                    queue,
                    kernel,
                    range.rank,
                    offset,
                    threads,
                    block,
                    0,
                    ptr::null(),
                    event,
                )
            }
        };
        match &self.grid_order {
            None if sub_buffers.len() == 0 => context.enqueue(queue, attach, enqueue),
            None => context
                .enqueue_tracked(queue, attach, sub_buffers, enqueue)
                .map(drop),
            Some(order) => {
                // The driver leaves the third axis out of a grid's width.
                let width = range.threads[0].max(range.threads[1]);
                let launch = || context.enqueue_tracked(queue, attach, sub_buffers, enqueue);
                let class = Some(GridClass { width, has_offset });
                // SAFETY: the caller vouches for the queue.
                unsafe { order.around((context, queue), range.block, class, launch) }
            }
        }
    }
}

impl ClEntry {
    pub(super) fn new(kernel: ClKernel, symbol: &str) -> Result<Self> {
        let max_threads = kernel.max_block_threads()?;
        let declared = signature::declared_parameters(&kernel)?.into_iter();
        let parameters: Vec<_> = declared.map(|(parameter, _)| parameter).collect();
        let info = EntryInfo {
            max_block_threads: max_threads,
            best_block_threads: max_threads.min(BEST_BLOCK_THREADS),
            warp: kernel
                .group_info::<usize>(CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE)?
                .clamp(1, max_threads),
            required_block: kernel.required_block()?,
            static_shared_bytes: kernel.group_info::<cl_ulong>(CL_KERNEL_LOCAL_MEM_SIZE)? as usize,
            private_bytes: kernel.group_info::<cl_ulong>(CL_KERNEL_PRIVATE_MEM_SIZE)? as usize,
            registers: None,
            constant_memory: kernel.constant_memory(&parameters)?,
            parameters: Some(parameters),
        };
        Ok(Self {
            own: Launcher::new(kernel, symbol),
            symbol: symbol.to_owned(),
            hidden: Default::default(),
            is_handed_out: false.into(),
            info,
            proven_threads: max_threads.into(),
        })
    }

    /// For the user.
    pub(crate) fn handle(&self) -> cl_kernel {
        self.is_handed_out.store(true, Ordering::Relaxed);
        self.own.kernel.handle()
    }

    fn context(&self) -> &ClContext {
        &self.own.kernel.context
    }

    fn hidden(&self, variant: Variant) -> Result<&Launcher> {
        let missing = || {
            error!(
                Driver,
                "`{}` has no entry point for {variant:?}", self.symbol
            )
        };
        self.hidden[variant as usize].get().ok_or_else(missing)
    }

    /// # Safety
    /// As for [`Entry::launch`], and each part is aligned for the device.
    unsafe fn launch_aligned(
        &self,
        stream: StreamHandle,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
        event: Attach<'_>,
    ) -> Result<()> {
        let (context, is_padded) = (self.context(), geometry.padding != [0; 3]);
        let launcher = if is_padded {
            self.hidden(Variant::Padded)?
        } else {
            &self.own
        };
        // SAFETY: the caller vouches for the launch. The sub-buffers live until the last part has
        // ended.
        unsafe {
            let sub_buffers = sub_buffers(context, arguments)?;
            let handles: SmallVec<[_; 8]> = sub_buffers
                .iter()
                .map(|(part, sub_buffer)| (*part, sub_buffer.handle()))
                .collect();
            let set = |cl: &OpenCl, kernel| {
                set_arguments(cl, kernel, arguments, Parts::AsSubBuffers(&handles))
            };
            let mut last = Range::of(geometry);
            if is_padded && variant::splits_padded_grids(&context.device) {
                for (at, part) in Range::split(geometry).enumerate() {
                    if at != 0 {
                        launcher.launch((stream, None), &last, iter::empty(), set)?;
                    }
                    last = part;
                }
            }
            launcher.launch(
                (stream, event),
                &last,
                sub_buffers.into_iter().map(|(_, sub_buffer)| sub_buffer),
                set,
            )
        }
    }
}

impl Entry for ClEntry {
    fn info(&self) -> &EntryInfo {
        &self.info
    }

    unsafe fn launch(
        &self,
        stream: StreamHandle,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
        event: Attach<'_>,
    ) -> Result<()> {
        let alignment = self.context().device.info().limits.argument_alignment();
        let offsets = parts(arguments).fold(0, |all, (place, _)| all | place.offset);
        // SAFETY: the caller vouches for the launch, and a hidden entry point gives the kernel the
        // same arguments and threads.
        unsafe {
            if geometry.with_offsets || offsets & (alignment - 1) != 0 {
                let set =
                    |cl: &OpenCl, kernel| set_arguments(cl, kernel, arguments, Parts::WithOffsets);
                let launcher = self.hidden(Variant::Offsets)?;
                launcher.launch((stream, event), &Range::of(geometry), iter::empty(), set)?;
            } else {
                self.launch_aligned(stream, geometry, arguments, event)?;
            }
        }
        let block_threads = geometry.block.iter().product();
        if self.may_refuse(block_threads) {
            self.proven_threads.store(block_threads, Ordering::Relaxed);
        }
        Ok(())
    }

    fn may_refuse(&self, threads: usize) -> bool {
        threads > self.proven_threads.load(Ordering::Relaxed)
    }

    unsafe fn launch_packed(
        &self,
        stream: StreamHandle,
        blocks: usize,
        threads: usize,
        arguments: &PackedArguments,
        event: Attach<'_>,
    ) -> Result<()> {
        let range = Range {
            rank: 1,
            offset: [0; 3],
            threads: [blocks * threads, 1, 1],
            block: [threads, 1, 1],
        };
        let launcher = match arguments.with_offsets {
            true => self.hidden(Variant::Offsets)?,
            false => &self.own,
        };
        // SAFETY: as in `launch`, and both arrays have `count` items.
        unsafe {
            launcher.launch((stream, event), &range, iter::empty(), |cl, kernel| {
                (0..arguments.count).try_for_each(|index| {
                    let (size, value) = (*arguments.sizes.add(index), *arguments.values.add(index));
                    cl.clSetKernelArg(kernel, index as cl_uint, size, value)
                })
            })
        }
    }

    fn takes_variants(&self) -> bool {
        !self.is_handed_out.load(Ordering::Relaxed)
    }

    fn adopt(&self, variant: Variant, program: &dyn Program) -> Result<bool> {
        let name = variant::entry_name(variant, &self.symbol);
        let program = (program as &dyn Any).downcast_ref::<ClProgram>();
        let Some(kernel) = program.map_or(Ok(None), |it| it.kernel(&name))? else {
            return Ok(false);
        };
        if kernel.max_block_threads()? < self.info.max_block_threads {
            return Ok(false);
        }
        self.hidden[variant as usize].get_or_init(|| Launcher::new(kernel, &name));
        Ok(true)
    }
}
