/* Registering the caller's memory, and keeping registrations for reuse.
 *
 * A registration is for exactly one range and access, so a remote key opens nothing else. It is kept only
 * while it cannot be stale: if the host has pinned the memory, or watches it and has seen no change. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "datapath.h"

enum { KEPT_MAX = 1024, BYTES_BETWEEN_CHECKS = 32 << 20 };

/* A registration that goes unused from one sweep to the next is released. */
static const uint64_t SWEEP_INTERVAL = 5 * TP_SECOND;

struct pin {
    TAILQ_ENTRY(pin) next;
    unsigned char *start;
    size_t length;
};

struct registration *registration_create(struct verbs_port *port, void *memory, size_t length,
                                         unsigned access)
{
    struct registration *registration = malloc(sizeof *registration);
    if (!registration)
        return NULL;
    *registration = (struct registration){.range = {memory, length, access}, .users = 1};
    if ((registration->region = ibv_reg_mr(port->pd, memory, length, access)))
        return registration;
    free(registration);
    return NULL;
}

void registration_release(struct registration *registration)
{
    if (!registration || --registration->users > 0)
        return;
    if (registration->region)
        ibv_dereg_mr(registration->region);
    free(registration);
}

/* ---- The cache ---- */

void cache_open(struct verbs_port *port)
{
    struct cache *cache = &port->cache;
    const tp_host *host = port->outer->host;
    cache->limit = MIN(host->number(port->outer, "TRANSPORT_VERBS_CACHE"), port->memlock_share);
    /* Where a child does not get registered pages, a kept registration would hide them from it. */
    cache->may_watch = host->size > offsetof(tp_host, memory_unchanged) && host->watch_memory &&
                       ibv_is_fork_initialized() == IBV_FORK_UNNEEDED;
}

static void evict(struct cache *cache, struct registration *kept)
{
    HASH_DEL(cache->kept, kept);
    cache->size -= kept->region ? kept->range.length : 0;
    registration_release(kept);
}

/* The hash is in the order of use, oldest first. */
static void make_room(struct cache *cache, size_t length)
{
    while (cache->kept && (HASH_COUNT(cache->kept) >= KEPT_MAX || length > cache->limit - cache->size))
        evict(cache, cache->kept); // NOLINT(clang-analyzer-unix.Malloc): it moves the head on
}

static void keep(struct verbs_port *port, struct registration *registration)
{
    struct cache *cache = &port->cache;
    size_t length = registration->region ? registration->range.length : 0;
    make_room(cache, length);
    HASH_ADD(hh, cache->kept, range, sizeof registration->range, registration);
    if (!registration->hh.tbl)
        return;
    registration->users++;
    registration->recent = true;
    cache->size += length;
    if (!cache->sweep_ns) {
        cache->sweep_ns = port->outer->host->now_ns() + SWEEP_INTERVAL;
        tp_timer_by(port->outer, cache->sweep_ns);
    }
}

static bool is_current(const struct verbs_port *port, struct registration *kept)
{
    return kept->region && (!kept->version || port->outer->host->memory_unchanged(
                                                  &kept->version, kept->range.start, kept->range.length));
}

/* A registration pins its pages after the program has freed them, where no count of its memory shows them. */
static void evict_stale(struct verbs_port *port)
{
    struct registration *kept, *next;
    HASH_ITER (hh, port->cache.kept, kept, next) {
        if (kept->region && !is_current(port, kept))
            evict(&port->cache, kept);
    }
    port->cache.added_since_check = 0;
}

void cache_timer(struct verbs_port *port, uint64_t now)
{
    struct cache *cache = &port->cache;
    if (cache->sweep_ns && now >= cache->sweep_ns) {
        struct registration *kept, *next;
        HASH_ITER (hh, cache->kept, kept, next) {
            if (kept->recent && is_current(port, kept))
                kept->recent = false;
            else
                evict(cache, kept);
        }
        cache->sweep_ns = cache->kept ? now + SWEEP_INTERVAL : 0;
    }
    if (cache->sweep_ns)
        tp_timer_by(port->outer, cache->sweep_ns);
}

void cache_empty(struct cache *cache)
{
    make_room(cache, SIZE_MAX);
}

