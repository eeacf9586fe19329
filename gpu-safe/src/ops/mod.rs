//! Built-in kernels, and the collectives that are made of them.

mod op;

pub use op::{Number, ReduceOp};
