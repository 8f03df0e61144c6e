/* Seeing inside a job: tp_inspect(), which reads another process's endpoints, and TRANSPORT_REPORT. */
#ifndef ENGINE_OBSERVE_OBSERVE_H
#define ENGINE_OBSERVE_OBSERVE_H

#include <endian.h>
#include <string.h>
#include <transport.h>

#include "base/clock.h"
#include "base/util.h"

struct peer_state;

/* ---- What is counted for each peer, beside tp_counters ---- */

struct volume {
    uint64_t count, bytes;
};

/* Lengths below 64 bytes, below 256, and so on by fours; the last class begins at 4 MiB. */
enum { SIZE_CLASSES = 10 };

static inline unsigned size_class(uint64_t length)
{
    return MIN(((unsigned)(63 - __builtin_clzll(length | 32)) - 4) / 2, SIZE_CLASSES - 1U);
}

static inline uint64_t size_class_least(unsigned size_class)
{
    return size_class ? UINT64_C(16) << 2 * size_class : 0;
}

static inline void volume_add(struct volume *volume, uint64_t bytes)
{
    volume->count++;
    volume->bytes += bytes;
}

static inline struct volume volume_sum(const struct volume *volumes, size_t count)
{
    struct volume sum = {0};
    for (size_t i = 0; i < count; i++) {
        sum.count += volumes[i].count;
        sum.bytes += volumes[i].bytes;
    }
    return sum;
}

/* The start of an identity, which names an endpoint as in the log, and is no credential. */
static inline uint64_t identity_number(const unsigned char *identity)
{
    uint64_t number;
    memcpy(&number, identity, sizeof number);
    return be64toh(number);
}

/* ---- ages.c ----
 *
 * Reading a clock would slow a small message. So receives and unexpected messages are queued with a stamp of
 * 0, and the next thorough poll stamps those that are still there. */

/* Hundredths of a second, which wrap round; never 0. */
typedef uint32_t age_stamp;
#define AGE_UNIT (10 * MILLISECOND)

static inline age_stamp age_stamp_now(void)
{
    age_stamp now = (age_stamp)(clock_tick() / AGE_UNIT);
    return now ? now : 1;
}

struct ages {
    age_stamp stamped;     /* the latest thorough poll */
    age_stamp caller_seen; /* the caller's latest thorough poll */
    bool caller_asleep;    /* the caller has armed the descriptor since then */
};

/* Stamps the receives and messages that have no stamp yet. Called at the end of each thorough poll. */
void ages_stamp(tp_endpoint *endpoint);

/* ---- directory.c: the process's open endpoints, where tp_inspect() can find them ---- */

struct directory {
    char magic[24];
    const struct directory *address; /* points to itself, unlike a stray copy of the magic */
    uint32_t layout[11];             /* the release, and the sizes of what tp_inspect() reads */
    LIST_HEAD(, tp_endpoint) endpoints;
};

void directory_add(tp_endpoint *endpoint);
void directory_remove(tp_endpoint *endpoint);
/* Whether this process has an open endpoint with that identity. */
bool directory_has(const unsigned char *identity);
/* Reads the directory of a process, whose /proc/PID/mem is `memory`. Fails through error_set(). */
int directory_find(int pid, int memory, struct directory *found);

/* ---- inspect.c ---- */

/* As tp_inspect(). */
int inspect_process(int pid, tp_observer *observe, void *state);

/* ---- report.c: all do nothing without TRANSPORT_REPORT ---- */

/* Failure is a warning, as no job should end for want of its report. */
void report_start(tp_endpoint *endpoint);
/* Writes the report, as the process may be killed during a long goodbye, and then keeps the report's thread
 * off the endpoint, as the goodbye takes no lock. The lock must not be held. */
void report_pause(tp_endpoint *endpoint);
/* Writes the report for the last time. Must follow report_pause(). */
void report_finish(tp_endpoint *endpoint);
/* With the lock held: the counters may change from here on. */
void report_wake(tp_endpoint *endpoint);
/* The peer's traffic goes over this provider from now on. */
void report_route(struct peer_state *state, const char *provider);
/* Takes the counters of a state that is about to be freed. */
void report_peer_ended(struct peer_state *state);

#endif
