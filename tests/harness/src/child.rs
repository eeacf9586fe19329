//! Child processes with a time limit.

use std::io::{self, Read};
use std::process::{Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

/// What a child left behind.
#[derive(Debug)]
pub struct Ended {
    /// `None` if it was killed at the time limit.
    pub status: Option<ExitStatus>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Ended {
    /// Whether it ended by itself with status 0.
    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }
}

/// `limit` times `GPU_SAFE_TEST_SLOWDOWN`, which is set where sanitizers make everything slow.
pub(crate) fn stretched(limit: Duration) -> Duration {
    let factor = std::env::var("GPU_SAFE_TEST_SLOWDOWN").unwrap_or_else(|_| "1".into());
    limit
        * factor
            .parse()
            .expect("GPU_SAFE_TEST_SLOWDOWN is a whole number")
}

/// Runs a command, and kills it at the limit, which `GPU_SAFE_TEST_SLOWDOWN` multiplies.
pub fn run_with_limit(command: &mut Command, limit: Duration) -> io::Result<Ended> {
    fn collect(pipe: Option<impl Read + Send + 'static>) -> thread::JoinHandle<String> {
        thread::spawn(move || {
            let mut bytes = Vec::new();
            let _ = pipe.map(|mut pipe| pipe.read_to_end(&mut bytes));
            String::from_utf8_lossy(&bytes).into_owned()
        })
    }
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let (stdout, stderr) = (collect(child.stdout.take()), collect(child.stderr.take()));
    let (start, limit) = (Instant::now(), stretched(limit));
    let mut status = child.try_wait()?;
    while status.is_none() && start.elapsed() < limit {
        thread::sleep(Duration::from_millis(2));
        status = child.try_wait()?;
    }
    if status.is_none() {
        child.kill()?;
        child.wait()?;
    }
    Ok(Ended {
        status,
        stdout: stdout.join().unwrap_or_default(),
        stderr: stderr.join().unwrap_or_default(),
    })
}
