/* Virtual memory, on a device that is described with `virtual`. Physical memory is a file with no name,
 * so two mappings of it really share their bytes. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cuda.h"

enum { PAGE = 2 << 20 };

#define WITH_VIRTUAL_MEMORY(size) \
    IN_CONTEXT(); \
    if (!context->device->virtual_memory) return complain("the device has no virtual memory"), NOT_SUPPORTED; \
    if (!(size) || (size) % PAGE) return complain("%zu is no whole number of pages", (size_t)(size)), INVALID_VALUE

static void *make_inaccessible(void *start, size_t size) {
    return mmap(start, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (start ? MAP_FIXED : 0), -1, 0);
}

static bool is_any_mapped(const char *start, size_t size) {
    for (object *each = objects; each; each = each->next)
        if (each->kind == MEMORY && each->references && each->bytes < start + size && start < each->bytes + each->size)
            return true;
    return false;
}

EXPORT int cuMemGetAllocationGranularity(size_t *granularity, const void *properties, int which) {
    WITH_VIRTUAL_MEMORY(PAGE);
    *granularity = PAGE;
    return 0;
}

static void free_addresses(object *addresses) { munmap(addresses->bytes, addresses->size); }

EXPORT int cuMemAddressReserve(char **start, size_t size, size_t alignment, char *wanted, uint64_t flags) {
    WITH_VIRTUAL_MEMORY(size);
    char *bytes = make_inaccessible(NULL, size);
    if (bytes == MAP_FAILED) return OUT_OF_MEMORY;
    object *addresses = create(ADDRESSES, context);
    *start = addresses->bytes = bytes, addresses->size = size, addresses->deleted = free_addresses;
    return 0;
}

EXPORT int cuMemAddressFree(char *start, size_t size) {
    WITH_VIRTUAL_MEMORY(size);
    object *addresses = holding(ADDRESSES, start, size);
    if (!addresses || addresses->size != size) return complain("this is no whole reservation"), INVALID_VALUE;
    if (is_any_mapped(start, size)) return complain("freed addresses are still mapped"), INVALID_VALUE;
    return release_idle(addresses);
}

/* All pages are parts of one file, each at an offset that no other has had. */
static int file = -1;
static off_t file_size;

static void free_pages(object *pages) {
    if (fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, pages->position, pages->size)) abort();
}

EXPORT int cuMemCreate(object **handle, size_t size, const void *properties, uint64_t flags) {
    WITH_VIRTUAL_MEMORY(size);
    object *pages = create(PAGES, context);
    pages->size = size;
    if (!charge(pages)) return release(pages), OUT_OF_MEMORY;
    if (file < 0) file = memfd_create("fake device", MFD_CLOEXEC);
    pages->position = file_size, pages->deleted = free_pages;
    if (ftruncate(file, file_size += size)) abort();
    *handle = pages;
    return 0;
}

EXPORT int cuMemRelease(void *handle) {
    WITH_VIRTUAL_MEMORY(PAGE);
    TAKE(pages, handle, PAGES);
    release(pages);
    return 0;
}

EXPORT int cuMemMap(char *start, size_t size, size_t offset, void *handle, uint64_t flags) {
    WITH_VIRTUAL_MEMORY(size);
    TAKE(pages, handle, PAGES);
    if (offset || size != pages->size || !holding(ADDRESSES, start, size) || is_any_mapped(start, size))
        return complain("%zu bytes can't be mapped at %p", size, start), INVALID_VALUE;
    if (mmap(start, size, PROT_NONE, MAP_SHARED | MAP_FIXED, file, pages->position) == MAP_FAILED) abort();
    object *mapping = create(MEMORY, context);
    mapping->bytes = start, mapping->size = size, mapping->parent = pages;
    pages->references++;
    return 0;
}

EXPORT int cuMemSetAccess(char *start, size_t size, const access_right *access, size_t count) {
    WITH_VIRTUAL_MEMORY(size);
    object *mapping = holding(MEMORY, start, size);
    if (!mapping) return complain("%p is not mapped", start), INVALID_VALUE;
    for (size_t n = 0; n < count; n++) mapping->flags |= 1 << access[n].device;
    return mprotect(start, size, PROT_READ | PROT_WRITE) ? INVALID_VALUE : 0;
}

EXPORT int cuMemUnmap(char *start, size_t size) {
    WITH_VIRTUAL_MEMORY(size);
    object *mapping = holding(MEMORY, start, size);
    if (!mapping || !mapping->parent || mapping->size != size) return complain("this is no whole mapping"), INVALID_VALUE;
    make_inaccessible(start, size);
    release(mapping->parent);
    return release_idle(mapping);
}

EXPORT int cuMemExportToShareableHandle(int *fd, void *handle, int type, uint64_t flags) {
    WITH_VIRTUAL_MEMORY(PAGE);
    TAKE(pages, handle, PAGES);
    /* The file only names the pages, so their exporter must outlive it. */
    *fd = memfd_create("fake export", 0);
    return write(*fd, &pages, sizeof pages) == sizeof pages ? 0 : INVALID_VALUE;
}

EXPORT int cuMemImportFromShareableHandle(object **handle, intptr_t fd, int type) {
    WITH_VIRTUAL_MEMORY(PAGE);
    if (pread(fd, handle, sizeof *handle, 0) != sizeof *handle || !find(*handle, PAGES)) return INVALID_VALUE;
    (*handle)->references++;
    return 0;
}

bool uses_mappings(work *work, const char *start, size_t size) {
    if (!holding(ADDRESSES, start, size)) return false;
    for (const char *end = start + size; start < end;) {
        object *mapping = holding(MEMORY, start, 1);
        if (!mapping) return false;
        /* The last two places are left for the other end of a copy. Unlisted mappings crash if they go early. */
        if (work->use_count < MAX_PARAMETERS) uses(work, mapping);
        start = mapping->bytes + mapping->size;
    }
    return true;
}
