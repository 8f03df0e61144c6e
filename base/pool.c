#include "base/pool.h"

#include <stdlib.h>

/* Eight bins for each doubling, so that a block is at most an eighth larger than asked. */
enum { SMALLEST_LOG = 7, STEPS_LOG = 3 };

#ifdef __SANITIZE_ADDRESS__
enum { FREE_BYTES_MAX = 0 }; /* recycling would hide a use after free */
#else
enum { FREE_BYTES_MAX = 4 << 20 };
#endif

struct free_block {
    struct free_block *next;
};

/* Rounds `*size` up, and returns its bin, which is POOL_BINS or more for a very large size. */
static unsigned classify(size_t *size)
{
    if (*size <= 1 << SMALLEST_LOG) {
        *size = 1 << SMALLEST_LOG;
        return 0;
    }
    unsigned log = 63 - (unsigned)__builtin_clzll(*size - 1), shift = log - STEPS_LOG;
    size_t steps = ((*size - 1) >> shift) + 1;
    *size = steps << shift;
    return ((log - SMALLEST_LOG) << STEPS_LOG) + (unsigned)steps - (1 << STEPS_LOG);
}

void *pool_alloc(struct pool *pool, size_t size)
{
    unsigned bin = classify(&size);
    struct free_block *recycled = bin < POOL_BINS ? pool->free_lists[bin] : NULL;
    if (!recycled)
        return malloc(size);
    pool->free_lists[bin] = recycled->next;
    pool->free_bytes -= size;
    return recycled;
}

void pool_free(struct pool *pool, void *block, size_t size)
{
    unsigned bin = classify(&size);
    if (bin >= POOL_BINS || pool->free_bytes + size > FREE_BYTES_MAX) {
        free(block);
        return;
    }
    struct free_block *recycled = block;
    recycled->next = pool->free_lists[bin];
    pool->free_lists[bin] = recycled;
    pool->free_bytes += size;
}

void pool_empty(struct pool *pool)
{
    for (unsigned bin = 0; bin < POOL_BINS; bin++) {
        for (struct free_block *recycled; (recycled = pool->free_lists[bin]);) {
            pool->free_lists[bin] = recycled->next;
            free(recycled);
        }
    }
    pool->free_bytes = 0;
}
