/* The pool: buffer space that all of a segment's links share.
 *
 * A link takes a chunk, fills it with frames, and retires it; the chunk is free once the peer has consumed
 * them. Chunks come from a window at the pool's start, which widens only when it is full. So an endpoint
 * touches as much memory as it has had in flight at once, however many peers it has. */
#include <stdlib.h>

#include "shm.h"

enum {
    UNITS_PER_BLOCK = BLOCK / UNIT,
    /* A link's streak ends when more than this many turns of other links come between two of its own. */
    FEW_LINKS = 8,
    /* The window widens by this fraction of a link's streak. */
    STREAK_PER_WINDOW = 8,
    /* On a port with many links, a link needs this streak before it sends large payloads through the pool. */
    EAGER_STREAK = 16 * BLOCK
};

static const uint64_t TRIM_INTERVAL_NS = 500 * TP_MILLISECOND;

bool pool_init(struct pool *pool, uint32_t offset, unsigned blocks)
{
    *pool = (struct pool){.offset = offset, .blocks = blocks, .window = MIN(blocks, 1)};
    if (blocks == 0)
        return true;
    pool->used = calloc(blocks, sizeof *pool->used);
    pool->chunks = malloc((size_t)blocks * UNITS_PER_BLOCK * sizeof *pool->chunks);
    return pool->used && pool->chunks;
}

void pool_destroy(struct pool *pool)
{
    free(pool->used);
    free(pool->chunks);
}

static struct chunk *record_of(const struct pool *pool, uint32_t chunk)
{
    return &pool->chunks[(chunk - pool->offset) / UNIT];
}

static uint64_t bits_of(unsigned first_unit, unsigned units)
{
    return UINT64_MAX >> (UNITS_PER_BLOCK - units) << first_unit;
}

/* ---- Freeing ---- */

static void free_oldest(struct shm_link *link)
{
    struct outbound *out = &link->out;
    struct pool *pool = &link->segment->pool;
    const struct chunk *record = record_of(pool, out->oldest_retired);
    uint32_t at = out->oldest_retired - pool->offset;
    pool->used[at / BLOCK] &= ~bits_of(at % BLOCK / UNIT, record->size / UNIT);
    shm_port_of(link)->pool_left += record->size;
    out->oldest_retired = record->next;
    out->held -= record->size;
    if (out->held == 0)
        LIST_REMOVE(link, in_holders);
}

void pool_retire(struct shm_link *link, uint32_t *chunk)
{
    struct outbound *out = &link->out;
    if (!*chunk)
        return;
    struct chunk *record = record_of(&link->segment->pool, *chunk);
    record->free_after = out->sent;
    record->next = 0;
    if (out->oldest_retired)
        record_of(&link->segment->pool, out->newest_retired)->next = *chunk;
    else
        out->oldest_retired = *chunk;
    out->newest_retired = *chunk;
    *chunk = 0;
}

void pool_release(struct shm_link *link)
{
    const struct outbound *out = &link->out;
    while (out->oldest_retired &&
           (int32_t)(out->consumed - record_of(&link->segment->pool, out->oldest_retired)->free_after) >= 0)
        free_oldest(link);
}

void pool_release_all(struct shm_link *link)
{
    pool_retire(link, &link->out.frame_chunk);
    pool_retire(link, &link->out.ring_chunk);
    while (link->out.oldest_retired)
        free_oldest(link);
}

static void reclaim(struct pool *pool)
{
    for (struct shm_link *next, *link = LIST_FIRST(&pool->holders); link; link = next) {
        next = LIST_NEXT(link, in_holders);
        send_reclaim(link);
    }
}

/* ---- Taking ---- */

/* Looks from the cursor up to block `end`. Returns a chunk, or 0. */
static uint32_t find_free(struct pool *pool, unsigned units, unsigned end)
{
    for (; pool->cursor < end; pool->cursor++) {
        uint64_t starts = ~pool->used[pool->cursor]; /* each bit starts a free run of at least `run` units */
        for (unsigned run = 1, step; run < units; run += step) {
            step = MIN(run, units - run);
            starts &= starts >> step;
        }
        if (starts) {
            unsigned first = (unsigned)__builtin_ctzll(starts);
            pool->used[pool->cursor] |= bits_of(first, units);
            return pool->offset + pool->cursor * BLOCK + first * UNIT;
        }
    }
    return 0;
}

/* A link may take a chunk only if at least as much as it already holds stays free, so that one stopped peer
 * cannot tie up the whole pool. */
