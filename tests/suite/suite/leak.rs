//! Leaking on purpose, in a way that LeakSanitizer does not report.

use std::ptr;
use std::sync::Mutex;

/// As `std::mem::forget`, but what the value holds stays reachable from a static.
pub(crate) fn forget<'a, T>(value: T) -> &'a T {
    static FORGOTTEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    let value = Box::leak(Box::new(value));
    FORGOTTEN.lock().unwrap().push(ptr::from_ref(value).addr());
    value
}
