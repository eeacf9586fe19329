//! Following `#include`: to know what a result depends on, and to put files in place for compilers
//! that can't be trusted to find them.
//!
//! Conditions are not evaluated, so every file that *could* be included is followed.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::directives::{Directive, directives, guard, header_name};
use super::text::{self, line_marker};
use crate::error::{Result, ensure};

/// Compilers allow about as many.
const MOST_DEPTH: usize = 200;
/// A file with no guard that includes itself must stop that by a condition within this many rounds.
const MOST_SELF_INCLUSIONS: usize = 3;

pub(super) struct File {
    pub(super) name: String,
    pub(super) text: String,
    folder: Option<PathBuf>,
    directives: Vec<Directive>,
    /// For each directive, the file that it includes.
    targets: Vec<Option<usize>>,
    /// The names that include it, if it is on disk in a form that a compiler may not read.
    pub(super) recoded_as: Option<Vec<String>>,
}

/// A source, first, and all that it can include.
pub(super) struct Includes {
    pub(super) files: Vec<File>,
    /// No name is computed by a macro, so `files` is all there can be.
    pub(super) is_complete: bool,
}

impl File {
    pub(super) fn new(name: String, text: String, folder: Option<PathBuf>) -> Self {
        Self { directives: directives(&text), name, text, folder, targets: Vec::new(), recoded_as: None }
    }

    pub(super) fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }
}

impl Includes {
    /// Looks among `headers`, then beside the including file for a quoted name, then in `folders`.
    /// What is found nowhere is left to the compiler, which may have it built in.
    pub(super) fn follow(source: File, headers: &[(String, String)], folders: &[PathBuf]) -> Result<Self> {
        let mut all = Self { files: vec![source], is_complete: true };
        all.files.extend(headers.iter().map(|(name, text)| File::new(name.clone(), text.clone(), None)));
        let mut total: usize = all.files.iter().map(|file| file.text.len()).sum();
        let mut on_disk = HashMap::new();
        let mut next = 0;
        while let Some(file) = all.files.get(next) {
            text::ensure_within_limit(total as u64, "the source with its includes")?;
            let beside = file.folder.clone();
            let wanted: Vec<_> = file.directives.iter().map(names).collect();
            for names in wanted {
                let mut target = None;
                for name in names {
                    let Some((name, quoted)) = name else {
                        all.is_complete = false;
                        continue;
                    };
                    target = headers.iter().position(|(header, _)| *header == name).map(|at| at + 1);
                    let places = beside.iter().filter(|_| quoted).chain(folders);
                    if let (None, Some(path)) =
                        (target, places.map(|folder| folder.join(&name)).find(|path| path.is_file()))
                    {
                        let identity = std::fs::canonicalize(&path).unwrap_or_else(|_| path.clone());
                        let at = *on_disk.entry(identity).or_insert(all.files.len());
                        if at == all.files.len() {
                            all.files.push(read(&path)?);
                            total += all.files[at].text.len();
                            text::ensure_within_limit(total as u64, "the source with its includes")?;
                        }
                        all.files[at].recoded_as.iter_mut().for_each(|names| names.push(name.clone()));
                        target = Some(at);
                    }
                }
                all.files[next].targets.push(target);
            }
            next += 1;
        }
        Ok(all)
    }

    /// Everything about the included files that can change a result.
    pub(super) fn key(&self) -> String {
        let mut key = format!("{:?}\n", self.files[0].targets);
        for File { name, text, targets, .. } in &self.files[1..] {
            let _ = write!(key, "{name:?} {targets:?} {}\n{text}", text.len());
        }
        key
    }

    /// Appends the source to `out`, with each included file in its place.
    pub(super) fn inline(&self, out: &mut String) -> Result<()> {
        Inliner { files: &self.files, out, open: Vec::new(), settled: HashMap::new() }.file(0, true)
    }
}

/// The names that a directive includes or tests for, with `None` for one that a macro gives.
fn names(directive: &Directive) -> Vec<Option<(String, bool)>> {
    let name = |text: &str| header_name(text).map(|(name, quoted)| (name.to_owned(), quoted));
    match directive.keyword.as_str() {
        "include" => vec![name(&directive.rest)],
        "include_next" | "embed" | "import" => vec![None],
        _ => {
            let operands =
                directive.rest.split("__has_include").skip(1).filter_map(|rest| rest.trim_start().strip_prefix('('));
            operands.map(|operand| name(operand.trim_start())).collect()
        }
    }
}

fn read(path: &Path) -> Result<File> {
    let (name, bytes) = (path.display().to_string(), text::read_file(path)?);
    let text = text::decode(&bytes, &name)?;
    let is_plain = std::str::from_utf8(&bytes).is_ok_and(|raw| raw.replace("\r\n", "\n").trim_end() == text.trim_end());
    Ok(File { recoded_as: (!is_plain).then(Vec::new), ..File::new(name, text, path.parent().map(Path::to_owned)) })
}

