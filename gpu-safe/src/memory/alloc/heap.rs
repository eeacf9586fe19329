//! A context's device memory: the policy's pool behind a lock, and the driver calls that it asks
//! for.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::block::Block;
use super::driver_memory::{Charge, Chunk, DeviceAllocation, DriverPages, Reserved};
use super::policy::{self, ARENA_COUNT, Kind, Pool, Request, Settings};
use super::stats::CacheStats;
use super::stream_cache::{Contents, Counts, StreamCache};
use crate::backend::{Backend, Placement};
use crate::context::Context;
use crate::error::{Result, log_failure};
use crate::logging::DeferLogging;
use crate::order::{Epoch, Timeline, Timelines};
use crate::sync::lock;
use crate::trace::{self, ContextTrack, Counter};

/// The default limit where the device's memory is the host's, which other programs need too.
const MAX_SHARED_LIMIT: usize = 1 << 30;
/// How many other streams an allocation asks the driver about before it takes new memory.
const MAX_QUERIED: usize = 16;
/// An allocation waits for the backlog if that exceeds the limit, or this if it is more.
const MIN_BACKLOG_BYTES: usize = 64 << 20;
const MAX_WAIT_FOR_ROOM: Duration = Duration::from_secs(2);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(1);

pub(super) type Piece = policy::Piece<DeviceAllocation>;
pub(super) type Work = policy::Work<Arc<Timeline>>;
type Retired = policy::Retired<Arc<Timeline>, Chunk, DeviceAllocation>;

pub(crate) struct Heap {
    backend: Arc<dyn Backend>,
    timelines: Arc<Timelines>,
    limit: usize,
    reserved: Arc<Reserved>,
    /// The reserved bytes that only unfinished work still holds.
    backlog: Arc<AtomicUsize>,
    state: Mutex<State>,
}

struct State {
    pool: Pool<Arc<Timeline>, DriverPages, DeviceAllocation>,
    /// The stream caches that have a grant or unreported counts, by their timelines' ids.
    caches: BTreeMap<u64, Arc<StreamCache>>,
    /// These leave out what the stream caches have not reported yet.
    live: isize,
    peak_live: isize,
    hits: u64,
    misses: u64,
    /// A wait for room has run out of time, and no allocation has found room since.
    has_given_up: bool,
    track: ContextTrack,
}

/// Counts as backlog until it is dropped.
struct Backlog(Arc<AtomicUsize>, usize);

impl Drop for Backlog {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

impl policy::Stream for Arc<Timeline> {
    fn id(&self) -> u64 {
        Timeline::id(self)
    }

    fn has_passed(&self, epoch: Epoch) -> bool {
        Timeline::has_passed(self, epoch)
    }

    fn is_ordered_after(&self, other: &Self, epoch: Epoch) -> bool {
        Timeline::is_ordered_after(self, other, epoch)
    }
}

impl State {
    fn change_live(&mut self, by: isize) {
        self.report(Counts {
            hits: 0,
            live: by,
            peak_live: by,
        });
    }

    fn report(&mut self, counts: Counts) {
        self.hits += counts.hits;
        self.peak_live = self.peak_live.max(self.live + counts.peak_live);
        self.live += counts.live;
        if counts.live != 0 {
            self.track.count(Counter::Live, self.live_bytes());
        }
    }

    fn collect_counts(&mut self, contents: &mut Contents) {
        self.report(std::mem::take(&mut contents.unreported));
    }

    fn collect_all_counts(&mut self) {
        let counts: Vec<_> = self
            .caches
            .values()
            .map(|cache| std::mem::take(&mut cache.lock().unreported))
            .collect();
        self.report_together(counts);
    }

    /// Drops come first, so that they are not missing from the peaks of the other streams.
    fn report_together(&mut self, mut counts: Vec<Counts>) {
        counts.sort_unstable_by_key(|counts| counts.live);
        counts.into_iter().for_each(|counts| self.report(counts));
    }

