/* Which kind of store copies a large payload into the pool.
 *
 * Between cores that share a cache, ordinary stores are several times faster than streaming ones; between
 * those that do not, it is the other way round, and on some CPUs string instructions beat both. The
 * scheduler, or a hypervisor, may change the distance at any time. So each link keeps trying every kind on
 * a small share of its traffic. Both sides time those pieces, and the lowest sum wins. */
#include "shm.h"

const tp_choice STORE_CHOICE = {
    .names = {[STORE_PLAIN] = "plain", [STORE_STRING] = "string", [STORE_STREAMING] = "streaming"},
    .trial = 64 << 10,
    .shortest_run = 1 << 20,
    .longest_run = 64 << 20};

enum store_kind stores_choose(struct shm_link *link, enum source_kind source, size_t length)
{
    struct stores *stores = &link->out.stores[source];
    for (enum store_kind kind = 0; kind < STORE_KINDS; kind++) {
        uint32_t read_cost =
            atomic_load_explicit(&link->theirs->read_cost[source * STORE_KINDS + kind], memory_order_relaxed);
        stores->chooser.cost[kind] = read_cost ? read_cost + stores->write_cost[kind] : 0;
    }
    return tp_choose(&shm_port_of(link)->store_choice, &stores->chooser, length);
}

static void copy(const struct shm_link *link, enum store_kind kind, void *to, const void *from, size_t length)
{
    if (kind == STORE_STREAMING)
        link->link.port->host->copy_past_cache(to, from, length);
#ifdef __x86_64__
    else if (kind == STORE_STRING && !tp_lies_just_past(to, from))
        __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(length) : : "memory");
#endif
    else
        link->link.port->host->copy(to, from, length);
}

/* `pack` makes plain stores, so for the other kinds it packs into a buffer that fits the L1 cache. */
static void pack_and_copy(const struct shm_link *link, enum store_kind kind, char *to, struct source from,
                          size_t length)
{
    _Alignas(LINE) char staged[8 << 10];
    for (size_t done = 0; done < length; done += sizeof staged) {
        size_t part = MIN(sizeof staged, length - done);
        from.pack(from.state, from.offset + done, staged, part);
        copy(link, kind, to + done, staged, part);
    }
}

void stores_copy(const struct shm_link *link, enum store_kind kind, char *to, struct source from,
                 size_t length)
{
    if (!from.pack)
        copy(link, kind, to, (const char *)from.state + from.offset, length);
    else if (kind == STORE_PLAIN)
        from.pack(from.state, from.offset, to, length);
    else
        pack_and_copy(link, kind, to, from, length);
}
