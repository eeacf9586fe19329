//! Loading and launching the kernels of reductions.

use std::sync::Arc;

use super::encoding::{FORMATS, Format, OpEncoding, format_index};
use bytemuck::bytes_of;
use once_cell::sync::OnceCell;

use crate::backend::{Argument, Feature, Language, Scalar};
use crate::context::{Context, LayerState};
use crate::error::{Result, ensure};
use crate::kernel::{Builtin, Source};
use crate::memory::{Access, BufferOptions, KernelAccess, Span};
use crate::ops::ReduceOp;
use crate::stream::Stream;

const KERNEL_SOURCE: &str = concat!(include_str!("arithmetic.gpu"), include_str!("reduce.gpu"));

// As in reduce.gpu.
const MAX_THREADS: usize = 256;
const FOLD_VECTORS: usize = 4;
const INTO_VECTORS: usize = 2;
const VECTOR_BYTES: usize = 16;

/// The maximum number of blocks in the first pass: many times what a GPU runs at once, to keep it
/// busy to the end, yet few enough for one block to combine their results quickly.
const MAX_FOLD_BLOCKS: usize = 8192;
/// Room for the running value of one block.
const PARTIAL_BYTES: usize = 8;

/// A context's kernels for each format, loaded on first use.
#[derive(Default)]
struct Reducers([OnceCell<Kernels>; FORMATS.len()]);

impl LayerState for Reducers {
    fn new(_: &Context) -> Self {
        Self::default()
    }
}

struct Kernels {
    into: Arc<Builtin>,
    fold: Arc<Builtin>,
    finish: Arc<Builtin>,
}

impl Kernels {
    fn load(context: &Context, format: &Format) -> Result<Self> {
        let source = if context
            .parts()
            .backend
            .dialect()
            .languages
            .contains(&Language::Ptx)
        {
            Source::ptx(format.ptx)
        } else {
            Source::portable(KERNEL_SOURCE)
                .define("BITS", format.bits)
                .define("MANTISSA", format.mantissa)
        };
        let module = context.compile(source.name(format!("the {} reductions", format.name)))?;
        let kernel = |name| Builtin::new(&module, name, MAX_THREADS);
        Ok(Self {
            into: kernel("reduce_into")?,
            fold: kernel("fold")?,
            finish: kernel("finish")?,
        })
    }
}

/// An operation and an element type that the context has been checked to support.
#[derive(Clone, Copy)]
pub(in crate::ops) struct Reducer {
    scalar: Scalar,
    encoding: OpEncoding,
}

impl Reducer {
    pub(in crate::ops) fn new(context: &Context, op: ReduceOp, scalar: Scalar) -> Result<Self> {
        op.ensure_supports(scalar)?;
        ensure!(
            scalar != Scalar::F64 || context.device().supports(Feature::F64),
            Unsupported,
            "{} can't reduce f64, since it does not have Feature::F64: use f32, or another device",
            context.device()
        );
        Ok(Self {
            scalar,
            encoding: OpEncoding::new(op, scalar),
        })
    }

    /// Builds its kernels, unless the context has them.
    pub(in crate::ops) fn load(self, context: &Context) -> Result<()> {
        self.kernels(context).map(drop)
    }

    fn kernels(self, context: &Context) -> Result<&Kernels> {
        let format = format_index(self.scalar);
        context.layer::<Reducers>().0[format]
            .get_or_try_init(|| Kernels::load(context, &FORMATS[format]))
    }

    /// The bytes of one element.
    fn element_size(self) -> usize {
        self.scalar.size() as usize
    }

