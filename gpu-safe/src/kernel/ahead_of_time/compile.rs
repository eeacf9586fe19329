//! Compiling an [`Input`], with NVRTC or with a program that gpu-build runs.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use super::input::Input;
use super::object::{Object, Objects, fingerprint};
use crate::backend::cuda::offline::{self, Built, DIALECT, OfflineCompiler, kernels_of};
use crate::backend::{Dialect, gpu_std};
use crate::error::{Result, error};
use crate::kernel::disk_cache::entry::CacheEntry;

/// The toolkits that the user names, and then other folders that may be toolkits.
pub fn toolkit_folders() -> (Vec<PathBuf>, Vec<PathBuf>) {
    offline::toolkit_folders()
}

/// An installed NVRTC.
pub struct Nvrtc(OfflineCompiler);

impl Nvrtc {
    /// The one that a card of this compute capability would get, with 86 for 8.6.
    ///
    /// # Errors
    ///
    /// If there is none. The message says where it was looked for.
    pub fn for_capability(capability: u32) -> Result<Self> {
        OfflineCompiler::for_capability(capability).map(Self)
    }

    /// The compute capabilities that it compiles for.
    pub fn capabilities(&self) -> &[u32] {
        self.0.0.capabilities()
    }

    /// Compiles for an architecture such as `sm_90`.
    ///
    /// # Errors
    ///
    /// If the source does not compile.
    pub fn compile(&self, input: &Input, architecture: &str) -> Result<Objects> {
        let prepared = input.source_to_compile().prepare(&DIALECT, &[])?;
        let built = self.0.compile(&prepared.unit, architecture);
        objects(built.map_err(|error| input.explain(error))?)
    }
}

impl fmt::Debug for Nvrtc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ((major, minor), file) = (self.0.0.version(), self.0.0.nvrtc_file());
        write!(f, "NVRTC {major}.{minor} ({})", file.display())
    }
}

/// One run of a [`Program`].
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The whole text, with any prelude and defines.
    pub text: &'a str,
    /// In their order of search.
    pub include_dirs: &'a [String],
    /// The user's.
    pub options: &'a [String],
    /// C++ expressions that name kernels. Any that is a template's instance must be instantiated.
    pub names: &'a [String],
}

/// What a [`Program`] made.
#[derive(Debug)]
pub struct Output {
    /// Empty if the architecture is a virtual one.
    pub cubin: Vec<u8>,
    /// What the cubin was made from.
    pub ptx: String,
    /// Its warnings.
    pub log: String,
    /// Every file that it read.
    pub files: Vec<PathBuf>,
}

/// A CUDA compiler that reads headers only from disk.
pub trait Program {
    /// Compiles to code.
    ///
    /// # Errors
    ///
    /// What the compiler said.
    fn compile(&self, request: Request<'_>) -> Result<Output, String>;

    /// The symbol of each of the request's names.
    ///
    /// # Errors
    ///
    /// What the compiler said.
    fn lower(&self, request: Request<'_>) -> Result<Vec<String>, String>;
}

/// Compiles with `program`, and finds the kernels' names and types as for NVRTC.
///
/// # Errors
///
/// If the source does not compile.
pub fn compile_with(program: &dyn Program, input: &Input) -> Result<Objects> {
    let dialect = Dialect {
        takes_headers: false,
        // The host's compiler has the real C headers.
        standard_headers: &[(gpu_std::NAME, gpu_std::FOR_CUDA)],
        ..DIALECT
    };
    let prepared = input.source_to_compile().prepare(&dialect, &[])?;
    let (unit, folder) = prepared.hand_over(&dialect)?;
    let restore = |log: String| folder.iter().fold(log, |log, it| it.restore_names(&log));
    let failed = |log| input.explain(error!(Build, "it failed").with_log(restore(log)));
    let request = Request {
        text: &unit.text,
        include_dirs: &unit.include_dirs,
        options: &unit.options,
        names: &unit.templates,
    };
    let lower = |text: &str, names: &[String]| {
        let request = Request {
            text,
            names,
            ..request
        };
        program.lower(request).map_err(failed)
    };

    let made = program.compile(request).map_err(failed)?;
    let mut output = offline::Output {
        lto_ir: Vec::new(),
        lowered: lower(&unit.text, &unit.templates)?,
        cubin: made.cubin,
        ptx: made.ptx,
        log: restore(made.log),
    };
    let kernels = kernels_of(&unit, &mut output, lower)?;

    // The private folder has links to the user's files, and copies that go when it does.
    let real = |files: Vec<PathBuf>| -> BTreeSet<PathBuf> {
        files
            .iter()
            .filter_map(|it| it.canonicalize().ok())
            .collect()
    };
    let others = &real(made.files) - &real(input.files());
    drop(folder);
    let tools = others.into_iter().filter(|file| file.exists()).collect();
    objects(Built {
        output,
        kernels,
        tools,
    })
}

fn objects(
    Built {
        output,
        kernels,
        tools,
    }: Built,
) -> Result<Objects> {
    let with_fingerprint = |path: PathBuf| {
        let now = fingerprint(&path);
        (path, now)
    };
    let cubin = CacheEntry {
        image: output.cubin,
        kernels,
        log: output.log,
        tools: tools.into_iter().map(with_fingerprint).collect(),
    };
    let mut ptx = cubin.clone();
    ptx.image = offline::checked_ptx(&output.ptx)?.into_bytes();
    Ok(Objects {
        cubin: Object(cubin),
        ptx: Object(ptx),
    })
}
