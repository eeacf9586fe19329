/* A CUDA driver that reports VERSION, or fails every call with STATUS as the toolkit's stub does. */
#include <stdlib.h>

#ifndef STATUS
#define STATUS 0
#endif

static int init_calls;

int cuDriverGetVersion(int *version) {
    if (!STATUS) *version = VERSION;
    return STATUS;
}

/* Returns its flags as the status, so that a test can ask for any. */
int cuInit(unsigned flags) {
    init_calls++;
    return STATUS ? STATUS : (int)flags;
}

/* Tells how often cuInit was called. */
int cuDeviceGetCount(int *count) {
    *count = init_calls;
    return STATUS;
}

/* Formatting an error must not come here. */
int cuGetErrorName(int status, const char **name) { abort(); }
int cuGetErrorString(int status, const char **text) { abort(); }

/* The test lists the other symbols. Each returns the number that it is given there. */
#define EXPORT(name, number) int name(void) { return number; }
#if __has_include("exports.h")
#include "exports.h"
#endif
