//! Loading modules and finding what is in them.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use gpu_sys::cuda::{CUmodule, CUresult};

use super::context::has_status;
use super::jit_log::{JitLog, ensure_no_error_in};
use super::{CudaContext, CudaEntry, globals, ptx, signature};
use crate::backend::{Adapter, Entry, KernelInfo, MemHandle, Place, Program, decode_text};
use crate::error::{Error, ErrorKind, Result, ensure, log_failure};

pub(crate) struct CudaProgram {
    context: Arc<CudaContext>,
    /// The `CUmodule`.
    handle: usize,
    /// With a NUL after it, in case it is text.
    image: Vec<u8>,
    /// Each kernel's required block size, by symbol. The driver has no query for it, so it is known
    /// only for PTX.
    required_blocks: HashMap<String, [usize; 3]>,
}

/// PTX and a cubin name the function that `printf` calls. A fatbin may be compressed.
fn may_print(image: &[u8]) -> bool {
    const NAME: &[u8] = b"vprintf";
    let is_readable = image.starts_with(b"\x7fELF") || image.is_ascii();
    !is_readable || image.windows(NAME.len()).any(|bytes| bytes == NAME)
}

impl CudaProgram {
    /// Returns the module and the driver's log.
    ///
    /// # Safety
    /// `image` is a whole cubin or fatbin, or text that the driver can't take for one.
    pub(super) unsafe fn load(context: Arc<CudaContext>, image: &[u8]) -> Result<(Self, String)> {
        let required_blocks = str::from_utf8(image)
            .map(ptx::required_blocks)
            .unwrap_or_default();
        if may_print(image) {
            context.may_print.store(true, Ordering::Relaxed);
        }
        let image = [image, &[0]].concat();
        let (mut log, mut module) = (JitLog::new(), ptr::null_mut());
        let (count, options, values) = log.options();
        // SAFETY: the caller vouches for the image, which ends in a NUL, and `log` keeps the options
        // valid.
        let loaded = context.call(|cu| unsafe {
            cu.cuModuleLoadDataEx(&mut module, image.as_ptr().cast(), count, options, values)
        });
        let log = log.text();
        match loaded {
            Ok(()) => {
                let program = Self {
                    context,
                    handle: module as usize,
                    image,
                    required_blocks,
                };
                Ok((program, ensure_no_error_in(log)?))
            }
            Err(error) if error.kind() == ErrorKind::Driver => {
                Err(explain_load_error(&context, error, &image, log))
            }
            Err(error) => Err(error),
        }
    }

    pub(crate) fn handle(&self) -> CUmodule {
        self.handle as CUmodule
    }

    fn global_by_symbol(&self, name: &str) -> Result<Option<(Place, usize)>> {
        let Ok(name) = CString::new(name) else {
            return Ok(None);
        };
        let (mut address, mut bytes) = (0, 0);
        let exists = self.context.call(|cu| {
            // SAFETY: `self` owns the module, the name is a C string, and the pointers are to
            // locals.
            was_found(unsafe {
                cu.cuModuleGetGlobal_v2(&mut address, &mut bytes, self.handle(), name.as_ptr())
            })
        })?;
        Ok(exists.then_some((
            Place {
                memory: MemHandle(address),
                offset: 0,
            },
            bytes,
        )))
    }

    /// `None` on drivers before 12.4.
    pub(super) fn list_kernels(&self) -> Result<Option<Vec<KernelInfo>>> {
        if self.context.cu.raw().cuModuleEnumerateFunctions.is_none() {
            return Ok(None);
        }
        // SAFETY: `self` owns the module; the list is as long as the count given with it; and a
        // name is a C string that lives as long as the module.
        let symbols = self.context.call(|cu| unsafe {
            let mut count = 0;
            cu.cuModuleGetFunctionCount(&mut count, self.handle())?;
            let mut functions = vec![ptr::null_mut(); count as usize];
            if count != 0 {
                cu.cuModuleEnumerateFunctions(functions.as_mut_ptr(), count, self.handle())?;
            }
            let symbol = |function| {
                let mut name = c"".as_ptr();
                cu.cuFuncGetName(&mut name, function)
                    .map(|()| (decode_text(CStr::from_ptr(name).to_bytes()), None))
            };
            functions.into_iter().map(symbol).collect()
        })?;
        Ok(Some(signature::name_kernels(symbols)))
    }
}

