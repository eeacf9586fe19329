//! Grids, kernels and their launches.

mod block_choice;
pub(super) mod builtin;
pub(super) mod fast_path;
pub(super) mod function;
pub(super) mod general;
pub(super) mod grid;
pub(super) mod signature;
mod slices;
pub(super) mod typed;
