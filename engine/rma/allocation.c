/* tp_alloc(): memory that peers on this host can map, and that adapters keep registered. */
#include <search.h>
#include <stdlib.h>

#include "base/descriptors.h"
#include "engine/endpoint.h"

struct allocation {
    char *bytes;
    size_t length;
    int fd;
};

static int compare_ranges(const void *left, const void *right)
{
    const struct allocation *a = left, *b = right;
    return tp_compare_ranges(a->bytes, a->length, b->bytes, b->length);
}

static struct allocation *find_allocation(const tp_endpoint *endpoint, const void *byte)
{
    struct allocation **found =
        tfind(&(struct allocation){(char *)byte, 1, -1}, &endpoint->allocations, compare_ranges);
    return found ? *found : NULL;
}

bool allocation_contains(const tp_endpoint *endpoint, const void *bytes, size_t length)
{
    const struct allocation *allocation = endpoint->allocations ? find_allocation(endpoint, bytes) : NULL;
    return allocation && allocation->fd >= 0 &&
           length <= allocation->length - (size_t)((const char *)bytes - allocation->bytes);
}

static void unmap(struct allocation *allocation)
{
    if (allocation->bytes != MAP_FAILED)
        munmap(allocation->bytes, allocation->length);
    descriptor_release(allocation->fd);
    free(allocation);
}

int allocation_new(tp_endpoint *endpoint, size_t length, void **memory)
{
    size_t page = tp_page_size();
    struct allocation *allocation = length <= PTRDIFF_MAX - page ? malloc(sizeof *allocation) : NULL;
    if (!allocation)
        return error_set(TP_ERR_MEMORY, "cannot allocate %zu bytes", length);
    length = (MAX(length, 1) + page - 1) / page * page;
    int fd = descriptor_adopt(tp_memory_file("libtransport-buffer", length));
    *allocation = (struct allocation){MAP_FAILED, length, fd};
    if (fd >= 0 || errno == EFBIG) /* past `ulimit -f` it is plain memory, which peers cannot map */
        allocation->bytes = mmap(NULL, length, PROT_READ | PROT_WRITE,
                                 fd >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, fd, 0);
    if (allocation->bytes == MAP_FAILED || !tsearch(allocation, &endpoint->allocations, compare_ranges)) {
        int status = error_set(
            fd < 0 ? TP_ERR_SYSTEM : TP_ERR_MEMORY, "cannot allocate %zu bytes: %m%s", length,
            errno == EMFILE ? "; each allocation takes a descriptor, see ulimit -n" : tp_limit_remedy(errno));
        unmap(allocation);
        return status;
    }
    madvise(allocation->bytes, length, MADV_DONTFORK);
    context_pin(&endpoint->context, allocation->bytes, length, fd);
    *memory = allocation->bytes;
    return TP_OK;
}

int allocation_free(tp_endpoint *endpoint, void *memory)
{
    struct allocation *allocation = find_allocation(endpoint, memory);
    if (!allocation || allocation->bytes != memory)
        return error_set(TP_ERR_ARGUMENT, "%p did not come from tp_alloc() on this endpoint", memory);
    tdelete(allocation, &endpoint->allocations, compare_ranges);
    context_unpin(&endpoint->context, allocation->bytes, allocation->length);
    unmap(allocation);
    return TP_OK;
}

void allocation_free_all(tp_endpoint *endpoint)
{
    while (endpoint->allocations)
        allocation_free(endpoint, (*(struct allocation **)endpoint->allocations)->bytes);
}
