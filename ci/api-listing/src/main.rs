//! Writes the listings of the public API, and compares them with a release's. `ci/api` runs it.
//!
//! | Command | What it does |
//! |---|---|
//! | `list ALL PRIVATE NONE [FEATURE...]` | prints one crate's items from files of rustdoc's JSON |
//! | `shorten FOLDER` | takes the private module paths out of the listings in a folder |
//! | `check CURRENT RELEASE...` | fails if the listings in one folder break those in the others |

mod bounds;
mod compare;
mod features;
mod items;
mod list;
mod paths;
mod renames;
mod rustdoc;
mod second_paths;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The text of each crate's listing, by the name of its package.
type Listings = BTreeMap<String, String>;

const USAGE: &str = "usage: api-listing list ALL.json PRIVATE.json NONE.json [FEATURE.json...]
       api-listing shorten FOLDER
       api-listing check CURRENT_FOLDER RELEASE_FOLDER...";

fn main() -> ExitCode {
    let command = std::env::args().nth(1).unwrap_or_default();
    let files: Vec<PathBuf> = std::env::args_os().skip(2).map(PathBuf::from).collect();
    let result = match (&*command, &files[..]) {
        ("list", [all, private, none, others @ ..]) => list::print(all, private, none, others),
        ("shorten", [folder]) => shorten(folder),
        ("check", [current, releases @ ..]) if !releases.is_empty() => check(current, releases),
        _ => Err(USAGE.into()),
    };
    if let Err(error) = result {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn shorten(folder: &Path) -> Result<()> {
    for (package, text) in paths::shorten(&read(folder)?)? {
        fs::write(folder.join(format!("{package}.txt")), text)?;
    }
    Ok(())
}

fn check(current: &Path, releases: &[PathBuf]) -> Result<()> {
    let current = read(current)?;
    let mut report = Vec::new();
    for release in releases {
        let breaks = compare::breaks(&read(release)?, &current)?;
        if !breaks.is_empty() {
            report.push(format!("Breaks of {}:", release.display()));
            report.extend(breaks);
        }
    }
    if report.is_empty() {
        Ok(())
    } else {
        Err(report.join("\n  ").into())
    }
}

fn read(folder: &Path) -> Result<Listings> {
    let mut listings = Listings::new();
    for entry in fs::read_dir(folder).map_err(|e| format!("{}: {e}", folder.display()))? {
        let entry = entry?;
        if let Some(package) = entry.file_name().to_string_lossy().strip_suffix(".txt") {
            listings.insert(package.to_owned(), fs::read_to_string(entry.path())?);
        }
    }
    if listings.is_empty() {
        return Err(format!("{} holds no listing", folder.display()).into());
    }
    Ok(listings)
}
