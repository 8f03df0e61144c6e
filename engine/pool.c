#include "engine/pool.h"

#include <stdlib.h>

/* Eight bins for each doubling, so that a block is at most an eighth larger than asked. */
enum { SMALLEST_LOG = 7, STEPS_LOG = 3 };

#ifdef __SANITIZE_ADDRESS__
enum { SPARE_BYTES_MAX = 0 }; /* recycling would hide a use after free */
#else
enum { SPARE_BYTES_MAX = 4 << 20 };
#endif

struct spare {
    struct spare *next;
};

/* Rounds `*size` up, and returns its bin, which is past the last for a very large one. */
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

void *pool_take(struct pool *pool, size_t size)
{
    unsigned bin = classify(&size);
    struct spare *spare = bin < POOL_BINS ? pool->spares[bin] : NULL;
    if (!spare)
        return malloc(size);
    pool->spares[bin] = spare->next;
    pool->spare_bytes -= size;
    return spare;
}

void pool_give(struct pool *pool, void *block, size_t size)
{
    unsigned bin = classify(&size);
    if (bin >= POOL_BINS || pool->spare_bytes + size > SPARE_BYTES_MAX) {
        free(block);
        return;
    }
    struct spare *spare = block;
    spare->next = pool->spares[bin];
    pool->spares[bin] = spare;
    pool->spare_bytes += size;
}

void pool_empty(struct pool *pool)
{
    for (unsigned bin = 0; bin < POOL_BINS; bin++) {
        for (struct spare *spare; (spare = pool->spares[bin]);) {
            pool->spares[bin] = spare->next;
            free(spare);
        }
    }
    pool->spare_bytes = 0;
}
