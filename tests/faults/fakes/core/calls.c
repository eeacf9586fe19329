/* The call log, injected failures and complaints. */
#include <stdarg.h>

#include "core.h"

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
int fault;
char *refusal;
size_t refusal_size;

static const char **calls;
static size_t call_count, call_room;
static _Thread_local const char *running = "the program";
static char complaints[4096];

enum { ONCE, FOR_GOOD, AS_FAULT };
static struct { char function[64]; long countdown; int status, manner; const char *hit; } plan;

int take_lock(void) {
    running = "the program";
    return pthread_mutex_lock(&lock);
}

void leave(int *unused) { pthread_mutex_unlock(&lock); }

int enter(const char *function) {
    take_lock();
    running = function;
    if (call_count == call_room) calls = realloc(calls, (call_room = 2 * call_room + 1024) * sizeof *calls);
    calls[call_count++] = function;
    if (!plan.status || (*plan.function && strcmp(plan.function, function))) return 0;
    if (plan.hit) return plan.manner == FOR_GOOD ? plan.status : 0;
    if (--plan.countdown) return 0;
    plan.hit = function;
    if (plan.manner != AS_FAULT) return plan.status;
    strike(plan.status);
    return 0;
}

void complain(const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    size_t used = strlen(complaints);
    snprintf(complaints + used, sizeof complaints - used, "in %s: %s\n", running, text);
}

EXPORT size_t fake_call_count(void) {
    LOCKED();
    return call_count;
}

EXPORT const char *fake_call(size_t index) {
    LOCKED();
    return index < call_count ? calls[index] : NULL;
}

/* Fails the `nth` call from now of `function`, or of any if that is empty. A status of zero fails none. */
EXPORT void fake_fail(const char *function, long nth, int status, int manner) {
    LOCKED();
    snprintf(plan.function, sizeof plan.function, "%s", function);
    plan.countdown = nth;
    plan.status = status;
    plan.manner = manner;
    plan.hit = NULL;
}

EXPORT const char *fake_failed_call(void) {
    LOCKED();
    return plan.hit;
}

EXPORT void fake_refuse_builds(const char *log, size_t size) {
    LOCKED();
    refusal = memcpy(realloc(refusal, size), log, size);
    refusal_size = size;
}

EXPORT void fake_take_complaints(char *text, size_t room) {
    LOCKED();
    snprintf(text, room, "%s", complaints);
    *complaints = 0;
}
