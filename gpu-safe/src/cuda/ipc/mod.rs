//! Buffers and events that processes share. It needs [`Feature::Ipc`](crate::Feature::Ipc).
//!
//! Each is exported as a file descriptor. Getting that to the other process is up to you: a child can
//! inherit it, and a Unix socket can carry it. The example `23_processes` does the whole job.

mod event;
mod legacy;
mod memory;
mod page;

pub use event::IpcEvent;
pub use legacy::import_allocation;
pub use memory::IpcMemory;
