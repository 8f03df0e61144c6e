/* Which kind of store to fill a ring with.
 *
 * Between cores that share a cache, ordinary stores are several times faster than streaming ones; between
 * those that do not, it is the other way round, and on some CPUs string instructions beat both. The
 * scheduler, or a hypervisor, may change the distance at any time. So each link keeps trying every kind on
 * a small share of its traffic. Both sides time those pieces, and the lowest sum wins. */
#include <string.h>

#include "shm.h"

enum { TRIAL_INTERVAL = 32 << 20, FIRST_TRIALS = 4 * STORE_KINDS, TRIAL_BYTES = 64 << 10 };

void stores_copy(const struct shm_link *link, enum store_kind kind, void *to, const void *from, size_t length)
{
    if (kind == STORE_STREAMING)
        link->link.port->host->copy_past_cache(to, from, length);
#ifdef __x86_64__
    else if (kind == STORE_STRING)
        __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(length) : : "memory");
#endif
    else
        memcpy(to, from, length);
}

/* In picoseconds a byte. A piece may be held up for any time but cannot be fast by accident, so the
 * estimate falls quickly and rises slowly. */
uint32_t stores_estimate(uint32_t before, uint64_t nanoseconds, size_t length)
{
    uint32_t sample = (uint32_t)MIN(nanoseconds * 1000 / length + 1, UINT32_MAX / 8);
    if (before == 0)
        return sample;
    return sample < before ? (before + 3 * sample) / 4 : (3 * before + MIN(sample, 3 * before)) / 4;
}

static void choose(struct shm_link *link)
{
    struct stores *stores = &link->out.stores;
    uint64_t least = UINT64_MAX;
    for (enum store_kind kind = 0; kind < STORE_KINDS; kind++) {
        uint64_t theirs = atomic_load_explicit(&link->theirs->read_cost[kind], memory_order_relaxed);
        if (theirs && stores->write_cost[kind] && theirs + stores->write_cost[kind] < least) {
            least = theirs + stores->write_cost[kind];
            stores->best = kind;
        }
    }
}

enum store_kind stores_next(struct shm_link *link, size_t length, bool *timed)
{
    struct stores *stores = &link->out.stores;
    *timed = stores->since_trial < TRIAL_BYTES;
    enum store_kind kind = *timed ? stores->trials % STORE_KINDS : stores->best;
    stores->since_trial += length;
    if (stores->since_trial >= (stores->trials < FIRST_TRIALS ? TRIAL_INTERVAL / 64 : TRIAL_INTERVAL)) {
        stores->since_trial = 0;
        stores->trials++;
        choose(link);
    }
    return kind;
}
