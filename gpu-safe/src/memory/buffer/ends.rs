//! How much of a buffer others still need.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::sync::lock;

/// Byte offsets, each with the number of its holders.
#[derive(Default)]
pub(in crate::memory) struct Ends(Mutex<BTreeMap<usize, usize>>);

/// Keeps one offset in an [`Ends`] until it is dropped.
pub(in crate::memory) struct HeldEnd(Arc<Ends>, usize);

impl Ends {
    pub(in crate::memory) fn hold(self: &Arc<Self>, end: usize) -> HeldEnd {
        *lock(&self.0).entry(end).or_default() += 1;
        HeldEnd(self.clone(), end)
    }

    /// Zero if none is held.
    pub(in crate::memory) fn greatest(&self) -> usize {
        lock(&self.0).last_key_value().map_or(0, |(end, _)| *end)
    }
}

impl Drop for HeldEnd {
    fn drop(&mut self) {
        let mut ends = lock(&self.0.0);
        match ends.get_mut(&self.1) {
            Some(holders) if *holders > 1 => *holders -= 1,
            _ => drop(ends.remove(&self.1)),
        }
    }
}
