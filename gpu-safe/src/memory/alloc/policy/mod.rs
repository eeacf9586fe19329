//! Which memory a request gets, when to take more from the driver, and when to give some back.
//!
//! This module makes no driver call and takes no lock. It is generic over streams and over the
//! driver's memory, so its tests run it against a model.

mod arena;
mod arenas;
mod block_cache;
mod free_ranges;
mod pool;
#[cfg(test)]
mod tests;
mod work;

pub(super) use arena::PageSource;
pub(super) use arenas::ARENA_COUNT;
pub(super) use pool::{Piece, Pool, Request, Retired, Settings};
pub(super) use work::{Stream, Work};

/// Memory of one kind never serves a request for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// Device memory, which may be part of a larger allocation.
    Shared,
    /// Device memory that is an allocation of its own.
    Dedicated,
    HostVisible,
    Unified,
}

/// Every block's address and size are multiples of this, as those of CUDA's own allocations are.
pub(super) const ALIGNMENT: usize = 512;

/// Requests up to this size are *small*: they have an arena of their own, and stay longest in a
/// stream's cache.
pub(super) const MAX_SMALL_BYTES: usize = 1 << 20;
