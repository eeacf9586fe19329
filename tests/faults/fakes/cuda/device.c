/* Devices and contexts. */
#include "cuda.h"

static bool started;
static object *primaries[MAX_DEVICES];
static _Thread_local object *stack[16];
static _Thread_local int depth;

#define ON_DEVICE(ordinal) \
    ENTER(); \
    if (!started) return complain("cuInit has not been called"), NOT_INITIALIZED; \
    if (ordinal < 0 || ordinal >= device_count) return INVALID_DEVICE; \
    __attribute__((unused)) device *device = &devices[ordinal]

EXPORT int cuInit(unsigned flags) {
    ENTER();
    if (!started) read_devices("FAKE_CUDA_DEVICES", 90);
    started = true;
    return device_count ? 0 : NO_DEVICE;
}

EXPORT int cuDeviceGetCount(int *count) {
    ENTER();
    *count = device_count;
    return started ? 0 : NOT_INITIALIZED;
}

EXPORT int cuDeviceGet(int *handle, int ordinal) {
    ON_DEVICE(ordinal);
    *handle = ordinal;
    return 0;
}

EXPORT int cuDeviceGetName(char *name, int room, int ordinal) {
    ON_DEVICE(ordinal);
    snprintf(name, room, "%s", device->name);
    return 0;
}

EXPORT int cuDeviceTotalMem_v2(size_t *bytes, int ordinal) {
    ON_DEVICE(ordinal);
    *bytes = device->memory;
    return 0;
}

EXPORT int cuDeviceGetUuid_v2(char *uuid, int ordinal) {
    ON_DEVICE(ordinal);
    memset(uuid, device->card, 16);
    return 0;
}

EXPORT int cuDeviceGetAttribute(int *value, int which, int ordinal) {
    ON_DEVICE(ordinal);
    switch (which) {
    case 1: case 2: case 3: *value = 1024; break;     /* threads in a block, and along x and y */
    case 4: *value = 64; break;                       /* along z */
    case 5: *value = INT32_MAX; break;                /* blocks along x */
    case 6: case 7: *value = 65535; break;            /* along y and z */
    case 8: *value = 48 << 10; break;                 /* shared memory */
    case 14: *value = 512; break;                     /* texture alignment */
    case 16: *value = 8; break;                       /* multiprocessors */
    case 18: *value = device->integrated; break;
    case 33: *value = device->card; break;            /* PCI bus */
    case 34: case 50: *value = 0; break;              /* PCI device and domain */
    case 51: *value = 32; break;                      /* texture pitch alignment */
    case 69 ... 72: *value = 1 << 16; break;          /* sizes of linear and pitched textures */
    case 75: *value = device->level / 10; break;
    case 76: *value = device->level % 10; break;
    case 78: *value = 1; break;                       /* stream priorities */
    case 97: *value = 96 << 10; break;                /* shared memory on request */
    /* Virtual memory, and with it unified addresses, managed memory, file descriptors, 64-bit signals and
     * tensor maps. An integrated device stands for one whose host must keep off managed memory. */
    case 102: case 41: case 83: case 103: case 122: case 127: *value = device->virtual_memory; break;
    case 89: *value = device->virtual_memory && !device->integrated; break;
    case 114: *value = 1; break;                      /* timeline semaphores */
    case 115: *value = !device->no_pools; break;
    default: return INVALID_VALUE;
    }
    return 0;
}

EXPORT int cuDevicePrimaryCtxRetain(object **context, int ordinal) {
    ON_DEVICE(ordinal);
    if (primaries[ordinal]) revive(primaries[ordinal]);
    else (primaries[ordinal] = create(CONTEXT, NULL))->device = device;
    *context = primaries[ordinal];
    return 0;
}

EXPORT int cuDevicePrimaryCtxRelease_v2(int ordinal) {
    ON_DEVICE(ordinal);
    if (!find(primaries[ordinal], CONTEXT)) return INVALID_CONTEXT;
    release(primaries[ordinal]);
    return 0;
}

EXPORT int cuDevicePrimaryCtxGetState(int ordinal, unsigned *flags, int *active) {
    ON_DEVICE(ordinal);
    *flags = 0;
    *active = primaries[ordinal] && primaries[ordinal]->references;
    return 0;
}

EXPORT int cuDevicePrimaryCtxReset_v2(int ordinal) {
    ON_DEVICE(ordinal);
    complain("the primary context is shared with other libraries");
    return 0;
}

EXPORT int cuDevicePrimaryCtxReset(int ordinal) __attribute__((alias("cuDevicePrimaryCtxReset_v2")));

EXPORT int cuCtxCreate_v2(object **context, unsigned flags, int ordinal) {
    ON_DEVICE(ordinal);
    (stack[depth++] = *context = create(CONTEXT, NULL))->device = device;
    return 0;
}

EXPORT int cuCtxDestroy_v2(object *context) {
    ENTER();
    if (!find(context, CONTEXT)) return INVALID_CONTEXT;
    if (depth && stack[depth - 1] == context) depth--;
    release(context);
    return 0;
}

EXPORT int cuCtxGetCurrent(object **context) {
    ENTER();
    *context = depth ? stack[depth - 1] : NULL;
    return 0;
}

/* It replaces the top of the stack, and null pops it. */
EXPORT int cuCtxSetCurrent(object *context) {
    ENTER();
    if (context && !find(context, CONTEXT)) return INVALID_CONTEXT;
    if (depth) depth--;
    if (context) stack[depth++] = context;
    return 0;
}

EXPORT int cuCtxPushCurrent_v2(object *context) {
    ENTER();
    if (!find(context, CONTEXT)) return INVALID_CONTEXT;
    if (depth == sizeof stack / sizeof *stack) return complain("contexts are pushed and not popped"), INVALID_VALUE;
    stack[depth++] = context;
    return 0;
}

EXPORT int cuCtxPopCurrent_v2(object **context) {
    ENTER();
    if (!depth) return complain("no context is current"), INVALID_CONTEXT;
    depth--;
    if (context) *context = stack[depth];
    return 0;
}

object *current(void) {
    if (!depth) complain("no context is current");
    return depth ? find(stack[depth - 1], CONTEXT) : NULL;
}

object *find_here(const void *handle, kind kind) {
    object *found = find(handle, kind);
    if (found && found->context != current()) return complain("another context is current"), NULL;
    return found;
}

int release_idle(object *object) {
    if (object->busy) complain("unfinished work uses what is released");
    release(object);
    return 0;
}
