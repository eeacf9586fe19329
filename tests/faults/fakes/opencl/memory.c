/* Buffers, copies, fills and maps. */
#include <time.h>

#include "opencl.h"

enum { USE_HOST = 8, ALLOCATE_ON_HOST = 16 };

EXPORT object *clCreateBuffer(void *handle, uint64_t flags, size_t size, char *host, int *status) {
    MAKING();
    FROM(context, handle, CONTEXT);
    if (!size || size > context->device->memory) GIVE(NULL, INVALID_BUFFER_SIZE);
    object *buffer = create(flags & USE_HOST ? PAGE_LOCK : flags & ALLOCATE_ON_HOST ? HOST_MEMORY : MEMORY, context);
    buffer->bytes = host;
    buffer->size = size;
    if (!host) give_bytes(buffer, size);
    GIVE(buffer, 0);
}

EXPORT object *clCreateSubBuffer(void *handle, uint64_t flags, unsigned type, const size_t *region, int *status) {
    MAKING();
    FROM(whole, handle, MEMORY);
    if (region[0] % ALIGNMENT) GIVE(NULL, (complain("a sub-buffer is not aligned"), MISALIGNED));
    if (whole->parent || region[0] + region[1] > whole->size) GIVE(NULL, INVALID_VALUE);
    object *part = create(MEMORY, whole->context);
    part->parent = whole;
    part->bytes = whole->bytes + region[0];
    part->size = region[1];
    GIVE(part, 0);
}

typedef struct { void (*callback)(void *, void *); void *buffer, *data; } destructor;

static void *deleted_late(void *given) {
    destructor own = *(destructor *)given;
    free(given);
    if (getenv("FAKE_LATE_DELETION")) {
        nanosleep(&(struct timespec){0, 50000000}, NULL);
        LOGGED();
    }
    own.callback(own.buffer, own.data);
    return NULL;
}

/* As a real driver may, it calls back on a thread of its own, perhaps after the release has returned. */
static void call_destructor(object *buffer) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, deleted_late, buffer->items) || pthread_detach(thread)) abort();
}

EXPORT int clSetMemObjectDestructorCallback(void *handle, void (*callback)(void *, void *), void *data) {
    ENTER();
    TAKE(buffer, handle, MEMORY);
    *(destructor *)(buffer->items = malloc(sizeof(destructor))) = (destructor){callback, buffer, data};
    buffer->deleted = call_destructor;
    return 0;
}

EXPORT int clGetMemObjectInfo(void *handle, unsigned name, QUERY) {
    ENTER();
    TAKE(buffer, handle, MEMORY);
    switch (name) {
    case 0x1100: ANSWER(unsigned, 0x10f0);             /* a buffer */
    case 0x1101: case 0x1103: ANSWER(uint64_t, 0);     /* its flags and host memory */
    case 0x1102: ANSWER(size_t, buffer->size);
    case 0x1106: ANSWER(object *, buffer->context);
    case 0x1107: ANSWER(object *, buffer->parent);
    default: return INVALID_VALUE;
    }
}

int uses_buffer(work *work, object *queue, void *handle, size_t offset, size_t size) {
    TAKE(buffer, handle, MEMORY);
    if (buffer->context != queue->context) return complain("the buffer is of another context"), INVALID_VALUE;
    if (offset > buffer->size || size > buffer->size - offset) return complain("out of bounds"), INVALID_VALUE;
    TAKE(whole, buffer->parent ? buffer->parent : buffer, MEMORY);
    uses(work, whole);
    return whole->kind != MEMORY || charge(whole) ? 0 : ALLOCATION_FAILURE;
}

EXPORT int clEnqueueMigrateMemObjects(void *handle, unsigned count, void **buffers, uint64_t flags, EVENTS) {
    ON_QUEUE(handle);
    SINCE(12, queue);
    work work = {NOTHING};
    int status = count == 1 ? uses_buffer(&work, queue, *buffers, 0, 0) : INVALID_VALUE;
    return status ? status : enqueue(queue, work, false, wait_count, waits, event);
}

/* One end of a copy: a buffer, or else host memory. */
typedef struct { object *buffer; char *host; const size_t *origin; size_t row, plane; } end;

static int describe_end(work *work, side *out, object *queue, end end) {
    size_t offset = end.origin[2] * end.plane + end.origin[1] * end.row + end.origin[0];
    *out = (side){NULL, end.row, end.plane};
    int status = end.host ? 0 : uses_buffer(work, queue, end.buffer, offset, span(*out, work->extent));
    if (status) return status;
    out->start = (end.host ? end.host : end.buffer->bytes) + offset;
    if (end.host) uses_host(work, *out);
    return 0;
}

static int copy(object *queue, end dst, end src, const size_t *extent, bool blocking, EVENTS) {
    work work = {COPY, .extent = {extent[0], extent[1], extent[2]}};
    int status = describe_end(&work, &work.dst, queue, dst);
    if (!status) status = describe_end(&work, &work.src, queue, src);
    return status ? status : enqueue(queue, work, blocking, wait_count, waits, event);
}

