//! What the trace keeps for each context and stream, and the timing of a stream's commands.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use super::queue::{self, Record, is_on};
use super::timing::{LatestEnd, Timing, between_events, with_own_event};
use super::usage::{Cause, Causes};
use super::{Counter, Description, Work, exit_order, host, session};
use crate::backend::{Attach, DriverStream};
use crate::error::Result;
use crate::sync::lock;

/// Each unfinished command holds events of the driver. Those beyond this many are left out.
const MAX_UNFINISHED: usize = 1 << 17;
/// How many of a stream's epochs an arrow can reach back, if no buffer tells where it starts.
const MAX_EPOCHS: usize = 64;
/// Of a stream that only ever waits.
const MAX_WAITS: usize = 1024;

static UNFINISHED: AtomicUsize = AtomicUsize::new(0);
static NEXT_NUMBER: AtomicU64 = AtomicU64::new(1);

/// A context, which the trace shows as a process.
pub(super) struct Process {
    pub(super) id: u64,
    pub(super) name: String,
    /// The latest value of each [`Counter`].
    counters: [AtomicUsize; 2],
    /// The last trace that has been told them.
    counted_in: AtomicU64,
    /// The last trace whose file has its name.
    pub(super) named_in: AtomicU64,
}

impl Process {
    fn push_counter(self: &Arc<Self>, counter: Counter) {
        queue::push(Record::Counter {
            process: self.clone(),
            name: match counter {
                Counter::Live => "live",
                Counter::Reserved => "reserved",
            },
            bytes: self.counters[counter as usize].load(Ordering::Relaxed),
            at: Instant::now(),
        });
    }

    /// A counter may never change during a trace, so each trace is told them all once.
    fn push_first_counters(self: &Arc<Self>) {
        let trace = queue::running();
        if self.counted_in.load(Ordering::Relaxed) != trace {
            self.counted_in.store(trace, Ordering::Relaxed);
            self.push_counter(Counter::Live);
            self.push_counter(Counter::Reserved);
        }
    }
}

#[derive(Clone)]
pub(crate) struct ContextTrack(Arc<Process>);

impl ContextTrack {
    /// Called when a driver has opened `device`.
    pub(crate) fn new(device: &dyn std::fmt::Display) -> Self {
        session::start_from_environment();
        exit_order::register();
        Self(Arc::new(Process {
            id: queue::new_id(),
            name: device.to_string(),
            counters: Default::default(),
            counted_in: 0.into(),
            named_in: 0.into(),
        }))
    }

    /// Notes the new value of a counter of memory.
    #[inline]
    pub(crate) fn count(&self, counter: Counter, bytes: usize) {
        self.0.counters[counter as usize].store(bytes, Ordering::Relaxed);
        if is_on() {
            self.0.push_first_counters();
            self.0.push_counter(counter);
        }
    }

    /// Makes the trace release its events of this context, whose work has ended. The owner of a
    /// borrowed context may destroy it next.
    pub(crate) fn close(&self) {
        session::forget_context(self.0.id);
    }
}

/// A stream, which the trace shows as a thread of its context's process.
pub(super) struct Lane {
    /// The second is for work that has other commands of the stream inside it.
    pub(super) ids: [u64; 2],
    pub(super) process: Arc<Process>,
    pub(super) name: Mutex<Arc<str>>,
    /// Only the writer uses it.
    pub(super) written: Mutex<super::writer::Written>,
}

/// A command as others refer to it.
pub(super) struct Slice {
    /// Later commands have higher ones.
    pub(super) number: u64,
    pub(super) description: Description,
    pub(super) lane: Arc<Lane>,
    /// Where the writer has put it. `None` inside if it never will.
    pub(super) place: OnceLock<Option<super::writer::Place>>,
}

/// A command whose times have not been read yet.
pub(super) struct Command {
    pub(super) slice: Arc<Slice>,
    pub(super) timing: Option<Timing>,
    /// When the host began and ended enqueueing it.
    pub(super) enqueued: [Instant; 2],
    pub(super) thread: u64,
    pub(super) range: Option<Arc<str>>,
    pub(super) waits: Vec<Wait>,
    pub(super) has_inner_commands: bool,
}

impl Drop for Command {
    fn drop(&mut self) {
        let _ = self.slice.place.set(None);
        UNFINISHED.fetch_sub(1, Ordering::Relaxed);
    }
}

/// A wait of one stream for another.
pub(super) struct Wait {
    pub(super) other: Arc<str>,
    /// `None` if the user asked for it.
    pub(super) cause: Option<Cause>,
    /// The command that had to end first.
    pub(super) from: Option<Arc<Slice>>,
    /// The last command before the event that is waited for.
    pub(super) until: Option<Arc<Slice>>,
}

/// A timeline's part of the trace. One of no stream has no lane.
#[derive(Default)]
pub(crate) struct Track {
    lane: OnceLock<Arc<Lane>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The trace that the other fields are of.
    trace: u64,
    last: Option<Arc<Slice>>,
    /// `None` if anything may have been enqueued after it.
    latest_end: Option<LatestEnd>,
    /// The submission that `last` is part of has ended.
    is_logged: bool,
    /// The last command of each recent epoch.
    epochs: VecDeque<(u64, Arc<Slice>)>,
    /// Those that hold up the next command.
    waits: Vec<Wait>,
}

