//! Best-fit allocation in three arenas, for small, medium and large requests, which share their
//! memory.
//!
//! When no free range is long enough, an arena maps more at its end. That is new memory while the
//! budget lasts. After that, chunks that lie unused in the gaps between buffers, in any arena, are
//! *moved* there, so that gaps cost addresses and not memory.
//!
//! A move waits for nothing. The chunk is mapped a second time, its unfinished work goes with it,
//! and the old mapping is removed when that work is complete. CUDA defines the use of two mappings
//! of one chunk by commands that are ordered, which the new buffer's history sees to. It doesn't
//! if a kernel starts before the one ahead of it has ended, so with such kernels only idle chunks move.

use std::ops::Range;

use super::MAX_SMALL_BYTES;
use super::arena::{Arena, PageSource, Unmapped};
use super::work::{Contention, Stream, Work};
use crate::error::Result;

/// For each arena, its largest request and its largest chunk. Mapping a chunk takes about 40 µs
/// whatever its size, so large ones are cheaper. But a chunk is moved or freed only whole, so a
/// buffer that lives long should not be in one many times its size.
const CLASSES: [(usize, usize); ARENA_COUNT] = [
    (MAX_SMALL_BYTES, 2 << 20),
    (4 << 20, 8 << 20),
    (usize::MAX, 32 << 20),
];
pub(crate) const ARENA_COUNT: usize = 3;

/// How many of an arena's largest free ranges are searched for chunks to move.
const MAX_RANGES_SEARCHED: usize = 256;

/// Addresses that an arena has handed out.
pub(crate) struct Extent {
    arena: usize,
    pub(crate) addresses: Range<usize>,
}

/// How much new memory one growth may take.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    /// Free chunks are moved rather than more than this taken.
    pub(super) max_new: usize,
    /// If any is taken, it is at least this, so that a run of short requests doesn't call the
    /// driver for each.
    pub(super) min_new: usize,
    /// Large chunks are cut to this size, but not below that of medium ones. A program that needs little
    /// memory would otherwise lose too great a share of it to partly used chunks.
    pub(super) max_chunk: usize,
    /// Another arena keeps this much of its free chunks, which it is likely to want again.
    pub(super) donor_keeps: usize,
    /// Whether a chunk may move while work on it is unfinished.
    pub(super) moves_busy_chunks: bool,
}

pub(super) struct Arenas<S, P: PageSource>([Arena<S, P>; ARENA_COUNT]);

fn class_of(bytes: usize) -> usize {
    CLASSES
        .iter()
        .take_while(|(max_request, _)| *max_request < bytes)
        .count()
}

/// `first`, and then the other arenas.
fn starting_with(first: usize) -> impl Iterator<Item = usize> {
    std::iter::once(first).chain((0..ARENA_COUNT).filter(move |other| *other != first))
}

/// The first of `chunks` that together have at least `wanted` bytes.
fn enough(mut chunks: impl Iterator<Item = Range<usize>>, mut wanted: usize) -> Vec<Range<usize>> {
    let mut taken = Vec::new();
    while wanted > 0
        && let Some(chunk) = chunks.next()
    {
        wanted = wanted.saturating_sub(chunk.len());
        taken.push(chunk);
    }
    taken
}

impl<S: Stream, P: PageSource> Arenas<S, P> {
    pub(super) fn new(pages: [P; ARENA_COUNT]) -> Self {
        Self(pages.map(Arena::new))
    }

    pub(super) fn free_bytes(&self) -> usize {
        self.0.iter().map(|arena| arena.free().bytes()).sum()
    }

    /// The free bytes that could go back to the driver. The rest share their chunks with buffers.
    pub(super) fn releasable_bytes(&self) -> usize {
        self.0.iter().map(Arena::releasable_bytes).sum()
    }

    fn take_at(&mut self, arena: usize, start: usize, bytes: usize) -> (Extent, Work<S>) {
        let addresses = start..start + bytes;
        (
            Extent {
                arena,
                addresses: addresses.clone(),
            },
            self.0[arena].take(addresses),
        )
    }

    /// The best fit in the arena for `bytes`. With a stream, only memory that it need not wait for.
    pub(super) fn take(&mut self, bytes: usize, stream: Option<&S>) -> Option<(Extent, Work<S>)> {
        let (arena, free) = (class_of(bytes), self.0[class_of(bytes)].free());
        let start = stream.map_or_else(
            || free.best_fit(bytes),
            |stream| free.best_fit_for(bytes, stream),
        )?;
        Some(self.take_at(arena, start, bytes))
    }

    /// Any free memory that is long enough, for a device that is full.
    pub(super) fn take_anywhere(&mut self, bytes: usize) -> Option<(Extent, Work<S>)> {
        let fit = |arena: usize| Some((arena, self.0[arena].free().best_fit(bytes)?));
        let (arena, start) = starting_with(class_of(bytes)).find_map(fit)?;
        Some(self.take_at(arena, start, bytes))
    }

    pub(super) fn put(&mut self, extent: Extent, work: Work<S>) {
        self.0[extent.arena].put(extent.addresses, work);
    }

