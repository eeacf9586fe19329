/* All that nccl.h needs of the CUDA runtime. Its handles are the driver's. */
#pragma once
#include <stddef.h>
typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;
