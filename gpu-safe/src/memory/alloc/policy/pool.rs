//! One context's free memory, and the bounds that it is kept within.

use super::arena::{PageSource, Unmapped};
use super::arenas::{ARENA_COUNT, Arenas, Budget, Extent};
use super::block_cache::{BlockCache, Cached, capacity_for};
use super::work::{Contention, Stream, Work};
use super::{ALIGNMENT, Kind};
use crate::error::Result;

/// An arena holds on to parts of chunks, so it can't keep to a smaller limit than this.
const MIN_ARENA_LIMIT: usize = 256 << 20;
/// With this many requests' worth of memory busy on other streams, waiting beats taking more.
const MAX_PASSED_OVER: usize = 16;

/// How far memory may exceed the most that has been needed at once: by a share, or by some bytes if
/// more.
struct Slack {
    percent: usize,
    min_bytes: usize,
}

/// Beyond this, an arena moves free chunks instead of taking new ones.
const ARENA_SLACK: Slack = Slack {
    percent: 3,
    min_bytes: 8 << 20,
};
/// Beyond this, cached whole blocks are freed to make way for a new one.
const CACHE_SLACK: Slack = Slack {
    percent: 17,
    min_bytes: 8 << 20,
};
/// Beyond this, a new whole block waits until the freed ones have gone back to the driver.
const BACKLOG_SLACK: Slack = Slack {
    percent: 19,
    min_bytes: 10 << 20,
};

