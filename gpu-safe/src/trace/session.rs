//! Starting and stopping the process's one trace: by a call, by the environment, and at exit.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use super::json::TraceFile;
use super::writer::{IS_OWN_THREAD, Writer};
use super::{Summary, exit_order, queue};
use crate::error::{Result, ensure, error, log_failure};
use crate::logging::DeferLogging;
use crate::panic::contain;
use crate::process;
use crate::sync::lock;

/// How long the end of a trace waits for commands that are still running.
const TIME_LIMIT: Duration = Duration::from_secs(5);
/// How long the writer's thread sleeps between rounds. Each slows the program's launches.
const WRITE_INTERVAL: Duration = Duration::from_millis(20);
/// How often the end of a trace checks whether what it waits for is done.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

static SESSION: Mutex<Option<Session>> = Mutex::new(None);
/// The exit hook has begun, so nothing would end a new trace's file.
static IS_EXITING: AtomicBool = AtomicBool::new(false);

struct Session {
    writer: Writer,
    owner: Owner,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Running,
    /// The program is exiting, and waits for the writer's thread to [drain](Session::drain) it.
    Exiting,
    Drained,
}

impl Session {
    /// Stops taking records, writes the last commands and releases their events. No call of a driver
    /// is needed afterwards.
    fn drain(&mut self) {
        let (writer, began) = (&mut self.writer, Instant::now());
        queue::set_running(0);
        writer.advance();
        writer.flush_streams();
        while writer.has_unfinished() && began.elapsed() < TIME_LIMIT {
            std::thread::sleep(POLL_INTERVAL);
            writer.advance();
        }
        writer.give_up(|_| true);
        self.stage = Stage::Drained;
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Caller,
    Environment { prints_summary: bool },
}

/// A running trace of every context and thread of the process. There is one at a time.
///
/// Dropping it stops it, and so does the end of the program. A child that the process forks is not
/// traced. The [module's page](super) has an example.
#[derive(Debug)]
#[must_use = "dropping a trace stops it"]
pub struct Trace(u64);

impl Trace {
    /// Starts to write a trace to the file at `path`, which it replaces. A trace that
    /// `GPU_SAFE_TRACE` has started ends here.
    ///
    /// On OpenCL, the commands of a stream that was made before this call have times only if it has
    /// [`profiling`](crate::StreamOptions::profiling).
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io) if the file can't be made;
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if another `Trace` is running, or the
    /// program is exiting.
    pub fn start(path: impl AsRef<Path>) -> Result<Self> {
        start_from_environment();
        start(Some(path.as_ref()), Owner::Caller).map(Self)
    }

    /// As [`start`](Self::start), for the [`Summary`] alone.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if another `Trace` is running, or the
    /// program is exiting.
    pub fn start_without_file() -> Result<Self> {
        start_from_environment();
        start(None, Owner::Caller).map(Self)
    }

    /// Ends the trace and its file. It waits up to 5 seconds for the commands that are still
    /// running, and shows any that take longer without their times.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io) if some of the file could not be written.
    pub fn stop(self) -> Result<Summary> {
        ensure_not_fork()?;
        stop(self.0)
            .unwrap_or_else(|| Err(error!(InvalidInput, "the trace ended with the program")))
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        // The file has logged its own failure.
        drop(stop(self.0));
    }
}

fn ensure_not_fork() -> Result<()> {
    process::ensure_not_fork()?;
    ensure!(
        !queue::is_fork(),
        Forked,
        "this process is a fork of one that had started a trace, so it can't be traced: fork \
         before the first trace starts"
    );
    Ok(())
}

/// Runs `change` on the session. The logger may use the library, so it is called only afterwards.
fn with_session<R>(change: impl FnOnce(&mut Option<Session>) -> R) -> R {
    let _logging = DeferLogging::new();
    change(&mut lock(&SESSION))
}

