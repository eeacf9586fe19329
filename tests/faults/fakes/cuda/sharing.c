/* Hints for managed memory, peer access, and OpenGL's buffers. */
#include "cuda.h"

enum { PEER_ACCESS_ALREADY_ENABLED = 704, GL_BUFFER_BYTES = 256 };

#define ON_MANAGED(address, size) \
    IN_CONTEXT(); \
    if (context->device->integrated) return complain("the device takes no hints"), INVALID_DEVICE; \
    object *memory = holding(MEMORY, address, size); \
    if (!memory) return complain("%p is not managed", address), INVALID_VALUE

EXPORT int cuMemAdvise(char *address, size_t size, int advice, int ordinal) {
    ON_MANAGED(address, size);
    return 0;
}

EXPORT int cuMemPrefetchAsync(char *address, size_t size, int ordinal, void *queue) {
    ON_MANAGED(address, size);
    TAKE(stream, queue, STREAM);
    work work = {NOTHING};
    uses(&work, memory);
    submit(stream, work);
    return 0;
}

/* Cards have a link if both have virtual memory. */
EXPORT int cuDeviceCanAccessPeer(int *can, int ordinal, int peer) {
    ENTER();
    *can = ordinal != peer && devices[ordinal].virtual_memory && devices[peer].virtual_memory;
    return 0;
}

EXPORT int cuCtxEnablePeerAccess(object *peer, unsigned flags) {
    IN_CONTEXT();
    if (!find(peer, CONTEXT) || peer == context) return complain("this is no peer"), INVALID_CONTEXT;
    unsigned long bit = 1ul << (peer->device - devices), had = context->flags & bit;
    context->flags |= bit;
    return had ? PEER_ACCESS_ALREADY_ENABLED : 0;
}

EXPORT int cuMemPoolSetAccess(device *pool, const access_right *access, size_t count) {
    IN_CONTEXT();
    return pool == context->device ? 0 : INVALID_VALUE;
}

/* Any name is a buffer of zeros. Its `flags` tell whether it is mapped. */
EXPORT int cuGraphicsGLRegisterBuffer(object **resource, unsigned name, unsigned flags) {
    IN_CONTEXT();
    give_bytes(*resource = create(MEMORY, context), GL_BUFFER_BYTES);
    memset((*resource)->bytes, 0, GL_BUFFER_BYTES);
    return 0;
}

#define SET_MAPPED(name, is_mapped) \
    EXPORT int name(unsigned count, void **handles, void *queue) { \
        IN_CONTEXT(); \
        TAKE(resource, *handles, MEMORY); \
        TAKE(stream, queue, STREAM); \
        if (resource->flags == is_mapped) return complain(#name " is called twice"), INVALID_VALUE; \
        resource->flags = is_mapped; \
        work work = {NOTHING}; \
        uses(&work, resource); \
        submit(stream, work); \
        return 0; \
    }

SET_MAPPED(cuGraphicsMapResources, 1)
SET_MAPPED(cuGraphicsUnmapResources, 0)

EXPORT int cuGraphicsResourceGetMappedPointer_v2(char **address, size_t *size, void *handle) {
    IN_CONTEXT();
    TAKE(resource, handle, MEMORY);
    if (!resource->flags) return complain("the resource is not mapped"), INVALID_VALUE;
    *address = resource->bytes, *size = resource->size;
    return 0;
}
