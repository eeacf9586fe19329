//! Running one case in a process with other surroundings.

use std::process::Command;
use std::time::Duration;

use gpu_test::{Outcome, Rig, run_with_limit, skip, this_program};

const REQUEST: &str = "GPU_SUITE_REQUEST";
/// Before each request, because compute-sanitizer drops a variable that is empty.
const PREFIX: char = ':';

/// A command that runs the case with this path on the rig's device, and gives it `request`.
pub(crate) fn command(rig: &Rig, path: &str, request: &str) -> Outcome<Command> {
    let device = format!("{}:{}", rig.device.api(), rig.device.ordinal()).to_lowercase();
    let mut command = this_program()?;
    command.args(["--exact", &format!("{device}::{path}")]);
    command.env(REQUEST, format!("{PREFIX}{request}"));
    Ok(command)
}

/// Its standard output. It must end with status 0.
pub(crate) fn output_of(command: &mut Command) -> Outcome<String> {
    let ended = run_with_limit(command, Duration::from_secs(120))?;
    assert!(ended.succeeded(), "{ended:?}");
    Ok(ended.stdout)
}

/// In a case that only [`command`] should start: what it was given.
pub(crate) fn request() -> Outcome<String> {
    let request = std::env::var(REQUEST);
    skip(request.is_err(), "other cases start it")?;
    Ok(request?.split_off(PREFIX.len_utf8()))
}
