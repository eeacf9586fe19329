//! The text of `<gpu_std.h>`, which gives portable source one library on both drivers. Its names are
//! OpenCL C's where that has them, so most of the CUDA side writes what OpenCL has built in.

pub(crate) const NAME: &str = "gpu_std.h";

macro_rules! header {
    ($($part:literal),*) => {
        concat!(
            "#ifndef GPU_STD_H\n#define GPU_STD_H\n",
            "#if !defined(GPU_CUDA) && !defined(GPU_OPENCL)\n",
            "#error \"gpu_std.h is for portable source\"\n#endif\n",
            $(include_str!($part),)*
            "#endif\n"
        )
    };
}

#[cfg(feature = "cuda")]
pub(crate) const FOR_CUDA: &str = header!(
    "cuda_vectors.h",
    "cuda_functions.h",
    "cuda_conversions.h",
    "halves.h",
    "block.h",
    "cuda_images.h"
);

#[cfg(feature = "opencl")]
pub(crate) const FOR_OPENCL: &str = header!("opencl.h", "halves.h", "block.h", "opencl_images.h");
