/* Monotonic time. Times and durations are in nanoseconds, unless a name gives another unit, as in
 * `timeout_ms`. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)
#define NEVER UINT64_MAX

static inline uint64_t clock_read(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static inline uint64_t clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

/* Several times cheaper than clock_now(), but changes only with the kernel's tick: every 1 to 10 ms. */
static inline uint64_t clock_tick(void)
{
    return clock_read(CLOCK_MONOTONIC_COARSE);
}

static inline struct timespec clock_timespec(uint64_t time)
{
    return (struct timespec){(time_t)(time / SECOND), (long)(time % SECOND)};
}

#endif
