//! The tests of gpu-safe that only a fake driver can do.

mod nvrtc;
mod versions;

fn main() -> std::process::ExitCode {
    gpu_faults::main(env!("CARGO_TARGET_TMPDIR"), &[nvrtc::CASES, versions::CASES])
}
