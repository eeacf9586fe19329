//! Slices of one call that overlap. Borrows rule that out, except in a [shared](super::shared) buffer.

use std::ptr;

use smallvec::SmallVec;

use crate::error::{Result, ensure};
use crate::memory::{Access, BufferOptions, Memory, Span};
use crate::stream::Stream;

/// Whether one of `accesses` writes a byte that another reads or writes.
#[inline]
pub(crate) fn has_conflict<'a>(accesses: impl IntoIterator<Item = Access<'a>>) -> bool {
    let is_shared =
        |access: &Access<'_>| access.span.memory().is_shared() && access.span.bytes() != 0;
    let mut shared = accesses.into_iter().filter(is_shared);
    let Some(first) = shared.next() else {
        return false;
    };
    let mut all = SmallVec::<[_; 8]>::new();
    all.push(first);
    all.extend(shared);
    find_conflict(&mut all)
}

fn find_conflict(accesses: &mut [Access<'_>]) -> bool {
    accesses
        .sort_unstable_by_key(|access| (ptr::from_ref(access.span.memory()), access.span.offset()));
    let mut by_buffer = accesses.chunk_by(|a, b| ptr::eq(a.span.memory(), b.span.memory()));
    by_buffer.any(|of_buffer| {
        let (mut used_up_to, mut written_up_to) = (0, 0);
        of_buffer.iter().any(|Access { span, write }| {
            let conflicts = span.offset() < if *write { used_up_to } else { written_up_to };
            let end = span.offset() + span.bytes();
            used_up_to = used_up_to.max(end);
            if *write {
                written_up_to = written_up_to.max(end);
            }
            conflicts
        })
    })
}

/// Refuses `accesses` if they [conflict](has_conflict).
#[inline]
pub(crate) fn ensure_disjoint<'a>(accesses: impl IntoIterator<Item = Access<'a>>) -> Result<()> {
    ensure!(
        !has_conflict(accesses),
        InvalidInput,
        "two arguments overlap in one SharedBuffer, and one of them is written: give views that are apart"
    );
    Ok(())
}

impl Stream {
    /// A copy of `src` if `dst` overlaps it, for an operation that must see `src` as it is now.
    #[inline]
    pub(crate) fn copy_if_overlapping(
        &self,
        dst: Span<'_>,
        src: Span<'_>,
    ) -> Result<Option<Memory>> {
        if !has_conflict([dst.write(), src.read()]) {
            return Ok(None);
        }
        let copy = self.allocate(src.bytes(), BufferOptions::new())?;
        self.copy_bytes(Span::whole(&copy), src)?;
        Ok(Some(copy))
    }
}