impl Slack {
    fn over(&self, bytes: usize) -> usize {
        bytes.saturating_add(self.min_bytes.max(bytes / 100 * self.percent))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// The most free memory to keep. With zero, every block has its exact size.
    pub(crate) limit: usize,
    /// The user gave the limit, so whole blocks are kept up to it whatever the program has needed.
    pub(crate) is_limit_chosen: bool,
    /// The device's largest allocation.
    pub(crate) max_block: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Request {
    /// From 1 to the device's largest allocation.
    pub(crate) bytes: usize,
    pub(crate) kind: Kind,
}

/// Memory that has been handed out.
pub(crate) enum Piece<A> {
    /// Part of an arena.
    Range(Extent),
    Whole {
        allocation: A,
        capacity: usize,
        kind: Kind,
    },
}

/// Memory that the pool has let go of. The caller drops it once `work` is complete.
pub(crate) struct Retired<S, C, A> {
    pub(crate) chunk: Option<C>,
    pub(crate) allocation: Option<A>,
    pub(crate) work: Work<S>,
    /// What dropping it gives back to the driver.
    pub(crate) bytes: usize,
}

struct RetiredList<S, C, A>(Vec<Retired<S, C, A>>);

/// `S` is a stream, `P` the driver's virtual memory, and `A` a whole allocation of the driver's.
pub(crate) struct Pool<S, P: PageSource, A> {
    settings: Settings,
    arenas: Option<Arenas<S, P>>,
    blocks: BlockCache<S, A>,
    /// The capacity of all pieces that have been handed out and not given back.
    in_use: usize,
    /// The most bytes that have been live, or busy on other streams and so passed over, at once.
    peak_need: usize,
    /// The part of the limit that the streams' own caches may fill.
    granted: usize,
    moves_busy_chunks: bool,
    retired: RetiredList<S, P::Chunk, A>,
}

impl Request {
    /// Requests with the same rounded size and kind can use each other's blocks.
    #[inline]
    pub(crate) fn rounded(self) -> usize {
        self.bytes.next_multiple_of(ALIGNMENT)
    }
}

impl<A> Piece<A> {
    pub(crate) fn capacity(&self) -> usize {
        match self {
            Self::Range(extent) => extent.addresses.len(),
            Self::Whole { capacity, .. } => *capacity,
        }
    }
}

impl<S, C, A> Extend<Unmapped<S, C>> for RetiredList<S, C, A> {
    fn extend<I: IntoIterator<Item = Unmapped<S, C>>>(&mut self, unmapped: I) {
        let retired = |Unmapped { chunk, work, bytes }| Retired {
            chunk: Some(chunk),
            allocation: None,
            work,
            bytes,
        };
        self.0.extend(unmapped.into_iter().map(retired));
    }
}

impl<S, C, A> RetiredList<S, C, A> {
    fn push_block(
        &mut self,
        Cached {
            allocation,
            capacity,
            work,
        }: Cached<S, A>,
    ) {
        self.0.push(Retired {
            chunk: None,
            allocation: Some(allocation),
            work,
            bytes: capacity,
        });
    }
}

impl<S: Stream, P: PageSource, A> Pool<S, P, A> {
    /// `pages` gives a source for each arena, or `None` if the device has no virtual memory.
    pub(crate) fn new(
        settings: Settings,
        pages: impl FnOnce() -> Option<[P; ARENA_COUNT]>,
    ) -> Self {
        let pages = (settings.limit >= MIN_ARENA_LIMIT).then(pages).flatten();
        Self {
            settings,
            arenas: pages.map(Arenas::new),
            blocks: BlockCache::default(),
            in_use: 0,
            peak_need: 0,
            granted: 0,
            moves_busy_chunks: true,
            retired: RetiredList(Vec::new()),
        }
    }

    pub(crate) fn move_only_idle_chunks(&mut self) {
        self.moves_busy_chunks = false;
    }

    pub(crate) fn free_bytes(&self) -> usize {
        self.blocks.bytes() + self.arenas.as_ref().map_or(0, Arenas::free_bytes)
    }

    /// What the calls so far have let go of.
    pub(crate) fn take_retired(&mut self) -> Vec<Retired<S, P::Chunk, A>> {
        std::mem::take(&mut self.retired.0)
    }

    /// Notes that `bytes` have been needed at once.
    pub(crate) fn note_need(&mut self, bytes: usize) {
        self.peak_need = self.peak_need.max(bytes);
    }

    fn arenas_for(&mut self, request: Request) -> Option<&mut Arenas<S, P>> {
        self.arenas
            .as_mut()
            .filter(|_| request.kind == Kind::Shared)
    }

    fn hand_out(&mut self, (extent, work): (Extent, Work<S>)) -> (Piece<A>, Work<S>) {
        self.in_use += extent.addresses.len();
        (Piece::Range(extent), work)
    }

    /// Free memory for `request`. With a stream, only memory that it need not wait for.
    pub(crate) fn reuse(
        &mut self,
        request: Request,
        stream: Option<&S>,
    ) -> Option<(Piece<A>, Work<S>)> {
        if let Some(arenas) = self.arenas_for(request) {
            return arenas
                .take(request.rounded(), stream)
                .map(|taken| self.hand_out(taken));
        }
        let Cached {
            allocation,
            capacity,
            work,
        } = self.blocks.take(request.kind, request.rounded(), stream)?;
        Some((self.add(allocation, capacity, request.kind), work))
    }

    /// Why `reuse` found nothing for `stream`. The caller may ask the driver whether that work has
    /// ended.
    pub(crate) fn contention(&mut self, request: Request, stream: &S) -> Contention<S> {
        match self.arenas_for(request) {
            Some(arenas) => arenas.contention(request.rounded(), stream),
            None => self
                .blocks
                .contention(request.kind, request.rounded(), stream),
        }
    }

    /// The last try before the driver is asked: as `reuse`, but it also takes memory that is busy
    /// on other streams if too much of that has piled up. `live` is what the context's buffers
    /// hold.
    pub(crate) fn reuse_or_wait(
        &mut self,
        request: Request,
        stream: &S,
        live: usize,
    ) -> Option<(Piece<A>, Work<S>)> {
        if let Some(found) = self.reuse(request, Some(stream)) {
            return Some(found);
        }
        let busy = self.contention(request, stream).bytes;
        let count = busy / request.rounded();
        if count >= MAX_PASSED_OVER || count >= 2 && busy > self.settings.limit / 4 {
            return self.reuse(request, None);
        }
        self.note_need(live + busy + request.bytes);
        None
    }

    /// Serves `request` from new addresses of an arena. `None` if it needs a whole block instead.
    /// `is_tight` says that the device is full, so that any free memory is better than new memory.
    pub(crate) fn grow(
        &mut self,
        request: Request,
        stream: &S,
        is_tight: bool,
    ) -> Option<Result<(Piece<A>, Work<S>)>> {
        self.arenas_for(request)?;
        self.evict_blocks_for(request.bytes);
        let (bytes, held) = (request.rounded(), self.held_bytes());
        let max_new = if is_tight {
            0
        } else {
            ARENA_SLACK.over(self.peak_need).saturating_sub(held)
        };
        let budget = Budget {
            max_new,
            min_new: max_new.min(held / 64),
            max_chunk: self.peak_need / 32,
            donor_keeps: if is_tight { 0 } else { self.peak_need / 100 },
            moves_busy_chunks: self.moves_busy_chunks,
        };
        let arenas = self.arenas.as_mut()?;
        let grown = match is_tight.then(|| arenas.take_anywhere(bytes)).flatten() {
            Some(taken) => Ok(taken),
            None => arenas.grow(
                bytes,
                Some(stream).filter(|_| !is_tight),
                budget,
                &mut self.retired,
            ),
        };
        Some(grown.map(|taken| self.hand_out(taken)))
    }

    fn held_bytes(&self) -> usize {
        self.in_use + self.free_bytes()
    }

    /// Makes way for a new whole block, and gives its size. The caller allocates it, and calls
    /// `add`.
    pub(crate) fn plan_block(&mut self, request: Request, is_tight: bool) -> usize {
        let rounded = capacity_for(request.bytes);
        let is_cacheable = rounded <= self.settings.limit.min(self.settings.max_block);
        let capacity = if is_cacheable && !is_tight {
            rounded
        } else {
            request.bytes
        };
        self.evict_blocks_for(capacity);
        let excess = self.excess_with(capacity);
        if let Some(arenas) = &mut self.arenas {
            arenas.shrink(excess, &mut self.retired);
        }
        capacity
    }

    /// Counts a whole block as handed out.
    pub(crate) fn add(&mut self, allocation: A, capacity: usize, kind: Kind) -> Piece<A> {
        self.in_use += capacity;
        Piece::Whole {
            allocation,
            capacity,
            kind,
        }
    }

    /// By how much `bytes` more would pass the bound on whole blocks.
    fn excess_with(&self, bytes: usize) -> usize {
        let bound = if self.settings.is_limit_chosen {
            usize::MAX
        } else {
            CACHE_SLACK.over(self.peak_need)
        };
        (self.held_bytes() + bytes).saturating_sub(bound)
    }

    fn evict_blocks_for(&mut self, bytes: usize) {
        while self.excess_with(bytes) > 0
            && let Some(block) = self.blocks.take_oldest()
        {
            self.retired.push_block(block);
        }
    }

    /// Whether a new whole block of `capacity` should wait for the `backlog`, the retired bytes
    /// whose work is unfinished, to go back to the driver.
    pub(crate) fn should_wait_for(&self, backlog: usize, capacity: usize) -> bool {
        let total = self.held_bytes() + backlog + capacity;
        !self.settings.is_limit_chosen && backlog > 0 && total > BACKLOG_SLACK.over(self.peak_need)
    }

    /// Takes a piece back, with the unfinished work on it, to be used again.
    pub(crate) fn give_back(&mut self, piece: Piece<A>, work: Work<S>) {
        self.in_use -= piece.capacity();
        match piece {
            Piece::Range(extent) => {
                if let Some(arenas) = &mut self.arenas {
                    arenas.put(extent, work);
                }
            }
            // A block of an exact size, as a full device gives, may be too short for its rounded
            // size.
            Piece::Whole {
                allocation,
                capacity,
                kind,
            } => {
                let block = Cached {
                    allocation,
                    capacity,
                    work,
                };
                if capacity <= self.settings.limit && capacity.is_multiple_of(ALIGNMENT) {
                    self.blocks.insert(kind, block);
                } else {
                    self.retired.push_block(block);
                }
            }
        }
        self.shrink_to(self.settings.limit - self.granted);
    }

    /// Takes a piece back whose work is complete, and lets go of as much of it as can be freed.
    pub(crate) fn discard(&mut self, piece: Piece<A>) {
        self.in_use -= piece.capacity();
        match piece {
            Piece::Range(extent) => {
                if let Some(arenas) = &mut self.arenas {
                    arenas.discard(extent, &mut self.retired);
                }
            }
            Piece::Whole {
                allocation,
                capacity,
                ..
            } => {
                self.retired.push_block(Cached {
                    allocation,
                    capacity,
                    work: Work::default(),
                });
            }
        }
    }

    /// Sets `bytes` of the limit aside for a stream's cache, if the other caches have left so much.
    pub(crate) fn grant(&mut self, bytes: usize) -> bool {
        let fits = bytes <= self.settings.limit - self.granted;
        if fits {
            self.granted += bytes;
            self.shrink_to(self.settings.limit - self.granted);
        }
        fits
    }

    pub(crate) fn end_grant(&mut self, bytes: usize) {
        self.granted -= bytes;
    }

    /// Lets go of all the free memory that can be freed, and forgets how much was needed before.
    pub(crate) fn trim(&mut self) {
        self.shrink_to(0);
        self.peak_need = self.in_use;
    }

    /// Free memory that shares a chunk with a buffer is not counted, since nothing could be done
    /// about it.
    fn shrink_to(&mut self, bytes: usize) {
        let in_arenas = self.arenas.as_ref().map_or(0, Arenas::releasable_bytes);
        while self.blocks.bytes() + in_arenas > bytes
            && let Some(block) = self.blocks.take_oldest()
        {
            self.retired.push_block(block);
        }
        if let Some(arenas) = self.arenas.as_mut().filter(|_| in_arenas > bytes) {
            arenas.shrink(in_arenas - bytes, &mut self.retired);
        }
    }
}
