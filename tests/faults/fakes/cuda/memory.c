/* Allocation, copies and fills. */
#include "cuda.h"

enum { ON_HOST = 1, ON_DEVICE = 2, IN_ARRAY = 3, MAPPED = 2 };

static int allocate(char **address, size_t size, object *context) {
    if (!size) return complain("zero bytes"), INVALID_VALUE;
    object *memory = create(MEMORY, context);
    memory->size = size;
    if (!charge(memory)) return release(memory), OUT_OF_MEMORY;
    give_bytes(memory, size);
    *address = memory->bytes;
    return 0;
}

static int free_at(kind kind, const char *address) {
    object *memory = holding(kind, address, 1);
    if (!memory || memory->bytes != address || memory->parent) return complain("nothing is allocated at %p", address), INVALID_VALUE;
    return find_here(memory, kind) ? release_idle(memory) : INVALID_VALUE;
}

#define WITH_POOLS(device) if ((device)->no_pools) return complain("the device has no pools"), NOT_SUPPORTED

EXPORT int cuMemAlloc_v2(char **address, size_t size) {
    IN_CONTEXT();
    return allocate(address, size, context);
}

EXPORT int cuMemAllocAsync(char **address, size_t size, void *handle) {
    IN_CONTEXT();
    WITH_POOLS(context->device);
    TAKE(stream, handle, STREAM);
    return allocate(address, size, context);
}

EXPORT int cuMemAllocManaged(char **address, size_t size, unsigned flags) {
    IN_CONTEXT();
    return allocate(address, size, context);
}

EXPORT int cuMemFree_v2(char *address) {
    IN_CONTEXT();
    return free_at(MEMORY, address);
}

EXPORT int cuDeviceGetMemPool(device **pool, int ordinal) {
    ENTER();
    WITH_POOLS(&devices[ordinal]);
    *pool = &devices[ordinal];
    return 0;
}

EXPORT int cuMemPoolTrimTo(device *pool, size_t keep) {
    IN_CONTEXT();
    return pool == context->device ? 0 : INVALID_VALUE;
}

EXPORT int cuMemGetInfo_v2(size_t *available, size_t *total) {
    IN_CONTEXT();
    *total = context->device->memory;
    *available = *total - context->device->used;
    return 0;
}

EXPORT int cuMemHostAlloc(char **start, size_t size, unsigned flags) {
    IN_CONTEXT();
    if (size > 1 << 30) return OUT_OF_MEMORY;
    object *memory = create(HOST_MEMORY, context);
    give_bytes(memory, size);
    memory->flags = flags;
    *start = memory->bytes;
    return 0;
}

EXPORT int cuMemHostGetDevicePointer_v2(char **address, char *start, unsigned flags) {
    IN_CONTEXT();
    object *memory = holding(HOST_MEMORY, start, 1);
    if (!(memory && memory->flags & MAPPED) && !holding(PAGE_LOCK, start, 1)) return complain("the memory is not mapped"), INVALID_VALUE;
    *address = start;
    return 0;
}

EXPORT int cuMemFreeHost(char *start) {
    IN_CONTEXT();
    return free_at(HOST_MEMORY, start);
}

EXPORT int cuMemHostRegister_v2(char *start, size_t size, unsigned flags) {
    IN_CONTEXT();
    if (holding(PAGE_LOCK, start, 1) || holding(HOST_MEMORY, start, 1)) return ALREADY_REGISTERED;
    object *pages = create(PAGE_LOCK, context);
    pages->bytes = start;
    pages->size = size;
    return 0;
}

EXPORT int cuMemHostUnregister(char *start) {
    IN_CONTEXT();
    return free_at(PAGE_LOCK, start);
}

static bool uses_device(work *work, const char *start, size_t size) {
    if (uses_mappings(work, start, size)) return true;
    object *memory = holding(MEMORY, start, size);
    if (!memory && (memory = holding(HOST_MEMORY, start, size)) && !(memory->flags & MAPPED)) memory = NULL;
    if (!memory) complain("%zu bytes at %p are not inside an allocation", size, start);
    uses(work, memory);
    return memory;
}

