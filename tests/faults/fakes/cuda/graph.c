/* Graphs that are one chain of nodes. A node's handle is its position, from one. */
#include "cuda.h"

typedef struct { kernel *function; unsigned shape[6], shared; void **parameters, **extra; } launch_node;
typedef struct { char *dst; size_t pitch; unsigned value, size; size_t width, height; } fill_node;

EXPORT int cuGraphCreate(object **graph, unsigned flags) {
    IN_CONTEXT();
    *graph = create(GRAPH, context);
    return 0;
}

static int append(size_t *node, void *handle, const size_t *after, size_t count, const work *step) {
    TAKE(graph, handle, GRAPH);
    if (count != (graph->count != 0) || (count && *after != (size_t)graph->count))
        return complain("the node does not follow the last one"), INVALID_VALUE;
    graph->items = realloc(graph->items, (graph->count + 1) * sizeof *step);
    ((work *)graph->items)[graph->count++] = *step;
    *node = graph->count;
    return 0;
}

EXPORT int cuGraphAddKernelNode(size_t *node, void *graph, size_t *after, size_t count, const launch_node *launch) {
    IN_CONTEXT();
    work step;
    int status = describe_launch(&step, launch->function, launch->shape, launch->parameters);
    return status ? status : append(node, graph, after, count, &step);
}

EXPORT int cuGraphAddMemsetNode(size_t *node, void *graph, size_t *after, size_t count, const fill_node *fill,
                                void *owner) {
    IN_CONTEXT();
    if (owner != context || fill->height != 1) return INVALID_VALUE;
    work step;
    int status = describe_fill(&step, fill->dst, fill->value, fill->size, fill->width);
    return status ? status : append(node, graph, after, count, &step);
}

EXPORT int cuGraphAddMemcpyNode(size_t *node, void *graph, size_t *after, size_t count, const copy_3d *copy,
                                void *owner) {
    IN_CONTEXT();
    if (owner != context) return INVALID_VALUE;
    work step;
    int status = describe_copy(&step, copy);
    return status ? status : append(node, graph, after, count, &step);
}

EXPORT int cuGraphInstantiateWithFlags(object **out, void *handle, unsigned long long flags) {
    IN_CONTEXT();
    TAKE(graph, handle, GRAPH);
    object *executable = *out = create(EXECUTABLE, context);
    size_t size = graph->count * sizeof(work);
    executable->items = memcpy(malloc(size), graph->items, size);
    executable->count = graph->count;
    executable->parent = graph;
    return 0;
}

EXPORT int cuGraphExecKernelNodeSetParams(void *handle, size_t node, const launch_node *launch) {
    IN_CONTEXT();
    TAKE(executable, handle, EXECUTABLE);
    TAKE(graph, executable->parent, GRAPH);
    if (node < 1 || node > (size_t)executable->count) return complain("no such node"), INVALID_VALUE;
    return describe_launch((work *)executable->items + node - 1, launch->function, launch->shape, launch->parameters);
}

EXPORT int cuGraphLaunch(void *handle, void *stream_handle) {
    IN_CONTEXT();
    TAKE(executable, handle, EXECUTABLE);
    TAKE(stream, stream_handle, STREAM);
    for (int n = 0; n < executable->count; n++) {
        work step = ((work *)executable->items)[n];
        for (int used = 0; used < step.use_count; used++)
            if (!find(step.uses[used], step.uses[used]->kind)) return INVALID_VALUE;
        uses(&step, executable);
        submit(stream, step);
    }
    return 0;
}

EXPORT int cuGraphExecDestroy(void *handle) {
    IN_CONTEXT();
    TAKE(executable, handle, EXECUTABLE);
    return release_idle(executable);
}

EXPORT int cuGraphDestroy(void *handle) {
    IN_CONTEXT();
    TAKE(graph, handle, GRAPH);
    return release_idle(graph);
}
