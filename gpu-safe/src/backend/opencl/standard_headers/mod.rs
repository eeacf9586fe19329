//! The C headers that kernels include. OpenCL C has most of their contents built in, and no files.

use crate::backend::gpu_std;

macro_rules! headers {
    ($($name:literal),*) => { &[$(($name, include_str!($name)),)* (gpu_std::NAME, gpu_std::FOR_OPENCL)] };
}

pub(super) const STANDARD_HEADERS: &[(&str, &str)] = headers!(
    "assert.h",
    "float.h",
    "inttypes.h",
    "limits.h",
    "math.h",
    "stdbool.h",
    "stddef.h",
    "stdint.h",
    "stdio.h",
    "stdlib.h",
    "string.h"
);
