//! The host's side of transfers: page-locked blocks, advice about pages, and reading files.

pub(super) mod file;
pub(super) mod pages;
pub(super) mod pinned;
pub(super) mod pool;
mod shared;
mod size_class;
