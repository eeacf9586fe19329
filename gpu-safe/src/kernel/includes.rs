//! Following `#include`, to know what a result depends on.
//!
//! Conditions are not evaluated, so every file that *could* be included is followed.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::directives::{Directive, directives, header_name};
use super::text;
use crate::error::{Result, ensure};

pub(super) struct File {
    pub(super) name: String,
    pub(super) text: String,
    folder: Option<PathBuf>,
    pub(super) directives: Vec<Directive>,
    /// For each directive, the file that each of its [`names`] leads to.
    pub(super) targets: Vec<Vec<Option<usize>>>,
    /// It is on disk in a form that a compiler may not read.
    is_recoded: bool,
}

/// A source, first, and all that it can include.
pub(super) struct Includes {
    pub(super) files: Vec<File>,
    /// No name is computed by a macro, so `files` is all there can be.
    pub(super) is_complete: bool,
    /// The files on disk by their canonical paths.
    on_disk: HashMap<PathBuf, usize>,
    /// Each name with each file on disk that it may stand for.
    found: Vec<(String, usize)>,
    bytes: usize,
}

/// Who chooses among files of one name.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    /// The first is put in place, and the others don't matter.
    Ours,
    /// The compiler searches in an order of its own, so the result may depend on any of them.
    Compilers,
}

impl File {
    pub(super) fn new(name: String, text: String, folder: Option<PathBuf>) -> Self {
        Self { directives: directives(&text), name, text, folder, targets: Vec::new(), is_recoded: false }
    }

    pub(super) fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }
}

impl Includes {
    /// Looks among `headers`, then beside the including file for a quoted name, then in `folders`.
    /// What is found nowhere is left to the compiler, which may have it built in.
    pub(super) fn follow(
        source: File,
        headers: &[(String, String)],
        folders: &[PathBuf],
        choice: Choice,
    ) -> Result<Self> {
        let mut files = vec![source];
        files.extend(headers.iter().map(|(name, text)| File::new(name.clone(), text.clone(), None)));
        let bytes = files.iter().map(|file| file.text.len()).sum();
        text::ensure_within_limit(bytes as u64, "the source with its includes")?;
        let (mut all, mut next) =
            (Self { files, is_complete: true, on_disk: HashMap::new(), found: Vec::new(), bytes }, 0);
        while let Some(file) = all.files.get(next) {
            let beside = file.folder.clone();
            let wanted: Vec<_> = file.directives.iter().map(names).collect();
            for names in wanted {
                let mut targets = Vec::new();
                for name in names {
                    all.is_complete &= name.is_some();
                    targets.push(match name {
                        None => None,
                        Some((name, quoted)) => match headers.iter().position(|(header, _)| *header == name) {
                            Some(at) => Some(at + 1),
                            None => all.find(&name, beside.iter().filter(|_| quoted).chain(folders), choice)?,
                        },
                    });
                }
                all.files[next].targets.push(targets);
            }
            next += 1;
        }
        Ok(all)
    }

    fn find<'a>(
        &mut self,
        name: &str,
        folders: impl Iterator<Item = &'a PathBuf>,
        choice: Choice,
    ) -> Result<Option<usize>> {
        let mut paths = folders.map(|folder| folder.join(name)).filter(|path| path.is_file());
        let Some(first) = paths.next() else { return Ok(None) };
        let first = self.add(name, &first)?;
        if choice == Choice::Compilers {
            // One that can't be read as source is an error only if the compiler takes it.
            paths.for_each(|path| self.is_complete &= self.add(name, &path).is_ok());
        }
        Ok(Some(first))
    }

    fn add(&mut self, name: &str, path: &Path) -> Result<usize> {
        let identity = std::fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let at = self.on_disk.get(&identity).copied().unwrap_or(self.files.len());
        if at == self.files.len() {
            let file = read(path)?;
            text::ensure_within_limit((self.bytes + file.text.len()) as u64, "the source with its includes")?;
            self.bytes += file.text.len();
            self.files.push(file);
            self.on_disk.insert(identity, at);
        }
        self.found.push((name.to_owned(), at));
        Ok(at)
    }

    /// The files that a compiler must be given as text, by the names that include them. Such a name
    /// then stands for that text everywhere, so it must have no other file.
    pub(super) fn recoded(&self) -> Result<Vec<(&str, &File)>> {
        let mut recoded: Vec<(&str, &File)> = Vec::new();
        for (name, at) in self.found.iter().filter(|(_, at)| self.files[*at].is_recoded) {
            ensure!(
                self.found.iter().all(|(other, other_at)| other != name || other_at == at),
                InvalidInput,
                "several files can be included as {name:?}, so {} must be plain UTF-8: save it so, with no byte-order mark",
                self.files[*at].name
            );
            if recoded.iter().all(|(earlier, _)| earlier != name) {
                recoded.push((name, &self.files[*at]));
            }
        }
        Ok(recoded)
    }

    /// Everything about the included files that can change a result.
    pub(super) fn key(&self) -> String {
        let mut key = format!("{:?} {:?}\n", self.files[0].targets, self.found);
        for File { name, text, targets, .. } in &self.files[1..] {
            let _ = write!(key, "{name:?} {targets:?} {}\n{text}", text.len());
        }
        key
    }
}

/// The names that a directive includes or tests for, with `None` for one that a macro gives.
fn names(directive: &Directive) -> Vec<Option<(String, bool)>> {
    let name = |text: &str| header_name(text).map(|(name, quoted)| (name.to_owned(), quoted));
    match directive.keyword.as_str() {
        "include" => vec![name(&directive.rest)],
        "include_next" | "embed" | "import" => vec![None],
        _ => directive.rest.split(HAS_INCLUDE).skip(1).filter_map(operand).map(name).collect(),
    }
}

pub(super) const HAS_INCLUDE: &str = "__has_include";

/// Given what follows [`HAS_INCLUDE`], what follows its opening parenthesis.
pub(super) fn operand(rest: &str) -> Option<&str> {
    rest.trim_start().strip_prefix('(').map(str::trim_start)
}

fn read(path: &Path) -> Result<File> {
    let (name, bytes) = (path.display().to_string(), text::read_file(path)?);
    let text = text::decode(&bytes, &name)?;
    let is_plain = std::str::from_utf8(&bytes).is_ok_and(|raw| raw.replace("\r\n", "\n").trim_end() == text.trim_end());
    Ok(File { is_recoded: !is_plain, ..File::new(name, text, path.parent().map(Path::to_owned)) })
}