    /// Takes a cache's large blocks, or with `all` every block, and the grant that it no longer
    /// fills.
    fn drain(&mut self, contents: &mut Contents, all: bool, blocks: &mut impl Extend<Arc<Block>>) {
        blocks.extend(contents.drain(all));
        self.pool.end_grant(contents.granted - contents.bytes);
        contents.granted = contents.bytes;
    }

    fn live_bytes(&self) -> usize {
        self.live.max(0).cast_unsigned()
    }

    fn hand_out(&mut self, request: Request) {
        self.change_live(request.bytes.cast_signed());
        self.pool.note_need(self.live_bytes());
    }
}

impl Heap {
    pub(crate) fn new(context: &Context) -> Arc<Self> {
        let (parts, device) = (context.parts(), context.device());
        let quarter = usize::try_from(device.memory_bytes() / 4).unwrap_or(usize::MAX);
        let default = if device.info().shares_host_memory {
            quarter.min(MAX_SHARED_LIMIT)
        } else {
            quarter
        };
        let settings = Settings {
            limit: parts.options.memory_cache_bytes.unwrap_or(default),
            is_limit_chosen: parts.options.memory_cache_bytes.is_some(),
            max_block: device.limits().max_allocation_bytes(),
        };
        let reserved = Arc::new(Reserved::new(parts.track.clone()));
        let pool = Pool::new(settings, || {
            let pages =
                DriverPages::new(&parts.backend, &reserved, device.info().shares_host_memory)?;
            Some(std::array::from_fn::<_, ARENA_COUNT, _>(|_| pages.clone()))
        });
        Arc::new(Self {
            backend: parts.backend.clone(),
            timelines: parts.timelines.clone(),
            limit: settings.limit,
            reserved,
            backlog: Arc::default(),
            state: Mutex::new(State {
                pool,
                caches: BTreeMap::new(),
                live: 0,
                peak_live: 0,
                hits: 0,
                misses: 0,
                has_given_up: false,
                track: parts.track.clone(),
            }),
        })
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    pub(super) fn backend(&self) -> &Arc<dyn Backend> {
        &self.backend
    }

    /// Runs `change` under the lock, and then hands what the pool has let go of to the streams.
    fn update<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let logging = DeferLogging::new();
        let mut state = lock(&self.state);
        let result = change(&mut state);
        let retired = state.pool.take_retired();
        let _release = (!retired.is_empty()).then(|| self.timelines.releases.begin());
        drop(state);
        drop(logging);
        retired.into_iter().for_each(|retired| self.retire(retired));
        result
    }

    fn retire(
        &self,
        Retired {
            chunk,
            allocation,
            work,
            bytes,
        }: Retired,
    ) {
        self.backlog.fetch_add(bytes, Ordering::Relaxed);
        let memory = Arc::new((chunk, allocation, Backlog(self.backlog.clone(), bytes)));
        for (timeline, epoch) in work {
            timeline.keep(epoch, Box::new(memory.clone()));
        }
    }

    /// Free memory for a request that `cache` could not serve. `None` if the driver must be asked.
    pub(super) fn reuse(
        self: &Arc<Self>,
        cache: &StreamCache,
        request: Request,
    ) -> Option<Arc<Block>> {
        let (stream, mut large) = (&cache.timeline, SmallVec::<[_; 4]>::new());
        self.update(|state| {
            let contents = &mut cache.lock();
            state.collect_counts(contents);
            state.drain(contents, false, &mut large);
        });
        drop(large);
        let hit = |state: &mut State, found: Option<(Piece, Work)>| {
            let found = found?;
            state.hits += 1;
            state.hand_out(request);
            Some(found)
        };
        let at_once = self.update(|state| {
            let found = state.pool.reuse(request, Some(stream));
            hit(state, found)
        });
        let (piece, work) = at_once.or_else(|| {
            self.empty_all_caches();
            let contention = lock(&self.state).pool.contention(request, stream);
            for (other, epoch) in contention.work.iter().take(MAX_QUERIED) {
                log_failure("query a stream", other.query(epoch));
            }
            self.update(|state| {
                let found = state
                    .pool
                    .reuse_or_wait(request, stream, state.live_bytes());
                state.misses += u64::from(found.is_none());
                hit(state, found)
            })
        })?;
        Some(Block::from_heap(self.clone(), piece, request, work))
    }

