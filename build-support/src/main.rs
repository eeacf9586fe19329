//! The command line of the generator.

use std::process::ExitCode;

use build_support::output::Output;
use build_support::{Result, bindings, ptx, root, vendor};

const USAGE: &str = "usage: cargo run -p build-support -- COMMAND

  generate     rewrite the generated code from the pinned headers and our kernels
  check        fail if `generate` would change anything
  nvrtc-path   fetch the pinned NVRTC library and print its path";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(|a| a.to_str()).collect();
    let result = match arguments[..] {
        [Some("generate")] => generated().and_then(|output| output.write(root())),
        [Some("check")] => generated().and_then(|output| output.check(root())),
        [Some("nvrtc-path")] => vendor::nvrtc_library().map(|path| println!("{}", path.display())),
        _ => Err(USAGE.into()),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

/// Everything that is generated and committed.
fn generated() -> Result<Output> {
    let mut output = Output::default();
    bindings::generate(&mut output)?;
    ptx::generate(&mut output)?;
    Ok(output)
}
