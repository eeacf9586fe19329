//! A buffer's name, and which commands used its bytes last: what an arrow is labelled with.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use super::queue::is_on;
use super::track::{LatestCommand, Slice};
use crate::sync::lock;

/// An arrow for an older use starts at the last command of that use's epoch.
const MAX_USES: usize = 64;

/// The trace's part of one allocation, which holds one buffer after another.
#[derive(Default)]
pub(crate) struct Usage {
    /// The size of the buffer that it holds now.
    bytes: AtomicUsize,
    /// Whether `state` has ever been changed.
    has_state: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    name: Option<Arc<str>>,
    /// The buffer was made during a trace, and no command has used it.
    is_new: bool,
    uses: VecDeque<PastUse>,
}

struct PastUse {
    stream: u64,
    range: Range<usize>,
    write: bool,
    command: Arc<Slice>,
}

/// The bytes for which a command must wait for another stream.
pub(super) struct Cause {
    stream: u64,
    epoch: u64,
    pub(super) buffer: Option<Arc<str>>,
    buffer_bytes: usize,
    pub(super) range: Range<usize>,
    pub(super) conflict: &'static str,
    pub(super) command: Option<Arc<Slice>>,
}

/// All that one command conflicts with.
#[derive(Default)]
pub(crate) struct Causes(Vec<Cause>);

fn common(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl Usage {
    fn change(&self) -> MutexGuard<'_, State> {
        self.has_state.store(true, Ordering::Relaxed);
        lock(&self.state)
    }

    /// Called when the allocation becomes a buffer of `bytes`.
    #[inline]
    pub(crate) fn begin_buffer(&self, bytes: usize) {
        self.resize(bytes);
        if self.has_state.load(Ordering::Relaxed) || is_on() {
            self.forget_buffer();
        }
    }

    #[cold]
    fn forget_buffer(&self) {
        let mut state = self.change();
        (state.name, state.is_new) = (None, is_on());
    }

    #[inline]
    pub(crate) fn resize(&self, bytes: usize) {
        self.bytes.store(bytes, Ordering::Relaxed);
    }

    pub(crate) fn set_name(&self, name: &str) {
        self.change().name = Some(name.into());
    }

    /// Called when a buffer moves here from `other`.
    pub(crate) fn take_name_of(&self, other: &Self) {
        if [self, other]
            .iter()
            .any(|it| it.has_state.load(Ordering::Relaxed))
        {
            let name = lock(&other.state).name.clone();
            self.change().name = name;
        }
    }

    pub(crate) fn note(&self, stream: u64, range: Range<usize>, write: bool, by: &LatestCommand) {
        let mut state = self.change();
        state.is_new = false;
        // The latest use has already removed all that a repeat of it would, so only its command changes.
        if let Some(latest) = state.uses.back_mut()
            && (latest.stream, &latest.range, latest.write) == (stream, &range, write)
        {
            latest.command = by.0.clone();
            return;
        }
        let is_replaced = |past: &PastUse| {
            common(&past.range, &range) == past.range
                && (write || past.stream == stream && !past.write)
        };
        state.uses.retain(|past| !is_replaced(past));
        if state.uses.len() == MAX_USES {
            state.uses.pop_front();
        }
        state.uses.push_back(PastUse {
            stream,
            range,
            write,
            command: by.0.clone(),
        });
    }

    /// Adds to `causes` why a use of `range` conflicts with `epoch` of another stream.
    #[cold]
    pub(crate) fn explain(
        &self,
        (stream, epoch): (u64, u64),
        range: Range<usize>,
        write: bool,
        causes: &mut Causes,
    ) {
        let (state, buffer_bytes) = (lock(&self.state), self.bytes.load(Ordering::Relaxed));
        let past = state.uses.iter().rfind(|past| {
            past.stream == stream
                && (write || past.write)
                && !common(&past.range, &range).is_empty()
        });
        let range = past.map_or(range.clone(), |past| common(&past.range, &range));
        causes.0.push(Cause {
            stream,
            epoch,
            buffer: state.name.clone(),
            buffer_bytes,
            range: range.start.min(buffer_bytes)..range.end.min(buffer_bytes),
            conflict: match (write, past.map(|past| past.write)) {
                _ if state.is_new => "reuse of a dropped buffer's memory",
                (false, _) => "read after write",
                (true, Some(false)) => "write after read",
                (true, Some(true)) => "write after write",
                (true, None) => "write after an earlier use",
            },
            command: past.map(|past| past.command.clone()),
        });
    }
}

impl Causes {
    /// A stream runs its work in order, so the conflict with its latest command decides the wait.
    pub(super) fn take_latest_of(&mut self, stream: u64) -> Option<Cause> {
        let of_stream = self.0.extract_if(.., |cause| cause.stream == stream);
        of_stream.max_by_key(|cause| (cause.epoch, cause.command.as_ref().map(|it| it.number)))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.buffer {
            Some(name) => write!(f, "{name}[{:?}]", self.range),
            None => write!(f, "buffer of {} bytes[{:?}]", self.buffer_bytes, self.range),
        }
    }
}
