//! Building programs and finding what is in them.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::Arc;

use gpu_sys::opencl::*;

use super::kernel::ClKernel;
use super::{ClContext, ClEntry, query};
use crate::backend::{Entry, Program, SpecConstant};
use crate::error::{Error, ErrorKind, Result, ensure, error, log_failure};

pub(crate) struct ClProgram {
    pub(super) context: Arc<ClContext>,
    /// The `cl_program`.
    handle: usize,
}

/// Turns a generic driver error into a build error. Other kinds, such as out of memory, are kept.
fn to_build_error(error: Error) -> Error {
    if error.kind() == ErrorKind::Driver {
        error.with_kind(ErrorKind::Build)
    } else {
        error
    }
}

impl ClProgram {
    /// Returns the program and the compiler's log.
    pub(super) fn from_source(
        context: Arc<ClContext>,
        text: &str,
        options: &CStr,
    ) -> Result<(Self, String)> {
        Self::with_source(context, text)?.build(options)
    }

    /// # Safety
    /// `image` is a whole program binary.
    pub(super) unsafe fn from_binary(
        context: Arc<ClContext>,
        image: &[u8],
        options: &CStr,
    ) -> Result<(Self, String)> {
        // SAFETY: the caller vouches for the image.
        unsafe { Self::with_binary(context, image)? }.build(options)
    }

    /// # Safety
    /// `module` is whole and valid SPIR-V.
    pub(super) unsafe fn from_spirv(
        context: Arc<ClContext>,
        module: &[u8],
        constants: &[SpecConstant],
        options: &CStr,
    ) -> Result<(Self, String)> {
        // SAFETY: the caller vouches for the module, which has the length given.
        let program = context.call(|cl| unsafe {
            cl.clCreateProgramWithIL(context.handle(), module.as_ptr().cast(), module.len())
        });
        let handle = program.map_err(to_build_error)? as usize;
        let this = Self { context, handle };
        for SpecConstant { id, bytes, .. } in constants {
            // SAFETY: `this` owns the program, and the driver copies so many bytes.
            this.context.call(|cl| unsafe {
                cl.clSetProgramSpecializationConstant(
                    this.handle(),
                    *id,
                    bytes.len(),
                    bytes.as_ptr().cast(),
                )
            })?;
        }
        this.build(options)
    }

