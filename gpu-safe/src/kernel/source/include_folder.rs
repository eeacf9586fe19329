//! Handing included files to a compiler that reads them only from disk.
//!
//! A file is read where it is, if the compiler can read it there and would find each name in it
//! where our search did. Any other file is copied to a private folder, as plain UTF-8, with each
//! name replaced by its file's path. So the search order is ours on every driver, and what an
//! include means is left to the driver's preprocessor.
//!
//! The simpler routes each fail on some driver. Drivers search the working folder before any `-I`;
//! PoCL 3 can't take a `-I` with a space in it, even in quotes; and `clCompileProgram` takes no
//! headers before OpenCL 1.2, and makes PoCL forget the kernels' parameter types.

use std::collections::HashMap;
use std::fmt::Write;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io::Write as _;
use std::path::{Component, Path, PathBuf};

use tempfile::TempDir;

use super::alias::Aliases;
use super::directives::{HeaderName, directives};
use super::includes::{File, Includes};
use super::text::line_marker;
use crate::backend::{Dialect, Unit};
use crate::error::{Error, Result, error};

/// The files of one build. They are deleted when this is dropped.
pub(in crate::kernel) struct IncludeFolder<'a> {
    includes: &'a Includes,
    /// Made on first use, with the folder inside it that has our files.
    private: Option<(TempDir, PathBuf)>,
    /// The path of each file's copy, for those that have one.
    copies: Vec<Option<String>>,
    /// Files that only include a header's copy, so that the compiler finds it by its name.
    forwarders: HashMap<PathBuf, usize>,
    /// Whether copies begin with a `#line`. That keeps a compiler from skipping a guarded header
    /// unread, so it is there only if `__FILE__` needs it.
    has_line_markers: bool,
    /// Each private folder that stands for something of the user's, and what logs should call it.
    names_in_logs: Vec<(String, String)>,
    aliases: Aliases,
}

fn io_error(cause: std::io::Error) -> Error {
    error!(
        Io,
        "could not hand the included files to the compiler in {}: {cause}",
        std::env::temp_dir().display()
    )
}

/// A path as it can stand between the quotes of an `#include`.
pub(super) fn as_header_name(path: &Path) -> Option<String> {
    let text = path.to_str()?.replace(std::path::MAIN_SEPARATOR, "/");
    #[cfg(windows)]
    let text = super::wine::host_path(path).unwrap_or(text);
    let is_plain = !text.contains(|c: char| c.is_control() || c == '"' || c == '\\');
    (is_plain && !text.contains("??")).then_some(text)
}

/// A path as it can follow a `-I`.
fn as_option(path: &Path) -> Option<String> {
    as_header_name(path).filter(|text| !text.contains(|c: char| c.is_whitespace() || c == '\''))
}

impl<'a> IncludeFolder<'a> {
    /// Appends the source to `unit.text`, and replaces `unit.include_dirs` by folders that the
    /// compiler can be given. `is_complete` is set if `includes` has all that it can read.
    pub(super) fn new(
        includes: &'a Includes,
        is_complete: bool,
        dialect: &Dialect,
        unit: &mut Unit,
    ) -> Result<Self> {
        let files = &includes.files;
        let mut this = Self {
            includes,
            private: None,
            copies: vec![None; files.len()],
            forwarders: HashMap::new(),
            has_line_markers: files.iter().any(|file| file.text.contains("__FILE")),
            names_in_logs: Vec::new(),
            aliases: Aliases::default(),
        };
        for index in (1..files.len()).filter(|index| files[*index].path.is_none()) {
            this.plan_copy(index)?;
        }
        let folders = std::mem::take(&mut unit.include_dirs);
        if includes.has_files_on_disk() || !is_complete {
            this.choose_search_path(&folders, is_complete, dialect, unit)?;
            this.plan_copies_of_files(unit)?;
            this.keep_neighbours_of_copies(unit)?;
        }
        for (file, path) in files.iter().zip(&this.copies) {
            if let Some(path) = path {
                let marker = this.has_line_markers.then(|| line_marker(1, &file.name));
                let mut text = marker.unwrap_or_default();
                this.write_with_paths(file, &mut text);
                fs::write(path, text).map_err(io_error)?;
            }
        }
        this.write_with_paths(&files[0], &mut unit.text);
        if includes.has_files_on_disk() || !is_complete {
            // A driver's own cache may go by the text and the options, and miss an edited header.
            let _ = writeln!(unit.text, "\n// {:x}", RandomState::new().hash_one(0));
        }
        Ok(this)
    }

    /// A new path in the private folder. Its name is among those that the prelude keeps.
    fn private_path(&mut self, name: impl std::fmt::Display) -> Result<PathBuf> {
        let (_, folder) = match &mut self.private {
            Some(made) => made,
            none => none.insert(make_private_folder(self.includes).map_err(io_error)?),
        };
        Ok(folder.join(format!("gpu_safe_{name}")))
    }

