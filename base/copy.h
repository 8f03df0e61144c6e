/* Copying without filling the cache. */
#ifndef BASE_COPY_H
#define BASE_COPY_H

#include <stddef.h>

/* As tp_host's copy_past_cache(). */
void copy_past_cache(void *to, const void *from, size_t length);

/* The length from which a message would push its own start out of the last cache. */
size_t copy_cache_limit(void);

#endif
