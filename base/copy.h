/* Copying the very small and the very large. */
#ifndef BASE_COPY_H
#define BASE_COPY_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* From this length on, the C library may copy with string instructions. */
enum { COPY_LONG_MINIMUM = 2 << 10 };

/* As tp_host's copy(). */
void copy_long(void *to, const void *from, size_t length);

/* As memcpy(). A word or two is the commonest message of all, and not worth a call. */
static inline void copy_bytes(void *to, const void *from, size_t count)
{
    enum { WORD = 8, HALF = 4 };
    if (count >= WORD && count <= 2 * WORD) {
        memcpy(to, from, WORD);
        memcpy((char *)to + count - WORD, (const char *)from + count - WORD, WORD);
    } else if (count == HALF) {
        memcpy(to, from, HALF);
    } else if (count >= COPY_LONG_MINIMUM) {
        copy_long(to, from, count);
    } else if (count > 0) {
        memcpy(to, from, count);
    }
}

static inline bool ranges_overlap(const void *one, const void *other, size_t length)
{
    uintptr_t distance = (uintptr_t)one - (uintptr_t)other;
    return distance < length || -distance < length;
}

/* As tp_host's copy_past_cache(). */
void copy_past_cache(void *to, const void *from, size_t length);

/* The length from which copying a message would evict its first bytes from the last-level cache. */
size_t copy_cache_limit(void);

#endif
