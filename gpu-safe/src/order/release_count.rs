//! Counting the threads that are letting go of a context's memory just now. That memory is in no
//! list, and not yet back with the driver.

// Nothing in the protocol depends on the count, so it is no part of the loom models.
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// A release can run the user's destructor, which may be the very code that waits, or wait for it.
const MAX_WAIT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_micros(50);

#[derive(Default)]
pub(crate) struct ReleaseCount(AtomicUsize);

/// Counts as one release until it is dropped.
pub(crate) struct ReleaseGuard<'a>(&'a ReleaseCount);

impl ReleaseCount {
    /// The caller still holds the lock of the list that it takes the memory from.
    pub(crate) fn begin(&self) -> ReleaseGuard<'_> {
        self.0.fetch_add(1, Ordering::Relaxed);
        ReleaseGuard(self)
    }

    /// Blocks until no release is under way, or the time limit has passed.
    pub(crate) fn wait_for_zero(&self) {
        let start = Instant::now();
        while self.0.load(Ordering::Acquire) != 0 && start.elapsed() < MAX_WAIT {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for ReleaseGuard<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Release);
    }
}