    fn plan_copy(&mut self, index: usize) -> Result<()> {
        let mut path = self.private_path(format_args!("{index}.h"))?;
        let file = &self.includes.files[index];
        if file.has_unknown_targets && file.path.is_some() {
            // This copy gets a folder of its own, for `keep_neighbours_of_copies`.
            fs::create_dir(&path).map_err(io_error)?;
            path.push(format!("gpu_safe_{index}.h"));
        }
        self.copies[index] =
            Some(as_header_name(&path).ok_or_else(|| {
                io_error(std::io::Error::other("its path can't be written in C"))
            })?);
        Ok(())
    }

    /// Gives `unit` the folders in which the compiler looks for the names that are not replaced.
    fn choose_search_path(
        &mut self,
        folders: &[String],
        is_complete: bool,
        dialect: &Dialect,
        unit: &mut Unit,
    ) -> Result<()> {
        let includes = self.includes;
        if !includes.headers.is_empty() {
            let folder = self.forward("headers", &includes.headers)?;
            unit.include_dirs.extend(as_option(&folder));
        }
        let working_folder = std::env::current_dir().ok();
        let folders = folders.iter().map(PathBuf::from).chain(working_folder);
        for (number, folder) in folders.enumerate() {
            if let Some(option) = as_option(&folder) {
                unit.include_dirs.push(option);
            } else if !is_complete
                && let Ok(alias) = self.private_path(format_args!("folder_{number}"))
                && let Some(option) = as_option(&alias)
                && self.aliases.add(&folder, &alias).is_ok()
            {
                let name = format!("{}/", folder.display());
                self.names_in_logs.push((format!("{option}/"), name));
                unit.include_dirs.push(option);
            }
        }
        // A source that needs no other private file is built even if none can be made.
        if (!includes.standard.is_empty() || !is_complete)
            && let Ok(folder) = self.forward("standard", &includes.standard)
        {
            for (name, text) in dialect.standard_headers {
                if !includes.standard.contains_key(*name) {
                    fs::write(folder.join(name), text).map_err(io_error)?;
                }
            }
            unit.fallback_include_dirs.extend(as_option(&folder));
        }
        Ok(())
    }

    /// Makes a folder in which the compiler finds these headers by their names. A name that would
    /// lead outside it, or that the file system refuses, is left out: a file that has it is copied.
    fn forward(&mut self, name: &str, headers: &HashMap<String, usize>) -> Result<PathBuf> {
        let folder = self.private_path(name)?;
        fs::create_dir(&folder).map_err(io_error)?;
        let alias = as_header_name(&folder).map(|path| (path + "/", String::new()));
        self.names_in_logs.extend(alias);
        for (name, index) in headers {
            let path = folder.join(name);
            let create = || {
                fs::create_dir_all(path.parent().unwrap_or(&folder))?;
                let copy = self.copies[*index].as_deref().unwrap_or_default();
                writeln!(fs::File::create_new(&path)?, "#include \"{copy}\"")
            };
            let is_inside = Path::new(name)
                .components()
                .all(|part| matches!(part, Component::Normal(_)));
            if is_inside && create().is_ok() {
                self.forwarders.insert(path, *index);
            }
        }
        Ok(folder)
    }

    /// Decides which files on disk can't be read where they are.
    fn plan_copies_of_files(&mut self, unit: &Unit) -> Result<()> {
        let files = &self.includes.files;
        let (mut pending, mut includers) = (Vec::new(), vec![Vec::new(); files.len()]);
        for (index, file) in files.iter().enumerate() {
            let Some(path) = &file.path else { continue };
            let mut stays = !file.is_recoded && as_header_name(path).is_some();
            for (name, target) in &file.targets {
                let Some(target) = *target else { continue };
                stays = stays && self.is_found_by_compiler(file, name, target, unit);
                if files[target].path.is_some() {
                    includers[target].push(index);
                }
            }
            pending.extend((!stays).then_some(index));
        }
        // A file that includes a copy must have that copy's path in it.
        while let Some(index) = pending.pop() {
            if self.copies[index].is_none() {
                self.plan_copy(index)?;
                pending.append(&mut includers[index]);
            }
        }
        Ok(())
    }

    /// Whether the compiler's own search leads from `file` to `target`, wherever in its order it
    /// has the working folder.
    fn is_found_by_compiler(
        &self,
        file: &File,
        HeaderName { name, is_quoted }: &HeaderName,
        target: usize,
        unit: &Unit,
    ) -> bool {
        let is_target_in = |folder: &Path| {
            let path = Some(folder.join(name)).filter(|path| path.is_file())?;
            let forwarded = self.forwarders.get(&path).copied();
            Some(forwarded.or_else(|| self.includes.index_of(&path)) == Some(target))
        };
        let beside = file.folder.as_deref().filter(|_| *is_quoted);
        beside.and_then(is_target_in).unwrap_or_else(|| {
            let mut folders = unit.include_dirs.iter().chain(&unit.fallback_include_dirs);
            is_target_in(Path::new(".")) != Some(false)
                && folders.find_map(|folder| is_target_in(folder.as_ref())) == Some(true)
        })
    }