    /// Compiles an object for [`link`](Self::link).
    pub(super) fn compile(
        context: Arc<ClContext>,
        text: &str,
        options: &CStr,
    ) -> Result<(Self, String)> {
        let this = Self::with_source(context, text)?;
        let (program, device) = (this.handle(), this.context.device.id());
        let (no_headers, no_names, no_data) = (ptr::null(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: `this` owns the program. With no callback, the compilation is over on return.
        let compiled = this.context.call(|cl| unsafe {
            cl.clCompileProgram(
                program,
                1,
                &device,
                options.as_ptr(),
                0,
                no_headers,
                no_names,
                None,
                no_data,
            )
        });
        this.with_log(compiled)
    }

    /// Takes a compiled object or a library for [`link`](Self::link).
    ///
    /// # Safety
    /// `image` is a whole program binary.
    pub(super) unsafe fn object(context: Arc<ClContext>, image: &[u8]) -> Result<Self> {
        // SAFETY: the caller vouches for the image.
        let this = unsafe { Self::with_binary(context, image)? };
        let (program, device) = (this.handle(), this.context.device.id());
        let kind: cl_program_binary_type = this.context.call(|cl| {
            // SAFETY: `this` owns the program, and `query` passes a buffer of `size` bytes.
            query::value(|size, value, len| unsafe {
                cl.clGetProgramBuildInfo(program, device, CL_PROGRAM_BINARY_TYPE, size, value, len)
            })
        })?;
        ensure!(
            [
                CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT,
                CL_PROGRAM_BINARY_TYPE_LIBRARY
            ]
            .contains(&kind),
            Build,
            "it is linked already: OpenCL links only compiled objects and libraries"
        );
        Ok(this)
    }

    pub(super) fn link<'a>(
        context: Arc<ClContext>,
        objects: impl Iterator<Item = &'a Self>,
    ) -> Result<(Self, String)> {
        let handles: Vec<_> = objects.map(Self::handle).collect();
        let (device, mut status) = (context.device.id(), 0);
        // The bare function is called, since a link that fails may still give a program, which has
        // the log.
        let link = context.call(|cl| Ok(cl.raw().clLinkProgram))?;
        let link =
            link.ok_or_else(|| error!(Unsupported, "the OpenCL loader has no clLinkProgram"))?;
        let (count, list) = (handles.len() as cl_uint, handles.as_ptr());
        // SAFETY: the objects are alive, and the list is as long as its count. With no callback,
        // the link is over on return.
        let program = context.device.enter(|_| unsafe {
            link(
                context.handle(),
                1,
                &device,
                c"".as_ptr(),
                count,
                list,
                None,
                ptr::null_mut(),
                &mut status,
            )
        });
        let failure = || match status {
            CL_OUT_OF_HOST_MEMORY => error!(OutOfMemory, "the host has no room for the link"),
            _ => error!(
                Build,
                "clLinkProgram failed with status {status}: each function must be defined once"
            ),
        };
        if program.is_null() {
            return Err(failure());
        }
        let handle = program as usize;
        Self { context, handle }.with_log(if status == 0 { Ok(()) } else { Err(failure()) })
    }

    fn with_source(context: Arc<ClContext>, text: &str) -> Result<Self> {
        // SAFETY: the one string has the length given, which the core's `#line` keeps above zero.
        let program = context.call(|cl| unsafe {
            cl.clCreateProgramWithSource(
                context.handle(),
                1,
                &mut text.as_ptr().cast(),
                &text.len(),
            )
        })?;
        let handle = program as usize;
        Ok(Self { context, handle })
    }

    /// # Safety
    /// `image` is a whole program binary.
    unsafe fn with_binary(context: Arc<ClContext>, image: &[u8]) -> Result<Self> {
        // SAFETY: the caller vouches for the image, and each list of one is a temporary of this
        // call.
        let program = context.call(|cl| unsafe {
            cl.clCreateProgramWithBinary(
                context.handle(),
                1,
                &context.device.id(),
                &image.len(),
                &mut image.as_ptr(),
                ptr::null_mut(),
            )
        });
        let handle = program.map_err(to_build_error)? as usize;
        Ok(Self { context, handle })
    }

    fn build(self, options: &CStr) -> Result<(Self, String)> {
        let (program, device) = (self.handle(), self.context.device.id());
        // SAFETY: `self` owns the program. With no callback, the build is over on return.
        let built = self.context.call(|cl| unsafe {
            cl.clBuildProgram(program, 1, &device, options.as_ptr(), None, ptr::null_mut())
        });
        self.with_log(built)
    }

    /// Adds the log to the outcome of a build, a compilation or a link.
    fn with_log(self, outcome: Result<()>) -> Result<(Self, String)> {
        let (program, device) = (self.handle(), self.context.device.id());
        let log = self.context.call(|cl| {
            // SAFETY: `self` owns the program, and `query` passes a buffer of `size` bytes.
            query::text(|size, value, len| unsafe {
                cl.clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, size, value, len)
            })
        });
        match outcome {
            Ok(()) => Ok((self, log?)),
            Err(error) => Err(to_build_error(error).with_log(log.unwrap_or_default())),
        }
    }

    pub(crate) fn handle(&self) -> cl_program {
        self.handle as cl_program
    }

    pub(super) fn kernel(&self, name: &str) -> Result<Option<ClKernel>> {
        let Ok(name) = CString::new(name) else {
            return Ok(None);
        };
        // SAFETY: `self` owns the program, the name is a C string, and the new kernel is ours.
        self.context.call(|cl| unsafe {
            match cl.clCreateKernel(self.handle(), name.as_ptr()) {
                Err(error)
                    if matches!(
                        error.status(),
                        Some(CL_INVALID_KERNEL_NAME | CL_INVALID_PROGRAM_EXECUTABLE)
                    ) =>
                {
                    Ok(None)
                }
                created => Ok(Some(ClKernel::new(self.context.clone(), created?))),
            }
        })
    }

