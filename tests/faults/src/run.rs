//! Turning cases and setups into tests.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::time::Duration;

use gpu_safe::Api;
use gpu_test::{Outcome, Stop, run_with_limit, skip};
use libtest_mimic::{Arguments, Completion, Trial};

use crate::fake::variable;
use crate::libraries::Libraries;
use crate::{Fake, Lab, Setup, eventually, take_warnings, warnings};

/// For a hang. The longest sweep takes two minutes under ThreadSanitizer.
const LIMIT: Duration = Duration::from_secs(300);
/// Names the test that a child process is to run.
const CHILD: &str = "GPU_FAULTS_CHILD";
const SKIPPED: &str = "skipped: ";

/// One test function, as [`cases`](crate::cases) lists it.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// Its module's path.
    pub module: &'static str,
    /// Its name.
    pub name: &'static str,
    /// The function.
    pub run: fn(&Lab) -> Outcome,
    /// It is a test on each of these.
    pub setups: &'static [Setup],
}

struct Test {
    name: String,
    run: fn(&Lab) -> Outcome,
    setup: Setup,
}

/// Runs a child, which must end with status 0 and print nothing to standard error.
pub(crate) fn child(command: &mut Command) -> Outcome {
    let ended = run_with_limit(command, LIMIT)?;
    if !ended.succeeded() || !ended.stderr.is_empty() {
        let status = ended
            .status
            .map_or("killed at the time limit".to_owned(), |status| {
                status.to_string()
            });
        return Err(Stop::Fail(format!(
            "{status}\n{}{}",
            ended.stdout, ended.stderr
        )));
    }
    ended
        .stdout
        .lines()
        .find_map(|line| line.strip_prefix(SKIPPED))
        .map_or(Ok(()), |reason| skip(true, reason))
}

impl Test {
    /// Each library's variable is set, so that no real driver is ever found.
    fn run_in_child(&self, libraries: &Libraries, folder: &Path) -> Outcome {
        skip(
            cfg!(not(target_os = "linux")),
            "the fakes are written for Linux",
        )?;
        let (
            Setup {
                cuda,
                opencl,
                nvrtc,
                ..
            },
            absent,
        ) = (self.setup, || folder.join("absent.so"));
        let nvrtc = nvrtc.then(build_support::vendor::nvrtc_library).transpose();
        let nvrtc = nvrtc.map_err(|error| Stop::Fail(format!("could not fetch NVRTC: {error}")))?;
        for pin in self.setup.pins {
            build_support::vendor::fetch(&pin.replace("ARCH", std::env::consts::ARCH))
                .map_err(|error| Stop::Fail(error.to_string()))?;
        }
        let mut command = Command::new(std::env::current_exe()?);
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("GPU_SAFE_"))
        {
            command.env_remove(name);
        }
        command
            .env(CHILD, &self.name)
            .env(
                variable(Api::Cuda),
                cuda.map_or_else(absent, |(version, _)| libraries.cuda(version)),
            )
            .env(
                variable(Api::OpenCl),
                opencl.map_or_else(absent, |_| libraries.opencl()),
            )
            // The fake NCCL is part of the fake driver.
            .env(
                "GPU_SYS_NCCL",
                cuda.map_or_else(absent, |(version, _)| libraries.cuda(version)),
            )
            .env("GPU_SYS_NVRTC", nvrtc.unwrap_or_else(absent))
            .env("GPU_SAFE_QUIRKS", self.setup.quirks)
            .env("FAKE_CUDA_DEVICES", cuda.unwrap_or_default().1)
            .env("FAKE_OPENCL_DEVICES", opencl.unwrap_or_default())
            .env(
                "GPU_SAFE_COMPILE_CACHE",
                folder.join(self.name.replace("::", "-")),
            );
        child(&mut command)
    }

    fn run_here(&self) {
        warnings::start_keeping();
        // From here on it hears of freed memory. A second driver is left for the library to load.
        self.setup.apis().next().map(Fake::of);
        let outcome = (self.run)(&Lab(self.setup));
        let fakes: Vec<_> = self.setup.apis().map(Fake::of).collect();
        let complaints = || {
            fakes
                .iter()
                .flat_map(|fake| fake.take_complaints())
                .collect::<Vec<_>>()
        };
        match outcome {
            Ok(()) => {}
            Err(Stop::Skip(reason)) => return println!("{SKIPPED}{reason}"),
            Err(Stop::Fail(why)) => panic!("{why}\ncomplaints: {:#?}", complaints()),
        }
        for fake in &fakes {
            assert!(
                eventually(|| fake.alive().is_empty()),
                "leaked: {:?}",
                fake.alive()
            );
        }
        assert_eq!(complaints(), [""; 0], "the driver has complaints");
        assert_eq!(take_warnings(), [""; 0], "warnings were logged");
    }
}

/// Runs every case on each of its setups. The fakes and the compile caches go under `scratch`.
pub fn main(scratch: &str, groups: &[&[Case]]) -> ExitCode {
    let mut tests = groups.iter().copied().flatten().flat_map(|case| {
        let module = case.module.rsplit("::").next().unwrap_or_default();
        let name = move |setup: &Setup| format!("{}::{module}::{}", setup.name, case.name);
        case.setups.iter().map(move |setup| Test {
            name: name(setup),
            run: case.run,
            setup: *setup,
        })
    });
    if let Ok(name) = std::env::var(CHILD) {
        tests
            .find(|test| test.name == name)
            .expect("a known test")
            .run_here();
        return ExitCode::SUCCESS;
    }
    let folder = PathBuf::from(scratch).join(format!("faults-{}", std::process::id()));
    let libraries = Arc::new(Libraries::new(folder.clone()));
    let trial = |test: Test| {
        let (libraries, folder) = (libraries.clone(), folder.clone());
        Trial::ignorable_test(test.name.clone(), move || {
            match test.run_in_child(&libraries, &folder) {
                Ok(()) => Ok(Completion::Completed),
                Err(Stop::Skip(reason)) => Ok(Completion::ignored_with(reason)),
                Err(Stop::Fail(why)) => Err(why.into()),
            }
        })
    };
    let conclusion = libtest_mimic::run(&Arguments::from_args(), tests.map(trial).collect());
    let _ = std::fs::remove_dir_all(&folder);
    conclusion.exit_code()
}
