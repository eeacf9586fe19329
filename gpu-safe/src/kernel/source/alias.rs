//! Giving a file or a folder a second path, by which a compiler can include it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::include_folder::as_header_name;

/// The most files and folders of one build that get an alias without a symbolic link.
const MAX_FORWARDED: usize = 10_000;

/// Makes the aliases of one build.
#[derive(Default)]
pub(super) struct Aliases {
    forwarded: usize,
}

impl Aliases {
    /// Makes `alias` stand for `target`: a symbolic link, if the system lets us.
    pub(super) fn add(&mut self, target: &Path, alias: &Path) -> io::Result<()> {
        #[cfg(unix)]
        let linked = std::os::unix::fs::symlink(target, alias);
        #[cfg(windows)]
        let linked = match target.is_dir() {
            true => std::os::windows::fs::symlink_dir(target, alias),
            false => std::os::windows::fs::symlink_file(target, alias),
        };
        // Wine reports a link that it has not made.
        match linked.and_then(|()| alias.symlink_metadata()) {
            Ok(_) => Ok(()),
            Err(_) => self.forward(target, alias),
        }
    }

    /// Writes a file that only includes `target`, or a folder of such files.
    fn forward(&mut self, target: &Path, alias: &Path) -> io::Result<()> {
        let mut pending: Vec<(PathBuf, PathBuf)> = vec![(target.into(), alias.into())];
        while let Some((target, alias)) = pending.pop() {
            self.forwarded += 1;
            if self.forwarded > MAX_FORWARDED {
                return Err(io::Error::other(format!(
                    "symbolic links can't be made, and `#include MACRO` could mean any of more than {MAX_FORWARDED} files: name the file, or keep the headers in a smaller folder"
                )));
            }
            if target.is_dir() {
                fs::create_dir(&alias)?;
                let entries = fs::read_dir(&target).into_iter().flatten().flatten();
                pending.extend(entries.map(|it| (it.path(), alias.join(it.file_name()))));
            } else if let Some(name) = as_header_name(&target) {
                fs::write(alias, format!("#include \"{name}\"\n"))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_links_each_file_of_a_folder_is_included_by_a_file_of_its_name() {
        let root = tempfile::tempdir().unwrap();
        let (target, alias) = (root.path().join("a b"), root.path().join("alias"));
        fs::create_dir_all(target.join("inner")).unwrap();
        fs::write(target.join("inner/part.h"), "").unwrap();
        Aliases::default().forward(&target, &alias).unwrap();
        let name = as_header_name(&target.join("inner").join("part.h")).unwrap();
        assert_eq!(
            fs::read_to_string(alias.join("inner/part.h")).unwrap(),
            format!("#include \"{name}\"\n")
        );

        let mut spent = Aliases {
            forwarded: MAX_FORWARDED - 2,
        };
        let error = spent.forward(&target, &root.path().join("second"));
        assert!(error.unwrap_err().to_string().contains("smaller folder"));
    }
}
