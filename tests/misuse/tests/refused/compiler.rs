//! Compiles a piece of code against gpu-safe.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

/// What goes around each case. It is public, so that code is made for it and constant assertions fire.
const FRAME: &str = "
#![allow(unused)]
use gpu_safe::*;
use std::mem::MaybeUninit;

pub fn case(
    stream: Stream,
    module: Module,
    function: Function,
    axpy: Kernel<(f32, In<f32>, Out<f32>)>,
    mut graph: Graph,
    mut x: Buffer<f32>,
    mut y: Buffer<f32>,
    mut blank: Buffer<MaybeUninit<f32>>,
    mut host: Vec<f32>,
) -> Result<()> {
    CASE
    Ok(())
}";

/// The folder of a build of gpu-safe made for these tests. Among the workspace's own builds there
/// is no telling which file is current. The tests of gpu-build make the same one.
static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("misuse");
    let output = Command::new(env!("CARGO"))
        .args([
            "build",
            "--package",
            "gpu-safe",
            "--features=dlpack,graphics,ipc,tensor-maps",
            "--target-dir",
        ])
        .arg(&target)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .expect("cargo runs");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    target.join("debug")
});

/// The compiler's errors, one to a line, without the source that they quote.
fn errors(name: &str, code: &str) -> Vec<String> {
    let source = LIBRARY.with_file_name(format!("{name}.rs"));
    fs::write(&source, FRAME.replace("CASE", code)).expect("the target folder is writable");
    let output = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args([
            "--edition=2024",
            "--crate-type=lib",
            "--emit=obj",
            "--error-format=short",
            "--color=never",
        ])
        .arg(format!(
            "--extern=gpu_safe={}",
            LIBRARY.join("libgpu_safe.rlib").display()
        ))
        .arg(format!("-Ldependency={}", LIBRARY.join("deps").display()))
        .arg("-o")
        .args([source.with_extension("o"), source])
        .output()
        .expect("rustc runs");
    let log = String::from_utf8_lossy(&output.stderr);
    let errors: Vec<String> = log
        .lines()
        .filter_map(|line| Some(line[line.find("error[")?..].to_owned()))
        .collect();
    assert_eq!(output.status.success(), errors.is_empty(), "{log}");
    errors
}

pub(crate) fn check(name: &str, code: &str, phrase: &str, wrong: &str, right: &str) {
    assert_eq!(
        errors(&format!("{name}_right"), right),
        [""; 0],
        "the right twin must compile"
    );
    let errors = errors(&format!("{name}_wrong"), wrong);
    let is_wanted =
        |error: &String| error.starts_with(&format!("error[{code}]")) && error.contains(phrase);
    assert!(
        errors.iter().any(is_wanted),
        "wanted {code} with {phrase:?}, and got {errors:#?}"
    );
}
