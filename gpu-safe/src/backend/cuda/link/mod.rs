//! Linking several pieces of code, and the device runtime, into one module.
//!
//! nvJitLink is used when CUDA source is among the pieces and its toolkit has that library. The
//! driver's linker does the rest, with no link-time optimisation.
#![allow(unsafe_code)]

mod driver;
mod toolkit;

use std::collections::HashSet;
use std::ffi::CString;
use std::path::PathBuf;
use std::sync::Arc;

use super::compile::{Built, checked_ptx};
use super::jit_log::ensure_no_error_in;
use super::nvrtc::Compiler;
use super::toolkit::Toolkit;
use super::{CudaContext, CudaProgram, options, ptx, signature};
use crate::backend::{Compiled, KernelInfo, Language, LinkInput, Unit};
use crate::error::{Error, ErrorKind, Result, error};

const DEVICE_RUNTIME: &str = if cfg!(windows) {
    "cudadevrt.lib"
} else {
    "libcudadevrt.a"
};

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Ptx,
    Cubin,
    Fatbin,
    /// What link-time optimisation works on.
    LtoIr,
    /// A host's static library with device code in it.
    Library,
}

/// One input of a linker. `bytes` are a compiler's whole output in that format, or PTX that ends in
/// a NUL.
struct Object {
    name: CString,
    format: Format,
    bytes: Vec<u8>,
}

/// What has been gathered for one link.
#[derive(Default)]
pub(super) struct Link {
    objects: Vec<Object>,
    kernels: Vec<KernelInfo>,
    /// The symbols of `static` kernels, which a linker lets several objects have.
    local_symbols: HashSet<String>,
    /// Some object's kernels are known only to the driver.
    has_unlisted_kernels: bool,
    /// The `.target` of each object that was compiled here.
    targets: Vec<String>,
    logs: Vec<String>,
    tools: Vec<PathBuf>,
    toolkit: Option<&'static Toolkit>,
}

/// The part of the compile cache's key that steers the choice of linker.
pub(super) fn search_key() -> String {
    format!("{:?}", std::env::var_os(toolkit::OVERRIDE))
}

/// Whether a linker's error names a missing function of the device runtime.
fn needs_device_runtime(error: &Error) -> bool {
    let names = |log: &str| log.contains("'__cuda") || log.contains("'cuda");
    error.log().is_some_and(names)
}

/// The kernels of PTX that are neither `.visible` nor `.weak`.
fn local_kernels(ptx: &str) -> impl Iterator<Item = String> {
    ptx.lines().filter_map(|line| {
        let mut words = line.split([' ', '\t', '(']).filter(|it| !it.is_empty());
        (words.next()? == ".entry").then(|| words.next().map(str::to_owned))?
    })
}

