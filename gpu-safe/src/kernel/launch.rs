//! The one way from checked arguments to the driver.

use std::mem::MaybeUninit;

use super::args::{Lowered, Value};
use super::{Function, Grid};
use crate::backend::{Argument, Attach, Geometry, MemHandle};
use crate::device::Device;
use crate::error::{Error, ErrorKind, Result, error};
use crate::memory::{Access, BufferOptions, KernelAccess, Span};
use crate::order::Timeline;
use crate::stream::Stream;

/// A launch of up to this many arguments, each perhaps with a length, allocates nothing.
const INLINE_ARGUMENTS: usize = 24;
/// Enough for any vector load from a shared array.
const SHARED_ALIGNMENT: usize = 16;

fn access<'a>(argument: &Lowered<'a>) -> Option<Access<'a>> {
    match argument.value {
        Value::Memory(access) => Some(access),
        _ => None,
    }
}

/// Whether a kernel can be given a slice where it is. Besides what the driver asks, C may align an
/// element more strictly than Rust does: `float4` to 16 bytes, and `[f32; 4]` to 4.
#[inline]
fn is_aligned(argument: &Lowered<'_>, span: Span<'_>, device: &Device) -> bool {
    let alignment = device.limits().argument_alignment().trailing_zeros().max(argument.given.ty.size.trailing_zeros());
    span.bytes() == 0 || span.offset().trailing_zeros() >= alignment
}

/// Puts an array after the `total` bytes of shared memory so far.
fn reserve_shared(total: &mut usize, bytes: usize, align: usize) -> Argument<'static> {
    let offset = total.checked_next_multiple_of(align.max(SHARED_ALIGNMENT)).unwrap_or(usize::MAX);
    *total = offset.saturating_add(bytes);
    // `Grid::resolve` refuses a total that these casts would cut.
    Argument::Shared { offset: offset as u32, bytes: bytes as u32 }
}

