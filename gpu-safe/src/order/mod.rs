//! Who used which bytes last, what is kept alive for work in flight, and what has completed.
//!
//! This module is safe Rust. It reaches a driver only through `DriverStream` and `DriverEvent`, and
//! `tests/loom` model-checks these very files. The order of locks is in [`crate::sync`].
//!
//! # Terms
//!
//! - A [`Timeline`] is one stream's progress. Its work is divided into numbered *epochs*. Recording
//!   an event, synchronising and a blocking transfer close the open epoch, so a run of launches
//!   shares one.
//! - A [`Marker`] is a driver's event and the epoch that it closed.
//! - A [`Use`] says that a command reads or writes a byte range of one allocation. Two uses
//!   *conflict* if they overlap and either writes.
//! - A [`History`] belongs to one allocation. Its *log* has the uses whose work may be unfinished,
//!   each with its stream and epoch. Its *claims* are the uses that are being submitted now, those
//!   that are deferred, and the maps.
//!
//! # The protocol
//!
//! Every command goes through [`Timeline::submit`] with its uses and a [`Mode`]:
//!
//! 1. **Claim** all the uses. A conflict with another command's claim waits, on the host, until
//!    that command has been submitted. A conflict with a map is an error, and nothing has run.
//! 2. **Order.** For each conflicting use of another stream in the logs, make this stream wait, on
//!    the device, for the first marker of that epoch. If there is none yet, record one.
//! 3. **Enqueue** the command, holding the stream's submit lock in shared mode.
//! 4. **Log** the uses in the epoch that is open *after* the enqueue, and release the claims. This
//!    also happens if the enqueue fails or panics, since it may have enqueued something.
//!
//! The claims make the four steps one step against every conflicting command and map, whatever
//! thread it is on. Nothing here relies on Rust's borrows.
//!
//! **Commands that stand for an epoch.** A blocking transfer reports its own completion, and on
//! OpenCL a command can have an event of its own. Neither says anything of work that another thread
//! enqueues later. So such a command closes the epoch just *before* step 3, and step 4 logs it in
//! that closed epoch. Its event becomes that epoch's marker only if no later epoch has been closed
//! meanwhile; if one has, step 4 is as usual.
//!
//! **The shortcut.** Most commands have nothing to wait for. In the modes `Direct` and
//! `PreferExclusive`, `submit` first tries to take the submit lock *exclusively*, which stops the
//! stream's epoch from closing and any other command on it from being enqueued. If no use conflicts
//! with a claim or with unawaited work, or wants an event after it, it logs the uses first and then
//! enqueues. The lock stands in for the claims: a conflicting command on this stream needs the lock
//! to enqueue, and one on another stream finds the log's entry, and needs the lock to close its
//! epoch. A use that the history's latest one already covers is not even logged. If anything is in
//! the way, the command goes through the four steps. The uses that it has logged by then stay, even
//! if it is then refused, which can only add a wait or set `written`.
//!
//! **Whole allocations.** Some drivers don't allow two streams to use different bytes of one
//! allocation if either writes. There, steps 1 and 2 look for other commands' claims and uses as if
//! each of this command's uses covered its whole allocation. What is claimed and logged stays exact,
//! and so does a conflict with a map, deferred work or a loan whose closure is still running.
//!
//! **Deferred work.** While `Graph::run` records, a [`Deferral`] claims the bytes that its commands
//! will use. Step 1 refuses a command that conflicts with such a claim, unless it is the deferred
//! work itself.
//!
//! **Maps on the host.** A map of unified memory takes step 1 alone, and then the host waits for the
//! conflicting uses in the log, of any stream.
//!
//! **Forgetting.** When an epoch is seen to be complete, the markers that its stream waited for are
//! queried, so completion spreads to streams that nobody asks about. A log drops finished uses as
//! it meets them.
//!
//! # What the protocol guarantees
//!
//! - If a use is logged in epoch *e*, then *e* is never taken to be complete before its command is,
//!   and a stream that waits for *e* runs after that command.
//! - A logged use is ordered after every earlier use that it conflicts with. So a write replaces
//!   what it overlaps in the log.
//! - A value is kept until the epoch that it was given with is known to be complete, or else
//!   leaked.
//!
//! # Shared fields
//!
//! | Field | Written by | Read by | Why that is enough |
//! |---|---|---|---|
//! | `History::state`: log, claims, eager events | steps 1 and 4, and the shortcut, under its mutex | the same; allocation and release | A use is checked and claimed, or checked and logged, in one critical section. |
//! | `History::claim_released` | step 4 notifies, under `state` | step 1 sleeps on it | `State::sleepers` is changed under the same mutex, so no wake-up is lost. |
//! | `History::last_use` | whoever logs or claims, under `state` | the shortcut, with no mutex | A sequence lock, so a reader sees one whole value. It is never set to a use that conflicts with a claim. A stale one is harmless: it names this stream's open epoch, so whoever replaced it must get the submit lock, which the reader holds, before enqueueing a conflicting command. |
//! | `History::map_count` | under `state`, `Release` | anyone, `Acquire` | Only an early refusal and the cache read it. The check that counts is step 1's. |
//! | `History::was_deferred` | under `state`, `Relaxed` | anyone, `Relaxed` | Only an early refusal reads it. |
//! | `History::written` | whoever logs a write, and graphs, `Relaxed` | graphs, `Relaxed` | It detects a misuse of a graph's temporary. No order of work depends on it. |
//! | `History::sole_user` | whoever logs a use, under `state`, `Relaxed` | the allocator, `Relaxed`, when it alone has the block | It only picks which cache a block goes to. The block keeps its log either way. |
//! | `Timeline::submit_lock` | anyone: taken `Acquire`, released `Release` | the same | Each exclusive holder sees all that earlier holders did, their epochs and claims included, and the reverse. |
//! | `Timeline::open_epoch` | `close_epoch`, with the submit lock shared, `SeqCst` | the shortcut, with it exclusive; step 4, `SeqCst` | It is raised *before* the driver records or waits, and step 4 reads it *after* the enqueue. So a command that reads *e* was enqueued before *e*'s marker. One that stands for an epoch closes it itself. |
//! | `Timeline::completed` | `advance`, `fetch_max` with `AcqRel`, after the driver has reported completion | anyone, `Acquire` | It only rises, so a stale value costs a needless wait. A reader that sees *e* also sees what the driver made visible to the thread that waited. |
//! | `Timeline::markers` | under its mutex | the same | A recorded marker's epoch is closed and listed in one critical section, and a command's own is listed only if it is still the last closed. So the list is sorted. The stream's handle is in there too, so it can't be destroyed during a record. |
//! | `Timeline::kept` | `keep` and `advance`, under its mutex | the same | `advance` raises `completed` and then locks; `keep` locks and then reads `completed`. So one of them drops the value. |
//! | `Timeline::waits` | after the wait is enqueued, and `advance`, under its mutex | steps 1 and 2, and the shortcut | An entry exists only once its wait is in the stream. A missing one costs a second wait. |
//! | `Timeline::watchers` | `watch` and the waiting thread, under its mutex | the same | The thread ends, and a watcher is added, only in step with `has_thread`. |
//! | `Timelines::state` | opening and dropping streams, and reaping, under its mutex | the same | It only lists timelines, which are cloned out before they are used. |
//! | `ReleaseCount` | raised under the lock that the memory is taken under; lowered `Release` | a trim, `Acquire`, after it has taken that lock | The trim finds the memory in its list, or finds the count raised. |
//! | `WaiterCount::count` | waiting threads, under its mutex | a borrowed context's drop, the same | The condition variable is notified after every decrease. |

mod claims;
mod command;
mod deferral;
mod eager_events;
mod history;
mod host_map;
mod keep_alive;
mod last_use;
mod markers;
mod release_count;
mod submit;
mod submit_lock;
mod timeline;
mod timelines;
mod use_index;
mod use_log;
mod waiter_count;
mod waits;
mod watch;

pub(crate) use deferral::Deferral;
pub(crate) use history::{History, Use};
pub(crate) use markers::Marker;
pub(crate) use submit::{Enqueue, Mode};
pub(crate) use timeline::{Epoch, Timeline};
pub(crate) use timelines::Timelines;
