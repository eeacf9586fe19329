//! The one way from checked arguments to the driver.

use std::mem::MaybeUninit;

use super::args::{Lowered, Value};
use super::{Function, Grid};
use crate::backend::{Argument, Geometry, MemHandle};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::memory::{Access, BufferOptions, KernelAccess, Span};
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

impl Function {
    /// # Safety
    /// As for [`launch`](Self::launch), and the arguments have been compared with the parameters.
    pub(super) unsafe fn launch_lowered(&self, stream: &Stream, grid: &Grid, args: &[Lowered<'_>]) -> Result<()> {
        let (kernel, context, timeline) = (&*self.0, stream.context(), stream.timeline());
        timeline.health().check()?;
        context.ensure_owns(kernel.module.context(), "kernel")?;
        let device = context.device();

        let (mut inline, mut more) = ([MaybeUninit::uninit(); 2 * INLINE_ARGUMENTS], None);
        let slots = if args.len() <= INLINE_ARGUMENTS {
            &mut inline[..]
        } else {
            more.insert(Box::new_uninit_slice(2 * args.len()))
        };
        let (mut count, mut shared_bytes, mut offsets) = (0, grid.shared_bytes, 0);
        for (number, argument) in (1..).zip(args) {
            slots[count].write(match argument.value {
                Value::Bytes(bytes) => Argument::Bytes(bytes),
                Value::Memory(access @ Access { span, .. }) => {
                    context.ensure_owns(span.memory().context(), "buffer")?;
                    self.ensure_permitted(access, number)?;
                    if span.bytes() == 0 {
                        Argument::Memory(MemHandle(0))
                    } else if span.is_whole() {
                        Argument::Memory(span.place().memory)
                    } else {
                        offsets |= span.offset();
                        Argument::Part { place: span.place(), bytes: span.bytes() }
                    }
                }
                Value::Shared { bytes, align } => {
                    let offset =
                        shared_bytes.checked_next_multiple_of(align.max(SHARED_ALIGNMENT)).unwrap_or(usize::MAX);
                    shared_bytes = offset.saturating_add(bytes);
                    // `resolve` refuses a total that these casts would cut.
                    Argument::Shared { offset: offset as u32, bytes: bytes as u32 }
                }
            });
            count += 1;
            if let Some(length) = argument.length {
                slots[count].write(Argument::Length(length));
                count += 1;
            }
        }
        // SAFETY: the loop has written the first `count` slots.
        let arguments = unsafe { std::slice::from_raw_parts(slots.as_ptr().cast::<Argument<'_>>(), count) };

        let geometry = grid.resolve(device, &kernel.info, kernel.module.loaded.exact_grids, shared_bytes);
        let Some(geometry) = geometry.map_err(|error| self.blame(error))? else { return Ok(()) };
        // The alignment is a power of two.
        if offsets != 0 && offsets & (device.limits().argument_alignment() - 1) != 0 {
            // SAFETY: the caller vouches for the kernel.
            return unsafe { self.launch_through_temporaries(stream, grid, args) };
        }
        let accesses = args.iter().filter_map(access);
        if let Some(recorder) = stream.recorder() {
            return recorder.launch(&accesses.collect::<Vec<_>>(), self.0.clone(), &geometry, arguments);
        }
        timeline.submit(accesses.filter_map(Access::to_use), || {
            // SAFETY: the caller vouches for the kernel. The histories keep the buffers alive, and
            // a module is unloaded only after the work that was submitted before its drop.
            unsafe { kernel.entry.launch(timeline.handle(), &geometry, arguments) }
                .map_err(|error| self.refused(error, &geometry))
        })
    }

    #[inline]
    fn ensure_permitted(&self, access: Access<'_>, number: usize) -> Result<()> {
        let allowed = access.span.memory().options().kernel_access;
        ensure!(
            allowed != if access.write { KernelAccess::ReadOnly } else { KernelAccess::WriteOnly },
            InvalidInput,
            "argument {number} of kernel `{}` is borrowed for {}, but its buffer is KernelAccess::{allowed:?}",
            self.name(),
            if access.write { "writing" } else { "reading" }
        );
        Ok(())
    }

    /// Launches with a copy in the place of each slice that the driver can't start where it does.
    ///
    /// # Safety
    /// As for `launch_lowered`.
    #[cold]
    unsafe fn launch_through_temporaries(&self, stream: &Stream, grid: &Grid, args: &[Lowered<'_>]) -> Result<()> {
        let alignment = stream.context().device().limits().argument_alignment();
        let mut copies = Vec::new();
        for (at, argument) in args.iter().enumerate() {
            if let Some(original) = access(argument)
                .filter(|Access { span, .. }| span.bytes() != 0 && !span.offset().is_multiple_of(alignment))
            {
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
