/* Queues and events. Work that has not been flushed never starts by itself. */
#include "opencl.h"

enum { PROFILING = 2, COMPLETE = 0, SUBMITTED = 2, QUEUED = 3 };

EXPORT object *clCreateCommandQueue(void *handle, device *device, uint64_t flags, int *status) {
    MAKING();
    FROM(context, handle, CONTEXT);
    if (device != context->device) GIVE(NULL, INVALID_VALUE);
    object *queue = create(STREAM, context);
    queue->flags = flags;
    GIVE(queue, 0);
}

EXPORT int clGetCommandQueueInfo(void *handle, unsigned name, QUERY) {
    ENTER();
    TAKE(queue, handle, STREAM);
    switch (name) {
    case 0x1090: ANSWER(object *, queue->context);
    case 0x1091: ANSWER(device *, queue->device);
    case 0x1093: ANSWER(uint64_t, queue->flags);
    default: return INVALID_VALUE;
    }
}

static bool is_flushed(const object *event) { return event->parent->flushed >= event->position; }

static int finish(object *queue) {
    run_until(queue, queue->flushed = queue->submitted, true);
    return fault;
}

int enqueue(object *queue, work given, bool blocking, EVENTS) {
    for (unsigned n = 0; n < wait_count; n++) {
        TAKE(awaited, waits[n], EVENT);
        if (awaited->context != queue->context) return complain("the event is of another context"), INVALID_VALUE;
        if (awaited->parent != queue && !is_flushed(awaited)) complain("the event's queue has not been flushed");
        submit(queue, (work){WAIT, .awaited = awaited->parent, .position = awaited->position});
    }
    submit(queue, given);
    if (event) {
        (*event = create(EVENT, queue->context))->parent = queue;
        (*event)->position = queue->submitted;
    }
    return blocking ? finish(queue) : 0;
}

EXPORT int clFlush(void *handle) {
    ON_QUEUE(handle);
    queue->flushed = queue->submitted;
    return 0;
}

EXPORT int clFinish(void *handle) {
    ON_QUEUE(handle);
    return finish(queue);
}

EXPORT int clEnqueueMarker(void *handle, object **event) {
    ON_QUEUE(handle);
    return enqueue(queue, (work){NOTHING}, false, 0, NULL, event);
}

EXPORT int clEnqueueWaitForEvents(void *handle, unsigned wait_count, void **waits) {
    ON_QUEUE(handle);
    return enqueue(queue, (work){NOTHING}, false, wait_count, waits, NULL);
}

EXPORT int clEnqueueMarkerWithWaitList(void *handle, EVENTS) {
    ON_QUEUE(handle);
    SINCE(12, queue);
    return enqueue(queue, (work){NOTHING}, false, wait_count, waits, event);
}

EXPORT int clEnqueueBarrierWithWaitList(void *handle, EVENTS) {
    ON_QUEUE(handle);
    SINCE(12, queue);
    return enqueue(queue, (work){NOTHING}, false, wait_count, waits, event);
}

EXPORT int clGetEventInfo(void *handle, unsigned name, QUERY) {
    ENTER();
    TAKE(event, handle, EVENT);
    if (name == 0x11d0) ANSWER(object *, event->parent);
    if (name == 0x11d4) ANSWER(object *, event->context);
    if (name != 0x11d3) return INVALID_VALUE;
    if (!fault && !is_flushed(event)) ANSWER(int, QUEUED);
    int status = run_until(event->parent, event->position, false) ? COMPLETE : fault ? fault : SUBMITTED;
    ANSWER(int, status);
}

/* Each piece of work takes a millisecond. */
EXPORT int clGetEventProfilingInfo(void *handle, unsigned name, QUERY) {
    ENTER();
    TAKE(event, handle, EVENT);
    if (event->parent->done < event->position)
        return complain("asking an unfinished event for its times can corrupt NVIDIA's heap"), NO_PROFILING;
    if (!(event->parent->flags & PROFILING)) return NO_PROFILING;
    ANSWER(uint64_t, event->position * 1000000);
}

EXPORT int clWaitForEvents(unsigned count, void **handles) {
    ENTER();
    for (unsigned n = 0; n < count; n++) {
        TAKE(event, handles[n], EVENT);
        if (!is_flushed(event)) event->parent->flushed = event->position;
        if (!run_until(event->parent, event->position, true)) return WAITED_FOR_FAILURE;
    }
    return 0;
}

typedef struct { object *event; void (*function)(object *, int, void *); void *data; } callback;

static void *call_back(void *given) {
    callback due = *(callback *)given;
    free(given);
    int status;
    {
        LOCKED();
        status = run_until(due.event->parent, due.event->position, true) ? COMPLETE : fault;
    }
    due.function(due.event, status, due.data);
    return NULL;
}

EXPORT int clSetEventCallback(void *handle, int when, void (*function)(object *, int, void *), void *data) {
    ENTER();
    TAKE(event, handle, EVENT);
    if (!is_flushed(event)) complain("the event's queue has not been flushed");
    pthread_t thread;
    callback *due = malloc(sizeof *due);
    *due = (callback){event, function, data};
    if (pthread_create(&thread, NULL, call_back, due)) abort();
    return pthread_detach(thread);
}
