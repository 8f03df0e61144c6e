#include "base/copy.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"

#ifdef __x86_64__
#include <immintrin.h>

enum { LINE = 64 };

__attribute__((target("avx"))) static void stream_lines(char *to, const char *from, size_t length)
{
    for (size_t at = 0; at < length; at += LINE) {
        __m256i low = _mm256_loadu_si256((const void *)(from + at));
        __m256i high = _mm256_loadu_si256((const void *)(from + at + sizeof low));
        _mm256_stream_si256((void *)(to + at), low);
        _mm256_stream_si256((void *)(to + at + sizeof low), high);
    }
    _mm_sfence(); /* a release store does not order streaming stores */
}

__attribute__((target("avx"))) static inline void copy_vector(char *to, const char *from, size_t at)
{
    _mm256_storeu_si256((void *)(to + at), _mm256_loadu_si256((const void *)(from + at)));
}

/* The first and last lines overlap the others, whose stores are aligned. */
__attribute__((target("avx"))) static void copy_lines(char *to, const char *from, size_t length)
{
    enum { HALF = LINE / 2 };
    copy_vector(to, from, 0);
    copy_vector(to, from, HALF);
#pragma GCC unroll 2
    for (size_t at = LINE - (uintptr_t)to % LINE; at < length - LINE; at += LINE) {
        copy_vector(to, from, at);
        copy_vector(to, from, at + HALF);
    }
    copy_vector(to, from, length - LINE);
    copy_vector(to, from, length - HALF);
}
#endif

/* On AMD's CPUs, string instructions are 16 times slower when the destination lies 1 to 31 bytes past the
 * source, modulo 4 KiB, as when copying from a page-aligned buffer to a large one from malloc(). The C
 * library uses those instructions up to the size of the L2 cache. At other distances it beats copy_lines().
 */
void copy_long(void *to, const void *from, size_t length)
{
#ifdef __x86_64__
    if (length >= COPY_LONG_MINIMUM && length <= 1 << 20 && tp_lies_just_past(to, from) &&
        __builtin_cpu_is("amd") && __builtin_cpu_supports("avx")) {
        copy_lines(to, from, length);
        return;
    }
#endif
    memcpy(to, from, length);
}

void copy_past_cache(void *to, const void *from, size_t length)
{
    size_t done = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx")) {
        size_t head = MIN(length, -(uintptr_t)to % LINE), lines = (length - head) / LINE * LINE;
        memcpy(to, from, head);
        stream_lines((char *)to + head, (const char *)from + head, lines);
        done = head + lines;
    }
#endif
    memcpy((char *)to + done, (const char *)from + done, length - done);
}

/* sysconf() will not do: on chips with several last-level caches it gives their sum. */
size_t copy_cache_limit(void)
{
    enum { LEAST_KIB = 16 << 10 };
    char text[32] = "";
    FILE *file = fopen("/sys/devices/system/cpu/cpu0/cache/index3/size", "re");
    size_t kib = file && fgets(text, sizeof text, file) ? strtoul(text, NULL, 10) : 0;
    if (file)
        fclose(file);
    /* A message and its reply each have a source and a copy, and the four share the cache. */
    return MAX(kib, LEAST_KIB) * 1024 / 4;
}
