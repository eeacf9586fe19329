//! All the streams of one context.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::Timeline;
use super::release_count::ReleaseCount;
use super::timeline::TimelineId;
use super::waiter_count::WaiterCount;
use crate::backend::DriverStream;
use crate::error::Result;
use crate::sync::{Mutex, lock};

/// One call of `reap` looks at this many open streams and this many dropped ones.
const MAX_REAPED: usize = 16;
/// Opening a stream looks at more than one dropped stream, so that those can't pile up.
const REAPED_ON_OPEN: usize = 4;

#[derive(Default)]
pub(crate) struct Timelines {
    state: Mutex<State>,
    waiter_count: Arc<WaiterCount>,
    pub(crate) releases: Arc<ReleaseCount>,
}

#[derive(Default)]
struct State {
    open: BTreeMap<TimelineId, Arc<Timeline>>,
    /// The id from which the next `reap` goes on.
    next_reaped: TimelineId,
    /// Dropped streams whose work may still be running.
    draining: VecDeque<Arc<Timeline>>,
}

impl Timelines {
    pub(crate) fn open(&self, stream: DriverStream) -> Arc<Timeline> {
        self.reap_draining(REAPED_ON_OPEN);
        let timeline = Arc::new(Timeline::new(
            stream,
            self.waiter_count.clone(),
            self.releases.clone(),
        ));
        lock(&self.state)
            .open
            .insert(timeline.id(), timeline.clone());
        timeline
    }

    /// Called once, when the user's last handle of the stream is dropped. Does not block.
    pub(crate) fn close(&self, timeline: &Arc<Timeline>) {
        timeline.close();
        let mut state = lock(&self.state);
        state.open.remove(&timeline.id());
        state.draining.push_back(timeline.clone());
    }

    /// Reaps the next `count` dropped streams, in rotation, and forgets those that have finished.
    fn reap_draining(&self, count: usize) {
        let batch: Vec<_> = {
            let draining = &mut lock(&self.state).draining;
            let count = draining.len().min(count);
            let batch = draining.iter().take(count).cloned().collect();
            draining.rotate_left(count);
            batch
        };
        batch.iter().for_each(|timeline| timeline.reap());
        let draining = &mut lock(&self.state).draining;
        for at in (draining.len().saturating_sub(batch.len())..draining.len()).rev() {
            if !draining[at].keeps_anything() {
                draining.remove(at);
            }
        }
    }

    fn all(&self) -> Vec<Arc<Timeline>> {
        let state = lock(&self.state);
        state
            .open
            .values()
            .chain(&state.draining)
            .cloned()
            .collect()
    }

    /// Releases what finished work was keeping alive. Each call takes the next few streams in
    /// rotation, so that its cost doesn't grow with their number.
    pub(crate) fn reap(&self) {
        let batch: Vec<_> = {
            let State {
                open, next_reaped, ..
            } = &mut *lock(&self.state);
            let rotation = open.range(*next_reaped..).chain(open.range(..*next_reaped));
            let batch: Vec<_> = rotation
                .take(MAX_REAPED)
                .map(|(_, timeline)| timeline.clone())
                .collect();
            *next_reaped = batch.last().map_or(0, |timeline| timeline.id() + 1);
            batch
        };
        batch.iter().for_each(|timeline| timeline.reap());
        self.reap_draining(MAX_REAPED);
    }

    /// Blocks until nothing is kept alive for work that has been submitted so far. Another thread
    /// may still be dropping some of it, which `releases` tells.
    pub(crate) fn drain(&self) -> Result<()> {
        Self::wait_for(
            self.all()
                .into_iter()
                .filter(|timeline| timeline.keeps_anything()),
        )
    }

    /// Blocks until all work submitted so far is complete.
    pub(crate) fn synchronize(&self) -> Result<()> {
        let result = Self::wait_for(self.all().into_iter());
        lock(&self.state)
            .draining
            .retain(|timeline| timeline.keeps_anything());
        result
    }

    /// Blocks until no thread of the library waits on these streams, whose work is complete.
    pub(crate) fn wait_for_waiter_threads(&self) {
        self.waiter_count.wait_for_zero();
    }

    fn wait_for(timelines: impl Iterator<Item = Arc<Timeline>>) -> Result<()> {
        let ends: Vec<_> = timelines
            .map(|timeline| (timeline.end(), timeline))
            .collect();
        // Every stream is waited for, whichever fails.
        let waits: Vec<_> = ends
            .iter()
            .map(|(end, timeline)| {
                timeline
                    .wait(*end)
                    // Another thread may have seen the end first, and not have come to this yet.
                    .map(|()| timeline.release_kept(*end))
                    .inspect_err(|_| timeline.wait_after_error())
            })
            .collect();
        waits.into_iter().collect()
    }

    /// Drops `value` after all work that has been submitted so far.
    pub(crate) fn keep_for_all<T: Send + Sync + 'static>(&self, value: T) {
        let value = Arc::new(value);
        for timeline in self.all() {
            timeline.keep(timeline.end(), Box::new(value.clone()));
            timeline.reap();
        }
    }
}
