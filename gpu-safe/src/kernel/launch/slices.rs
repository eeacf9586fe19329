//! Giving a kernel a slice that starts inside its buffer.

use crate::backend::{Parameter, Passing, Variant};
use crate::device::Device;
use crate::error::{Error, Result, error};
use crate::kernel::args::lower::{Lowered, Value};
use crate::kernel::{Function, Grid, Module};
use crate::memory::{Access, BufferOptions, Memory, Span};
use crate::order::Mode;
use crate::stream::Stream;

/// OpenCL C may count on a buffer being aligned for any type, of which `long16` is the largest.
const OPENCL_C_ALIGNMENT: usize = 128;

/// How a slice can reach a kernel, from the cheapest way on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Route {
    AsItIs,
    /// As its whole buffer and an offset, through [`Variant::Offsets`].
    WithOffset,
    Copied,
}

/// C may align an element more strictly than Rust does: `float4` to 16 bytes, and `[f32; 4]` to 4.
#[inline(always)]
pub(super) fn is_aligned_for_element(offset: usize, argument: &Lowered<'_>) -> bool {
    offset == 0 || offset.trailing_zeros() >= argument.given.ty.size.trailing_zeros()
}

/// Whether the driver takes slices where they are. `offset_bits` has their offsets, combined by OR.
#[inline(always)]
pub(super) fn is_aligned_for_driver(offset_bits: usize, device: &Device) -> bool {
    offset_bits & (device.limits().argument_alignment() - 1) == 0
}

#[inline(always)]
fn is_aligned_to(alignment: usize, argument: &Lowered<'_>, span: Span<'_>) -> bool {
    let bits = (alignment.trailing_zeros()).max(argument.given.ty.size.trailing_zeros());
    span.bytes() == 0 || span.place().offset.trailing_zeros() >= bits
}

/// The alignment, in bytes, that a slice for one parameter needs for each route.
#[derive(Clone, Copy)]
pub(in crate::kernel) struct Alignments {
    as_it_is: usize,
    with_offset: usize,
}

impl Alignments {
    /// `wanted` is `None` if the driver doesn't tell.
    pub(super) fn of(wanted: Option<&Parameter>, module: &Module) -> Self {
        let own = wanted.map_or(1, |wanted| wanted.memory_alignment());
        // No type is aligned to more than its size, and OpenCL tells only that.
        let of_source = match wanted.map_or(0, |wanted| wanted.ty.size) {
            size if size == 0 || module.loaded.exact_grids => OPENCL_C_ALIGNMENT,
            size => 1 << size.trailing_zeros(),
        };
        Self {
            as_it_is: own.max(module.context().device().limits().argument_alignment()),
            with_offset: own.max(of_source),
        }
    }

    /// An offset with none of these bits can take [`Route::WithOffset`] for any of `parameters`.
    pub(super) fn offsets_mask(parameters: &[Parameter], module: &Module) -> usize {
        let pointers = parameters.iter().filter(|it| it.passing != Passing::Value);
        let needed = pointers.map(|it| Self::of(Some(it), module).with_offset);
        needed.max().unwrap_or(OPENCL_C_ALIGNMENT) - 1
    }
}

impl Function {
    /// The cheapest route for a slice that is given for the parameter with this index.
    #[inline]
    pub(super) fn route(&self, parameter: usize, argument: &Lowered<'_>, span: Span<'_>) -> Route {
        let known = self.0.alignments.get(parameter).copied();
        let needed = known.unwrap_or_else(|| Alignments::of(None, self.module()));
        if self.overfills_constant_memory(parameter, span) {
            Route::Copied
        } else if is_aligned_to(needed.as_it_is, argument, span) {
            Route::AsItIs
        } else if is_aligned_to(needed.with_offset, argument, span) {
            Route::WithOffset
        } else {
            Route::Copied
        }
    }

    /// If the parameter with this index points to constant memory, the bytes that it has room for.
    #[inline]
    pub(super) fn constant_bytes(&self, parameter: usize) -> Option<usize> {
        let constant = self.0.info.constant_memory.as_ref()?;
        (constant.parameters.contains(&parameter)).then_some(constant.bytes_each)
    }

    /// A slice at the start of an allocation reaches the driver as that whole allocation, all of which
    /// may count as constant memory. The copy of such a slice is a whole buffer, and so is not copied again.
    #[inline]
    fn overfills_constant_memory(&self, parameter: usize, span: Span<'_>) -> bool {
        self.constant_bytes(parameter).is_some_and(|room| {
            let memory = span.memory();
            span.bytes() != 0
                && span.place().offset == 0
                && (!span.is_whole() || memory.is_growable())
                && memory.block().is_some_and(|block| block.capacity() > room)
        })
    }

