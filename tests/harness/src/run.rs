//! Turning cases and devices into tests.

use std::ffi::OsString;
use std::process::{Command, ExitCode};
use std::sync::LazyLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use gpu_safe::{Api, Context, ContextOptions, Device, DeviceKind, Feature, Stream};
use libtest_mimic::{Arguments, Completion, Failed, Trial};

use crate::child::stretched;
use crate::{Outcome, Stop, run_with_limit, skip};

const LIMIT: Duration = Duration::from_secs(150);
/// Names the device and the case that a child process is to run.
const CHILD: &str = "GPU_SAFE_TEST_CHILD";
const SKIPPED: &str = "skipped: ";

/// One test function.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// Its module's path.
    pub module: &'static str,
    /// Its name.
    pub name: &'static str,
    /// The function.
    pub run: fn(&Rig) -> Outcome,
    /// Whether it gets a process of its own.
    pub isolated: bool,
}

/// What a case is given: a fresh context on its device, and a stream.
#[derive(Debug)]
pub struct Rig {
    /// The device under test.
    pub device: Device,
    /// A context that no other case has used.
    pub context: Context,
    /// A stream of that context.
    pub stream: Stream,
}

impl Rig {
    /// Another context on the same device.
    pub fn with(&self, options: ContextOptions) -> Outcome<Self> {
        Self::open(&self.device, options)
    }

    fn open(device: &Device, options: ContextOptions) -> Outcome<Self> {
        let context = Context::with_options(device, options)?;
        Ok(Self {
            device: device.clone(),
            stream: context.stream()?,
            context,
        })
    }

    /// Skips the case unless the device has this driver.
    pub fn needs_api(&self, api: Api) -> Outcome {
        skip(self.device.api() != api, &format!("needs {api}"))
    }

    /// Skips the case unless the device has this feature.
    pub fn needs(&self, feature: Feature) -> Outcome {
        skip(
            !self.device.supports(feature),
            &format!("needs Feature::{feature:?}"),
        )
    }

    /// Skips the case unless the device is a GPU.
    pub fn needs_gpu(&self) -> Outcome {
        skip(self.device.kind() != DeviceKind::Gpu, "needs a GPU")
    }
}

/// Whether the suite runs under a memory checker, which is slow, runs one kernel at a time and
/// reports deliberate faults.
pub fn under_checker() -> bool {
    std::env::var_os("GPU_SAFE_TEST_CHECKER").is_some_and(|value| !value.is_empty())
}

/// `usual`, or `small` under a memory checker, which may simulate each thread of each kernel.
pub fn scaled<T>(usual: T, small: T) -> T {
    if under_checker() { small } else { usual }
}

/// The Khronos loader cuts `OCL_ICD_FILENAMES` short in the process's own environment when it reads
/// it, and a child would then find fewer platforms. So `main` saves the environment first.
static ENVIRONMENT: LazyLock<Vec<(OsString, OsString)>> =
    LazyLock::new(|| std::env::vars_os().collect());

/// A command that starts the test program again, in the environment that it was started in.
pub fn this_program() -> std::io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.envs(ENVIRONMENT.iter().cloned());
    Ok(command)
}

fn selector(device: &Device) -> String {
    format!("{}:{}", device.api(), device.ordinal()).to_lowercase()
}

impl Case {
    fn path(&self) -> String {
        format!(
            "{}::{}",
            self.module.rsplit("::").next().unwrap_or_default(),
            self.name
        )
    }

    fn run_here(&self, device: &Device) -> Outcome {
        let (_running, ended) = mpsc::channel::<()>();
        let (name, limit) = (self.name, stretched(LIMIT));
        std::thread::spawn(move || {
            if ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                eprintln!("\n{name} did not end within {limit:?}");
                std::process::abort();
            }
        });
        (self.run)(&Rig::open(device, ContextOptions::new())?)
    }

    fn run_in_child(&self, device: &Device) -> Outcome {
        let mut command = this_program()?;
        let ended = run_with_limit(
            command.env(CHILD, format!("{} {}", selector(device), self.path())),
            LIMIT,
        )?;
        // rusticl 22 prints warnings of its compiler's own.
        let is_quiet = (ended.stderr.lines()).all(|line| line.starts_with("MESA: warning: "));
        match ended
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix(SKIPPED))
        {
            _ if !ended.succeeded() || !is_quiet => Err(Stop::Fail(format!(
                "{:?}\n{}{}",
                ended.status, ended.stdout, ended.stderr
            ))),
            Some(reason) => skip(true, reason),
            None => Ok(()),
        }
    }
}

fn child(cases: &[Case], request: &str) -> ExitCode {
    let (selector, path) = request.split_once(' ').expect("a device and a case");
    let case = cases
        .iter()
        .find(|case| case.path() == path)
        .expect("a known case");
    match case.run_here(&Device::find(selector).expect("the parent's device")) {
        Ok(()) => {}
        Err(Stop::Skip(reason)) => println!("{SKIPPED}{reason}"),
        Err(Stop::Fail(why)) => panic!("{why}"),
    }
    ExitCode::SUCCESS
}

fn required_devices_are_present() -> Result<(), Failed> {
    let required = std::env::var("GPU_SAFE_TEST_REQUIRE").unwrap_or_default();
    // The empty name stands for any device, so there must always be one.
    required
        .split(',')
        .try_for_each(|selector| Device::find(selector).map(drop).map_err(Failed::from))
}

/// Runs every case on every device, one at a time: held streams and a device's memory are shared.
pub fn main(groups: &[&[Case]]) -> ExitCode {
    LazyLock::force(&ENVIRONMENT);
    let cases = groups.concat();
    if let Ok(request) = std::env::var(CHILD) {
        return child(&cases, &request);
    }
    let mut trials = vec![Trial::test(
        "required_devices_are_present",
        required_devices_are_present,
    )];
    for device in Device::all() {
        trials.extend(cases.iter().map(|&case| {
            let device = device.clone();
            Trial::ignorable_test(
                format!("{}::{}", selector(&device), case.path()),
                move || match if case.isolated {
                    case.run_in_child(&device)
                } else {
                    case.run_here(&device)
                } {
                    Ok(()) => Ok(Completion::Completed),
                    Err(Stop::Skip(reason)) => Ok(Completion::ignored_with(reason)),
                    Err(Stop::Fail(why)) => Err(why.into()),
                },
            )
        }));
    }
    libtest_mimic::run(
        &Arguments {
            test_threads: Some(1),
            ..Arguments::from_args()
        },
        trials,
    )
    .exit_code()
}
