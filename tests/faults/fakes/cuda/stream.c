/* Streams and events. */
#include "cuda.h"

enum { NON_BLOCKING = 1, UNTIMED = 2 };

EXPORT int cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    IN_CONTEXT();
    *least = 0;
    *greatest = -5;
    return 0;
}

EXPORT int cuStreamCreateWithPriority(object **stream, unsigned flags, int priority) {
    IN_CONTEXT();
    if (flags != NON_BLOCKING) complain("the stream would synchronise with the default stream");
    *stream = create(STREAM, context);
    return 0;
}

EXPORT int cuStreamDestroy_v2(void *handle) {
    IN_CONTEXT();
    TAKE(stream, handle, STREAM);
    return release_idle(stream);
}

EXPORT int cuStreamSynchronize(void *handle) {
    IN_CONTEXT();
    TAKE(stream, handle, STREAM);
    run_until(stream, stream->submitted, true);
    return fault;
}

EXPORT int cuEventCreate(object **event, unsigned flags) {
    IN_CONTEXT();
    (*event = create(EVENT, context))->flags = flags;
    return 0;
}

EXPORT int cuEventDestroy_v2(void *handle) {
    IN_CONTEXT();
    TAKE(event, handle, EVENT);
    release(event);
    return 0;
}

EXPORT int cuEventRecord(void *event_handle, void *stream_handle) {
    IN_CONTEXT();
    TAKE(event, event_handle, EVENT);
    TAKE(stream, stream_handle, STREAM);
    submit(stream, (work){NOTHING});
    event->parent = stream;
    event->position = stream->submitted;
    return 0;
}

#define RECORDED(event) if (!event->parent) return complain("the event has not been recorded"), INVALID_HANDLE

/* The event may be of any context. */
EXPORT int cuStreamWaitEvent(void *stream_handle, void *event_handle, unsigned flags) {
    IN_CONTEXT();
    TAKE(stream, stream_handle, STREAM);
    object *event = find(event_handle, EVENT);
    if (!event) return INVALID_HANDLE;
    RECORDED(event);
    submit(stream, (work){WAIT, .awaited = event->parent, .position = event->position});
    return 0;
}

EXPORT int cuEventQuery(void *handle) {
    IN_CONTEXT();
    TAKE(event, handle, EVENT);
    RECORDED(event);
    return run_until(event->parent, event->position, false) ? 0 : NOT_READY;
}

EXPORT int cuEventSynchronize(void *handle) {
    IN_CONTEXT();
    TAKE(event, handle, EVENT);
    RECORDED(event);
    run_until(event->parent, event->position, true);
    return fault;
}

/* Each piece of work takes a millisecond. */
EXPORT int cuEventElapsedTime(float *milliseconds, void *start_handle, void *end_handle) {
    IN_CONTEXT();
    TAKE(start, start_handle, EVENT);
    TAKE(end, end_handle, EVENT);
    RECORDED(start);
    RECORDED(end);
    if ((start->flags | end->flags) & UNTIMED) return complain("the event has no time"), INVALID_HANDLE;
    if (start->parent->done < start->position || end->parent->done < end->position) return NOT_READY;
    *milliseconds = (float)end->position - (float)start->position;
    return 0;
}
