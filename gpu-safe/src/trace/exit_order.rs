//! Keeping the trace's exit hook ahead of the drivers' own.
//!
//! Hooks run from the newest to the oldest, and ours runs the work that is left. A driver registers
//! the destructor of a static object when it first uses it: on loading, or as late as a kernel's
//! first run. So ours is registered again at the moments below. Its first run does all the work.

use std::sync::atomic::{AtomicU64, Ordering};

use super::{queue, session};
use crate::process;

/// Each takes a few words for good.
const MAX_HOOKS: u64 = 1024;

/// Called when a trace starts and when a driver has opened a device.
pub(super) fn register() {
    static HOOKS: AtomicU64 = AtomicU64::new(0);
    if HOOKS.fetch_add(1, Ordering::Relaxed) < MAX_HOOKS {
        process::at_exit(session::on_exit);
    }
}

/// Registers the hook when this thread ends. `exit` destroys its caller's thread-locals before it
/// runs any hook.
pub(super) fn watch_this_thread() {
    struct RegisterAgain;
    impl Drop for RegisterAgain {
        fn drop(&mut self) {
            if queue::is_on() {
                register();
            }
        }
    }
    thread_local!(static GUARD: RegisterAgain = const { RegisterAgain });
    let _ = GUARD.try_with(|_| {});
}

/// Registers the hook ever more seldom while commands run, since any thread may call `exit`.
pub(super) fn after_commands_have_run() {
    static CALLS: AtomicU64 = AtomicU64::new(1);
    if CALLS.fetch_add(1, Ordering::Relaxed).is_power_of_two() {
        register();
    }
}
