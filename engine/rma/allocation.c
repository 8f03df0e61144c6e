/* tp_alloc(): memory that peers on this host can map, and that adapters keep registered. */
#include <search.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "base/descriptors.h"
#include "base/sandbox.h"
#include "engine/endpoint.h"

enum { DESCRIPTOR_SHARE = 8 }; /* allocations hold at most this fraction of the process's descriptors */

struct allocation {
    char *bytes;
    size_t length;
    int fd;      /* -1 if peers cannot map it */
    bool is_own; /* otherwise it is a peer's, from tp_map() */
    TAILQ_ENTRY(allocation) entry;
};

static int compare_ranges(const void *left, const void *right)
{
    const struct allocation *a = left, *b = right;
    return tp_compare_ranges(a->bytes, a->length, b->bytes, b->length);
}

static struct allocation *find_allocation(const tp_endpoint *endpoint, const void *byte)
{
    struct allocation **found = tfind(&(struct allocation){.bytes = (char *)byte, .length = 1},
                                      &endpoint->allocations.tree, compare_ranges);
    return found ? *found : NULL;
}

bool allocation_contains(const tp_endpoint *endpoint, const void *bytes, size_t length)
{
    const struct allocation *allocation =
        endpoint->allocations.tree ? find_allocation(endpoint, bytes) : NULL;
    return allocation && allocation->fd >= 0 &&
           length <= allocation->length - (size_t)((const char *)bytes - allocation->bytes);
}

void allocation_unmap_pages(char *bytes, size_t length)
{
    size_t skew = (uintptr_t)bytes % tp_page_size();
    munmap(bytes - skew, length + skew);
}

/* Enters the mapping in the tree, or else unmaps it and returns NULL. */
static struct allocation *enter(tp_endpoint *endpoint, char *bytes, size_t length)
{
    struct allocation *allocation = malloc(sizeof *allocation);
    if (allocation) {
        *allocation = (struct allocation){.bytes = bytes, .length = length, .fd = -1};
        if (tsearch(allocation, &endpoint->allocations.tree, compare_ranges))
            return allocation;
    }
    free(allocation);
    allocation_unmap_pages(bytes, length);
    return NULL;
}

bool allocation_adopt(tp_endpoint *endpoint, char *bytes, size_t length)
{
    return enter(endpoint, bytes, length);
}

static void unpin(tp_endpoint *endpoint, struct allocation *allocation)
{
    context_unpin(&endpoint->context, allocation->bytes, allocation->length);
    if (allocation->fd < 0)
        return;
    TAILQ_REMOVE(&endpoint->allocations.with_descriptor, allocation, entry);
    endpoint->allocations.descriptors--;
    descriptor_release(allocation->fd);
    allocation->fd = -1;
}

/* The oldest allocation gives its descriptor up, and is from then on sent as other memory is. Peers keep
 * what they have mapped of its regions, but no further peer can map them. */
static void limit_descriptors(tp_endpoint *endpoint)
{
    struct rlimit limit;
    struct allocation *oldest = TAILQ_FIRST(&endpoint->allocations.with_descriptor);
    if (!oldest || getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
        endpoint->allocations.descriptors < limit.rlim_cur / DESCRIPTOR_SHARE)
        return;
    unpin(endpoint, oldest);
    context_pin(&endpoint->context, oldest->bytes, oldest->length, -1);
}

int allocation_new(tp_endpoint *endpoint, size_t length, void **memory)
{
    size_t page = tp_page_size();
    if (length > PTRDIFF_MAX - page)
        return error_set(TP_ERR_MEMORY, "cannot allocate %zu bytes", length);
    length = (MAX(length, 1) + page - 1) / page * page;
    limit_descriptors(endpoint);
    errno = EPERM;
    int fd = sandbox_allows(SYS_memfd_create)
                 ? descriptor_adopt(tp_memory_file("libtransport-buffer", length))
                 : -1;
    char *bytes = MAP_FAILED;
    /* Past `ulimit -f`, or where a sandbox forbids memory files, fall back to plain memory, which
     * peers cannot map. */
    if (fd >= 0 || errno == EFBIG || errno == EPERM || errno == EACCES || errno == ENOSYS)
        bytes = mmap(NULL, length, PROT_READ | PROT_WRITE, fd >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS,
                     fd, 0);
    struct allocation *allocation = bytes == MAP_FAILED ? NULL : enter(endpoint, bytes, length);
    if (!allocation) {
        descriptor_release(fd);
        return error_set(fd < 0 ? TP_ERR_SYSTEM : TP_ERR_MEMORY, "cannot allocate %zu bytes: %m%s", length,
                         errno == EMFILE ? "; an allocation takes a descriptor, see ulimit -n"
                                         : tp_limit_remedy(errno));
    }
    allocation->fd = fd;
    allocation->is_own = true;
    if (fd >= 0) {
        TAILQ_INSERT_TAIL(&endpoint->allocations.with_descriptor, allocation, entry);
        endpoint->allocations.descriptors++;
    }
    madvise(bytes, length, MADV_DONTFORK);
    context_pin(&endpoint->context, bytes, length, fd);
    *memory = bytes;
    return TP_OK;
}

static void forget(tp_endpoint *endpoint, struct allocation *allocation, bool unmaps)
{
    tdelete(allocation, &endpoint->allocations.tree, compare_ranges);
    if (allocation->is_own)
        unpin(endpoint, allocation);
    if (unmaps)
        allocation_unmap_pages(allocation->bytes, allocation->length);
    free(allocation);
}

int allocation_free(tp_endpoint *endpoint, void *memory)
{
    struct allocation *allocation = find_allocation(endpoint, memory);
    if (!allocation || allocation->bytes != memory)
        return error_set(TP_ERR_ARGUMENT, "%p did not come from tp_alloc() or tp_map() on this endpoint",
                         memory);
    forget(endpoint, allocation, true);
    return TP_OK;
}

void allocation_free_all(tp_endpoint *endpoint)
{
    while (endpoint->allocations.tree)
        forget(endpoint, *(struct allocation **)endpoint->allocations.tree,
               !(endpoint->flags & TP_KEEP_ALLOCATIONS));
}
