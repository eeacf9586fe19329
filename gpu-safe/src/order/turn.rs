//! Keeping a graph's launch apart from other threads' calls on its stream.
//!
//! If `cuGraphLaunch` overlaps with another call that enqueues on the same stream, NVIDIA's driver can
//! run that stream's work out of order. Other calls may overlap freely.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

#[derive(Default)]
pub(crate) struct Turn(RwLock<()>);

impl Turn {
    /// Held around every call that enqueues. It may be held twice, since nothing ever waits to be alone.
    #[inline]
    pub(crate) fn share(&self) -> RwLockReadGuard<'_, ()> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if a call is under way, which may be waiting for anything.
    pub(super) fn try_alone(&self) -> Option<RwLockWriteGuard<'_, ()>> {
        self.0.try_write().ok()
    }
}
