/* The core EGL type that CUDA's interop calls take. */
#pragma once
#include <stdint.h>
typedef int32_t EGLint;
