/* The allocator, and the regions that peers may reach. */
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <search.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/error.h"
#include "engine/internal.h"

struct allocation {
    char *bytes;
    size_t length;
    int fd;
};

static void pin(tp_endpoint *endpoint, void *bytes, size_t length, int fd)
{
    const struct ports *ports = &endpoint->registry.ports;
    for (unsigned i = 0; i < ports->count; i++) {
        if (ports->list[i]->provider.pin)
            ports->list[i]->provider.pin(&ports->list[i]->public, bytes, length, fd);
    }
}

static void unpin(tp_endpoint *endpoint, void *bytes, size_t length)
{
    const struct ports *ports = &endpoint->registry.ports;
    for (unsigned i = 0; i < ports->count; i++) {
        if (ports->list[i]->provider.unpin)
            ports->list[i]->provider.unpin(&ports->list[i]->public, bytes, length);
    }
}

/* ---- Allocations ---- */

/* Ranges that overlap compare as equal. */
static int compare_ranges(const void *left, const void *right)
{
    const struct allocation *a = left, *b = right;
    uintptr_t a_start = (uintptr_t)a->bytes, b_start = (uintptr_t)b->bytes;
    return (a_start >= b_start + b->length) - (b_start >= a_start + a->length);
}

static struct allocation *find_allocation(const tp_endpoint *endpoint, const void *byte)
{
    struct allocation **found =
        tfind(&(struct allocation){(char *)byte, 1, -1}, &endpoint->allocations, compare_ranges);
    return found ? *found : NULL;
}

bool memory_is_allocated(const tp_endpoint *endpoint, const void *bytes, size_t length)
{
    const struct allocation *allocation = endpoint->allocations ? find_allocation(endpoint, bytes) : NULL;
    return allocation && length <= allocation->length - (size_t)((const char *)bytes - allocation->bytes);
}

static void unmap(struct allocation *allocation)
{
    if (allocation->bytes != MAP_FAILED)
        munmap(allocation->bytes, allocation->length);
    descriptor_release(allocation->fd);
    free(allocation);
}

int memory_alloc(tp_endpoint *endpoint, size_t length, void **memory)
{
    size_t page = (size_t)getpagesize();
    struct allocation *allocation = length <= PTRDIFF_MAX - page ? malloc(sizeof *allocation) : NULL;
    if (!allocation)
        return error_set(TP_ERR_MEMORY, "cannot allocate %zu bytes", length);
    length = (MAX(length, 1) + page - 1) / page * page;
    int fd = descriptor_adopt(memfd_create("libtransport-buffer", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    *allocation = (struct allocation){MAP_FAILED, length, fd};
    if (fd >= 0 && ftruncate(fd, (off_t)length) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        allocation->bytes = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (allocation->bytes == MAP_FAILED || !tsearch(allocation, &endpoint->allocations, compare_ranges)) {
        int status = error_set(fd < 0 ? TP_ERR_SYSTEM : TP_ERR_MEMORY, "cannot allocate %zu bytes: %m%s",
                               length, fd < 0 ? "; each allocation takes a descriptor, see ulimit -n" : "");
        unmap(allocation);
        return status;
    }
    madvise(allocation->bytes, length, MADV_DONTFORK);
    pin(endpoint, allocation->bytes, length, fd);
    *memory = allocation->bytes;
    return TP_OK;
}

int memory_free(tp_endpoint *endpoint, void *memory)
{
    struct allocation *allocation = find_allocation(endpoint, memory);
    if (!allocation || allocation->bytes != memory)
        return error_set(TP_ERR_ARGUMENT, "%p did not come from tp_alloc() on this endpoint", memory);
    tdelete(allocation, &endpoint->allocations, compare_ranges);
    unpin(endpoint, allocation->bytes, allocation->length);
    unmap(allocation);
    return TP_OK;
}

/* ---- Regions ---- */

static tp_region *find_region(const tp_endpoint *endpoint, uint64_t key)
{
    tp_region *region;
    HASH_FIND(hh, endpoint->regions, &key, sizeof key, region);
    return region;
}

static bool is_pinned(const tp_region *region)
{
    return (region->spec.flags & TP_KEEP_PINNED) && region->spec.length > 0;
}

int memory_register(tp_endpoint *endpoint, tp_region_spec *spec, tp_region **registered)
{
    if (!(spec->flags & TP_CHOSEN_KEY)) {
        do
            randombytes_buf(&spec->key, sizeof spec->key);
        while (find_region(endpoint, spec->key));
    } else if (find_region(endpoint, spec->key)) {
        return error_set(TP_ERR_KEY_IN_USE, "another region has the key %" PRIu64, spec->key);
    }
    tp_region *region = malloc(sizeof *region);
    if (region) {
        *region = (tp_region){.endpoint = endpoint, .spec = *spec};
        HASH_ADD(hh, endpoint->regions, spec.key, sizeof region->spec.key, region);
    }
    if (!region || !region->hh.tbl) {
        free(region);
        return error_set(TP_ERR_MEMORY, "no memory for another region");
    }
    if (is_pinned(region))
        pin(endpoint, spec->base, spec->length, -1);
    *registered = region;
    return TP_OK;
}

/* Refuses what is left of each operation on the region, except those that a provider is copying. */
static void evict_users(tp_region *region)
{
    struct conn *conn;
    struct op *op;
    TAILQ_FOREACH (conn, &region->endpoint->conns, in_all) {
        TAILQ_FOREACH (op, &conn->ops, entry) {
            if (op->region != region || op->transferring)
                continue;
            op->region = NULL;
            op->payload = (struct payload){0};
            op->result.status = TP_ERR_ACCESS;
            region->users--;
        }
    }
}

void memory_deregister(tp_region *region)
{
    tp_endpoint *endpoint = region->endpoint;
    HASH_DEL(endpoint->regions, region);
    while (region->users > 0) {
        evict_users(region);
        if (region->users > 0 && progress_once(endpoint, true) == 0)
            sched_yield();
    }
    if (is_pinned(region))
        unpin(endpoint, region->spec.base, region->spec.length);
    free(region);
}

tp_region *memory_resolve(tp_endpoint *endpoint, uint64_t key, uint64_t address, uint64_t length,
                          unsigned access, char **bytes)
{
    tp_region *region = find_region(endpoint, key);
    if (!region || (region->spec.flags & access) != access)
        return NULL;
    const tp_region_spec *spec = &region->spec;
    uint64_t offset = address - (spec->flags & TP_VIRTUAL ? (uintptr_t)spec->base : 0);
    if (offset > spec->length || length > spec->length - offset)
        return NULL;
    *bytes = spec->base ? (char *)spec->base + offset : NULL;
    return region;
}

void memory_close(tp_endpoint *endpoint)
{
    while (endpoint->regions)
        memory_deregister(endpoint->regions); // NOLINT(clang-analyzer-unix.Malloc): it moves the head on
    while (endpoint->allocations)
        memory_free(endpoint, (*(struct allocation **)endpoint->allocations)->bytes);
}
