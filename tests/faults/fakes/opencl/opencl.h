/* A fake OpenCL loader, with a platform for each device. As a real loader does, it exports the
 * entries of versions that a platform may lack. */
#pragma once

#include "../core/core.h"

enum {
    ALLOCATION_FAILURE = -4, NO_PROFILING = -7, BUILD_FAILURE = -11, MISALIGNED = -13, WAITED_FOR_FAILURE = -14,
    INVALID_VALUE = -30, INVALID_KERNEL_NAME = -46, INVALID_ARGUMENT_SIZE = -51, ARGUMENTS_NOT_SET = -52,
    INVALID_OPERATION = -59, INVALID_BUFFER_SIZE = -61, NO_PLATFORM = -1001,
};

/* Sub-buffers start at multiples of this many bytes. */
enum { ALIGNMENT = 128 };

#define TAKE(name, handle, kind) object *name = find(handle, kind); if (!name) return INVALID_VALUE
/* For the calls on a queue, which all fail after a fault. */
#define ON_QUEUE(handle) ENTER(); TAKE(queue, handle, STREAM); if (fault) return fault
#define SINCE(needed, object) \
    if ((object)->device->level < needed || (object)->device->platform_level < needed) \
        return complain("this entry came with OpenCL %d.%d", needed / 10, needed % 10), INVALID_OPERATION

/* For the calls that give a handle, and write their status to `status`. */
#define GIVE(handle, code) return (status ? *status = (code) : 0), (handle)
#define MAKING() LOGGED(); if (failure) GIVE(NULL, failure)
#define FROM(name, handle, kind) object *name = find(handle, kind); if (!name) GIVE(NULL, INVALID_VALUE)

/* For the `clGet*Info` calls. */
#define QUERY size_t room, void *value, size_t *size
#define ANSWER(type, ...) return answer((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}), room, value, size)
#define ANSWER_TEXT(text) return answer(text, strlen(text) + 1, room, value, size)
int answer(const void *bytes, size_t length, QUERY);

/* The last parameters of each call that enqueues. */
#define EVENTS unsigned wait_count, void **waits, object **event
/* Submits work, after its wait list and with an event if one is asked for. */
int enqueue(object *queue, work work, bool blocking, EVENTS);
/* Notes that work on `queue` uses a buffer, which gets its device memory only now. */
int uses_buffer(work *work, object *queue, void *handle, size_t offset, size_t size);
