//! Kernel arguments and loans, and checking them against a kernel's parameters.

pub(super) mod any_buffer;
pub(super) mod check;
pub(super) mod image;
pub(super) mod list;
pub(super) mod loans;
pub(super) mod lower;
