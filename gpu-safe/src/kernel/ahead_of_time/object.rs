//! A compiled image with its signatures, as a build script keeps and embeds it.

use std::path::{Path, PathBuf};

use super::embedded::KEY;
use crate::backend::{self, Parameter, Passing, Scalar};
use crate::kernel::disk_cache::entry::CacheEntry;

/// One file's cubin or PTX for one architecture.
#[derive(Clone, Debug)]
pub struct Object(pub(super) CacheEntry);

/// The results of one compilation.
#[derive(Debug)]
pub struct Objects {
    /// Its image is empty if the architecture was a virtual one.
    pub cubin: Object,
    /// What the cubin was made from.
    pub ptx: Object,
}

/// Text that changes when a file does.
pub fn fingerprint(path: &Path) -> String {
    backend::fingerprint(path)
}

impl Object {
    /// The bytes to keep for the next build.
    pub fn save(&self, key: &str) -> Vec<u8> {
        self.0.encode(key)
    }

    /// `None` unless `bytes` were saved under `key`, and no [dependency](Self::dependencies) has
    /// changed since.
    pub fn restore(bytes: &[u8], key: &str) -> Option<Self> {
        let entry = CacheEntry::decode(bytes, key)?;
        let is_unchanged = |(path, then): &(PathBuf, String)| fingerprint(path) == *then;
        entry.tools.iter().all(is_unchanged).then_some(Self(entry))
    }

    /// The bytes for [`Image::entry`](super::embedded::Image::entry), without the log and the paths.
    pub fn embed(&self) -> Vec<u8> {
        let mut entry = self.0.clone();
        entry.log.clear();
        entry.tools.clear();
        entry.encode(KEY)
    }

    /// What the compiler said.
    pub fn log(&self) -> &str {
        &self.0.log
    }

    /// What the compiler read besides the [input's own files](super::input::Input::files).
    pub fn dependencies(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.tools.iter().map(|(path, _)| path)
    }

    /// Each kernel's name, and its parameters in the words of gpu-build's signature files.
    pub fn signatures(&self) -> impl Iterator<Item = (&str, Vec<String>)> {
        self.0.kernels.iter().filter_map(|kernel| {
            let parameters = kernel.parameters.as_ref()?.iter().map(describe);
            Some((kernel.name.as_str(), parameters.collect()))
        })
    }
}

fn describe(Parameter { passing, ty }: &Parameter) -> String {
    let passing = match passing {
        Passing::Unknown | Passing::Object | Passing::Sampler | Passing::Image { .. } => {
            return "_".to_owned();
        }
        Passing::Value => "",
        Passing::Pointer | Passing::AnyPointer => "*mut ",
        Passing::ConstPointer => "*const ",
        Passing::Shared => "shared ",
    };
    let scalar = match ty.scalar {
        Scalar::Other if ty.size == 0 => return format!("{passing}_"),
        Scalar::Other => return format!("{passing}struct{}", ty.size),
        Scalar::I8 => "i8",
        Scalar::U8 => "u8",
        Scalar::I16 => "i16",
        Scalar::U16 => "u16",
        Scalar::I32 => "i32",
        Scalar::U32 => "u32",
        Scalar::I64 => "i64",
        Scalar::U64 => "u64",
        Scalar::F16 => "f16",
        Scalar::Bf16 => "bf16",
        Scalar::F32 => "f32",
        Scalar::F64 => "f64",
        Scalar::Byte => "char",
    };
    match ty.size / ty.scalar.size() {
        0 | 1 => format!("{passing}{scalar}"),
        lanes => format!("{passing}{scalar}x{lanes}"),
    }
}
