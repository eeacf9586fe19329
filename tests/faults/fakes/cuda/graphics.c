/* Arrays, textures, EGL frames and external objects, and what is asked about foreign handles. */
#include <unistd.h>

#include "cuda.h"

enum { U8 = 1, SEMAPHORE_BYTES = 8, FRAME_PITCH = 512, NV12 = 1 };

typedef struct { size_t width, height, depth; int format; unsigned channels, flags; } array_shape;

EXPORT int cuCtxGetDevice(int *ordinal) {
    IN_CONTEXT();
    *ordinal = context->device - devices;
    return 0;
}

EXPORT int cuStreamGetCtx(void *handle, object **owner) {
    IN_CONTEXT();
    object *stream = find(handle, STREAM);
    if (!stream) return INVALID_HANDLE;
    *owner = stream->context;
    return 0;
}

EXPORT int cuPointerGetAttribute(void *value, int which, char *address) {
    IN_CONTEXT();
    object *memory = holding(MEMORY, address, 1);
    if (!memory) return INVALID_VALUE;
    switch (which) {
    case 1: *(object **)value = memory->context; return 0;
    case 8: *(int *)value = 0; return 0; /* whether it is managed */
    case 9: *(int *)value = memory->device - devices; return 0;
    default: return INVALID_VALUE;
    }
}

/* Everything here is memory to the core, which so notices a leak, a second release or an early one. */
static object *allocate(object *context, size_t size) {
    object *memory = create(MEMORY, context);
    give_bytes(memory, size);
    return memory;
}

#define DESTROY(name) \
    EXPORT int name(void *handle) { \
        IN_CONTEXT(); \
        TAKE(gone, handle, MEMORY); \
        return release_idle(gone); \
    }

DESTROY(cuArrayDestroy)
DESTROY(cuTexObjectDestroy)
DESTROY(cuSurfObjectDestroy)
DESTROY(cuGraphicsUnregisterResource)
DESTROY(cuDestroyExternalMemory)
DESTROY(cuDestroyExternalSemaphore)

/* An array keeps the bytes of a row in `flags` and its rows in `count`. Channels are bytes. */
EXPORT int cuArray3DCreate_v2(object **array, const array_shape *shape) {
    IN_CONTEXT();
    if (shape->format != U8) return INVALID_VALUE;
    size_t row = shape->width * shape->channels, rows = shape->height ?: 1;
    *array = allocate(context, row * rows * (shape->depth ?: 1));
    (*array)->flags = row;
    (*array)->count = rows;
    return 0;
}

EXPORT int cuTexObjectCreate(object **texture, const void *resource, const void *sampling, const void *view) {
    IN_CONTEXT();
    *texture = allocate(context, 1);
    return 0;
}

EXPORT int cuSurfObjectCreate(object **surface, const void *resource) {
    IN_CONTEXT();
    *surface = allocate(context, 1);
    return 0;
}

/* Any image is a pitched NV12 frame of 6 by 4, each of whose rows is filled with its number. */
EXPORT int cuGraphicsEGLRegisterImage(object **resource, void *image, unsigned flags) {
    IN_CONTEXT();
    *resource = allocate(context, 6 * FRAME_PITCH);
    for (int row = 0; row < 6; row++) memset((*resource)->bytes + row * FRAME_PITCH, row, FRAME_PITCH);
    return 0;
}

typedef struct { char *planes[3]; unsigned width, height, depth, pitch, count, channels, layout, colour, format; } frame;

EXPORT int cuGraphicsResourceGetMappedEglFrame(frame *out, void *handle, unsigned index, unsigned level) {
    IN_CONTEXT();
    TAKE(resource, handle, MEMORY);
    *out = (frame){{resource->bytes, resource->bytes + 4 * FRAME_PITCH}, 6, 4, 0, FRAME_PITCH, 2, 1, 1, NV12, U8};
    return 0;
}

typedef struct { int type; union { int fd; void *pair[2]; }; uint64_t size; } external;

/* A successful import takes the descriptor. */
int import(object **out, const void *description, bool is_memory) {
    object *context = current();
    if (!context) return INVALID_CONTEXT;
    if (fault) return fault;
    const external *what = description;
    if (close(what->fd)) return complain("the descriptor is not open"), INVALID_VALUE;
    *out = allocate(context, is_memory ? what->size : SEMAPHORE_BYTES);
    return 0;
}

EXPORT int cuExternalMemoryGetMappedBuffer(char **address, void *handle, const uint64_t range[2]) {
    IN_CONTEXT();
    TAKE(memory, handle, MEMORY);
    if (range[0] + range[1] > memory->size) return INVALID_VALUE;
    *address = allocate(context, range[1])->bytes;
    return 0;
}

#define USE_SEMAPHORE(name) \
    EXPORT int name(void **handles, const void *values, unsigned count, void *queue) { \
        IN_CONTEXT(); \
        TAKE(semaphore, *handles, MEMORY); \
        TAKE(stream, queue, STREAM); \
        work work = {NOTHING}; \
        uses(&work, semaphore); \
        submit(stream, work); \
        return 0; \
    }

USE_SEMAPHORE(cuWaitExternalSemaphoresAsync)
USE_SEMAPHORE(cuSignalExternalSemaphoresAsync)