impl Link {
    /// # Safety
    /// Each binary among `inputs` is a compiler's whole output.
    pub(super) unsafe fn of(context: &CudaContext, inputs: &[LinkInput<'_>]) -> Result<Self> {
        let mut link = Self::default();
        for input in inputs {
            let added = match *input {
                LinkInput::Text(unit) if unit.language == Language::Ptx => checked_ptx(&unit.text)
                    .map(|text| {
                        link.kernels
                            .extend(signature::name_kernels(ptx::entries(&text)));
                        link.local_symbols.extend(local_kernels(&text));
                        link.push(&unit.name, Format::Ptx, text.into());
                    }),
                LinkInput::Text(unit) => link.compile(context, unit),
                LinkInput::Binary { name, bytes } => {
                    let format = match bytes {
                        [0x7f, b'E', b'L', b'F', ..] => Format::Cubin,
                        [0x50, 0xed, 0x55, 0xba, ..] => Format::Fatbin,
                        // `Module::binary` of a module that was loaded from PTX.
                        _ => Format::Ptx,
                    };
                    link.has_unlisted_kernels = true;
                    link.push(name, format, bytes.to_vec());
                    Ok(())
                }
            };
            added.map_err(|error| error.during(format_args!("in {}", input.name())))?;
        }
        Ok(link)
    }

    fn push(&mut self, name: &str, format: Format, mut bytes: Vec<u8>) {
        if format == Format::Ptx {
            bytes.push(0);
        }
        let name = CString::new(name).unwrap_or_default();
        self.objects.push(Object {
            name,
            format,
            bytes,
        });
    }

    /// Compiles a source to relocatable code. Link-time optimisation needs a compilation of its
    /// own, since that one gives no PTX to list the kernels from. A source with an option that it
    /// would drop stays machine code.
    fn compile(&mut self, context: &CudaContext, unit: &Unit) -> Result<()> {
        let compiler = Compiler::for_target(context.device.target())?;
        let is_any = |option: &String, names: &[&str]| names.contains(&option.trim());
        let mut unit = unit.clone();
        let ours = ["-dlto", "--dlink-time-opt", "-dc", "--device-c"];
        unit.options.retain(|option| {
            let is_rdc = option.starts_with("-rdc") || option.starts_with("--relocatable-device");
            !is_rdc && !is_any(option, &ours)
        });
        unit.options.push("-rdc=true".to_owned());
        self.add_built(&compiler, &unit.name, compiler.build(&unit)?);

        if toolkit::linker_of(compiler.toolkit).is_some()
            && unit.options.iter().all(|it| options::survives_lto(it))
            && let Some(object) = self.objects.last_mut()
        {
            (object.format, object.bytes) = (Format::LtoIr, compiler.build_for_lto(&unit)?);
        }
        Ok(())
    }

    /// Adds relocatable code that `compiler` has built.
    pub(super) fn add_built(&mut self, compiler: &Compiler, name: &str, built: Built) {
        let Built {
            output,
            kernels,
            tools,
        } = built;
        self.targets
            .extend(ptx::target(&output.ptx).map(str::to_owned));
        self.local_symbols.extend(local_kernels(&output.ptx));
        match output.cubin.is_empty() {
            true => self.push(name, Format::Ptx, output.ptx.into()),
            false => self.push(name, Format::Cubin, output.cubin),
        }
        self.kernels.extend(kernels);
        self.logs.push(output.log);
        self.tools.extend(tools);
        self.toolkit = Some(compiler.toolkit);
    }

    /// Links and loads the module. The device runtime is added only if the link fails without it,
    /// since it brings 200 kB of code.
    pub(super) fn finish(mut self, context: Arc<CudaContext>) -> Result<Compiled> {
        let (cubin, log) = match self.run_linker(&context) {
            Err(error) if needs_device_runtime(&error) => {
                self.add_device_runtime(&context, error)?;
                self.run_linker(&context)
            }
            linked => linked,
        }?;
        // SAFETY: the cubin is a linker's whole output.
        let (program, load_log) = unsafe { CudaProgram::load(context, &cubin)? };
        self.logs.extend([log, load_log]);
        self.logs.retain(|log| !log.is_empty());

        let unlisted = match self.has_unlisted_kernels {
            true => program.list_kernels()?,
            false => Some(Vec::new()),
        };
        let ambiguous = self.ambiguous_symbols();
        let mut kernels = unlisted.map(|unlisted| merge_kernels(self.kernels, unlisted));
        if let Some(kernels) = &mut kernels {
            for kernel in kernels.extract_if(.., |it| ambiguous.contains(&it.symbol)) {
                self.logs.push(format!(
                    "kernel `{}` is left out, since it is `static` and another source has one of that name: rename one",
                    kernel.name
                ));
            }
        }
        Ok(Compiled {
            program: Arc::new(program),
            kernels,
            log: self.logs.join("\n"),
            tools: self.tools,
        })
    }

    /// The symbols that stand for several kernels, of which the driver would take any one.
    fn ambiguous_symbols(&self) -> HashSet<String> {
        let mut seen = HashSet::new();
        let symbols = self.kernels.iter().map(|kernel| &kernel.symbol);
        let repeated = symbols.filter(|it| self.local_symbols.contains(*it) && !seen.insert(*it));
        repeated.cloned().collect()
    }

    fn run_linker(&mut self, context: &CudaContext) -> Result<(Vec<u8>, String)> {
        let (cubin, log) = self.call_linker(context)?;
        Ok((cubin, ensure_no_error_in(log)?))
    }

    fn call_linker(&mut self, context: &CudaContext) -> Result<(Vec<u8>, String)> {
        let Some((toolkit, linker)) = self
            .toolkit
            .and_then(|toolkit| Some((toolkit, toolkit::linker_of(toolkit)?)))
        else {
            // SAFETY: each object is as its type promises.
            return unsafe { driver::link(context, &self.objects) };
        };
        self.tools.push(linker.path().to_owned());
        // An option may have asked for a variant of the card's architecture, such as `sm_90a`.
        let card = toolkit.architecture();
        let variants = self.targets.iter().filter(|it| it.starts_with(&card));
        let architecture = variants.max_by_key(|it| it.len()).unwrap_or(&card);
        // SAFETY: each object is as its type promises.
        unsafe { toolkit::link(linker, architecture, &self.objects) }
    }

    fn add_device_runtime(&mut self, context: &CudaContext, cause: Error) -> Result<()> {
        let toolkit = Toolkit::choose(context.device.target()).ok();
        let Some(path) = toolkit.and_then(|toolkit| toolkit.find_library(DEVICE_RUNTIME)) else {
            return Err(cause.with_kind(ErrorKind::Unsupported).during(format_args!(
                "device code that launches kernels or calls the CUDA runtime needs {DEVICE_RUNTIME}: install the toolkit's runtime beside NVRTC"
            )));
        };
        let bytes = std::fs::read(&path)
            .map_err(|cause| error!(Io, "could not read {}: {cause}", path.display()))?;
        self.push(DEVICE_RUNTIME, Format::Library, bytes);
        self.tools.push(path);
        Ok(())
    }
}

/// The kernels of all the objects, each once, without those of the device runtime. Kernels of
/// different objects that share a name in the source go by their symbols.
fn merge_kernels(listed: Vec<KernelInfo>, unlisted: Vec<KernelInfo>) -> Vec<KernelInfo> {
    let mut symbols = HashSet::new();
    let is_users = |kernel: &KernelInfo| !kernel.symbol.contains("cuda_device_runtime");
    let all = listed
        .into_iter()
        .chain(unlisted.into_iter().filter(is_users));
    let mut kernels: Vec<_> = all.filter(|it| symbols.insert(it.symbol.clone())).collect();
    let mut names = HashSet::new();
    let names_of = kernels.iter().map(|kernel| kernel.name.clone());
    let shared: HashSet<_> = names_of.filter(|it| !names.insert(it.clone())).collect();
    for kernel in kernels.iter_mut().filter(|it| shared.contains(&it.name)) {
        kernel.name.clone_from(&kernel.symbol);
    }
    kernels
}
