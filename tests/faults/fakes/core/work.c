/* Streams and their deferred work. */
#include "core.h"

static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static size_t sleepers;

size_t span(side side, const size_t extent[3]) {
    return (extent[2] - 1) * side.plane + (extent[1] - 1) * side.row + extent[0];
}

static uint64_t sum(const char *bytes, size_t size) {
    uint64_t total = 0, word;
    for (; size >= 8; bytes += 8, size -= 8) total = total * 3 + (memcpy(&word, bytes, 8), word);
    while (size--) total = total * 3 + *bytes++;
    return total;
}

void uses(work *work, object *object) {
    if (object) work->uses[work->use_count++] = object;
}

void uses_host(work *work, side side) {
    work->host = side.start;
    work->host_size = span(side, work->extent);
    object *locked = holding(HOST_MEMORY, work->host, work->host_size);
    if (!locked) locked = holding(PAGE_LOCK, work->host, work->host_size);
    if (!locked) pageable_bytes += work->host_size;
    uses(work, locked);
}

static bool overlap(const char *a, size_t a_size, const char *b, size_t b_size) {
    return a < b + b_size && b < a + a_size;
}

static bool reads_host(const work *work) { return work->host && work->host == work->src.start; }

void submit(object *stream, work given) {
    work *new = memcpy(malloc(sizeof given), &given, sizeof given);
    if (reads_host(new)) new->sum = sum(new->host, new->host_size);
    uses(new, stream);
    for (int n = 0; n < new->use_count; n++) new->uses[n]->busy++;
    *(stream->first ? &stream->last->next : &stream->first) = new;
    stream->last = new;
    stream->submitted++;
}

static void perform(work *work) {
    if (reads_host(work) && work->sum != sum(work->host, work->host_size))
        complain("the source of a copy changed before the copy ran");
    if (work->action == COPY)
        for (size_t z = 0; z < work->extent[2]; z++)
            for (size_t y = 0; y < work->extent[1]; y++)
                memmove(work->dst.start + z * work->dst.plane + y * work->dst.row,
                        work->src.start + z * work->src.plane + y * work->src.row, work->extent[0]);
    /* What a stream writes, its own later work is meant to read. */
    for (struct work *later = work->next; later && work->host && !reads_host(work); later = later->next)
        if (reads_host(later) && overlap(work->host, work->host_size, later->host, later->host_size))
            later->sum = sum(later->host, later->host_size);
    if (work->action == FILL)
        for (size_t at = 0; at < work->extent[0]; at += work->pattern_size)
            memcpy(work->dst.start + at, work->pattern, work->pattern_size);
    if (work->action == ADD)
        for (size_t at = 0; at < work->extent[0]; at++) ((uint32_t *)work->dst.start)[at] += work->value;
}

static void retire_first(object *stream) {
    work *first = stream->first;
    stream->first = first->next;
    for (int n = 0; n < first->use_count; n++) {
        first->uses[n]->busy--;
        collect(first->uses[n]);
    }
    free(first);
}

bool run_until(object *stream, uint64_t position, bool block) {
    while (stream->done < position) {
        work *first = stream->first;
        if (fault || !first || (stream->held && !block)) return false;
        if (stream->held) {
            sleepers++;
            pthread_cond_wait(&changed, &lock);
            sleepers--;
        } else if (first->action == WAIT && first->awaited->done < first->position) {
            if (!run_until(first->awaited, first->position, block)) return false;
        } else {
            perform(first);
            retire_first(stream);
            stream->done++;
        }
    }
    return true;
}

/* Retiring work can take any object off the list, so the search starts again each time. */
void discard_work(void) {
    for (object *each = objects; each;)
        if (each->first) {
            retire_first(each);
            each = objects;
        } else {
            each = each->next;
        }
    pthread_cond_broadcast(&changed);
}

void strike(int status) {
    fault = status;
    discard_work();
}

EXPORT void fake_fault(int status) {
    LOCKED();
    strike(status);
}

EXPORT void fake_hold(void *handle, bool held) {
    LOCKED();
    object *stream = find(handle, STREAM);
    if (stream) stream->held = held;
    pthread_cond_broadcast(&changed);
}

/* How many threads are blocked behind a held stream. */
EXPORT size_t fake_sleepers(void) {
    LOCKED();
    return sleepers;
}

/* The program has this host memory to itself again, and is freeing it if `freed`. Work that still
 * refers to it is disarmed, so that the test lives to report the complaint. */
EXPORT void fake_reclaim(const char *start, size_t size, bool freed) {
    LOCKED();
    for (object *each = objects; each; each = each->next) {
        if (freed && !fault && each->kind == PAGE_LOCK && overlap(start, size, each->bytes, each->size))
            complain("%zu bytes were freed while page-locked", size);
        for (work *work = each->first; work; work = work->next)
            if (work->host && overlap(start, size, work->host, work->host_size)) {
                complain("%zu bytes were %s while a copy refers to them", size, freed ? "freed" : "handed back");
                work->action = NOTHING;
                work->host = NULL;
            }
    }
}
