/* The CUDA driver API. The typedef headers hold one function type for each ABI variant. */
#include <cuda.h>
#include <cudaTypedefs.h>
#include <cudaEGLTypedefs.h>
#include <cudaGLTypedefs.h>
#include <cudaProfilerTypedefs.h>