fn start(path: Option<&Path>, owner: Owner) -> Result<u64> {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    queue::watch_for_forks();
    ensure_not_fork()?;
    with_session(|session| {
        ensure!(
            !IS_EXITING.load(Ordering::Relaxed),
            InvalidInput,
            "a trace can't start while the program exits"
        );
        ensure!(
            session.as_ref().is_none_or(|it| it.owner != Owner::Caller),
            InvalidInput,
            "a trace is running already: stop that one first"
        );
        // This comes first, since the new file may be the same one.
        drop(end(session));
        let file = path.map(TraceFile::create).transpose()?;
        let trace = NEXT.fetch_add(1, Ordering::Relaxed);
        std::thread::Builder::new()
            .name("gpu-safe-trace".into())
            .spawn(move || write_until_stopped(trace))
            .map_err(|cause| error!(OutOfMemory, "could not start a thread: {cause}"))?;
        let writer = Writer::new(trace, file.unwrap_or_default());
        *session = Some(Session {
            writer,
            owner,
            stage: Stage::Running,
        });
        queue::set_running(trace);
        exit_order::register();
        exit_order::watch_this_thread();
        Ok(trace)
    })
}

fn write_until_stopped(trace: u64) {
    IS_OWN_THREAD.set(true);
    let advance = |session: &mut Option<Session>| {
        let session = session.as_mut().filter(|it| it.writer.trace() == trace)?;
        if session.stage == Stage::Exiting {
            session.drain();
        }
        session.writer.advance();
        Some(())
    };
    while with_session(advance).is_some() {
        std::thread::sleep(WRITE_INTERVAL);
    }
}

/// `None` if that trace is not the one that is running.
fn stop(trace: u64) -> Option<Result<Summary>> {
    if queue::is_fork() {
        return None;
    }
    with_session(|session| {
        session.as_ref().filter(|it| it.writer.trace() == trace)?;
        end(session)
    })
}

fn end(session: &mut Option<Session>) -> Option<Result<Summary>> {
    session.as_mut()?.drain();
    let Session { writer, owner, .. } = session.take()?;
    let (summary, written) = writer.finish();
    if let Owner::Environment {
        prints_summary: true,
    } = owner
    {
        // There is nowhere to report that standard error is closed.
        let _ = writeln!(std::io::stderr(), "{summary}");
    }
    Some(written.map(|()| summary))
}

pub(super) extern "C" fn on_exit() {
    if !queue::is_fork() {
        IS_EXITING.store(true, Ordering::Relaxed);
        contain(|| {
            drain_on_the_writers_thread();
            drop(with_session(end));
        });
    }
}

/// The exiting thread must not call a driver: its thread-locals are destroyed by now, and Oclgrind
/// writes to its own in every call.
fn drain_on_the_writers_thread() {
    /// A second in all. That thread may never come, for instance if its logger called `exit`.
    const MAX_POLLS: usize = 500;
    let is_waiting = |session: &mut Option<Session>| {
        let undrained = session.as_mut().filter(|it| it.stage != Stage::Drained);
        undrained.map(|it| it.stage = Stage::Exiting).is_some()
    };
    for _ in (0..MAX_POLLS).take_while(|_| with_session(is_waiting)) {
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Starts the trace that the environment asks for, on the first call.
pub(super) fn start_from_environment() {
    static START: Once = Once::new();
    if START.is_completed() || queue::is_fork() {
        return;
    }
    let _logging = DeferLogging::new();
    START.call_once(|| {
        let setting = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let prints_summary = setting("GPU_SAFE_TRACE_SUMMARY").is_some_and(|value| value != "0");
        let path = setting("GPU_SAFE_TRACE").map(|path| match path.to_str() {
            Some(text) => PathBuf::from(text.replace("%p", &std::process::id().to_string())),
            None => path.into(),
        });
        let owner = Owner::Environment { prints_summary };
        let mut is_started = false;
        if let Some(path) = path {
            let started = start(Some(&path), owner);
            is_started = started.is_ok();
            log_failure("start a trace", started);
        }
        if prints_summary && !is_started {
            log_failure("start a trace", start(None, owner));
        }
    });
}

pub(super) fn forget_context(id: u64) {
    if queue::is_fork() {
        return;
    }
    with_session(|session| {
        if let Some(Session { writer, .. }) = session {
            writer.advance();
            writer.give_up(|context| context == id);
        }
    });
}
