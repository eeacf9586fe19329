//! What a group checks before a collective changes anything.

use super::Group;
use crate::backend::Scalar;
use crate::error::{Result, ensure};
use crate::memory::Span;
use crate::ops::ReduceOp;
use crate::ops::kernels::Reducer;
use crate::stream::Stream;

impl Group {
    pub(super) fn ensure_rank(&self, rank: usize) -> Result<()> {
        let size = self.size();
        ensure!(rank < size, InvalidInput, "there is no rank {rank} among {size}: they are counted from 0");
        Ok(())
    }

    /// Refuses an operation that some rank can't do, whether or not it would have had a share.
    pub(super) fn ensure_reduces(&self, op: ReduceOp, scalar: Scalar) -> Result<()> {
        let mut contexts = self.streams().iter().map(Stream::context);
        contexts.try_for_each(|context| Reducer::new(context, op, scalar)?.load(context))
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
