//! Reserved addresses whose pages come and go with a buffer's length.

use std::sync::{Arc, Mutex};

use super::block::{Block, Release};
use super::driver_memory::{Chunk, DriverPages};
use super::policy::PageSource;
use crate::backend::{MemHandle, Place};
use crate::context::Context;
use crate::error::{Result, error};
use crate::logging::DeferLogging;
use crate::memory::buffer::ends::{Ends, HeldEnd};
use crate::process;
use crate::sync::lock;

/// A chunk is released whole, so a shrink may leave this much mapped that is not needed.
const MAX_CHUNK_BYTES: usize = 32 << 20;

/// It is dropped with its block, once no work uses it.
pub(in crate::memory) struct GrowingRange {
    start: usize,
    /// The lengths before shrinks whose work may be unfinished.
    earlier: Arc<Ends>,
    state: Mutex<State>,
}

struct State {
    pages: DriverPages,
    /// In order and with no gap, each with the offset at which it ends.
    chunks: Vec<(Chunk, usize)>,
    /// The buffer's length.
    bytes: usize,
}

/// Keeps the pages of an earlier length mapped, until the work from before the shrink is complete.
struct PendingShrink(Arc<GrowingRange>, Option<HeldEnd>);

impl Drop for PendingShrink {
    fn drop(&mut self) {
        if !process::is_fork() {
            self.1 = None;
            let _logging = DeferLogging::new();
            lock(&self.0.state).release_unneeded(&self.0.earlier);
        }
    }
}

impl State {
    fn mapped_bytes(&self) -> usize {
        self.chunks.last().map_or(0, |(_, end)| *end)
    }

    fn map_up_to(&mut self, start: usize, bytes: usize) -> Result<()> {
        let page = self.pages.page_bytes();
        let (wanted, step) = (
            bytes.next_multiple_of(page),
            MAX_CHUNK_BYTES.next_multiple_of(page),
        );
        self.pages
            .check_room(wanted.saturating_sub(self.mapped_bytes()))?;
        for from in (self.mapped_bytes()..wanted).step_by(step) {
            let end = wanted.min(from + step);
            self.chunks
                .push((self.pages.create(start + from..start + end)?, end));
        }
        Ok(())
    }

    fn release_unneeded(&mut self, earlier: &Ends) {
        let needed = self.bytes.max(earlier.greatest());
        let before_last = self.chunks.partition_point(|(_, end)| *end < needed);
        self.chunks.truncate(before_last + usize::from(needed != 0));
    }
}

impl GrowingRange {
    /// A range for up to `max_bytes`, with no pages yet, and a block that keeps it. `None` if the
    /// device has no virtual memory.
    pub(in crate::memory) fn new(
        context: &Context,
        max_bytes: usize,
    ) -> Result<Option<(Arc<Self>, Block)>> {
        let Some(mut pages) = context.memory().heap.new_pages(context) else {
            return Ok(None);
        };
        let reserved = max_bytes
            .max(1)
            .checked_next_multiple_of(pages.page_bytes());
        let reserved =
            reserved.ok_or_else(|| error!(OutOfMemory, "there are not so many addresses"))?;
        let start = pages.reserve_exactly(reserved)?.start;
        let range = Arc::new(Self {
            start,
            earlier: Arc::default(),
            state: Mutex::new(State {
                pages,
                chunks: Vec::new(),
                bytes: 0,
            }),
        });
        let place = Place {
            memory: MemHandle(start as u64),
            offset: 0,
        };
        #[allow(unsafe_code)]
        // SAFETY: the release names no handle.
        let block =
            unsafe { Block::adopt(context, place, 0, Release::With(Box::new(range.clone()))) };
        let block = block.count_as_owned();
        block.free_promptly();
        Ok(Some((range, block)))
    }

    /// Maps pages for `bytes`, which is at most the maximum, or lets go of those beyond it after the
    /// work on `block`, which is this range's. After an error the length is as it was.
    pub(in crate::memory) fn resize(self: &Arc<Self>, block: &Block, bytes: usize) -> Result<()> {
        let logging = DeferLogging::new();
        let mut state = lock(&self.state);
        if let Err(error) = state.map_up_to(self.start, bytes) {
            state.release_unneeded(&self.earlier);
            return Err(error);
        }
        let old = std::mem::replace(&mut state.bytes, bytes);
        let held = (bytes < old).then(|| self.earlier.hold(old));
        drop((state, logging));
        block.change_live_bytes(bytes);
        if held.is_some() {
            block
                .history()
                .keep_alive(PendingShrink(self.clone(), held), true);
        }
        Ok(())
    }
}