    /// Whether it may have variables that outlive a launch, which came with OpenCL C 2.0.
    pub(super) fn may_have_variables(&self, options: &[String]) -> Result<bool> {
        let (program, device) = (self.handle(), &self.context.device);
        let can_tell = self.context.has_version(2, 0)
            && (device.attribute(CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE))
                .is_ok_and(|size| size.iter().any(|byte| *byte != 0));
        if !can_tell {
            let mut standards = options.iter().filter_map(|it| it.strip_prefix("-cl-std="));
            return Ok(standards.any(|standard| !standard.starts_with("CL1.")));
        }
        let name = CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE;
        let bytes: usize = self.context.call(|cl| {
            // SAFETY: `self` owns the program, and `query` passes a buffer of `size` bytes.
            query::value(|size, value, len| unsafe {
                cl.clGetProgramBuildInfo(program, device.id(), name, size, value, len)
            })
        })?;
        Ok(bytes != 0)
    }

    /// Every kernel, with its name.
    pub(super) fn kernels(&self) -> Result<Vec<(String, ClKernel)>> {
        // SAFETY: `self` owns the program; the list is as long as the count given with it; the new
        // kernels are ours; and `query` passes a buffer of `size` bytes.
        self.context.call(|cl| unsafe {
            let mut count = 0;
            match cl.clCreateKernelsInProgram(self.handle(), 0, ptr::null_mut(), &mut count) {
                // rusticl takes a program that it has built, but that has no kernel, for unbuilt.
                Err(error) if error.status() == Some(CL_INVALID_PROGRAM_EXECUTABLE) => {
                    return Ok(Vec::new());
                }
                counted => counted?,
            }
            let mut handles = vec![ptr::null_mut(); count as usize];
            if count != 0 {
                cl.clCreateKernelsInProgram(
                    self.handle(),
                    count,
                    handles.as_mut_ptr(),
                    ptr::null_mut(),
                )?;
            }
            let kernels: Vec<_> = handles
                .into_iter()
                .map(|kernel| ClKernel::new(self.context.clone(), kernel))
                .collect();
            let named = |kernel: ClKernel| {
                let name = query::text(|size, value, len| {
                    cl.clGetKernelInfo(kernel.handle(), CL_KERNEL_FUNCTION_NAME, size, value, len)
                })?;
                Ok((name, kernel))
            };
            kernels.into_iter().map(named).collect()
        })
    }
}

impl Program for ClProgram {
    fn entry(&self, symbol: &str) -> Result<Option<Box<dyn Entry>>> {
        self.kernel(symbol)?
            .map(|kernel| Ok(Box::new(ClEntry::new(kernel, symbol)?) as Box<dyn Entry>))
            .transpose()
    }

    fn image(&self) -> Result<Vec<u8>> {
        ensure!(
            !(self.context.device.quirks.loses_initial_values && self.may_have_variables(&[])?),
            Unsupported,
            "this driver can't give the binary of a program that has program-scope variables"
        );
        // SAFETY: `self` owns the program, and `query` passes a buffer of `size` bytes. The second
        // query writes through each pointer, to as many bytes as the first reported for it.
        self.context.call(|cl| unsafe {
            let sizes = query::list::<usize>(|size, value, len| {
                cl.clGetProgramInfo(self.handle(), CL_PROGRAM_BINARY_SIZES, size, value, len)
            })?;
            let mut images: Vec<_> = sizes.iter().map(|bytes| vec![0u8; *bytes]).collect();
            // A wrapped context has a binary for each of its devices. The program was built only
            // for ours, so the others are empty.
            let Some(index) = sizes.iter().position(|bytes| *bytes != 0) else {
                return Ok(Vec::new());
            };
            let mut starts: Vec<_> = images.iter_mut().map(Vec::as_mut_ptr).collect();
            let (size, list) = (size_of_val(&starts[..]), starts.as_mut_ptr().cast());
            cl.clGetProgramInfo(
                self.handle(),
                CL_PROGRAM_BINARIES,
                size,
                list,
                ptr::null_mut(),
            )?;
            Ok(images.swap_remove(index))
        })
    }
}

impl Drop for ClProgram {
    fn drop(&mut self) {
        // SAFETY: `self` owns the reference.
        log_failure(
            "release a program",
            self.context
                .call(|cl| unsafe { cl.clReleaseProgram(self.handle()) }),
        );
    }
}
