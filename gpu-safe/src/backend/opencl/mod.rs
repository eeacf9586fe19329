//! The OpenCL back end. It needs OpenCL 1.1, and calls nothing newer than the device's version:
//! a loader exports those functions whether or not the platform has them.

mod arguments;
mod compile;
mod context;
mod device;
mod enqueue;
mod exit;
mod foreign;
mod grid_order;
mod image;
mod image_copy;
mod in_flight;
mod kernel;
mod latch;
mod launch;
mod link;
mod memory;
mod module;
mod object;
mod query;
mod queue_lists;
mod quirks;
mod range;
mod signature;
mod sole_caller;
mod spirv;
mod standard_headers;
mod stream;
mod svm;
mod transfer;
mod variant;

pub(crate) use context::ClContext;
pub(crate) use device::ClDevice;
pub(super) use device::discover;
pub(crate) use launch::ClEntry;
pub(crate) use module::ClProgram;