static bool may_take(const struct shm_link *link, size_t size)
{
    size_t held = link->out.held;
    return held + size <= LINK_POOL_MAX && held + size <= shm_port_of(link)->pool_left;
}

/* Frees what it can and starts again at the first block. It goes past the window only if that is full. */
static uint32_t wrap_around(struct shm_link *link, unsigned units)
{
    struct pool *pool = &link->segment->pool;
    reclaim(pool);
    pool->cursor = 0;
    uint32_t chunk = find_free(pool, units, pool->blocks);
    /* A long streak earns a wider window: a stream is faster if the receiver's cache has dropped the lines
     * before the sender writes them again. */
    unsigned earned = (unsigned)(MIN(link->out.streak / STREAK_PER_WINDOW, LINK_POOL_MAX) / BLOCK);
    pool->window = MIN(MAX(pool->window, MAX(pool->cursor + 1, earned)), pool->blocks);
    return chunk;
}

uint32_t pool_take(struct shm_link *link, size_t size)
{
    struct shm_port *port = shm_port_of(link);
    struct pool *pool = &link->segment->pool;
    struct segment *segment;
    size = round_up(size, UNIT);
    /* There may be many private segments, so each frees what it can first, and so touches fewer pages. */
    if (!may_take(link, size) || (link->peer_asked && pool->window == 1))
        send_reclaim(link);
    if (!may_take(link, size) && link->out.held + size <= LINK_POOL_MAX) {
        LIST_FOREACH (segment, &port->segments, entry)
            reclaim(&segment->pool);
    }
    if (!may_take(link, size))
        return 0;
    uint32_t chunk = find_free(pool, (unsigned)(size / UNIT), pool->window);
    if (!chunk)
        chunk = wrap_around(link, (unsigned)(size / UNIT));
    if (!chunk)
        return 0;
    record_of(pool, chunk)->size = (uint32_t)size;
    if (link->out.held == 0)
        LIST_INSERT_HEAD(&pool->holders, link, in_holders);
    link->out.held += (uint32_t)size;
    port->pool_left -= size;
    pool->resident = MAX(pool->resident, pool->window);
    pool->used_since_trim = true;
    pool_request_trim(port);
    return chunk;
}

/* ---- Telling a stream from an all-to-all ---- */

void pool_note_use(struct shm_link *link, size_t bytes)
{
    struct shm_port *port = shm_port_of(link);
    struct outbound *out = &link->out;
    if (port->turn - out->turn > FEW_LINKS)
        out->streak = 0;
    if (out->turn != port->turn || !out->turn)
        out->turn = ++port->turn;
    out->streak += bytes;
}

bool pool_prefers_rendezvous(tp_link *base, size_t length)
{
    struct shm_link *link = shm_link_of(base);
    if (shm_port_of(link)->link_count <= FEW_LINKS)
        return false;
    pool_note_use(link, MIN(length, BLOCK));
    return link->out.streak < EAGER_STREAK;
}

/* ---- Giving memory back ---- */

void pool_request_trim(struct shm_port *port)
{
    if (port->trim_ns)
        return;
    port->trim_ns = now_ns(port) + TRIM_INTERVAL_NS;
    tp_timer_by(port->port, port->trim_ns);
}

/* Drops the pages of the free blocks that were not needed since the last call. Returns whether the pool still
 * has pages for a later call to drop. */
static bool trim(struct segment *segment)
{
    struct pool *pool = &segment->pool;
    unsigned needed = pool->used_since_trim ? pool->window : 0, resident = needed;
    reclaim(pool);
    for (unsigned block = needed; block < pool->resident; block++) {
        if (pool->used[block])
            resident = block + 1;
        else
            madvise((char *)segment->head + pool->offset + (size_t)block * BLOCK, BLOCK, MADV_REMOVE);
    }
    pool->resident = resident;
    pool->window = MIN(pool->blocks, 1);
    pool->used_since_trim = false;
    return resident > 0;
}

void pool_timer(struct shm_port *port, uint64_t now)
{
    if (!port->trim_ns)
        return;
    if (now < port->trim_ns) {
        tp_timer_by(port->port, port->trim_ns);
        return;
    }
    port->trim_ns = 0;
    links_reap(port, REAP_DEAD);
    segments_destroy_unused(port);
    bool again = !LIST_EMPTY(&port->closed);
    struct shm_link *link;
    LIST_FOREACH (link, &port->all, in_all) {
        send_shrink_if_idle(link);
        again |= link->out.ring_chunk != 0;
    }
    struct segment *segment;
    LIST_FOREACH (segment, &port->segments, entry)
        again |= trim(segment);
    if (again)
        pool_request_trim(port);
}
