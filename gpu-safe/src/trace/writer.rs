//! Turning records into the file and the summary, as the devices complete their commands.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::arguments::{self, Times};
use super::clock::Clock;
use super::exit_order;
use super::json::{HOST, TraceFile, TrackId};
use super::progress::Progress;
use super::queue::{self, Record};
use super::summary::{Summary, Totals};
use super::timing::Timing;
use super::track::{Command, Process, Slice};
use crate::backend::EventKind;
use crate::error::Result;
use crate::logging;
use crate::sync::lock;

/// The least length of a slice, and the least gap between two of one track, in nanoseconds. A
/// viewer drops slices that overlap, and binds an arrow to the slice that holds its time.
const MIN_STEP: i64 = 2;

thread_local! {
    /// Whether the trace started this thread. `thread::current` can't tell, since it panics once a
    /// thread's locals are destroyed, which on macOS is before the exit hook runs.
    pub(super) static IS_OWN_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Where a command is in a trace.
#[derive(Clone, Copy)]
pub(super) struct Place {
    trace: u64,
    track: TrackId,
    start: i64,
}

/// What the file has of each of a stream's two tracks.
#[derive(Default)]
pub(super) struct Written {
    trace: u64,
    names: [Option<Arc<str>>; 2],
    ends: [i64; 2],
}

struct Arrow {
    name: String,
    from: Arc<Slice>,
    to: Place,
}

pub(super) struct Writer {
    trace: u64,
    began: Instant,
    file: TraceFile,
    /// An empty list to exchange for the queue's.
    spare: Vec<Record>,
    /// By the ids of their contexts.
    clocks: FxHashMap<u64, Clock>,
    /// By the ids of their streams, each in order.
    unfinished: FxHashMap<u64, VecDeque<Command>>,
    /// Those whose first command has no place yet.
    arrows: Vec<Arrow>,
    totals: Totals,
    /// Of a command that has no time.
    has_warned: bool,
}

impl Writer {
    pub(super) fn new(trace: u64, file: TraceFile) -> Self {
        Self {
            trace,
            began: Instant::now(),
            file,
            spare: Vec::new(),
            clocks: FxHashMap::default(),
            unfinished: FxHashMap::default(),
            arrows: Vec::new(),
            totals: Totals::default(),
            has_warned: false,
        }
    }

    pub(super) fn trace(&self) -> u64 {
        self.trace
    }

    fn time(&self, instant: Instant) -> i64 {
        let since = instant.saturating_duration_since(self.began);
        since.as_nanos().try_into().unwrap_or(i64::MAX)
    }

    /// Writes all that is ready.
    pub(super) fn advance(&mut self) {
        let mut records = std::mem::take(&mut self.spare);
        let lost = queue::take(&mut records);
        records.drain(..).for_each(|record| self.accept(record));
        self.spare = records;
        self.note_lost(lost);

        // All are read before any is written, so that each gains from what the others tell of the clock.
        let mut streams = std::mem::take(&mut self.unfinished);
        let mut finished = Vec::new();
        streams.retain(|_, commands| {
            commands.front().inspect(|first| self.prepare_thread(first));
            let progress = Progress::of(commands);
            while let Some(times) = (commands.front()).and_then(|it| self.read_times(it, progress))
            {
                finished.extend(commands.pop_front().map(|mut command| {
                    // Releasing its events now keeps all of a round's driver calls together.
                    command.timing = None;
                    (command, times)
                }));
            }
            !commands.is_empty()
        });
        self.unfinished = streams;
        if !finished.is_empty() {
            exit_order::after_commands_have_run();
        }
        for (command, times) in finished {
            self.write_command(&command, &times);
        }
        self.write_arrows();
        self.file.flush();
    }

    /// Sets up the library's own thread for the drivers that it is about to call.
    fn prepare_thread(&self, command: &Command) {
        if let Some(timing) = &command.timing
            && IS_OWN_THREAD.get()
        {
            timing.end.0.backend().prepare_thread();
        }
    }

    /// Makes sure that all commands so far will run, though the program may never wait for them.
    pub(super) fn flush_streams(&self) {
        for commands in self.unfinished.values() {
            let mut timings = commands.iter().filter_map(|it| it.timing.as_ref());
            // Recording an event flushes its stream.
            if let Some(stream) = timings.find_map(Timing::unflushed_stream) {
                drop(stream.record(EventKind::Trace));
            }
        }
    }

    pub(super) fn has_unfinished(&self) -> bool {
        !self.unfinished.is_empty()
    }

    fn accept(&mut self, record: Record) {
        match record {
            // These began under another trace. The command would shift this one's clock.
            Record::Command(command) if command.enqueued[0] < self.began => {}
            Record::Span { start, .. } if start < self.began => {}
            Record::Command(command) => {
                let Slice {
                    number,
                    description,
                    lane,
                    ..
                } = &*command.slice;
                self.file.slice(
                    (HOST, command.thread),
                    ("enqueue", &description.name),
                    command.enqueued.map(|instant| self.time(instant)),
                    |arguments| arguments.value("command", *number),
                );
                let commands = self.unfinished.entry(lane.ids[0]).or_default();
                commands.push_back(command);
            }
            Record::Span {
                thread,
                category,
                name,
                start,
                end,
            } => {
                let times = [self.time(start), self.time(end)];
                (self.file).slice((HOST, thread), (category, &name), times, |_| {});
            }
            Record::ThreadName(thread, name) => self.file.name_thread((HOST, thread), &name),
            Record::Counter {
                process,
                name,
                bytes,
                at,
            } => {
                self.name(&process);
                self.file.counter(process.id, name, bytes, self.time(at));
            }
        }
    }

    fn note_lost(&mut self, lost: usize) {
        if lost == 0 {
            return;
        }
        if self.totals.lost == 0 {
            let why = "too many commands are unfinished, or the file is written too slowly";
            logging::emit(
                log::Level::Warn,
                format_args!("the trace leaves out some events: {why}"),
            );
        }
        self.totals.lost += lost as u64;
        let now = self.time(Instant::now());
        self.file.note(&format!("{lost} events left out"), now);
    }

    fn name(&mut self, process: &Process) {
        if process.named_in.swap(self.trace, Ordering::Relaxed) != self.trace {
            self.file.name_process(process.id, &process.name);
        }
    }

    fn clock(&mut self, process: &Process) -> &mut Clock {
        self.clocks.entry(process.id).or_default()
    }

    /// `None` while the command is unfinished.
    fn read_times(&mut self, command: &Command, progress: Progress) -> Option<Times> {
        let Some(Timing {
            start,
            end,
            shares_start,
            ..
        }) = &command.timing
        else {
            return Some(Err("the driver gave no event".into()));
        };
        let (enqueued, process) = (self.time(command.enqueued[0]), &command.slice.lane.process);
        let times = match progress.may_read_times(command) {
            Ok(true) => (self.clock(process)).read([start, end], enqueued, *shares_start),
            unready => unready.map(|_| None),
        };
        Some(match times.transpose()? {
            Ok([start, end]) => Ok((start, end.saturating_sub(start).max(0))),
            Err(error) => Err(error.to_string()),
        })
    }

    fn write_command(&mut self, command: &Command, times: &Times) {
        let (slice, enqueued) = (&*command.slice, self.time(command.enqueued[0]));
        let (description, length) = (&slice.description, times.as_ref().ok().map(|it| it.1));
        if let Err(reason) = times
            && !std::mem::replace(&mut self.has_warned, true)
        {
            logging::emit(
                log::Level::Warn,
                format_args!("the trace has no time for `{}`: {reason}", description.name),
            );
        }
        self.name(&slice.lane.process);
        let clock = self.clock(&slice.lane.process);
        let start = times.as_ref().map_or(enqueued, |it| clock.to_host(it.0));
        let (place, end) = self.place(command, start, length.unwrap_or(0));
        for wait in &command.waits {
            self.arrows.extend(wait.from.clone().map(|from| Arrow {
                name: wait.label(),
                from,
                to: place,
            }));
        }
        let names = (description.category.name(), &*description.name);
        (self.file).slice(place.track, names, [place.start, end], |object| {
            arguments::add(object, command, times)
        });
        if !command.has_inner_commands {
            self.totals.add(description, length);
        }
    }

    /// Gives a command its place, after all that its track has so far. Also gives its end.
    fn place(&mut self, command: &Command, start: i64, length: i64) -> (Place, i64) {
        let (lane, which) = (&command.slice.lane, usize::from(command.has_inner_commands));
        let (track, mut written) = ((lane.process.id, lane.ids[which]), lock(&lane.written));
        if written.trace != self.trace {
            *written = Written {
                trace: self.trace,
                ..Written::default()
            };
        }
        let name = lock(&lane.name).clone();
        if written.names[which].as_ref() != Some(&name) {
            let suffix = ["", " (groups)"][which];
            self.file.name_thread(track, &format!("{name}{suffix}"));
            written.names[which] = Some(name);
        }
        // Commands of several threads can interleave with each other's events. Then each keeps its end.
        let end = start.saturating_add(length);
        let start = start.max(written.ends[which].saturating_add(MIN_STEP));
        written.ends[which] = end.max(start.saturating_add(MIN_STEP));
        let place = Place {
            trace: self.trace,
            track,
            start,
        };
        let _ = command.slice.place.set(Some(place));
        (place, written.ends[which])
    }

    fn write_arrows(&mut self) {
        self.arrows.retain(|arrow| {
            let Some(from) = arrow.from.place.get() else {
                return true;
            };
            if let Some(from) = from.filter(|from| from.trace == self.trace) {
                let inside = |place: Place| (place.track, place.start + MIN_STEP / 2);
                self.file.arrow(&arrow.name, inside(from), inside(arrow.to));
            }
            false
        });
    }

    /// Writes the unfinished commands of the contexts that `is_chosen` picks by id, with no times,
    /// and releases all their events.
    pub(super) fn give_up(&mut self, is_chosen: impl Fn(u64) -> bool) {
        let is_of_context = |command: &Command| is_chosen(command.slice.lane.process.id);
        let streams = self
            .unfinished
            .extract_if(|_, it| it.iter().any(is_of_context));
        for command in streams.flat_map(|(_, it)| it).collect::<Vec<_>>() {
            self.write_command(&command, &Err("it had not finished".into()));
        }
        self.write_arrows();
        self.clocks.retain(|id, _| !is_chosen(*id));
    }

    /// Called when no command is left. Also tells whether the file is whole.
    pub(super) fn finish(self) -> (Summary, Result<()>) {
        (self.totals.into_summary(), self.file.close())
    }
}