    /// New memory from the driver. `is_tight` says that the device is full.
    pub(super) fn grow(
        self: &Arc<Self>,
        stream: &Arc<Timeline>,
        request: Request,
        is_tight: bool,
    ) -> Result<Arc<Block>> {
        self.timelines.reap();
        if self.backlog.load(Ordering::Relaxed) > self.limit.max(MIN_BACKLOG_BYTES) {
            self.timelines.drain()?;
        }
        // An arena calls the driver under the lock. CUDA's documents allow those calls to wait for
        // the device, but driver 580 doesn't.
        let grown = self.update(|state| {
            let grown = state.pool.grow(request, stream, is_tight)?;
            Some(grown.inspect(|_| state.hand_out(request)))
        });
        let (piece, work) = match grown {
            Some(grown) => grown?,
            None => (self.allocate_whole(request, is_tight)?, Work::default()),
        };
        Ok(Block::from_heap(self.clone(), piece, request, work))
    }

    fn allocate_whole(&self, request: Request, is_tight: bool) -> Result<Piece> {
        let capacity = self.update(|state| state.pool.plan_block(request, is_tight));
        self.wait_for_room(capacity)?;
        let placement = match request.kind {
            Kind::Shared | Kind::Dedicated => Placement::Device,
            Kind::HostVisible => Placement::HostVisible,
            Kind::Unified => Placement::Unified,
        };
        let allocation = DeviceAllocation::new(&self.backend, &self.reserved, capacity, placement)?;
        Ok(self.update(|state| {
            state.hand_out(request);
            state.pool.add(allocation, capacity, request.kind)
        }))
    }

    /// Waits until enough retired memory has been freed for a whole block of `capacity` to keep the
    /// total within its bound. The work may itself be waiting for this thread, so the wait has a
    /// time limit.
    fn wait_for_room(&self, capacity: usize) -> Result<()> {
        let (start, mut span) = (Instant::now(), None);
        loop {
            let (mut state, backlog) = (lock(&self.state), self.backlog.load(Ordering::Relaxed));
            if !state.pool.should_wait_for(backlog, capacity) {
                state.has_given_up = false;
                return Ok(());
            }
            state.has_given_up |= start.elapsed() > MAX_WAIT_FOR_ROOM;
            if state.has_given_up {
                return Ok(());
            }
            drop(state);
            span.get_or_insert_with(|| trace::blocked(|| "dropped buffers to become idle".into()));
            self.backend.health().check()?;
            self.timelines.reap();
            if self.backlog.load(Ordering::Relaxed) >= backlog {
                std::thread::sleep((start.elapsed() / 8).min(MAX_POLL_INTERVAL));
            }
        }
    }

    /// Takes back the memory of a dropped block that held `live` bytes, to be used again after
    /// `work`.
    pub(super) fn give_back(&self, piece: Piece, live: usize, work: Work) {
        self.update(|state| {
            state.change_live(-live.cast_signed());
            state.pool.give_back(piece, work);
        });
    }

    /// Frees as much of `piece`, whose work is complete, as the driver can take back.
    pub(super) fn discard(&self, piece: Piece) {
        self.update(|state| state.pool.discard(piece));
    }

    /// Called before a kernel may start while the one ahead of it is running.
    pub(crate) fn allow_for_dependent_launches(&self) {
        lock(&self.state).pool.move_only_idle_chunks();
    }

