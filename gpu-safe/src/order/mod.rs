//! Who used which memory last, what is kept alive for work in flight, and what has completed.
//!
//! A stream's work is cut into *epochs*. Recording an event or synchronising closes the open
//! epoch, and nothing else does, so a run of launches on one stream all share one and costs no
//! bookkeeping after the first. Each allocation's [`History`] notes, for each stream, the epochs
//! in which its byte ranges were last written and read. A conflicting use on another stream waits,
//! on the device, for the first event that closed that epoch.
//!
//! All of this leans on Rust's borrows: two conflicting uses are never being *submitted* at once.

mod history;
mod marker;
mod recent;
mod spans;
mod submit;
mod timeline;
mod timelines;
mod turn;
mod visitors;
mod watch;

pub(crate) use history::{History, Use};
pub(crate) use marker::Marker;
pub(crate) use timeline::{Epoch, Timeline};
pub(crate) use timelines::Timelines;
