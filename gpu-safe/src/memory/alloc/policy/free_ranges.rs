//! The free addresses of an arena, and the unfinished work on them.
//!
//! Neighbouring free ranges always merge. The work is kept apart, by address, so a merge loses
//! nothing: a stream can still take the part of a range that no other stream is using.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::work::{Contention, Stream, Work};

/// A search looks at this many of the best-fitting ranges and this many of the largest, and in each
/// at this many busy parts. What it misses costs new memory or a wait on the device, never a wrong
/// result.
const MAX_SEARCH: usize = 16;

pub(super) struct FreeRanges<S> {
    /// From start to end.
    by_start: BTreeMap<usize, usize>,
    /// Length and start.
    by_len: BTreeSet<(usize, usize)>,
    /// The disjoint parts of the free ranges that may have unfinished work, by their ends.
    busy: BTreeMap<usize, Busy<S>>,
    bytes: usize,
}

struct Busy<S> {
    start: usize,
    work: Work<S>,
}

impl<S> Default for FreeRanges<S> {
    fn default() -> Self {
        Self {
            by_start: BTreeMap::new(),
            by_len: BTreeSet::new(),
            busy: BTreeMap::new(),
            bytes: 0,
        }
    }
}

impl<S: Stream> FreeRanges<S> {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The free range that includes `address`.
    pub(super) fn around(&self, address: usize) -> Option<Range<usize>> {
        let (start, end) = self.by_start.range(..=address).next_back()?;
        (address < *end).then_some(*start..*end)
    }

    /// All the ranges, the largest first.
    pub(super) fn largest_first(&self) -> impl Iterator<Item = Range<usize>> {
        self.by_len
            .iter()
            .rev()
            .map(|(len, start)| *start..start + len)
    }

    /// Frees `range`, which is not empty and has `work` on it.
    pub(super) fn insert(&mut self, range: Range<usize>, work: Work<S>) {
        let mut merged = range.clone();
        if let Some(before) = range
            .start
            .checked_sub(1)
            .and_then(|last| self.around(last))
        {
            self.by_len.remove(&(before.len(), before.start));
            merged.start = before.start;
        }
        if let Some(end) = self.by_start.remove(&range.end) {
            self.by_len.remove(&(end - range.end, range.end));
            merged.end = end;
        }
        self.list(merged);
        self.bytes += range.len();
        self.mark_busy(range, work);
    }

    /// Joins the range with neighbours that the same streams use, so that one stream leaves few
    /// parts.
    fn mark_busy(&mut self, mut range: Range<usize>, mut work: Work<S>) {
        work.forget_finished();
        if work.is_empty() {
            return;
        }
        let next = self
            .busy
            .range(range.end + 1..)
            .next()
            .filter(|(_, next)| next.start == range.end);
        for end in [Some(range.start), next.map(|(end, _)| *end)]
            .into_iter()
            .flatten()
        {
            let Some(neighbour) = self.busy.get_mut(&end) else {
                continue;
            };
            neighbour.work.forget_finished();
            if neighbour.work.has_same_streams(&work) {
                range = range.start.min(neighbour.start)..range.end.max(end);
                work.extend(
                    self.busy
                        .remove(&end)
                        .into_iter()
                        .flat_map(|joined| joined.work),
                );
            }
        }
        self.busy.insert(
            range.end,
            Busy {
                start: range.start,
                work,
            },
        );
    }

    fn list(&mut self, range: Range<usize>) {
        self.by_len.insert((range.len(), range.start));
        self.by_start.insert(range.start, range.end);
    }

    /// Takes `range`, which is free, and gives the unfinished work on it.
    pub(super) fn remove(&mut self, range: Range<usize>) -> Work<S> {
        if let Some(free) = self.around(range.start) {
            self.by_len.remove(&(free.len(), free.start));
            self.by_start.remove(&free.start);
            for rest in [free.start..range.start, range.end..free.end] {
                if !rest.is_empty() {
                    self.list(rest);
                }
            }
            self.bytes -= range.len();
        }
        let mut uses = smallvec::SmallVec::<[_; 2]>::new();
        while let Some((&end, part)) = self.busy.range_mut(range.start + 1..).next()
            && part.start < range.end
        {
            part.work.forget_finished();
            uses.extend(part.work.clone());
            let before = (part.start < range.start && !part.work.is_empty()).then(|| Busy {
                start: part.start,
                work: part.work.clone(),
            });
            if end > range.end && !part.work.is_empty() {
                part.start = range.end;
            } else {
                self.busy.remove(&end);
            }
            self.busy.extend(before.map(|before| (range.start, before)));
        }
        uses.into_iter().collect()
    }

    /// The parts of `range` that may have unfinished work, in order.
    fn busy_parts(&self, range: Range<usize>) -> impl Iterator<Item = (Range<usize>, &Work<S>)> {
        let parts = self
            .busy
            .range(range.start + 1..)
            .map(|(end, part)| (part.start..*end, &part.work));
        parts.take_while(move |(part, _)| part.start < range.end)
    }

    /// The lowest address from which `stream` can use the rest of `range` without waiting for
    /// another.
    pub(super) fn usable_from(&self, range: Range<usize>, stream: &S) -> usize {
        let blocked = self
            .busy_parts(range.clone())
            .filter(|(_, work)| work.blocks(stream));
        blocked
            .last()
            .map_or(range.start, |(part, _)| part.end.min(range.end))
    }

    /// Whether all work on `range` is known to be complete.
    pub(super) fn is_idle(&self, range: Range<usize>) -> bool {
        self.busy_parts(range)
            .all(|(_, work)| work.iter().all(|(stream, epoch)| stream.has_passed(epoch)))
    }

    /// The start of `bytes` bytes in the smallest range that has them.
    pub(super) fn best_fit(&self, bytes: usize) -> Option<usize> {
        self.by_len
            .range((bytes, 0)..)
            .next()
            .map(|(_, start)| *start)
    }

    /// As `best_fit`, for bytes that `stream` can use without waiting for another.
    pub(super) fn best_fit_for(&self, bytes: usize, stream: &S) -> Option<usize> {
        let fitting = self.by_len.range((bytes, 0)..);
        let mut candidates = fitting
            .clone()
            .take(MAX_SEARCH)
            .chain(fitting.rev().take(MAX_SEARCH));
        candidates.find_map(|(len, start)| self.first_usable(*start..start + len, bytes, stream))
    }

    fn first_usable(&self, range: Range<usize>, bytes: usize, stream: &S) -> Option<usize> {
        let (mut start, mut skipped) = (range.start, 0);
        for (part, work) in self.busy_parts(range.clone()) {
            if part.start >= start + bytes {
                break;
            }
            if work.blocks(stream) {
                (start, skipped) = (part.end, skipped + 1);
                if skipped > MAX_SEARCH {
                    // Growth adds idle memory at the end, so that is the likeliest place left.
                    let last = range.end - bytes;
                    return (self.usable_from(last..range.end, stream) == last).then_some(last);
                }
            }
        }
        (start + bytes <= range.end).then_some(start)
    }

    /// What keeps `stream` from the largest ranges. Only ranges of at least `bytes` count towards
    /// its size.
    pub(super) fn contention(&self, bytes: usize, stream: &S) -> Contention<S> {
        let mut found = Contention::none();
        for range in self.largest_first().take(MAX_SEARCH) {
            for (_, work) in self.busy_parts(range.clone()).take(MAX_SEARCH) {
                found.add(work, stream);
            }
            if range.len() >= bytes {
                found.bytes += range.len();
            }
        }
        found
    }
}