    /// A name that a macro gives is looked for beside its file first. So a copy of such a file gets
    /// aliases of the original's neighbours.
    fn keep_neighbours_of_copies(&mut self, unit: &mut Unit) -> Result<()> {
        for (file, copy) in self.includes.files.iter().zip(&self.copies) {
            let (true, Some(folder), Some(copy)) = (file.has_unknown_targets, &file.folder, copy)
            else {
                continue;
            };
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let index = self.includes.index_of(&entry.path());
                let copied = index.and_then(|index| self.copies[index].as_ref());
                let target = copied.map_or_else(|| entry.path(), PathBuf::from);
                let alias = Path::new(copy).with_file_name(entry.file_name());
                self.aliases.add(&target, &alias).map_err(io_error)?;
            }
            // For names that begin with `..`.
            unit.include_dirs.extend(as_option(folder));
            let copy_folder = copy.trim_end_matches(|c| c != '/').to_owned();
            let name = format!("{}/", folder.display());
            self.names_in_logs.push((copy_folder, name));
        }
        Ok(())
    }

    /// Appends a file's text, with each name that was found replaced by a path. Every line keeps
    /// its number.
    fn write_with_paths(&self, file: &File, out: &mut String) {
        let path_of = |target: usize| {
            let original = self.includes.files[target].path.as_deref();
            let copy = self.copies[target].clone();
            copy.or_else(|| as_header_name(original?))
        };
        write_renamed(file, path_of, out);
    }

    /// Puts the user's names and line numbers in the place of the private paths in a log.
    pub(in crate::kernel) fn restore_names(&self, log: &str) -> String {
        let mut log = log.to_owned();
        for (file, path) in self.includes.files.iter().zip(&self.copies) {
            let Some(path) = path.as_ref().filter(|path| log.contains(*path)) else {
                continue;
            };
            let mut pieces = log.split(path.as_str());
            let mut restored = pieces.next().unwrap_or_default().to_owned();
            for piece in pieces {
                // A compiler that shows the copy's path has ignored its `#line`, and counted it.
                let line = piece.strip_prefix(':').and_then(|it| it.split_once(':'));
                let line = line.and_then(|(line, rest)| Some((line.parse::<u32>().ok()?, rest)));
                let _ = match line.filter(|_| self.has_line_markers) {
                    Some((line, rest)) => {
                        write!(restored, "{}:{}:{rest}", file.name, line.saturating_sub(1))
                    }
                    None => write!(restored, "{}{piece}", file.name),
                };
            }
            log = restored;
        }
        let aliases = self.names_in_logs.iter();
        aliases.fold(log, |log, (path, name)| log.replace(path, name))
    }
}

/// Appends a file's text, with each name that leads to a file replaced by what `path_of` gives for
/// that file's index. Every line keeps its number.
pub(super) fn write_renamed(
    file: &File,
    path_of: impl Fn(usize) -> Option<String>,
    out: &mut String,
) {
    let mut written = 0;
    for directive in directives(&file.text).take_while(|_| !file.targets.is_empty()) {
        let (mut rest, mut kept) = (String::new(), 0);
        for (name, place) in directive.header_names().into_iter().flatten() {
            if let Some(path) = file.targets.get(&name).and_then(|it| path_of((*it)?)) {
                let _ = write!(rest, "{}\"{path}\"", &directive.rest[kept..place.start]);
                kept = place.end;
            }
        }
        if kept != 0 {
            out.push_str(&file.text[written..directive.range.start]);
            let _ = write!(
                out,
                "#{} {rest}{}",
                directive.keyword,
                &directive.rest[kept..]
            );
            written = directive.range.end;
            out.extend(file.text[directive.range].matches('\n'));
        }
    }
    out.push_str(&file.text[written..]);
}

/// Makes a folder that only this user can enter, and one inside it. The inner one is so deep that
/// the names in `includes` can't lead out of the outer one with `..`, to files of other users.
fn make_private_folder(includes: &Includes) -> std::io::Result<(TempDir, PathBuf)> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let outer = builder.prefix("gpu-safe-").tempdir()?;
    let names = includes.files.iter().flat_map(|file| file.targets.keys());
    let steps_up = names.map(|it| it.name.matches("..").count()).max();
    // The lower bound is for names that macros give.
    let inner = outer
        .path()
        .join("_/".repeat(steps_up.unwrap_or(0).clamp(8, 64)));
    fs::create_dir_all(&inner)?;
    Ok((outer, inner))
}
