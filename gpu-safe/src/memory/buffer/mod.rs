//! The buffer types: owned buffers, slices of them, and the checked byte ranges behind both.

pub(super) mod chunks;
pub(super) mod ends;
pub(super) mod frozen;
pub(super) mod growable;
pub(super) mod overlap;
pub(super) mod owned;
pub(super) mod shared;
pub(super) mod slice;
pub(super) mod span;
pub(super) mod temporary;
pub(super) mod untyped;