struct Inliner<'a> {
    files: &'a [File],
    out: &'a mut String,
    /// The files being inlined, outermost first.
    open: Vec<usize>,
    /// Guarded files that have been included for certain, with their guards. Leaving these out the
    /// next time keeps headers that include each other from growing exponentially.
    settled: HashMap<usize, Option<&'a str>>,
}

impl<'a> Inliner<'a> {
    /// `certain` says that no condition but include guards stands over this inclusion.
    fn file(&mut self, at: usize, certain: bool) -> Result<()> {
        let file: &'a File = &self.files[at];
        let is_once = |directive: &Directive| directive.keyword == "pragma" && directive.rest == "once";
        let (once, guard) = (file.directives.iter().any(is_once), guard(&file.text, &file.directives));
        // A file that includes itself, by however long a way, is stopped there by its guard.
        let nested = self.open.iter().filter(|open| **open == at).count();
        if self.settled.contains_key(&at) || nested != 0 && (once || guard.is_some()) {
            return Ok(());
        }
        if nested == MOST_SELF_INCLUSIONS {
            let _ = writeln!(self.out, "#error a header includes itself more than {MOST_SELF_INCLUSIONS} deep");
            return Ok(());
        }
        ensure!(
            self.open.len() < MOST_DEPTH,
            InvalidInput,
            "includes are nested more than {MOST_DEPTH} deep at {}",
            file.name
        );
        if certain && (once || guard.is_some()) {
            self.settled.insert(at, guard.filter(|_| !once));
        }
        self.open.push(at);
        if once {
            let _ = write!(self.out, "#ifndef GPU_SAFE_ONCE_{at}\n#define GPU_SAFE_ONCE_{at}\n");
        }
        self.out.push_str(&line_marker(1, &file.name));
        let (mut copied, mut depth) = (0, -i32::from(guard.is_some()));
        for (directive, target) in file.directives.iter().zip(&file.targets) {
            let (keyword, range) = (directive.keyword.as_str(), &directive.range);
            depth += i32::from(keyword.starts_with("if")) - i32::from(keyword == "endif");
            match (keyword, target) {
                ("include", Some(target)) => {
                    self.out.push_str(&file.text[copied..range.start]);
                    self.out.push('\n');
                    self.file(*target, certain && depth == 0)?;
                }
                _ if is_once(directive) => self.out.push_str(&file.text[copied..range.start]),
                // A marker in a branch that is not taken doesn't count, so each branch gets its own.
                ("else" | "elif" | "endif", _) => self.out.push_str(&file.text[copied..range.end]),
                ("undef", _) => {
                    self.settled.retain(|_, guard| *guard != Some(&directive.rest));
                    continue;
                }
                _ => continue,
            }
            copied = range.end;
            let _ = write!(self.out, "\n{}", line_marker(directive.next_line, &file.name));
        }
        self.out.push_str(&file.text[copied..]);
        self.out.push_str(if once { "\n#endif\n" } else { "\n" });
        self.open.pop();
        text::ensure_within_limit(self.out.len() as u64, "the source with its includes")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz;

    #[test]
    fn fuzzed_headers_are_inlined_until_no_include_of_one_is_left() {
        let samples = [
            "#include \"a\"\n#if X\n#include <b>\n#endif\nint x;",
            "#ifndef G\n#define G\n#include \"b\" /* c */\n#endif",
            "#pragma once\n#if __has_include(<b>)\n#include \"a\"\n#else\n#undef G\n#endif",
            "int y;",
        ];
        let file =
            || fuzz::text(&samples, "#include \"a\"\n|#include M\n|#pragma once\n|#endif\n|#if 1\n|/*|*/|//|\\\n");
        fuzz::check([file(), file(), file()], |texts| {
            let [Ok(main), Ok(a), Ok(b)] = texts.map(|text| text::decode(text.as_bytes(), "it")) else { return };
            // An open comment or a last backslash would run on into the including file.
            let is_closed =
                |text: &String| directives(&format!("{text}#end\n")).pop().is_some_and(|it| it.keyword == "end");
            let are_closed = [&main, &a, &b].into_iter().all(is_closed);
            let headers = [("a".to_owned(), a), ("b".to_owned(), b)];
            let all = Includes::follow(File::new("main".to_owned(), main, None), &headers, &[]).unwrap();
            let mut out = String::new();
            if all.inline(&mut out).is_ok() && are_closed {
                for left in directives(&out).iter().filter(|directive| directive.keyword == "include") {
                    assert!(!matches!(header_name(&left.rest), Some(("a" | "b", _))), "{out}");
                }
            }
        });
    }
}