/// Says what a failure to load most likely means.
fn explain_load_error(context: &CudaContext, error: Error, image: &[u8], log: String) -> Error {
    let info = context.device.info();
    let status = |status| {
        error
            .driver()
            .is_some_and(|cause| has_status(cause, status))
    };
    let too_new = status(CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        || log.contains("Unsupported .version");
    let text = String::from_utf8_lossy(image);
    let meaning = match ptx::version(&text) {
        Some(needed) if too_new => {
            let supported = log
                .split("current version is '")
                .nth(1)
                .and_then(|rest| rest.split('\'').next());
            let supported = supported.map_or("is older".to_owned(), |version| {
                format!("reads up to {version}")
            });
            format!(
                "this PTX needs ISA {needed} and the driver ({}) {supported}: update the driver or compile for an older version",
                info.driver
            )
        }
        Some(_) => "the driver refused this PTX".to_owned(),
        None => {
            let (major, minor) = info.compute_capability.unwrap_or_default();
            format!(
                "the driver ({}) refused this binary: it must be for sm_{major}{minor}, from a toolkit that the driver knows",
                info.driver
            )
        }
    };
    error
        .with_kind(ErrorKind::Build)
        .during(meaning)
        .with_log(log)
}

fn was_found(lookup: Result<(), gpu_sys::Error>) -> Result<bool, gpu_sys::Error> {
    match lookup {
        Err(error) if has_status(error, CUresult::CUDA_ERROR_NOT_FOUND) => Ok(false),
        other => other.map(|()| true),
    }
}

impl Program for CudaProgram {
    fn entry(&self, symbol: &str) -> Result<Option<Box<dyn Entry>>> {
        let required_block = self.required_blocks.get(symbol).copied();
        let Ok(symbol) = CString::new(symbol) else {
            return Ok(None);
        };
        let mut function = ptr::null_mut();
        if !self.context.call(|cu| {
            // SAFETY: `self` owns the module, the name is a C string, and the pointer is to a
            // local.
            was_found(unsafe {
                cu.cuModuleGetFunction(&mut function, self.handle(), symbol.as_ptr())
            })
        })? {
            return Ok(None);
        }
        // SAFETY: the core uses an entry only while its program lives.
        Ok(Some(Box::new(unsafe {
            CudaEntry::new(self.context.clone(), function, required_block)?
        })))
    }

    fn image(&self) -> Result<Vec<u8>> {
        Ok(self.image[..self.image.len() - 1].to_vec())
    }

    fn global(&self, name: &str) -> Result<Option<(Place, usize)>> {
        if let Some(found) = self.global_by_symbol(name)? {
            return Ok(Some(found));
        }
        let symbols = globals::symbols(name, &self.image);
        let found = symbols
            .iter()
            .filter_map(|symbol| self.global_by_symbol(symbol).transpose());
        let found = found.collect::<Result<Vec<_>>>()?;
        ensure!(
            found.len() < 2,
            InvalidInput,
            "several globals are called `{name}`: give one of the symbols {:?}",
            &symbols[1..]
        );
        Ok(found.first().copied())
    }
}

impl Drop for CudaProgram {
    fn drop(&mut self) {
        // SAFETY: `self` owns the module, and the core drops it only when it is idle.
        log_failure(
            "unload a module",
            self.context
                .release(|cu| unsafe { cu.cuModuleUnload(self.handle()) }),
        );
    }
}