impl Function {
    /// # Safety
    /// As for [`launch`](Self::launch), and the arguments have been compared with the parameters.
    pub(super) unsafe fn launch_lowered(&self, stream: &Stream, grid: &Grid, args: &[Lowered<'_>]) -> Result<()> {
        let (kernel, context, timeline) = (&*self.0, stream.context(), stream.timeline());
        timeline.health().check()?;
        context.ensure_owns(kernel.module.context(), "kernel")?;

        let (mut inline, mut more) = ([MaybeUninit::uninit(); 2 * INLINE_ARGUMENTS], None);
        let slots = if args.len() <= INLINE_ARGUMENTS {
            &mut inline[..]
        } else {
            more.insert(Box::new_uninit_slice(2 * args.len()))
        };
        let (mut count, mut shared_bytes, mut aligned) = (0, grid.shared_bytes, true);
        let (device, exact) = (context.device(), kernel.module.loaded.exact_grids);
        let (epoch, mut all_noted) = (timeline.epoch(), true);
        for (at, argument) in args.iter().enumerate() {
            match argument.value {
                Value::Bytes(bytes) => slots[count].write(Argument::Bytes(bytes)),
                Value::Memory(access @ Access { span, write }) => {
                    let forbidden = if write { KernelAccess::ReadOnly } else { KernelAccess::WriteOnly };
                    if span.memory().context() != context || span.memory().options().kernel_access == forbidden {
                        return Err(self.refuse_buffer(access, at + 1));
                    }
                    match access.to_use().inspect(|used| all_noted &= used.is_noted(epoch)) {
                        None => slots[count].write(Argument::Memory(MemHandle(0))),
                        Some(_) if span.is_whole() => slots[count].write(Argument::Memory(span.place().memory)),
                        Some(_) => {
                            aligned &= is_aligned(argument, span, device);
                            slots[count].write(Argument::Part { place: span.place(), bytes: span.bytes() })
                        }
                    }
                }
                Value::Shared { bytes, align } => slots[count].write(reserve_shared(&mut shared_bytes, bytes, align)),
            };
            count += 1;
            if let Some(length) = argument.length {
                slots[count].write(Argument::Length(length));
                count += 1;
            }
        }
        // SAFETY: the loop has written the first `count` slots.
        let arguments = unsafe { std::slice::from_raw_parts(slots.as_ptr().cast::<Argument<'_>>(), count) };

        let uses = args.iter().filter_map(access).filter_map(Access::to_use);
        if all_noted
            && aligned
            && shared_bytes == 0
            && stream.recorder().is_none()
            && let Some(geometry) = &grid.resolve_plain(device, &kernel.info, exact)
        {
            // SAFETY: the caller vouches for the kernel, and the uses are noted.
            let launched = unsafe { self.enqueue(timeline, geometry, arguments, None) };
            timeline.recheck(epoch, uses);
            return launched;
        }

        let geometry = grid.resolve(device, &kernel.info, exact, shared_bytes);
        let Some(geometry) = geometry.map_err(|error| self.blame(error))? else { return Ok(()) };
        if !aligned {
            // SAFETY: the caller vouches for the kernel.
            return unsafe { self.launch_through_temporaries(stream, grid, args) };
        }
        if let Some(recorder) = stream.recorder() {
            let accesses: Vec<_> = args.iter().filter_map(access).collect();
            return recorder.launch(&accesses, self.0.clone(), &geometry, arguments);
        }
        // SAFETY: the caller vouches for the kernel, and `submit` notes the uses.
        timeline.submit(uses, |event| unsafe { self.enqueue(timeline, &geometry, arguments, event) })
    }

    /// # Safety
    /// As for `launch_lowered`, and the buffers' histories have this use, which keeps them alive.
    #[inline]
    unsafe fn enqueue(
        &self,
        timeline: &Timeline,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
        event: Attach<'_>,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the kernel and the buffers, and a module is unloaded only
        // after the work that was submitted before its drop.
        unsafe { self.0.entry.launch(timeline.handle(), geometry, arguments, event) }
            .map_err(|error| self.refused(error, geometry))
    }

    #[cold]
    fn refuse_buffer(&self, Access { span, write }: Access<'_>, number: usize) -> Error {
        self.module().context().ensure_owns(span.memory().context(), "buffer").err().unwrap_or_else(|| {
            let (name, allowed) = (self.name(), span.memory().options().kernel_access);
            let purpose = if write { "writing" } else { "reading" };
            error!(InvalidInput, "argument {number} of kernel `{name}` is borrowed for {purpose}, but its buffer is KernelAccess::{allowed:?}")
        })
    }

    /// Launches with a copy in the place of each slice that the driver can't start where it does.
    ///
    /// # Safety
    /// As for `launch_lowered`.
    #[cold]
    unsafe fn launch_through_temporaries(&self, stream: &Stream, grid: &Grid, args: &[Lowered<'_>]) -> Result<()> {
        let (device, mut copies) = (stream.context().device(), Vec::new());
        for (at, argument) in args.iter().enumerate() {
            if let Some(original) = access(argument).filter(|access| !is_aligned(argument, access.span, device)) {
                let copy = stream.allocate(original.span.bytes(), BufferOptions::new())?;
                // Also for an output, which the kernel may read, or write only in part.
                stream.copy_bytes(Span::whole(&copy), original.span)?;
                copies.push((at, original, copy));
            }
        }
        let mut args = args.to_vec();
        for (at, original, copy) in &copies {
            args[*at].value = Value::Memory(Access { span: Span::whole(copy), ..*original });
        }
        // SAFETY: each copy has the length and the contents of what it stands for.
        unsafe { self.launch_lowered(stream, grid, &args)? };
        let mut outputs = copies.iter().filter(|(_, original, _)| original.write);
        outputs.try_for_each(|(_, original, copy)| stream.copy_bytes(original.span, Span::whole(copy)))
    }

    #[cold]
    fn blame(&self, error: Error) -> Error {
        error.during(format_args!("could not launch `{}`", self.name()))
    }

    /// The kernel's own limit is left to the driver, because some run more than they promise.
    #[cold]
    fn refused(&self, error: Error, geometry: &Geometry) -> Error {
        let (threads, most) = (geometry.block.iter().product::<usize>(), self.max_block_threads());
        match error.kind() {
            ErrorKind::DeviceFault | ErrorKind::Forked => error,
            ErrorKind::Driver if threads > most => {
                let why = format_args!("a block has {threads} threads, and this kernel takes up to {most}");
                self.blame(error.with_kind(ErrorKind::InvalidInput).during(why))
            }
            _ => self.blame(error),
        }
    }
}
