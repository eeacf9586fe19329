/* A fake CUDA driver. Device addresses are host addresses. */
#pragma once

#include "../core/core.h"

enum {
    INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101,
    INVALID_IMAGE = 200, INVALID_CONTEXT = 201, INVALID_PTX = 218, INVALID_HANDLE = 400, NOT_FOUND = 500,
    NOT_READY = 600, ALREADY_REGISTERED = 712, NOT_SUPPORTED = 801,
};

/* The thread's current context, if it has a live one. Otherwise it complains and gives null. */
object *current(void);
/* As `find`, for an object that must be of the current context. */
object *find_here(const void *handle, kind kind);
/* Releases an object that no unfinished work may be using. */
int release_idle(object *object);
/* Whether the range is all in mapped virtual memory, which `work` then uses. */
bool uses_mappings(work *work, const char *start, size_t size);
kernel *find_function(kernel *function);
int import(object **out, const void *description, bool is_memory);

/* For the calls that need a current context, which they get as `context`. All fail after a fault. */
#define IN_CONTEXT() \
    ENTER(); \
    object *context = current(); \
    if (!context) return INVALID_CONTEXT; \
    if (fault) return fault
#define TAKE(name, handle, kind) object *name = find_here(handle, kind); if (!name) return INVALID_HANDLE

/* A mapping's `flags` have a bit for each device that has been given one of these. */
typedef struct { int type, device, flags; } access_right;

typedef struct {
    size_t x, y, z, level;
    int type;
    char *host, *device;
    void *array, *reserved;
    size_t pitch, height;
} copy_end;

typedef struct { copy_end src, dst; size_t extent[3]; } copy_3d;

/* Each checks a request and describes it in `out`, for a stream or a graph. */
int describe_copy(work *out, const copy_3d *copy);
int describe_fill(work *out, char *dst, unsigned value, size_t size, size_t count);
int describe_launch(work *out, kernel *function, const unsigned shape[6], void **parameters);
