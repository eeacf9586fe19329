//! Small versions of the C and C++ headers that kernels include. NVRTC has none.
//!
//! They are written to a private folder and not given to NVRTC as text, because NVRTC prefers a
//! header in memory to every file, and the user's files must come first.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

use tempfile::TempDir;

use super::toolkit::Toolkit;
use crate::backend::gpu_std;
use crate::error::{Result, error};

macro_rules! files {
    ($($name:literal)*) => {
        [$(($name, include_str!(concat!("include/", $name)))),*]
    };
}

/// The headers that source can include. Each is written under `gpu_safe/`, with a file of its plain
/// name that includes it. They include each other by the longer names, so that a file of the user's
/// that happens to be called `math.h` doesn't become a part of `<cmath>`.
const PUBLIC: &[(&str, &str)] = &files!(
    "assert.h" "float.h" "inttypes.h" "limits.h" "math.h" "stddef.h" "stdint.h" "stdlib.h"
    "sys/types.h" "cmath" "cstddef" "cstdint" "cstdio" "cstdlib" "cstring" "algorithm" "array"
    "iterator" "limits" "tuple" "type_traits" "utility" "cub/cub.cuh" "cuda.h"
);
const PRIVATE: &[(&str, &str)] = &files!("basic_type_traits.h" "implicit.h" "support.h");

/// Other names for some of them. NVRTC has built in the rest of what these offer a kernel.
const ALIASES: &[(&str, &str)] = &[
    ("cassert", "assert.h"),
    ("cfloat", "float.h"),
    ("cinttypes", "inttypes.h"),
    ("climits", "limits.h"),
    ("cstdarg", "cstddef"),
    ("ctime", "cstddef"),
    ("initializer_list", "cstddef"),
    // Kernels have no streams, but CUB before 2.4 includes this.
    ("iostream", "cstddef"),
    ("memory.h", "stddef.h"),
    ("new", "cstddef"),
    ("stdarg.h", "stddef.h"),
    ("stdbool.h", "stddef.h"),
    ("stdio.h", "stddef.h"),
    ("string.h", "stddef.h"),
    ("time.h", "stddef.h"),
];

/// Text that changes when the headers do, for the compile cache's key.
pub(super) fn key() -> String {
    let mut hasher = DefaultHasher::new();
    (PUBLIC, PRIVATE, ALIASES, gpu_std::FOR_CUDA).hash(&mut hasher);
    format!("standard headers {:x}\n", hasher.finish())
}

/// A folder with the headers, which is removed when this is dropped.
pub(super) struct Folder(TempDir);

impl Folder {
    pub(super) fn create() -> Result<Self> {
        Self::write().map_err(|cause| {
            error!(
                Io,
                "could not write the standard headers under {}: {cause}; set TMPDIR to a folder that can be written",
                std::env::temp_dir().display()
            )
        })
    }

    fn write() -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix("gpu-safe-include-").tempdir()?;
        let write = |name: &str, text: String| {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder.path()))?;
            fs::write(path, text)
        };
        for (name, text) in PUBLIC.iter().chain(PRIVATE) {
            write(&format!("gpu_safe/{name}"), wrap(name, text))?;
        }
        let plain_names = PUBLIC.iter().map(|(name, _)| (*name, *name));
        for (name, target) in plain_names.chain(ALIASES.iter().copied()) {
            write(name, format!("#include <gpu_safe/{target}>\n"))?;
        }
        write(gpu_std::NAME, wrap(gpu_std::NAME, gpu_std::FOR_CUDA))?;
        Ok(Self(folder))
    }

    /// `options` with this folder after the user's include folders, and before the toolkit's. On
    /// Debian those are `/usr/include`, with the host's C library. The headers that nvcc includes in
    /// every file come before all else.
    pub(super) fn add_to(&self, options: &[String], toolkit: &Toolkit) -> Vec<String> {
        let option = |folder: &Path| format!("--include-path={}", folder.display());
        let folders = toolkit.headers().folders;
        let toolkits: Vec<_> = folders.iter().map(|folder| option(folder)).collect();
        let others = options.iter().filter(|given| !toolkits.contains(given));
        let mut options = vec!["--pre-include=gpu_safe/implicit.h".to_owned()];
        options.extend(others.cloned());
        options.push(option(self.0.path()));
        options.extend(toolkits);
        options
    }
}

/// Gives the header a name in logs that is the same in every build, and lets it redefine the
/// toolkit's macros with no warning (number 47).
fn wrap(name: &str, text: &str) -> String {
    format!(
        "#pragma nv_diagnostic push\n#pragma nv_diag_suppress 47\n#line 1 \"<{name}>\"\n{text}#pragma nv_diagnostic pop\n"
    )
}
