//! Generates `gpu-sys` and the ABI probe.
//!
//! `clang` runs bindgen, `parse` reads its output into the `model`, `names` tidies that, a module
//! of `apis` adds what only the text of its headers tells, and `emit` writes Rust.

mod apis;
mod clang;
mod emit;
mod macros;
mod model;
mod names;
mod parse;

use crate::Result;
use crate::output::Output;

/// Adds every generated file of the bindings to `output`.
pub fn generate(output: &mut Output) -> Result<()> {
    for api in apis::all()? {
        emit::library(&api, output)?;
        emit::probe(&api, output)?;
    }
    Ok(())
}
