/* Modules, kernels and launches. */
#include "cuda.h"

enum { ERROR_LOG = 5, ERROR_LOG_SIZE = 6 };

static int refuse(unsigned count, const int *options, void **values) {
    char *log = NULL;
    for (unsigned n = 0; n < count; n++)
        if (options[n] == ERROR_LOG) log = values[n];
    for (unsigned n = 0; n < count; n++)
        if (options[n] == ERROR_LOG_SIZE && log && refusal_size < (size_t)values[n]) {
            memcpy(log, refusal, refusal_size);
            values[n] = (void *)refusal_size;
        }
    return INVALID_PTX;
}

EXPORT int cuModuleLoadDataEx(object **module, const char *image, unsigned count, int *options, void **values) {
    IN_CONTEXT();
    if (refusal) return refuse(count, options, values);
    bool is_cubin = !strncmp(image, "\177ELF", 4);
    if (!is_cubin && !strstr(image, ".version")) return INVALID_IMAGE;
    (is_cubin ? read_cubin : read_ptx)(*module = create(MODULE, context), image);
    return 0;
}

EXPORT int cuModuleUnload(void *handle) {
    IN_CONTEXT();
    TAKE(module, handle, MODULE);
    if (module->parent) release_idle(module->parent);
    return release_idle(module);
}

/* Every name is that of one variable of four bytes. */
EXPORT int cuModuleGetGlobal_v2(char **address, size_t *size, void *handle, const char *name) {
    IN_CONTEXT();
    TAKE(module, handle, MODULE);
    if (!module->parent) give_bytes(module->parent = create(MEMORY, context), 4);
    module->parent->parent = module;
    *address = module->parent->bytes;
    *size = module->parent->size;
    return 0;
}

EXPORT int cuModuleGetFunction(kernel **function, void *handle, const char *name) {
    IN_CONTEXT();
    TAKE(module, handle, MODULE);
    return (*function = kernel_named(module, name)) ? 0 : NOT_FOUND;
}

kernel *find_function(kernel *function) { return find_here(function->module, MODULE) ? function : NULL; }

EXPORT int cuFuncGetAttribute(int *value, int which, kernel *function) {
    IN_CONTEXT();
    if (!find_function(function)) return INVALID_HANDLE;
    switch (which) {
    case 0: *value = 1024; break;         /* threads in a block */
    case 1: case 3: *value = 0; break;    /* shared and local memory */
    case 4: *value = 32; break;           /* registers */
    case 8: *value = 48 << 10; break;     /* dynamic shared memory */
    default: return INVALID_VALUE;
    }
    return 0;
}

EXPORT int cuFuncSetAttribute(kernel *function, int which, int value) {
    IN_CONTEXT();
    return find_function(function) ? 0 : INVALID_HANDLE;
}

EXPORT int cuOccupancyMaxPotentialBlockSize(int *blocks, int *threads, kernel *function, void *shared_of,
                                            size_t shared, int limit) {
    IN_CONTEXT();
    *blocks = 64;
    *threads = 256;
    return find_function(function) ? 0 : INVALID_HANDLE;
}

EXPORT int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, kernel *function, int threads, size_t shared) {
    IN_CONTEXT();
    *blocks = 2048 / threads;
    return find_function(function) ? 0 : INVALID_HANDLE;
}

int describe_launch(work *out, kernel *function, const unsigned shape[6], void **parameters) {
    if (!find_function(function)) return INVALID_HANDLE;
    for (int axis = 0; axis < 6; axis++)
        if (!shape[axis]) return complain("a launch is empty"), INVALID_VALUE;
    *out = (work){NOTHING};
    uses(out, function->module);
    for (int n = 0; n < function->count; n++) {
        char *address = NULL;
        if (function->parameters[n].size == sizeof address) memcpy(&address, parameters[n], sizeof address);
        object *memory = holding(MEMORY, address, 1);
        if (memory && memory->parent && memory->parent->kind == PAGES && !(memory->flags >> (current()->device - devices) & 1))
            complain("a kernel's device has no access to %p", address);
        uses(out, memory);
    }
    if (strcmp(function->name, "add")) return 0;
    out->action = ADD;
    memcpy(&out->value, parameters[0], 4);
    memcpy(&out->dst.start, parameters[1], 8);
    memcpy(&out->extent[0], parameters[2], 8);
    if (!holding(MEMORY, out->dst.start, 4 * out->extent[0])) return complain("`add` is out of bounds"), INVALID_VALUE;
    size_t threads = (size_t)shape[0] * shape[3];
    if (threads < out->extent[0]) out->extent[0] = threads;
    return 0;
}

EXPORT int cuLaunchKernel(kernel *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                          unsigned bz, unsigned shared, void *handle, void **parameters, void **extra) {
    IN_CONTEXT();
    TAKE(stream, handle, STREAM);
    work work;
    int status = describe_launch(&work, function, (unsigned[]){gx, gy, gz, bx, by, bz}, parameters);
    if (!status) submit(stream, work);
    return status;
}
