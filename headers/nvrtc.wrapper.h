/* NVRTC, the run-time compiler of CUDA C++. */
#include <nvrtc.h>
