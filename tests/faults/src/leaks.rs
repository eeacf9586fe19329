//! Tells LeakSanitizer, where it is linked in, of the cases in which a leak is the right outcome.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

static EXCUSED: AtomicBool = AtomicBool::new(false);

/// Turns the search for leaks off for this process.
#[inline(never)]
pub(crate) fn excuse() {
    EXCUSED.store(true, Ordering::Relaxed);
}

// SAFETY: the sanitizer leaves this name, with this type, for the program to define.
#[unsafe(no_mangle)]
extern "C" fn __lsan_is_turned_off() -> c_int {
    EXCUSED.load(Ordering::Relaxed).into()
}
