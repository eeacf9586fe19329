//! The synchronisation types that `order` is written against, and the order of the library's locks.
//!
//! `tests/loom` compiles `order` with loom's types in the place of these, so `order` must not
//! take them from `std` itself.
//!
//! # The order of locks
//!
//! A thread that holds one of these may take only those with a higher number. Two locks of one row
//! are never held together.
//!
//! | | Lock | May be held while |
//! |---|---|---|
//! | 1 | a graph's `Recording`; a DLPack export's state; the cells that load the built-in kernels and build a module's variants | allocating; submitting; compiling |
//! | 2 | a command's claims on byte ranges | waiting for the device, and running a loan's closure |
//! | 3 | `Timeline::markers` | recording or querying an event, which a full stream can block; after an error, waiting for the stream |
//! | 4 | `Timeline::submit_lock`, exclusively | enqueueing one command that does not wait for the device; waiting a bounded time for room in a trace |
//! | 5 | `Heap::state`; `GrowingRange::state`; `Scope::state`; a module's kernels | mapping virtual memory; finishing a read; releasing a kernel |
//! | 6 | a stream's cache of blocks; a read's bounce buffer; lists of `on_release` callbacks | copying on the host |
//! | 7 | `History::state` | no driver call |
//! | 8 | `Timeline::watchers` | starting a thread |
//! | 9 | every other mutex and `OnceCell`: `Timeline::{waits, kept}`, `Timelines::state`, the pools of host memory, events and threads, the module registries, the abort flag, a CUDA context's peers | nothing else is locked |
//!
//! These are outside the table:
//!
//! - The OpenCL back end's own locks come after row 4, in this order: `GridOrder`, `InFlight`,
//!   `SoleCaller`, a kernel's arguments. It calls nothing of `order` with one held.
//! - `submit_lock` in *shared* mode may be taken at rows 1 to 3, any number of times, and anything
//!   may be taken while it is held. It waits only for an exclusive holder, and nobody waits to
//!   become one.
//! - A command takes all its claims or none, and holds none while it waits for one.
//! - A loan's closure is the user's, and may take anything while the loan holds its claims. So a
//!   command inside a loan is refused rather than left to wait for another loan, and nothing of row
//!   1 waits for a loan's memory.
//! - An NCCL communicator's lock is taken inside its command (row 2), and only row 9 is taken under
//!   it.
//! - The trace's locks may be taken under any row. Under them it calls only the driver, about
//!   events. Its session's lock, which comes before its others, is taken with no row held.
//! - A bounced read's lock is held while its bytes arrive, with no lock of the table but a scope's
//!   list, and that only once they all have. No destructor takes it.
//!
//! A value that a timeline keeps alive may take any lock from row 3 on when it is dropped. So
//! whatever can drop one (`Timeline::{keep, reap, poll, query, wait, synchronize, mark}`,
//! `History::keep_alive`, and dropping a block) is called with no lock of rows 3 to 9 held. The
//! user's logger may use a stream, so under rows 3 and 4 and `Heap::state`, messages are [held
//! back](crate::logging::DeferLogging).

use std::sync::PoisonError;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering, fence};
pub(crate) use std::sync::{Condvar, Mutex, MutexGuard};
pub(crate) use std::thread_local;

/// Some microseconds, which is about as long as a launch takes.
const MAX_SPINS: usize = 256;

/// Locks a mutex whose data is valid at every point where a panic could unwind.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Sleeps on `condvar`, ignoring poison as [`lock`] does.
pub(crate) fn wait<'a, T>(condvar: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    condvar.wait(guard).unwrap_or_else(PoisonError::into_inner)
}

/// Spins briefly, to spare the caller a sleep. False if `is_done` did not become true.
pub(crate) fn spin_until(is_done: impl Fn() -> bool) -> bool {
    (0..MAX_SPINS).any(|_| {
        std::hint::spin_loop();
        is_done()
    })
}
