//! Compiling, loading and launching code.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Argument, Attach, Geometry, PackedArguments, Parameter, Place, StreamHandle, Type};
use crate::error::Result;

/// The form of a [`Source`](crate::Source). Ask with [`Device::accepts`](crate::Device::accepts).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Language {
    /// The subset of C, with our prelude, that compiles for both drivers.
    Portable,
    /// CUDA C++.
    Cuda,
    /// OpenCL C.
    OpenCl,
    /// NVIDIA's assembly language.
    Ptx,
    /// A cubin, a fatbin or an OpenCL program binary.
    Binary,
    /// A SPIR-V module of OpenCL kernels.
    SpirV,
}

/// How a back end wants text prepared.
pub(crate) struct Dialect {
    /// The definitions that make [`Language::Portable`] its own language.
    pub(crate) prelude: &'static str,
    /// Whether the compiler takes [`Unit::headers`], and any path in [`Unit::include_dirs`]. If it
    /// doesn't, the core hands it such files in a private folder.
    pub(crate) takes_headers: bool,
    /// Whether [`Modules::can_build`] is ever true.
    pub(crate) has_variants: bool,
    /// Headers, as name and text, that the core gives a source that has none of that name.
    pub(crate) standard_headers: &'static [(&'static str, &'static str)],
    /// What [`Modules::compile`] takes.
    pub(crate) languages: &'static [Language],
}

/// A second build of a source, through which its kernels take launches that they otherwise couldn't.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Variant {
    /// An [`Argument::Part`] need not be aligned for the device.
    Offsets,
    /// A launch may have [`Geometry::padding`].
    Padded,
}

impl Variant {
    pub(crate) const COUNT: usize = 2;
}

/// Text that is ready for a compiler. No string in it has a NUL.
#[derive(Clone, Debug)]
pub(crate) struct Unit {
    pub(crate) language: Language,
    pub(crate) name: String,
    pub(crate) text: String,
    /// In-memory headers, as name and text.
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) include_dirs: Vec<String>,
    pub(crate) options: Vec<String>,
    /// Folders to search after any that `options` name.
    pub(crate) fallback_include_dirs: Vec<String>,
    /// C++ expressions that name instances of kernel templates.
    pub(crate) templates: Vec<String>,
    /// Set only if [`Modules::can_build`] has agreed. The result is for [`Entry::adopt`].
    pub(crate) variant: Option<Variant>,
}

/// A value for a specialisation constant of SPIR-V.
#[derive(Clone)]
pub(crate) struct SpecConstant {
    pub(crate) id: u32,
    pub(crate) ty: Type,
    pub(crate) bytes: Vec<u8>,
}

/// One of the pieces of a linked module.
#[derive(Clone, Copy)]
pub(crate) enum LinkInput<'a> {
    Text(&'a Unit),
    Binary { name: &'a str, bytes: &'a [u8] },
}

impl LinkInput<'_> {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Text(unit) => &unit.name,
            Self::Binary { name, .. } => name,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KernelInfo {
    /// The name as in the source.
    pub(crate) name: String,
    /// The name that the driver knows.
    pub(crate) symbol: String,
    /// `None` if the compiler did not report them. [`EntryInfo::parameters`] is then used.
    pub(crate) parameters: Option<Vec<Parameter>>,
}

pub(crate) struct Compiled {
    pub(crate) program: Arc<dyn Program>,
    /// `None` if the driver can't list them.
    pub(crate) kernels: Option<Vec<KernelInfo>>,
    pub(crate) log: String,
    /// Files of the compiler: a cached result is stale once one of them changes.
    pub(crate) tools: Vec<PathBuf>,
}

