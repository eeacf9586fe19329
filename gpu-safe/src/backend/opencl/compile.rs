//! From source to a built program.

use std::ffi::CString;
use std::sync::Arc;

use super::{ClContext, ClProgram, signature};
use crate::backend::{Compiled, Dialect, Language, Modules, Unit};
use crate::error::{Result, ensure, error};

impl ClContext {
    fn options(&self, options: impl Iterator<Item = String>) -> Result<CString> {
        let ours = self.has_version(1, 2).then(|| "-cl-kernel-arg-info".to_owned());
        let line = ours.into_iter().chain(options).collect::<Vec<_>>().join(" ");
        CString::new(line).map_err(|_| error!(InvalidInput, "an option has a NUL in it"))
    }
}

impl Modules for ClContext {
    fn dialect(&self) -> &'static Dialect {
        &Dialect {
            prelude: include_str!("prelude.cl"),
            inline_includes: true,
            languages: &[Language::Portable, Language::OpenCl],
        }
    }

    // The compiler is part of the driver, whose version the core's key has.
    fn compiler_key(&self) -> String {
        include_str!("probe.cl").to_owned()
    }

    fn compile(self: Arc<Self>, unit: &Unit) -> Result<Compiled> {
        ensure!(self.device.has_compiler, Unsupported, "this device's driver has no compiler: load a binary");
        ensure!(unit.templates.is_empty(), Unsupported, "OpenCL C has no templates");
        // Options are one string, and drivers disagree on quoting.
        let is_word = |text: &&String| !text.contains(|c: char| c.is_whitespace() || "\"'\\".contains(c));
        if let Some(option) = unit.options.iter().find(|option| !is_word(option)) {
            return Err(error!(
                InvalidInput,
                "the OpenCL option {option:?} has a space, quote or backslash: give one option at a time, and use `define` and `include_dir` for values"
            ));
        }
        // The core has put files in place already. Folders serve only `#include MACRO`.
        let folders = unit.include_dirs.iter().filter(is_word).map(|dir| format!("-I {dir}"));
        let options = self.options(folders.chain(unit.options.iter().cloned()))?;
        let (program, log) = ClProgram::from_source(self.clone(), &unit.text, &options)?;
        let kernels = Some(signature::list(&self, &program, Some((unit, &options)))?);
        Ok(Compiled { program: Arc::new(program), kernels, log, tools: Vec::new() })
    }

    unsafe fn load(self: Arc<Self>, image: &[u8], list: bool) -> Result<Compiled> {
        // SAFETY: the caller vouches for the image.
        let (program, log) =
            unsafe { ClProgram::from_binary(self.clone(), image, &self.options(std::iter::empty())?)? };
        let kernels = list.then(|| signature::list(&self, &program, None)).transpose()?;
        Ok(Compiled { program: Arc::new(program), kernels, log, tools: Vec::new() })
    }
}
