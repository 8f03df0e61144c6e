/* Recycles blocks by size, so that steady traffic neither calls malloc() nor faults pages in. */
#ifndef BASE_POOL_H
#define BASE_POOL_H

#include <stddef.h>

enum { POOL_BINS = 128 };

struct pool {
    struct free_block *free_lists[POOL_BINS];
    size_t free_bytes;
};

/* NULL if memory is short. */
void *pool_alloc(struct pool *pool, size_t size);

/* `size` is the one that pool_alloc() was given. */
void pool_free(struct pool *pool, void *block, size_t size);

void pool_empty(struct pool *pool);

#endif