impl Track {
    /// `number` is what the stream's `Debug` shows.
    pub(crate) fn open(&self, context: &ContextTrack, number: u64) {
        self.lane.get_or_init(|| {
            Arc::new(Lane {
                ids: [queue::new_id(), queue::new_id()],
                process: context.0.clone(),
                name: Mutex::new(format!("stream {number}").into()),
                written: Mutex::default(),
            })
        });
    }

    pub(crate) fn set_name(&self, name: &str) {
        if let Some(lane) = self.lane.get() {
            *lock(&lane.name) = name.into();
        }
    }

    pub(crate) fn name(&self) -> String {
        self.shared_name().to_string()
    }

    fn shared_name(&self) -> Arc<str> {
        let name = self.lane.get().map(|lane| lock(&lane.name).clone());
        name.unwrap_or_else(|| "another library's event".into())
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        let (mut state, trace) = (lock(&self.state), queue::running());
        if state.trace != trace {
            *state = State {
                trace,
                ..State::default()
            };
        }
        state
    }

    /// Runs `enqueue`, which puts `work` on `stream`, between two readings of the device's clock.
    pub(crate) fn time<R>(
        &self,
        stream: &Arc<DriverStream>,
        work: Work<'_>,
        event: Attach<'_>,
        enqueue: impl FnOnce(Attach<'_>) -> Result<R>,
    ) -> Result<R> {
        let has_room = UNFINISHED.load(Ordering::Relaxed) < MAX_UNFINISHED;
        let Some(lane) = self.lane.get().filter(|_| has_room) else {
            queue::count_lost();
            return enqueue(event);
        };
        lane.process.push_first_counters();
        let (waits, before, latest_end) = {
            let mut state = self.state();
            let waits = std::mem::take(&mut state.waits);
            (
                waits,
                state.last.as_ref().map(|it| it.number),
                state.latest_end.take(),
            )
        };
        let began = Instant::now();
        let (result, timing) = if stream.backend().attaches_events() && work.is_one_command() {
            with_own_event(stream, event, enqueue)
        } else {
            let start = latest_end
                .filter(|_| waits.is_empty())
                .and_then(|end| end.as_start(began));
            between_events(stream, start, || enqueue(event))
        };
        let (enqueued, value) = ([began, Instant::now()], result?);
        let may_have_inner_commands = work.may_have_inner_commands();
        let slice = Arc::new(Slice {
            number: NEXT_NUMBER.fetch_add(1, Ordering::Relaxed),
            description: work.describe(),
            lane: lane.clone(),
            place: OnceLock::new(),
        });
        let previous = {
            let mut state = self.state();
            state.latest_end = timing.as_ref().map(|it| it.as_latest_end(enqueued[1]));
            state.is_logged = false;
            state.last.replace(slice.clone()).map(|it| it.number)
        };
        UNFINISHED.fetch_add(1, Ordering::Relaxed);
        queue::push(Record::Command(Command {
            slice,
            timing,
            enqueued,
            thread: host::this_thread(),
            range: host::innermost_range(),
            waits,
            has_inner_commands: may_have_inner_commands && previous != before,
        }));
        Ok(value)
    }

    /// Notes that the latest command is complete when `epoch` is, and gives that command.
    pub(crate) fn latest_is_in(&self, epoch: u64) -> Option<LatestCommand> {
        let mut state = self.state();
        let last = state.last.clone()?;
        if std::mem::replace(&mut state.is_logged, true) {
            // This submission has no command that the trace shows.
            state.latest_end = None;
        }
        if state.epochs.back().is_some_and(|(of, _)| *of == epoch) {
            state.epochs.pop_back();
        }
        if state.epochs.len() == MAX_EPOCHS {
            state.epochs.pop_front();
        }
        state.epochs.push_back((epoch, last.clone()));
        Some(LatestCommand(last))
    }

    fn last_command_up_to(&self, epoch: u64) -> Option<Arc<Slice>> {
        let state = self.state();
        let found = state.epochs.iter().rfind(|(of, _)| *of <= epoch);
        found.map(|(_, slice)| slice.clone())
    }

    /// Notes that this stream waits for `needed`, an epoch of `other`, through an event that ends
    /// the epoch `awaited`.
    #[cold]
    pub(crate) fn waits_for(
        &self,
        (other, other_id): (&Self, u64),
        needed: u64,
        awaited: u64,
        causes: &mut Causes,
    ) {
        let mut cause = causes.take_latest_of(other_id);
        let from = cause.as_mut().and_then(|cause| cause.command.take());
        let wait = Wait {
            other: other.shared_name(),
            from: from.or_else(|| other.last_command_up_to(needed)),
            until: other.last_command_up_to(awaited),
            cause,
        };
        let waits = &mut self.state().waits;
        match waits.len() {
            MAX_WAITS => queue::count_lost(),
            _ => waits.push(wait),
        }
    }
}

/// The command that a use of memory belongs to.
pub(crate) struct LatestCommand(pub(super) Arc<Slice>);