#define BUFFER(buffer, offset) (end){buffer, NULL, (size_t[3]){offset}}
#define HOST(start) (end){NULL, start, (size_t[3]){0}}

EXPORT int clEnqueueWriteBuffer(void *handle, object *dst, unsigned blocking, size_t offset, size_t size, char *src,
                                EVENTS) {
    ON_QUEUE(handle);
    return copy(queue, BUFFER(dst, offset), HOST(src), (size_t[]){size, 1, 1}, blocking, wait_count, waits, event);
}

EXPORT int clEnqueueReadBuffer(void *handle, object *src, unsigned blocking, size_t offset, size_t size, char *dst,
                               EVENTS) {
    ON_QUEUE(handle);
    return copy(queue, HOST(dst), BUFFER(src, offset), (size_t[]){size, 1, 1}, blocking, wait_count, waits, event);
}

EXPORT int clEnqueueCopyBuffer(void *handle, object *src, object *dst, size_t from, size_t to, size_t size, EVENTS) {
    ON_QUEUE(handle);
    return copy(queue, BUFFER(dst, to), BUFFER(src, from), (size_t[]){size, 1, 1}, false, wait_count, waits, event);
}

EXPORT int clEnqueueWriteBufferRect(void *handle, object *buffer, unsigned blocking, size_t *origin,
                                    size_t *host_origin, size_t *extent, size_t row, size_t plane, size_t host_row,
                                    size_t host_plane, char *host, EVENTS) {
    ON_QUEUE(handle);
    end dst = {buffer, NULL, origin, row, plane}, src = {NULL, host, host_origin, host_row, host_plane};
    return copy(queue, dst, src, extent, blocking, wait_count, waits, event);
}

EXPORT int clEnqueueReadBufferRect(void *handle, object *buffer, unsigned blocking, size_t *origin,
                                   size_t *host_origin, size_t *extent, size_t row, size_t plane, size_t host_row,
                                   size_t host_plane, char *host, EVENTS) {
    ON_QUEUE(handle);
    end src = {buffer, NULL, origin, row, plane}, dst = {NULL, host, host_origin, host_row, host_plane};
    return copy(queue, dst, src, extent, blocking, wait_count, waits, event);
}

EXPORT int clEnqueueCopyBufferRect(void *handle, object *from, object *to, size_t *from_origin, size_t *to_origin,
                                   size_t *extent, size_t from_row, size_t from_plane, size_t to_row, size_t to_plane,
                                   EVENTS) {
    ON_QUEUE(handle);
    end src = {from, NULL, from_origin, from_row, from_plane}, dst = {to, NULL, to_origin, to_row, to_plane};
    return copy(queue, dst, src, extent, false, wait_count, waits, event);
}

EXPORT int clEnqueueFillBuffer(void *handle, object *dst, const char *pattern, size_t unit, size_t offset,
                               size_t size, EVENTS) {
    ON_QUEUE(handle);
    SINCE(12, queue);
    work work = {FILL, .extent = {size}, .pattern_size = unit};
    if (!unit || unit > sizeof work.pattern || unit & (unit - 1) || offset % unit || size % unit)
        return complain("a pattern of %zu bytes does not suit the range", unit), INVALID_VALUE;
    int status = uses_buffer(&work, queue, dst, offset, size);
    if (status) return status;
    memcpy(work.pattern, pattern, unit);
    work.dst.start = dst->bytes + offset;
    return enqueue(queue, work, false, wait_count, waits, event);
}

EXPORT char *clEnqueueMapBuffer(void *handle, object *buffer, unsigned blocking, uint64_t flags, size_t offset,
                                size_t size, EVENTS, int *status) {
    MAKING();
    FROM(queue, handle, STREAM);
    work work = {NOTHING};
    int code = fault ? fault : uses_buffer(&work, queue, buffer, offset, size);
    if (code || (code = enqueue(queue, work, blocking, wait_count, waits, event))) GIVE(NULL, code);
    object *mapping = create(MAPPING, queue->context);
    mapping->parent = buffer;
    mapping->bytes = buffer->bytes + offset;
    GIVE(mapping->bytes, 0);
}

EXPORT int clEnqueueUnmapMemObject(void *handle, object *buffer, char *start, EVENTS) {
    ON_QUEUE(handle);
    work work = {NOTHING};
    int status = uses_buffer(&work, queue, buffer, 0, 0);
    if (status) return status;
    for (object *each = objects; each; each = each->next)
        if (each->kind == MAPPING && each->parent == buffer && each->bytes == start) {
            release(each);
            return enqueue(queue, work, false, wait_count, waits, event);
        }
    return complain("%p is not mapped", start), INVALID_VALUE;
}
