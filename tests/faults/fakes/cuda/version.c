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