    /// Whether a launch in blocks of `threads` can take [`Route::WithOffset`]. The driver may refuse
    /// a hidden entry point a block beyond the kernel's limit that it would give the kernel.
    pub(super) fn takes_offsets(&self, threads: usize, args: &[Lowered<'_>]) -> bool {
        threads <= self.max_block_threads()
            && self.buffers_match_pointers(args)
            && self.has_variant(Variant::Offsets)
    }

    /// Whether checked slices, whose offsets combine by OR to `offset_bits`, both need and can take
    /// [`Route::WithOffset`] in blocks of `threads`.
    #[inline]
    pub(super) fn prefers_offsets(&self, offset_bits: usize, threads: usize) -> bool {
        offset_bits & self.0.offsets_mask == 0
            && !is_aligned_for_driver(offset_bits, self.module().context().device())
            && threads <= self.0.info.max_block_threads
            && self.has_variant(Variant::Offsets)
    }

    /// A hidden entry point reads one offset for each pointer, and is given one for each buffer.
    /// Those differ if an unchecked number stands for a pointer, or an unchecked buffer for a value.
    fn buffers_match_pointers(&self, args: &[Lowered<'_>]) -> bool {
        use Passing::{AnyPointer, ConstPointer, Pointer};
        let mut parameters = self.0.parameters.iter().flatten();
        args.iter().all(|argument| {
            let passing = parameters.next().map(|wanted| wanted.passing);
            if argument.length.is_some() {
                parameters.next();
            }
            let is_pointer = matches!(passing, Some(Pointer | ConstPointer | AnyPointer));
            !argument.unchecked || is_pointer == matches!(argument.value, Value::Memory(_))
        })
    }

    /// For a launch with overlapping arguments, and a slice whose route costs more than `allowed`.
    #[cold]
    pub(super) fn overlap_and_copy_error(&self, args: &[Lowered<'_>], allowed: Route) -> Error {
        let (mut parameter, mut reasons) = (0, String::new());
        for (number, argument) in (1..).zip(args) {
            if let Value::Memory(Access { span, .. }) = argument.value
                && self.route(parameter, argument, span) > allowed
            {
                let reason = match self.overfills_constant_memory(parameter, span) {
                    true => {
                        "is in a buffer that is too large for constant memory: give it a buffer of its own"
                    }
                    false => "is not aligned for the kernel: start it where its buffer does",
                };
                reasons += &format!("; argument {number} {reason}");
            }
            parameter += 1 + usize::from(argument.length.is_some());
        }
        error!(
            Unsupported,
            "on {}, kernel `{}` needs a copy of a slice, which a launch with overlapping arguments can't make{reasons}",
            self.module().context().device(),
            self.name()
        )
    }

    /// Launches with a copy in the place of each slice whose route costs more than `allowed`.
    ///
    /// # Safety
    /// As for `launch_lowered`.
    #[cold]
    #[allow(unsafe_code)]
    pub(super) unsafe fn launch_through_temporaries(
        &self,
        stream: &Stream,
        grid: Grid,
        args: &[Lowered<'_>],
        allowed: Route,
    ) -> Result<()> {
        // Other owners must not write a shared buffer between its copies, so it is claimed throughout. The
        // kernel then gets a copy of every shared argument, since a command can't wait inside that claim.
        let is_eager = stream.recording().is_none();
        let is_claimed = |access: &Access<'_>| is_eager && access.span.memory().is_shared();
        let (mut copies, mut parameter) = (Vec::new(), 0);
        for (at, argument) in args.iter().enumerate() {
            if let Value::Memory(original) = argument.value
                && (self.route(parameter, argument, original.span) > allowed
                    || is_claimed(&original))
            {
                stream.validate_access(original)?;
                copies.push((
                    at,
                    original,
                    stream.allocate(original.span.bytes(), BufferOptions::new())?,
                ));
            }
            parameter += 1 + usize::from(argument.length.is_some());
        }
        let mut args = args.to_vec();
        for (at, original, copy) in &copies {
            args[*at].value = Value::Memory(Access {
                span: Span::whole(copy),
                ..*original
            });
        }
        let transfer =
            |original: Access<'_>, copy: &Memory| match (is_claimed(&original), original.write) {
                (true, _) => stream.copy_inside_claim(original, Span::whole(copy)),
                (false, true) => stream.copy_bytes(original.span, Span::whole(copy)),
                (false, false) => stream.copy_bytes(Span::whole(copy), original.span),
            };
        let run = || {
            // Also for an output, which the kernel may read, or write only in part.
            copies
                .iter()
                .try_for_each(|(_, original, copy)| transfer(original.span.read(), copy))?;
            // SAFETY: each copy has the length and the contents of what it stands for.
            unsafe { self.launch_lowered(stream, grid, &args)? };
            let mut outputs = copies.iter().filter(|(_, original, _)| original.write);
            outputs.try_for_each(|(_, original, copy)| transfer(*original, copy))
        };
        let claimed: Vec<_> = copies
            .iter()
            .map(|(_, original, _)| *original)
            .filter(is_claimed)
            .collect();
        if claimed.is_empty() {
            run()
        } else {
            stream.submit(&claimed, Mode::Nesting, |_| run())
        }
    }
}
