//! What a group checks before a collective changes anything.

use super::Group;
use crate::backend::Scalar;
use crate::error::{Result, ensure};
use crate::memory::{Access, Span, ensure_disjoint};
use crate::ops::ReduceOp;
use crate::ops::kernels::Reducer;

/// One argument of a collective: its name in errors, a span for each rank, and whether it is
/// written.
#[derive(Clone, Copy)]
pub(super) struct Operand<'s, 'a> {
    name: &'static str,
    spans: &'s [Span<'a>],
    write: bool,
}

impl<'s, 'a> Operand<'s, 'a> {
    fn accesses(self) -> impl Iterator<Item = Access<'a>> {
        let write = self.write;
        self.spans.iter().map(move |&span| Access { span, write })
    }

    pub(super) fn in_place(spans: &'s [Span<'a>]) -> Self {
        Self {
            name: "slice",
            spans,
            write: true,
        }
    }

    pub(super) fn destination(spans: &'s [Span<'a>]) -> Self {
        Self {
            name: "destination",
            spans,
            write: true,
        }
    }

    pub(super) fn source(spans: &'s [Span<'a>]) -> Self {
        Self {
            name: "source",
            spans,
            write: false,
        }
    }
}

impl Group {
    pub(super) fn ensure_rank(&self, rank: usize) -> Result<()> {
        let size = self.size();
        ensure!(
            rank < size,
            InvalidInput,
            "there is no rank {rank} among {size}: they are counted from 0"
        );
        Ok(())
    }

    /// Loads the kernels on every rank, and refuses an operation or memory that any rank's kernels
    /// can't take, even if that rank would get no shard. Each rank has a source in `srcs`, and
    /// perhaps a destination in `dst`.
    pub(super) fn prepare_reduction<'a>(
        &self,
        op: ReduceOp,
        scalar: Scalar,
        dst: impl Fn(usize) -> Option<Span<'a>>,
        srcs: &[Span<'_>],
    ) -> Result<()> {
        for (rank, stream) in self.streams().iter().enumerate() {
            let (reducer, empty) = (
                Reducer::new(stream.context(), op, scalar)?,
                stream.uninit::<u8>(0)?,
            );
            // With empty spans, `combine` makes all its checks and launches nothing.
            let dst = dst(rank).map_or(empty.bytes(), |dst| dst.part(0, 0));
            let checked = reducer.combine(stream, dst, srcs[rank].part(0, 0));
            checked.map_err(|error| error.during(format_args!("the memory of rank {rank}")))?;
            reducer.load(stream.context())?;
        }
        Ok(())
    }

    /// Checks that each rank has a span of its own context, which no leaked map guard keeps mapped.
    fn check_operand(&self, operand: Operand<'_, '_>) -> Result<()> {
        let Operand { name, spans, write } = operand;
        let (size, given) = (self.size(), spans.len());
        ensure!(
            given == size,
            InvalidInput,
            "the group has {size} ranks and needs a {name} for each, not {given}"
        );
        ensure_disjoint(operand.accesses())?;
        self.streams()
            .iter()
            .zip(spans)
            .enumerate()
            .try_for_each(|(rank, (stream, span))| {
                stream
                    .validate_access(Access { span: *span, write })
                    .map_err(|error| error.during(format_args!("the {name} of rank {rank}")))
            })
    }

    pub(super) fn check_equal_lengths(
        &self,
        operand: Operand<'_, '_>,
        element_size: usize,
    ) -> Result<()> {
        self.check_operand(operand)?;
        let Operand { name, spans, .. } = operand;
        for (rank, span) in spans.iter().enumerate() {
            let (len, first) = (span.bytes() / element_size, spans[0].bytes() / element_size);
            ensure!(
                len == first,
                InvalidInput,
                "the {name} of rank {rank} has {len} elements, and that of rank 0 has {first}"
            );
        }
        Ok(())
    }

    /// Checks that `parts` together are as long as each of `wholes`, and gives where each starts.
    pub(super) fn check_parts(
        &self,
        wholes: Operand<'_, '_>,
        parts: Operand<'_, '_>,
        element_size: usize,
    ) -> Result<Vec<usize>> {
        self.check_equal_lengths(wholes, element_size)?;
        self.check_operand(parts)?;
        ensure_disjoint(wholes.accesses().chain(parts.accesses()))?;
        let mut total = 0usize;
        let mut next = |part: &Span<'_>| {
            let offset = total;
            total = total.saturating_add(part.bytes());
            offset
        };
        let offsets = parts.spans.iter().map(&mut next).collect();
        ensure!(
            total == wholes.spans[0].bytes(),
            InvalidInput,
            "each {} has {} elements, and the {}s have {} together",
            wholes.name,
            wholes.spans[0].bytes() / element_size,
            parts.name,
            total / element_size
        );
        Ok(offsets)
    }
}
