//! The CUDA back end.

mod capture;
mod compile;
mod context;
mod device;
mod features;
mod foreign;
mod globals;
mod graph;
#[cfg(feature = "partitions")]
pub(crate) mod green_context;
mod image;
mod jit_log;
mod launch;
mod link;
mod managed;
mod memory;
mod module;
mod nvrtc;
mod object;
pub(crate) mod offline;
mod options;
mod peer;
mod ptx;
#[cfg(all(feature = "ipc", target_os = "linux"))]
pub(crate) mod shareable;
mod signature;
mod standard_headers;
mod stream;
mod texture;
mod toolkit;
mod transfer;
mod virtual_memory;

pub(crate) use context::{CudaContext, kind_of};
pub(crate) use device::CudaDevice;
pub(super) use device::discover;
pub(crate) use foreign::{identify, place_at};
pub(crate) use image::CudaImage;
pub(crate) use launch::CudaEntry;
pub(crate) use module::CudaProgram;
pub(crate) use object::DriverObject;
pub(crate) use texture::{array_format, array_resource, describe_sampling};
pub(crate) use transfer::address;
