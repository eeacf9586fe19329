/* An OpenCL loader with three platforms: two of version 3.0 and one of 1.1. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct platform {
    const char *version;
    int (*release_semaphore)(void *);
};

static int release_on_first(void *semaphore) { return 0; }
static int terminate_context(void *context) { return -34; }

static struct platform platforms[] = {
    {"OpenCL 3.0 with semaphores", release_on_first},
    {"OpenCL 3.0 without", NULL},
    {"OpenCL 1.1 old", NULL},
};

int clGetPlatformIDs(unsigned room, struct platform **list, unsigned *count) {
    for (unsigned i = 0; i < room && i < 3; i++) list[i] = &platforms[i];
    if (count) *count = 3;
    return 0;
}

int clGetPlatformInfo(struct platform *platform, unsigned name, size_t room, char *value, size_t *size) {
    size_t needed = strlen(platform->version) + 1;
    if (name != 0x0901 || (value && room < needed)) return -30;
    if (value) memcpy(value, platform->version, needed);
    if (size) *size = needed;
    return 0;
}

/* A real loader would jump past the end of a 1.1 platform's table. */
void *clGetExtensionFunctionAddressForPlatform(struct platform *platform, const char *name) {
    if (platform == &platforms[2]) abort();
    return strcmp(name, "clReleaseSemaphoreKHR") ? NULL : (void *)platform->release_semaphore;
}

void *clGetExtensionFunctionAddress(const char *name) {
    return strcmp(name, "clTerminateContextKHR") ? NULL : (void *)terminate_context;
}

/* The buffer's handle is its size. */
void *clCreateBuffer(void *context, uint64_t flags, size_t size, void *host, int *status) {
    *status = size ? 0 : -61;
    return (void *)size;
}
