//! Allocating device memory, and reusing that of dropped buffers.
//!
//! An allocation tries three places in turn:
//!
//! 1. Its stream's [cache](stream_cache): a few blocks that the stream's own buffers have just
//!    dropped, matched by exact size. It shares nothing with other streams.
//! 2. The context's [heap], which follows the [policy]: it splits and merges ranges of virtual
//!    memory where the device has that, and keeps whole allocations elsewhere.
//! 3. The [driver](driver_memory).
//!
//! Free memory remembers the unfinished work on its bytes, and a new [block](block::Block) starts
//! with that work in its history. So any memory is *safe* for any stream, and the allocator only
//! tries to hand out memory that the stream won't have to wait for.

pub(super) mod allocate;
pub(super) mod block;
mod driver_memory;
pub(super) mod growing;
pub(super) mod heap;
mod policy;
pub(super) mod stats;
pub(super) mod stream_cache;

pub(crate) use policy::Kind;
