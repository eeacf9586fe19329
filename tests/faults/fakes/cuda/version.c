/* What depends on the driver's version. It is compiled once for each `VERSION`; all that the other
 * files export is in 11.4. */
#include "cuda.h"

EXPORT int cuDriverGetVersion(int *version) {
    ENTER();
    *version = VERSION;
    return 0;
}

#if VERSION >= 11070
EXPORT int cuStreamWriteValue32_v2(void *handle, char *address, uint32_t value, unsigned flags) {
    IN_CONTEXT();
    TAKE(stream, handle, STREAM);
    object *pages = holding(HOST_MEMORY, address, sizeof value);
    if (!pages) return complain("%p is not page-locked", address), INVALID_VALUE;
    work write = {FILL, {address}, .extent = {sizeof value}, .pattern_size = sizeof value};
    memcpy(write.pattern, &value, sizeof value);
    uses(&write, pages);
    submit(stream, write);
    return 0;
}

EXPORT int cuStreamWriteValue64_v2(void *handle, char *address, uint64_t value, unsigned flags) {
    IN_CONTEXT();
    TAKE(stream, handle, STREAM);
    object *pages = holding(PAGE_LOCK, address, sizeof value);
    if (!pages) return complain("%p is not registered", address), INVALID_VALUE;
    work write = {FILL, {address}, .extent = {sizeof value}, .pattern_size = sizeof value};
    memcpy(write.pattern, &value, sizeof value);
    uses(&write, pages);
    submit(stream, write);
    return 0;
}

/* It holds nothing up, and only keeps the flag busy. */
EXPORT int cuStreamWaitValue32_v2(void *handle, char *address, uint32_t value, unsigned flags) {
    IN_CONTEXT();
    TAKE(stream, handle, STREAM);
    work wait = {NOTHING};
    uses(&wait, holding(HOST_MEMORY, address, sizeof value));
    submit(stream, wait);
    return 0;
}
#endif

#if VERSION >= 12000
EXPORT int cuTensorMapEncodeTiled(char *map) {
    IN_CONTEXT();
    if ((uintptr_t)map % 64) complain("a tensor map is not aligned");
    return 0;
}
#endif

#if VERSION >= 12050
typedef struct { int type; char padding[92]; unsigned multiprocessors; } resource;

EXPORT int cuDeviceGetDevResource(int ordinal, resource *all, int type) {
    ENTER();
    all->multiprocessors = 8;
    return 0;
}

EXPORT int cuDevSmResourceSplitByCount(resource *first, unsigned *groups, const resource *all, resource *rest, unsigned flags, unsigned count) {
    ENTER();
    rest->multiprocessors = all->multiprocessors - (first->multiprocessors = count);
    return 0;
}

EXPORT int cuDevResourceGenerateDesc(void **description, resource *resources, unsigned count) {
    ENTER();
    return 0;
}

/* A green context is a graph to the core, which so notices a leak or a second release. */
EXPORT int cuGreenCtxCreate(object **green, void *description, int ordinal, unsigned flags) {
    IN_CONTEXT();
    *green = create(GRAPH, context);
    return 0;
}

EXPORT int cuGreenCtxDestroy(void *handle) {
    IN_CONTEXT();
    TAKE(green, handle, GRAPH);
    return release_idle(green);
}

EXPORT int cuGreenCtxStreamCreate(object **stream, void *handle, unsigned flags, int priority) {
    IN_CONTEXT();
    TAKE(green, handle, GRAPH);
    *stream = create(STREAM, context);
    return 0;
}
#endif

#if VERSION >= 12030
EXPORT int cuFuncGetName(const char **name, kernel *function) {
    IN_CONTEXT();
    *name = function->name;
    return find_function(function) ? 0 : INVALID_HANDLE;
}
#endif

#if VERSION >= 12040
EXPORT int cuModuleGetFunctionCount(unsigned *count, void *handle) {
    IN_CONTEXT();
    TAKE(module, handle, MODULE);
    *count = module->count;
    return 0;
}

EXPORT int cuModuleEnumerateFunctions(kernel **functions, unsigned room, void *handle) {
    IN_CONTEXT();
    TAKE(module, handle, MODULE);
    for (unsigned n = 0; n < room && n < (unsigned)module->count; n++) functions[n] = (kernel *)module->items + n;
    return 0;
}

EXPORT int cuFuncGetParamInfo(kernel *function, size_t index, size_t *offset, size_t *size) {
    IN_CONTEXT();
    if (!find_function(function)) return INVALID_HANDLE;
    if (index >= (size_t)function->count) return INVALID_VALUE;
    *offset = 0;
    for (size_t n = 0; n < index; n++) *offset += (function->parameters[n].size + 7) / 8 * 8;
    *size = function->parameters[index].size;
    return 0;
}
#endif

/* Real 11.4 drivers have these. The oldest fake stands for a driver that leaves them out. */
#if VERSION >= 12000
EXPORT int cuImportExternalMemory(object **memory, const void *description) {
    ENTER();
    return import(memory, description, true);
}

EXPORT int cuImportExternalSemaphore(object **semaphore, const void *description) {
    ENTER();
    return import(semaphore, description, false);
}
#endif
