//! Source text, its includes, and what a compiler is given.

mod alias;
pub(super) mod builder;
mod directives;
mod expansion;
pub(super) mod include_folder;
pub(super) mod includes;
pub(super) mod prepare;
#[cfg(feature = "cuda")]
mod snapshot;
pub(super) mod text;
#[cfg(windows)]
mod wine;
