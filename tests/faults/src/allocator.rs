//! Tells the fakes of all host memory that is freed, so that they notice if a copy still refers to it.

use std::alloc::{GlobalAlloc, Layout, System};

use crate::Fake;

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

// SAFETY: the system's allocator does the work. The fakes allocate only with `malloc`, and run no
// Rust code while they hold their lock.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout is the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout is the caller's.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        Fake::loaded().for_each(|fake| fake.note_freed(start, layout.size()));
        // SAFETY: `System` gave this memory, with this layout.
        unsafe { System.dealloc(start, layout) }
    }
}
