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
mod foreign;
mod host_pool;
mod map;
mod pages;
mod pending;
mod pinned;
mod read;
mod rect;
mod rect_copy;
mod scope;
mod slice;
mod staging;
mod submit;
mod untyped;
mod write;

pub(crate) use access::{Access, Elements, Lends, Overwrites, Span, byte_size};
pub use access::{Readable, RectReadable, RectWritable, Writable};
pub(crate) use block::{Block, Release};
pub use buffer::{Buffer, BufferId, BufferOptions, KernelAccess};
pub(crate) use cache::Cache;
pub use cache::CacheStats;
pub use chunks::{ChunksExact, ChunksExactMut};
pub(crate) use foreign::ensure_aligned;
#[cfg(feature = "nccl")]
pub(crate) use host_pool::HostBlock;
pub(crate) use host_pool::HostPool;
pub use map::{Mapped, MappedMut};
pub use pending::{HostMemory, HostMemoryMut, Pending};
pub use pinned::Pinned;
pub use rect::Rect;
pub(crate) use rect::three;
pub use scope::{Scope, scope, try_scope};
pub use slice::{Slice, SliceMut};
pub(crate) use staging::Staging;
pub(crate) use submit::{KernelRef, MOST_BYTES_AT_ONCE, Recorder};
pub(crate) use untyped::Memory;
