//! Values that a timeline keeps until the work that uses them is complete.

use std::collections::VecDeque;

use super::{Epoch, Timeline};
use crate::error::log_failure;
use crate::sync::lock;

/// The timeline is reaped each time it keeps this many more values.
const REAP_INTERVAL: usize = 32;

/// Something that must outlive work in flight: memory, a module, a stream.
pub(crate) type KeepAlive = Box<dyn Send>;

/// In order of epoch.
#[derive(Default)]
pub(super) struct Kept(VecDeque<(Epoch, KeepAlive)>);

impl Drop for Kept {
    fn drop(&mut self) {
        // The work was never seen to complete, so it may still be using these.
        self.0.drain(..).for_each(std::mem::forget);
    }
}

impl Timeline {
    /// Drops `value` once `epoch` is seen to be complete.
    pub(crate) fn keep(&self, epoch: Epoch, value: KeepAlive) {
        let mut kept = lock(&self.kept);
        if self.has_passed(epoch) {
            drop(kept);
            return drop(value);
        }
        let at = kept.0.partition_point(|(earlier, _)| *earlier <= epoch);
        kept.0.insert(at, (epoch, value));
        let is_due = kept.0.len().is_multiple_of(REAP_INTERVAL);
        drop(kept);
        if is_due {
            self.reap();
        }
    }

    /// Drops the values whose work is complete, and gives the others a marker for a later call to
    /// query.
    pub(crate) fn reap(&self) {
        let Some(last) = lock(&self.kept).0.back().map(|(epoch, _)| *epoch) else {
            return;
        };
        log_failure(
            "query a stream",
            self.marker_for(last).and_then(|_| self.poll()),
        );
    }

    pub(super) fn keeps_anything(&self) -> bool {
        !lock(&self.kept).0.is_empty()
    }

    /// A value's destructor may take any lock, so each is dropped with none held.
    pub(super) fn release_kept(&self, completed: Epoch) {
        let take_next = || {
            let kept = &mut lock(&self.kept).0;
            if kept.front()?.0 <= completed {
                // The value is dropped first, and then the guard.
                Some((
                    kept.pop_front(),
                    self.releases.as_ref().map(|it| it.begin()),
                ))
            } else {
                None
            }
        };
        std::iter::from_fn(take_next).for_each(drop);
    }
}
