/* Which kind of store to fill a ring with.
 *
 * Between cores that share a cache, ordinary stores are several times faster than streaming ones; between
 * those that do not, it is the other way round, and on some CPUs string instructions beat both. The
 * scheduler, or a hypervisor, may change the distance at any time. So each link keeps trying every kind on
 * a small share of its traffic. Both sides time those pieces, and the lowest sum wins. */
#include <string.h>

#include "shm.h"

const tp_choice STORE_CHOICE = {
    .names = {[STORE_PLAIN] = "plain", [STORE_STRING] = "string", [STORE_STREAMING] = "streaming"},
    .trial = 64 << 10,
    .shortest_run = 1 << 20,
    .longest_run = 64 << 20};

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

enum store_kind stores_next(struct shm_link *link, size_t length, bool *timed)
{
    struct stores *stores = &link->out.stores;
    /* The receiver's timings of a trial come in after it, so the costs are summed as the run starts. */
    for (enum store_kind kind = 0; kind < STORE_KINDS && stores->chooser.done < STORE_CHOICE.shortest_run;
         kind++) {
        uint32_t theirs = atomic_load_explicit(&link->theirs->read_cost[kind], memory_order_relaxed);
        stores->chooser.cost[kind] = theirs ? theirs + stores->write_cost[kind] : 0;
    }
    enum store_kind kind = tp_choose(&shm_port_of(link)->store_choice, &stores->chooser, length);
    *timed = stores->chooser.in_trial;
    return kind;
}