static bool is_pinned(const struct cache *cache, const struct range *range)
{
    const struct pin *pin;
    TAILQ_FOREACH (pin, &cache->pins, next) {
        size_t offset = (uintptr_t)range->start - (uintptr_t)pin->start;
        if (offset <= pin->length && range->length <= pin->length - offset)
            return true;
    }
    return false;
}

static struct registration *create_even_by_evicting(struct verbs_port *port, const struct range *range,
                                                    unsigned more_access)
{
    unsigned access = (unsigned)range->access | more_access | port->ordering;
    struct registration *registration = registration_create(port, range->start, range->length, access);
    if (!registration && errno == ENOMEM && port->cache.size) {
        cache_empty(&port->cache);
        registration = registration_create(port, range->start, range->length, access);
    }
    if (registration)
        registration->range = *range;
    return registration;
}

/* A page that is pinned only for reading could be replaced when the program writes to it. */
static struct registration *create_to_keep(struct verbs_port *port, const struct range *range,
                                           uint64_t version)
{
    if ((port->cache.added_since_check += range->length) >= BYTES_BETWEEN_CHECKS)
        evict_stale(port);
    struct registration *registration = create_even_by_evicting(port, range, IBV_ACCESS_LOCAL_WRITE);
    if (registration) {
        registration->version = version;
        keep(port, registration);
    }
    return registration;
}

static void remember_sighting(struct verbs_port *port, const struct range *range, bool unwatchable)
{
    struct registration *sighting = malloc(sizeof *sighting);
    if (!sighting)
        return;
    *sighting = (struct registration){.range = *range, .users = 1, .unwatchable = unwatchable};
    keep(port, sighting);
    registration_release(sighting);
}

struct registration *cache_find(struct verbs_port *port, void *memory, size_t length, unsigned access,
                                bool at_first_sight)
{
    struct cache *cache = &port->cache;
    struct range range = {memory, length, access};
    struct registration *kept;
    // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the key has no padding
    HASH_FIND(hh, cache->kept, &range, sizeof range, kept);
    bool seen = kept && !kept->region;
    if (kept && is_current(port, kept)) {
        kept->users++;
        evict(cache, kept);
        keep(port, kept);
        return kept;
    }
    bool pinned = is_pinned(cache, &range);
    if (kept && kept->unwatchable && !pinned)
        return NULL;
    if (kept)
        evict(cache, kept);
    if (length > cache->limit)
        return NULL;
    /* A peer must not be able to write to ordinary memory once its transfer is over. */
    if (!pinned && (!cache->may_watch || (access & IBV_ACCESS_REMOTE_WRITE)))
        return NULL;
    if (!seen && !at_first_sight) {
        remember_sighting(port, &range, false);
        return NULL;
    }
    uint64_t version = pinned ? 0 : port->outer->host->watch_memory(port->outer, memory, length);
    if (pinned || version)
        return create_to_keep(port, &range, version);
    remember_sighting(port, &range, true);
    return NULL;
}

struct registration *registration_for_once(struct verbs_port *port, void *memory, size_t length,
                                           unsigned access)
{
    return create_even_by_evicting(port, &(struct range){memory, length, access}, 0);
}

/* ---- Pins ---- */

void cache_pin(tp_port *outer, void *memory, size_t length, int fd)
{
    struct verbs_port *port = outer->state;
    struct pin *pin = length >= BULK_MINIMUM ? malloc(sizeof *pin) : NULL;
    (void)fd;
    if (pin) {
        *pin = (struct pin){.start = memory, .length = length};
        TAILQ_INSERT_HEAD(&port->cache.pins, pin, next);
    }
}

void cache_unpin(tp_port *outer, void *memory, size_t length)
{
    struct cache *cache = &((struct verbs_port *)outer->state)->cache;
    struct pin *pin = TAILQ_FIRST(&cache->pins);
    while (pin && (pin->start != memory || pin->length != length))
        pin = TAILQ_NEXT(pin, next);
    if (!pin)
        return;
    TAILQ_REMOVE(&cache->pins, pin, next);
    free(pin);
    struct registration *kept, *next;
    HASH_ITER (hh, cache->kept, kept, next) {
        if (tp_compare_ranges(kept->range.start, kept->range.length, memory, length) == 0)
            evict(cache, kept);
    }
}