    /// Virtual memory that counts as reserved, and is no part of the pool.
    pub(super) fn new_pages(&self, context: &Context) -> Option<DriverPages> {
        DriverPages::new(
            &self.backend,
            &self.reserved,
            context.device().info().shares_host_memory,
        )
    }

    pub(super) fn change_live(&self, by: isize) {
        let mut state = lock(&self.state);
        state.collect_all_counts();
        state.change_live(by);
    }

    /// Counts memory that the context has made in another way, such as an image.
    pub(super) fn count_as_owned(&self, bytes: usize) -> Charge {
        self.change_live(bytes.cast_signed());
        self.reserved.charge(bytes)
    }

    /// Stops counting `live` bytes of a dropped block. The result counts its `capacity` as backlog.
    pub(super) fn count_as_dropped(
        &self,
        live: usize,
        capacity: usize,
    ) -> impl Send + Sync + use<> {
        lock(&self.state).change_live(-live.cast_signed());
        self.backlog.fetch_add(capacity, Ordering::Relaxed);
        Backlog(self.backlog.clone(), capacity)
    }

    /// Has a stream's cache report its counts before a block of that stream goes round it, which
    /// keeps the changes of the live bytes in order.
    pub(super) fn collect_counts(&self, cache: &StreamCache) {
        lock(&self.state).collect_counts(&mut cache.lock());
    }

    /// Puts `block` in a cache that has no room for it, or else returns it to the heap.
    pub(super) fn push_to_cache(&self, cache: &Arc<StreamCache>, block: Arc<Block>) {
        let surplus = self.update(|state| {
            let contents = &mut cache.lock();
            state.collect_counts(contents);
            let oldest = contents.take_surplus();
            if !contents.has_room_for(&block) {
                let more = contents.bytes + block.capacity() - contents.granted;
                if !state.pool.grant(more) {
                    return (oldest, Some(block));
                }
                contents.granted += more;
            }
            contents.push(block);
            state
                .caches
                .entry(cache.timeline.id())
                .or_insert_with(|| cache.clone());
            (oldest, None)
        });
        // Dropping a block takes the lock.
        drop(surplus);
    }

    /// Called when a cache's stream and all its buffers have been dropped.
    pub(super) fn empty_cache(&self, cache: &StreamCache) {
        let mut blocks = Vec::new();
        self.update(|state| {
            let contents = &mut cache.lock();
            state.collect_counts(contents);
            state.drain(contents, true, &mut blocks);
            state.caches.remove(&cache.timeline.id())
        });
    }

    fn empty_all_caches(&self) {
        let mut blocks = Vec::new();
        self.update(|state| {
            let (caches, mut counts) = (std::mem::take(&mut state.caches), Vec::new());
            for cache in caches.values() {
                let contents = &mut cache.lock();
                counts.push(std::mem::take(&mut contents.unreported));
                state.drain(contents, true, &mut blocks);
            }
            state.report_together(counts);
        });
    }

    /// Frees all cached memory that can be freed, each part as soon as the work on it is complete.
    pub(super) fn trim(&self) {
        let _release = self.timelines.releases.begin();
        self.empty_all_caches();
        self.update(|state| state.pool.trim());
    }

    pub(super) fn stats(&self) -> CacheStats {
        let mut state = lock(&self.state);
        state.collect_all_counts();
        let in_streams: usize = state.caches.values().map(|cache| cache.lock().bytes).sum();
        CacheStats {
            limit: self.limit,
            live: state.live_bytes(),
            peak_live: state.peak_live.cast_unsigned(),
            reserved: self.reserved.bytes(),
            peak_reserved: self.reserved.peak_bytes(),
            cached: state.pool.free_bytes() + in_streams,
            hits: state.hits,
            misses: state.misses,
        }
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // Every block has come back, so this retires all the memory. Dropping the pool would free
        // it even if a fault has left its work unfinished.
        self.update(|state| state.pool.trim());
    }
}
