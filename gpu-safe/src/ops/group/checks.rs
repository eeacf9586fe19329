//! What a group checks before a collective changes anything.

use super::Group;
use crate::backend::Scalar;
use crate::error::{Result, ensure};
use crate::memory::Span;
use crate::ops::ReduceOp;
use crate::ops::kernels::Reducer;

impl Group {
    pub(super) fn ensure_rank(&self, rank: usize) -> Result<()> {
        let size = self.size();
        ensure!(rank < size, InvalidInput, "there is no rank {rank} among {size}: they are counted from 0");
        Ok(())
    }

    /// Refuses an operation or memory that some rank's kernels can't take, whether or not it would
    /// have had a share. Each rank has a source in `srcs`, and perhaps a destination in `dst`.
    pub(super) fn ensure_reduces<'a>(
        &self,
        op: ReduceOp,
        scalar: Scalar,
        dst: impl Fn(usize) -> Option<Span<'a>>,
        srcs: &[Span<'_>],
    ) -> Result<()> {
        for (rank, stream) in self.streams().iter().enumerate() {
            let (reducer, nothing) = (Reducer::new(stream.context(), op, scalar)?, stream.uninit::<u8>(0)?);
            // With no elements it makes all its checks, and does nothing.
            let dst = dst(rank).map_or(nothing.bytes(), |dst| dst.part(0, 0));
            let checked = reducer.combine(stream, dst, srcs[rank].part(0, 0));
            checked.map_err(|error| error.during(format_args!("the memory of rank {rank}")))?;
            reducer.load(stream.context())?;
        }
        Ok(())
    }

    /// Checks that there is a span, which `what` names, of each rank's context.
    fn admit(&self, what: &str, spans: &[Span<'_>]) -> Result<()> {
        let (size, given) = (self.size(), spans.len());
        ensure!(given == size, InvalidInput, "the group has {size} ranks and needs a {what} for each, not {given}");
        self.streams().iter().zip(spans).enumerate().try_for_each(|(rank, (stream, span))| {
            stream.admit(*span).map_err(|error| error.during(format_args!("the {what} of rank {rank}")))
        })
    }

    pub(super) fn admit_equal(&self, what: &str, spans: &[Span<'_>], element: usize) -> Result<()> {
        self.admit(what, spans)?;
        for (rank, span) in spans.iter().enumerate() {
            let (len, first) = (span.bytes() / element, spans[0].bytes() / element);
            ensure!(
                len == first,
                InvalidInput,
                "the {what} of rank {rank} has {len} elements, and that of rank 0 has {first}"
            );
        }
        Ok(())
    }

    /// Checks that `parts` together are as long as each of `wholes`, and gives where each starts.
    pub(super) fn admit_parts(
        &self,
        wholes: (&str, &[Span<'_>]),
        parts: (&str, &[Span<'_>]),
        element: usize,
    ) -> Result<Vec<usize>> {
        self.admit_equal(wholes.0, wholes.1, element)?;
        self.admit(parts.0, parts.1)?;
        let mut total = 0usize;
        let mut next = |part: &Span<'_>| {
            let offset = total;
            total = total.saturating_add(part.bytes());
            offset
        };
        let offsets = parts.1.iter().map(&mut next).collect();
        ensure!(
            total == wholes.1[0].bytes(),
            InvalidInput,
            "each {} has {} elements, and the {}s have {} together",
            wholes.0,
            wholes.1[0].bytes() / element,
            parts.0,
            total / element
        );
        Ok(offsets)
    }
}
