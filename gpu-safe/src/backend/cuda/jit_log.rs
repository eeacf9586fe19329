//! The log of the driver's compiler and linker.

use std::ffi::{c_uint, c_void};
use std::ptr;

use gpu_sys::cuda::CUjit_option;

use crate::backend::decode_text;
use crate::error::{Result, error};

/// The size of each log. It can be large, since zeroed pages cost nothing until the driver writes
/// to them.
const LOG_BYTES: usize = 4 << 20;

/// Two buffers, for errors and for other messages, and the options that name them.
pub(super) struct JitLog {
    buffers: [Vec<u8>; 2],
    options: [CUjit_option; 4],
    values: [*mut c_void; 4],
}

impl JitLog {
    pub(super) fn new() -> Self {
        Self {
            buffers: [vec![0; LOG_BYTES], vec![0; LOG_BYTES]],
            options: [
                CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
                CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                CUjit_option::CU_JIT_INFO_LOG_BUFFER,
                CUjit_option::CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES,
            ],
            values: [ptr::null_mut(); 4],
        }
    }

    /// The number of options, the options and their values, as the driver takes them. They are
    /// valid until `self` is next used or moved.
    pub(super) fn options(&mut self) -> (c_uint, *mut CUjit_option, *mut *mut c_void) {
        let size = ptr::without_provenance_mut(LOG_BYTES);
        let [errors, infos] = &mut self.buffers;
        self.values = [
            errors.as_mut_ptr().cast(),
            size,
            infos.as_mut_ptr().cast(),
            size,
        ];
        let count = self.options.len() as c_uint;
        (count, self.options.as_mut_ptr(), self.values.as_mut_ptr())
    }

    pub(super) fn text(&self) -> String {
        // The driver replaces each size with the number of bytes that it wrote, but only when it
        // has compiled something.
        let text = |at: usize| match (&self.buffers[at], self.values[2 * at + 1].addr()) {
            (log, written @ 1..LOG_BYTES) => decode_text(&log[..written]),
            (log, _) => decode_text(log.split(|byte| *byte == 0).next().unwrap_or(&[])),
        };
        format!("{}\n{}", text(0), text(1)).trim().to_owned()
    }
}

/// For the log of a call that reported success. Driver 580 can do that for a link with an
/// undefined function, and then loads the result.
pub(super) fn ensure_no_error_in(log: String) -> Result<String> {
    let is_error = |line: &str| {
        let before = line.split_once(" : ").map_or("", |(before, _)| before);
        matches!(before.split_whitespace().last(), Some("error" | "fatal"))
    };
    match log.lines().any(is_error) {
        true => Err(error!(Build, "the code has an error").with_log(log)),
        false => Ok(log),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn a_logged_error_is_a_failure_and_a_warning_is_not() {
        for log in [
            "info    : 0 bytes gmem\nerror   : Undefined reference to 'triple' in 'a.ptx'",
            "ptxas fatal   : Unresolved extern function 'triple'",
        ] {
            let error = ensure_no_error_in(log.to_owned()).unwrap_err();
            assert_eq!((error.kind(), error.log()), (ErrorKind::Build, Some(log)));
        }
        let warning = "warning : Stack size for 'error : k' is not known";
        assert_eq!(ensure_no_error_in(warning.to_owned()).unwrap(), warning);
    }
}