    fn count_argument(self, bytes: usize) -> Argument<'static> {
        Argument::Length((bytes / self.element_size()) as u64)
    }

    fn check_access(self, stream: &Stream, Access { span, write }: Access<'_>) -> Result<()> {
        let (memory, allowed) = (span.memory(), span.memory().options().kernel_access);
        ensure!(
            allowed == KernelAccess::ReadWrite
                || allowed == KernelAccess::ReadOnly && !write
                || memory.block().is_none_or(|block| !block.is_foreign()),
            InvalidInput,
            "a reduction is a kernel, and this memory's own flags make it KernelAccess::{allowed:?}"
        );
        // Some hosts align a 64-bit number to four bytes, so a cast slice can start between two.
        let (offset, element_size) = (span.place().offset, self.element_size());
        ensure!(
            offset.is_multiple_of(element_size),
            InvalidInput,
            "a slice at byte {offset} can't be reduced: its elements must start at a multiple of {element_size}"
        );
        stream.validate_span(span)
    }

    /// A checked span as two kernel arguments, the allocation and an element offset. That form
    /// needs no sub-buffer on OpenCL.
    fn slice_arguments(self, span: Span<'_>) -> [Argument<'static>; 2] {
        let place = span.place();
        [
            Argument::Memory(place.memory),
            self.count_argument(place.offset),
        ]
    }

    /// Combines `src` into `dst`. Both are whole elements.
    #[allow(unsafe_code)]
    pub(in crate::ops) fn combine(
        self,
        stream: &Stream,
        dst: Span<'_>,
        src: Span<'_>,
    ) -> Result<()> {
        ensure!(
            dst.bytes() == src.bytes(),
            InvalidInput,
            "the destination has {} elements and the source has {}: slice one to match",
            dst.bytes() / self.element_size(),
            src.bytes() / self.element_size()
        );
        self.check_access(stream, dst.write())?;
        self.check_access(stream, src.read())?;
        if dst.bytes() == 0 {
            return Ok(());
        }
        let (kernel, OpEncoding { op, flip, .. }) =
            (&self.kernels(stream.context())?.into, self.encoding);
        let copy = stream.copy_if_overlapping(dst, src)?;
        let src = copy.as_ref().map_or(src, Span::whole);
        let blocks = kernel.blocks(
            dst.bytes()
                .div_ceil(kernel.threads() * INTO_VECTORS * VECTOR_BYTES),
        );
        let ([dst_memory, dst_offset], [src_memory, src_offset]) =
            (self.slice_arguments(dst), self.slice_arguments(src));
        let arguments = [
            dst_memory,
            dst_offset,
            src_memory,
            src_offset,
            self.count_argument(dst.bytes()),
            Argument::Bytes(bytes_of(&op)),
            Argument::Length(flip),
        ];
        // SAFETY: these are the parameters of `reduce_into`, which touches only so many elements
        // from the two offsets: those of the spans, which are equally long and validated.
        unsafe { kernel.launch(stream, blocks, &[dst.write(), src.read()], &arguments) }
    }

    /// Reduces `src`, which is whole elements, to the one element of `dst`.
    #[allow(unsafe_code)]
    pub(in crate::ops) fn fold(self, stream: &Stream, dst: Span<'_>, src: Span<'_>) -> Result<()> {
        ensure!(
            dst.bytes() == self.element_size(),
            InvalidInput,
            "the destination has {} elements and the result is one: slice it to that",
            dst.bytes() / self.element_size()
        );
        self.check_access(stream, dst.write())?;
        self.check_access(stream, src.read())?;
        if src.bytes() == 0 {
            return stream.fill_bytes(dst, &self.encoding.empty_result()[..self.element_size()]);
        }
        let (Kernels { fold, finish, .. }, OpEncoding { op, flip, identity }) =
            (self.kernels(stream.context())?, self.encoding);
        let (op, flip, identity) = (
            Argument::Bytes(bytes_of(&op)),
            Argument::Length(flip),
            Argument::Length(identity),
        );
        let blocks = fold.blocks(
            src.bytes()
                .div_ceil(fold.threads() * FOLD_VECTORS * VECTOR_BYTES)
                .min(MAX_FOLD_BLOCKS),
        );
        // With several blocks, `dst` is written only after all of `src` has been read.
        let copy = match blocks {
            1 => stream.copy_if_overlapping(dst, src)?,
            _ => None,
        };
        let src = copy.as_ref().map_or(src, Span::whole);
        let partials = (blocks > 1)
            .then(|| stream.allocate(blocks * PARTIAL_BYTES, BufferOptions::new()))
            .transpose()?;
        let out = partials.as_ref().map_or(dst, Span::whole);

        let ([dst_memory, dst_offset], [src_memory, src_offset]) =
            (self.slice_arguments(out), self.slice_arguments(src));
        let arguments = [
            dst_memory,
            dst_offset,
            src_memory,
            src_offset,
            self.count_argument(src.bytes()),
            op,
            flip,
            identity,
        ];
        // SAFETY: these are the parameters of `fold`, which reads only `src`. One block writes the
        // element of `dst`; several write a word each to the start of `partials`, which has room.
        unsafe { fold.launch(stream, blocks, &[out.write(), src.read()], &arguments)? };
        if blocks == 1 {
            return Ok(());
        }
        let ([result, result_offset], count) = (self.slice_arguments(dst), blocks as u32);
        let arguments = [
            result,
            result_offset,
            dst_memory,
            Argument::Bytes(bytes_of(&count)),
            op,
            flip,
            identity,
        ];
        // SAFETY: these are the parameters of `finish`, which reads the words that `fold` has just
        // written and, being one block, writes the element of `dst`.
        unsafe { finish.launch(stream, 1, &[dst.write(), out.read()], &arguments) }
    }
}