    /// What keeps `stream` from free memory that it could take or move for `bytes`.
    pub(super) fn contention(&self, bytes: usize, stream: &S) -> Contention<S> {
        let mut found = self.0[class_of(bytes)].free().contention(bytes, stream);
        for other in starting_with(class_of(bytes)).skip(1) {
            found
                .work
                .extend(self.0[other].free().contention(bytes, stream).work);
        }
        found
    }

    /// Maps memory at the end of the arena for `bytes`, and takes it. With a stream, it is memory
    /// that the stream need not wait for.
    pub(super) fn grow(
        &mut self,
        bytes: usize,
        stream: Option<&S>,
        budget: Budget,
        unmapped: &mut impl Extend<Unmapped<S, P::Chunk>>,
    ) -> Result<(Extent, Work<S>)> {
        let (class, page) = (class_of(bytes), self.0[0].page_bytes());
        let [max_chunk, largest_chunk] =
            [class, ARENA_COUNT - 1].map(|class| CLASSES[class].1.next_multiple_of(page));
        let max_chunk = max_chunk.min(budget.max_chunk.max(CLASSES[1].1).next_multiple_of(page));
        // The last chunk may reach past the request.
        self.0[class].reserve(bytes.next_multiple_of(page) + largest_chunk)?;
        let start = self.0[class].start_at_end(bytes, stream);
        let missing = |arenas: &Self| {
            (start + bytes)
                .saturating_sub(arenas.0[class].top())
                .next_multiple_of(page)
        };

        let mut max_new = budget.max_new;
        for donor in starting_with(class) {
            let in_use = if donor == class {
                start..self.0[class].top()
            } else {
                0..0
            };
            let kept = if donor == class {
                0
            } else {
                budget.donor_keeps
            };
            let wanted = missing(self)
                .saturating_sub(max_new)
                .min(self.0[donor].releasable_bytes().saturating_sub(kept));
            for at in self.movable_chunks(donor, in_use, (stream, budget), wanted) {
                let Some(mut old) = self.0[donor].remove_chunk(at) else {
                    continue;
                };
                // An idle chunk that is too large for this arena is freed now, to pay for smaller
                // ones.
                if old.work.is_empty() && donor > class && old.bytes > max_chunk {
                    max_new += old.bytes;
                    continue;
                }
                let moved = self.0[class].adopt(&mut old);
                unmapped.extend([old]);
                moved?;
            }
        }
        if missing(self) > 0 {
            let new = missing(self).max(budget.min_new.min(max_chunk) / page * page);
            self.0[class].create(new, max_chunk)?;
        }
        Ok(self.take_at(class, start, bytes))
    }

    /// Free chunks of at least `wanted` bytes in all, if there are so many outside `in_use`. They
    /// come from the shorter ranges first, which are the less likely to serve a request where they
    /// are.
    fn movable_chunks(
        &self,
        arena: usize,
        in_use: Range<usize>,
        (stream, budget): (Option<&S>, Budget),
        wanted: usize,
    ) -> Vec<Range<usize>> {
        let arena = &self.0[arena];
        if wanted == 0 || arena.releasable_bytes() == 0 {
            return Vec::new();
        }
        let ranges: Vec<_> = arena
            .free()
            .largest_first()
            .take(MAX_RANGES_SEARCHED)
            .collect();
        let is_usable = |chunk: &Range<usize>, stream| {
            arena.free().usable_from(chunk.clone(), stream) == chunk.start
        };
        let chunks = ranges
            .into_iter()
            .rev()
            .flat_map(|range| arena.chunks_in(range));
        let chunks = chunks.filter(|chunk| chunk.end <= in_use.start || chunk.start >= in_use.end);
        let chunks =
            chunks.filter(|chunk| budget.moves_busy_chunks || arena.free().is_idle(chunk.clone()));
        enough(
            chunks.filter(|chunk| stream.is_none_or(|stream| is_usable(chunk, stream))),
            wanted,
        )
    }

    /// Gives up free chunks until `wanted` bytes are gone, the largest arena's first.
    pub(super) fn shrink(
        &mut self,
        wanted: usize,
        unmapped: &mut impl Extend<Unmapped<S, P::Chunk>>,
    ) {
        let target = self.releasable_bytes().saturating_sub(wanted);
        for index in (0..ARENA_COUNT).rev() {
            let wanted = self
                .releasable_bytes()
                .saturating_sub(target)
                .min(self.0[index].releasable_bytes());
            let chunks = enough(self.0[index].free_chunks(), wanted);
            unmapped.extend(
                chunks
                    .into_iter()
                    .filter_map(|at| self.0[index].remove_chunk(at)),
            );
        }
    }

    /// Frees `extent`, whose work is complete, and gives up the chunks that this leaves wholly
    /// free.
    pub(super) fn discard(
        &mut self,
        extent: Extent,
        unmapped: &mut impl Extend<Unmapped<S, P::Chunk>>,
    ) {
        let arena = &mut self.0[extent.arena];
        arena.put(extent.addresses.clone(), Work::default());
        let chunks = arena.free_chunks_around(extent.addresses);
        unmapped.extend(chunks.into_iter().filter_map(|at| arena.remove_chunk(at)));
    }
}
