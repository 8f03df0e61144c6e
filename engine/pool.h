/* Recycles blocks by size, so that steady traffic neither calls malloc() nor faults pages in. */
#ifndef ENGINE_POOL_H
#define ENGINE_POOL_H

#include <stddef.h>

enum { POOL_BINS = 128 };

struct pool {
    struct spare *spares[POOL_BINS];
    size_t spare_bytes;
};

/* NULL if memory is short. */
void *pool_take(struct pool *pool, size_t size);

/* `size` is as it was taken. */
void pool_give(struct pool *pool, void *block, size_t size);

void pool_empty(struct pool *pool);

#endif