static bool describe_end(work *work, side *side, const copy_end *given) {
    copy_end linear = *given, *end = &linear;
    if (end->type == IN_ARRAY) {
        object *array = find_here(end->array, MEMORY);
        if (!array) return false;
        linear.device = array->bytes, linear.pitch = array->flags, linear.height = array->count;
    }
    *side = (__typeof__(*side)){end->type == ON_HOST ? end->host : end->device, end->pitch, end->pitch * end->height};
    side->start += end->z * side->plane + end->y * side->row + end->x;
    if (end->pitch < work->extent[0] || end->height < work->extent[1]) return complain("a pitch is too small"), false;
    if (end->type == ON_HOST) return uses_host(work, *side), true;
    return uses_device(work, side->start, span(*side, work->extent));
}

int describe_copy(work *out, const copy_3d *copy) {
    *out = (work){COPY, .extent = {copy->extent[0], copy->extent[1], copy->extent[2]}};
    return describe_end(out, &out->dst, &copy->dst) && describe_end(out, &out->src, &copy->src) ? 0 : INVALID_VALUE;
}

int describe_fill(work *out, char *dst, unsigned value, size_t size, size_t count) {
    *out = (work){FILL, {dst}, .extent = {size * count}, .pattern_size = size};
    uint8_t byte = value;
    uint16_t half = value;
    memcpy(out->pattern, size == 1 ? (void *)&byte : size == 2 ? (void *)&half : &value, size);
    if ((uintptr_t)dst % size) return complain("a fill is not aligned"), INVALID_VALUE;
    return uses_device(out, dst, size * count) ? 0 : INVALID_VALUE;
}

static int copy_any(const copy_3d *copy, void *handle) {
    TAKE(stream, handle, STREAM);
    work work;
    int status = describe_copy(&work, copy);
    if (!status) submit(stream, work);
    return status;
}

static int copy(int dst_type, char *dst, int src_type, char *src, size_t size, void *stream) {
    copy_end from = {.type = src_type, .host = src, .device = src, .pitch = size, .height = 1};
    copy_end to = {.type = dst_type, .host = dst, .device = dst, .pitch = size, .height = 1};
    return copy_any(&(copy_3d){from, to, {size, 1, 1}}, stream);
}

EXPORT int cuMemcpyHtoDAsync_v2(char *dst, char *src, size_t size, void *stream) {
    IN_CONTEXT();
    return copy(ON_DEVICE, dst, ON_HOST, src, size, stream);
}

EXPORT int cuMemcpyDtoHAsync_v2(char *dst, char *src, size_t size, void *stream) {
    IN_CONTEXT();
    return copy(ON_HOST, dst, ON_DEVICE, src, size, stream);
}

EXPORT int cuMemcpyDtoDAsync_v2(char *dst, char *src, size_t size, void *stream) {
    IN_CONTEXT();
    return copy(ON_DEVICE, dst, ON_DEVICE, src, size, stream);
}

EXPORT int cuMemcpyPeerAsync(char *dst, void *dst_context, char *src, void *src_context, size_t size, void *stream) {
    IN_CONTEXT();
    object *to = holding(MEMORY, dst, size), *from = holding(MEMORY, src, size);
    if ((to && to->context != dst_context) || (from && from->context != src_context))
        return complain("the memory is of another context"), INVALID_CONTEXT;
    return copy(ON_DEVICE, dst, ON_DEVICE, src, size, stream);
}

EXPORT int cuMemcpy3DAsync_v2(const copy_3d *copy, void *stream) {
    IN_CONTEXT();
    return copy_any(copy, stream);
}

static int fill(char *dst, unsigned value, size_t size, size_t count, void *handle) {
    TAKE(stream, handle, STREAM);
    work work;
    int status = describe_fill(&work, dst, value, size, count);
    if (!status) submit(stream, work);
    return status;
}

EXPORT int cuMemsetD8Async(char *dst, uint8_t value, size_t count, void *stream) {
    IN_CONTEXT();
    return fill(dst, value, 1, count, stream);
}

EXPORT int cuMemsetD16Async(char *dst, uint16_t value, size_t count, void *stream) {
    IN_CONTEXT();
    return fill(dst, value, 2, count, stream);
}

EXPORT int cuMemsetD32Async(char *dst, uint32_t value, size_t count, void *stream) {
    IN_CONTEXT();
    return fill(dst, value, 4, count, stream);
}