pub(crate) trait Modules {
    fn dialect(&self) -> &'static Dialect;
    /// Everything outside a [`Unit`] and the device's facts that picks or steers the compiler.
    /// It must not load the compiler, or a cache hit would cost as much as a small build.
    fn compiler_key(&self) -> String;
    /// Options that the compiler takes from the environment, one word each.
    fn implicit_options(&self) -> Vec<String> {
        Vec::new()
    }
    /// Whether it can build a variant of a source. `all_text` has that and all that it includes.
    fn can_build(&self, _variant: Variant, _all_text: &str) -> bool {
        false
    }
    fn compile(self: Arc<Self>, unit: &Unit) -> Result<Compiled>;
    /// Compiles the texts, and links everything. Each binary is whole and well-formed.
    #[allow(unsafe_code)]
    unsafe fn link(self: Arc<Self>, inputs: &[LinkInput<'_>]) -> Result<Compiled>;
    /// `image` is a whole, well-formed binary. With `list`, finds its kernels too.
    #[allow(unsafe_code)]
    unsafe fn load(self: Arc<Self>, image: &[u8], list: bool) -> Result<Compiled>;
    /// `module` is whole and valid SPIR-V. Called only if the device accepts that.
    #[allow(unsafe_code)]
    unsafe fn load_spirv(
        self: Arc<Self>,
        _module: &[u8],
        _constants: &[SpecConstant],
        _options: &[String],
    ) -> Result<Compiled> {
        Err(crate::error::error!(
            Unsupported,
            "this driver takes no SPIR-V"
        ))
    }

    /// Gives the program again that was built with `options`, without listing its kernels. `image`
    /// is its whole [`Program::image`].
    #[allow(unsafe_code)]
    unsafe fn reload(self: Arc<Self>, image: &[u8], _options: &[String]) -> Result<Compiled> {
        // SAFETY: a program's image is a whole, well-formed binary.
        unsafe { self.load(image, false) }
    }
}

/// A loaded module. It is dropped only when none of its kernels is in flight.
pub(crate) trait Program: Any + Send + Sync {
    /// `None` if there is no such kernel. The result is used only while `self` lives.
    fn entry(&self, symbol: &str) -> Result<Option<Box<dyn Entry>>>;
    /// What [`Modules::load`] takes to give this program again.
    fn image(&self) -> Result<Vec<u8>>;
    /// A global variable, by its symbol or its name in the source, and its size in bytes.
    fn global(&self, _name: &str) -> Result<Option<(Place, usize)>> {
        Ok(None)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct EntryInfo {
    pub(crate) max_block_threads: usize,
    /// The block size, in threads, that gives the highest occupancy.
    pub(crate) best_block_threads: usize,
    /// Threads run in groups of this many.
    pub(crate) warp: usize,
    /// The only block that the kernel may be launched with.
    pub(crate) required_block: Option<[usize; 3]>,
    pub(crate) static_shared_bytes: usize,
    pub(crate) private_bytes: usize,
    pub(crate) registers: Option<usize>,
    /// `None` if the driver can't even count them.
    pub(crate) parameters: Option<Vec<Parameter>>,
    /// `None` if no parameter is known to point to constant memory.
    pub(crate) constant_memory: Option<ConstantMemory>,
}

/// A kernel's parameters for which the driver may put a whole allocation in constant memory.
#[derive(Clone, Debug)]
pub(crate) struct ConstantMemory {
    /// Their indices.
    pub(crate) parameters: Vec<usize>,
    /// There is room for an allocation of this size for each of them.
    pub(crate) bytes_each: usize,
}

/// A kernel.
#[allow(unsafe_code)]
pub(crate) trait Entry: Any + Send + Sync {
    fn info(&self) -> &EntryInfo;
    /// `arguments` match the kernel's parameters, and the kernel is sound with them.
    unsafe fn launch(
        &self,
        stream: StreamHandle,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
        event: Attach<'_>,
    ) -> Result<()>;
    /// As `launch`, for a one-dimensional grid with no offset, dynamic shared memory, cluster or
    /// cooperation. `arguments` are `with_offsets` only if the entry has adopted [`Variant::Offsets`].
    unsafe fn launch_packed(
        &self,
        stream: StreamHandle,
        blocks: usize,
        threads: usize,
        arguments: &PackedArguments,
        event: Attach<'_>,
    ) -> Result<()>;
    /// Whether `launch` may refuse a block of so many threads, which the device allows. It matters
    /// only for a driver that has no graphs.
    fn may_refuse(&self, _threads: usize) -> bool {
        false
    }
    /// Whether new launches may use a variant.
    fn takes_variants(&self) -> bool {
        false
    }
    /// Takes its own entry point from `program`, that variant of its module, and tells whether
    /// there is one. If so, launches that need the variant may be made while `program` lives.
    fn adopt(&self, _variant: Variant, _program: &dyn Program) -> Result<bool> {
        Ok(false)
    }
    /// Whether its launches can be [dependent](Geometry::dependent).
    fn can_be_dependent(&self) -> bool {
        false
    }
    /// How many blocks of this size run at once on one compute unit, if the driver tells.
    fn resident_blocks(
        &self,
        _block_threads: usize,
        _shared_bytes: usize,
    ) -> Result<Option<usize>> {
        Ok(None)
    }
}

/// Decodes text from a driver, replacing invalid UTF-8 and NULs, and trims it.
pub(crate) fn decode_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes)
        .replace('\0', " ")
        .trim()
        .to_owned()
}

/// Text that changes when the file or folder does, made from its metadata alone.
pub(crate) fn fingerprint(path: &Path) -> String {
    let metadata = std::fs::metadata(path)
        .ok()
        .map(|file| (file.len(), file.modified().ok()));
    format!("{:?} {metadata:?}", std::fs::canonicalize(path).ok())
}
