/* Which kind of store copies a large payload into the pool.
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

enum store_kind stores_choose(struct shm_link *link, size_t length)
{
    struct outbound *out = &link->out;
    for (enum store_kind kind = 0; kind < STORE_KINDS; kind++) {
        uint32_t read_cost = atomic_load_explicit(&link->theirs->read_cost[kind], memory_order_relaxed);
        out->stores.cost[kind] = read_cost ? read_cost + out->write_cost[kind] : 0;
    }
    return tp_choose(&shm_port_of(link)->store_choice, &out->stores, length);
}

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
