//! Fetches the vendors' files and generates the code that is committed from them.

#![deny(unsafe_code)]

#[cfg(feature = "bindings")]
pub mod bindings;
pub mod output;
mod process;
#[cfg(feature = "bindings")]
pub mod ptx;
pub mod vendor;

use std::path::Path;

/// A value, or a message for whoever ran the tool.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The top folder of the repository.
pub fn root() -> &'static Path {
    let this_crate = Path::new(env!("CARGO_MANIFEST_DIR"));
    this_crate.parent().unwrap_or(this_crate)
}

/// Reads a text file, naming it on failure.
fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|e| format!("can't read {}: {e}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
