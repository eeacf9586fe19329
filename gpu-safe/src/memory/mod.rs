//! Device memory, page-locked host memory, and every way of moving bytes between them.

mod access;
mod allocate;
mod block;
mod buffer;
mod cache;
mod chunks;
mod copy;
mod fill;
mod flight;
mod host_pool;
mod map;
mod pages;
mod pending;
mod pinned;
mod read;
mod rect;
mod scope;
mod slice;
mod staging;
mod submit;
mod write;

pub(crate) use access::{Access, Span, byte_size};
pub use access::{Readable, Writable};
pub(crate) use block::Block;
use block::Memory;
pub use buffer::{Buffer, BufferId, BufferOptions, KernelAccess};
pub(crate) use cache::Cache;
pub use cache::CacheStats;
pub use chunks::{ChunksExact, ChunksExactMut};
#[cfg(feature = "nccl")]
pub(crate) use host_pool::HostBlock;
pub(crate) use host_pool::HostPool;
pub use map::{Mapped, MappedMut};
pub use pending::{HostMemory, HostMemoryMut, Pending};
pub use pinned::Pinned;
pub use rect::Rect;
pub(crate) use rect::three;
pub use scope::{Scope, scope};
pub use slice::{Slice, SliceMut};
pub(crate) use staging::Staging;
pub(crate) use submit::{KernelRef, MOST_BYTES_AT_ONCE, Recorder};
