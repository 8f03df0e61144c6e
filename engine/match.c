#include "engine/match.h"

#include <stdlib.h>

enum { SHORT_SEARCH = 8 };

static bool matches(const struct pattern *pattern, const tp_peer *sender, uint64_t tag)
{
    return ((pattern->tag ^ tag) & ~pattern->ignore) == 0 && (!pattern->peer || pattern->peer == sender);
}

static struct wildcard wildcard_of(const struct pattern *pattern)
{
    return (struct wildcard){pattern->ignore, !pattern->peer};
}

static bool same_wildcard(struct wildcard a, struct wildcard b)
{
    return a.ignore == b.ignore && a.any_peer == b.any_peer;
}

/* Fibonacci hashing of the bits that the wildcard does not leave open. */
static size_t bucket_of(struct wildcard wildcard, const tp_peer *peer, uint64_t tag, unsigned bits)
{
    const uint64_t golden = 0x9e3779b97f4a7c15;
    uint64_t key = (tag & ~wildcard.ignore) + (wildcard.any_peer ? 0 : (uintptr_t)peer * golden);
    return (size_t)((key ^ key >> 32) * golden >> (64 - bits));
}

static unsigned bits_for(size_t count)
{
    return 64 - (unsigned)__builtin_clzll(count);
}

/* ---- Receives ---- */

void posted_init(struct posted_queue *queue)
{
    *queue = (struct posted_queue){0};
    TAILQ_INIT(&queue->all);
    TAILQ_INIT(&queue->unhashed);
}

void posted_free(struct posted_queue *queue)
{
    free(queue->buckets);
    for (unsigned key = 0; key < POSTED_KEYS; key++) {
        free(queue->keyed[key]);
        queue->keyed[key] = NULL;
    }
}

static struct posted_list *new_buckets(unsigned bits)
{
    struct posted_list *buckets = malloc(sizeof *buckets << bits);
    for (size_t i = 0; buckets && i < (size_t)1 << bits; i++)
        TAILQ_INIT(&buckets[i]);
    return buckets;
}

static const void *value_of(const struct posted *posted, enum posted_key key)
{
    return key == POSTED_BY_PEER ? posted->pattern.peer : posted_context(posted);
}

static struct posted_list *keyed_chain(const struct posted_queue *queue, enum posted_key key,
                                       const void *value)
{
    return &queue->keyed[key][bucket_of((struct wildcard){.any_peer = true}, NULL, (uintptr_t)value,
                                        queue->bucket_bits)];
}

static void add_keyed(struct posted_queue *queue, enum posted_key key, struct posted *posted)
{
    struct posted_list *chain = keyed_chain(queue, key, value_of(posted, key));
    TAILQ_INSERT_TAIL(chain, posted, in_keyed[key]);
}

void posted_add(struct posted_queue *queue, struct posted *posted)
{
    posted->chain = NULL;
    TAILQ_INSERT_TAIL(&queue->all, posted, by_age);
    queue->count++;
    if (!queue->unindexed)
        queue->unindexed = posted;
}

__attribute__((noinline)) static void unindex_posted(struct posted_queue *queue, struct posted *posted)
{
    TAILQ_REMOVE(posted->chain, posted, in_chain);
    posted->chain = NULL;
    for (unsigned key = 0; key < POSTED_KEYS; key++) {
        if (queue->keyed[key])
            TAILQ_REMOVE(keyed_chain(queue, key, value_of(posted, key)), posted, in_keyed[key]);
    }
    if (posted->kind < POSTED_KINDS)
        queue->kinds[posted->kind].count--;
    while (queue->kinds_used && queue->kinds[queue->kinds_used - 1].count == 0)
        queue->kinds_used--;
}

void posted_remove(struct posted_queue *queue, struct posted *posted)
{
    if (queue->unindexed == posted)
        queue->unindexed = TAILQ_NEXT(posted, by_age);
    else if (posted->chain)
        unindex_posted(queue, posted);
    TAILQ_REMOVE(&queue->all, posted, by_age);
    queue->count--;
}

/* The kind with this wildcard, or else a free one, or else POSTED_KINDS. */
static unsigned find_kind(const struct posted_queue *queue, struct wildcard wildcard)
{
    unsigned vacant = queue->kinds_used;
    for (unsigned kind = 0; kind < queue->kinds_used; kind++) {
        if (queue->kinds[kind].count == 0)
            vacant = kind;
        else if (same_wildcard(queue->kinds[kind].wildcard, wildcard))
            return kind;
    }
    return vacant;
}

static void index_posted(struct posted_queue *queue, struct posted *posted)
{
    struct wildcard wildcard = wildcard_of(&posted->pattern);
    posted->age = queue->next_age++;
    posted->kind = find_kind(queue, wildcard);
    posted->chain = &queue->unhashed;
    if (posted->kind < POSTED_KINDS) {
        queue->kinds[posted->kind].wildcard = wildcard;
        queue->kinds[posted->kind].count++;
        queue->kinds_used = MAX(queue->kinds_used, posted->kind + 1);
        posted->chain = &queue->buckets[bucket_of(wildcard, posted->pattern.peer, posted->pattern.tag,
                                                  queue->bucket_bits)];
    }
    TAILQ_INSERT_TAIL(posted->chain, posted, in_chain);
    for (unsigned key = 0; key < POSTED_KEYS; key++) {
        if (queue->keyed[key])
            add_keyed(queue, key, posted);
    }
}

/* Returns false if there is no memory for an index. */
static bool index_all_posted(struct posted_queue *queue)
{
    struct posted *posted;
    if (queue->count >> queue->bucket_bits) {
        unsigned bits = bits_for(queue->count);
        struct posted_list *buckets = new_buckets(bits);
        if (!buckets)
            return false;
        for (posted = TAILQ_FIRST(&queue->all); posted != queue->unindexed;
             posted = TAILQ_NEXT(posted, by_age))
            unindex_posted(queue, posted);
        posted_free(queue);
        queue->buckets = buckets;
        queue->bucket_bits = bits;
        queue->unindexed = TAILQ_FIRST(&queue->all);
    }
    for (posted = queue->unindexed; posted; posted = TAILQ_NEXT(posted, by_age))
        index_posted(queue, posted);
    queue->unindexed = NULL;
    return true;
}

static struct posted *oldest_in_chain(struct posted_list *chain, struct posted *oldest, const tp_peer *sender,
                                      uint64_t tag)
{
    struct posted *posted;
    TAILQ_FOREACH (posted, chain, in_chain) {
        if (oldest && posted->age >= oldest->age)
            break;
        if (matches(&posted->pattern, sender, tag))
            return posted;
    }
    return oldest;
}

__attribute__((noinline)) static struct posted *search_posted(struct posted_queue *queue,
                                                              const tp_peer *sender, uint64_t tag)
{
    struct posted *oldest = NULL;
    if (queue->count <= SHORT_SEARCH || !index_all_posted(queue)) {
        TAILQ_FOREACH (oldest, &queue->all, by_age) {
            if (matches(&oldest->pattern, sender, tag))
                break;
        }
        return oldest;
    }
    for (unsigned kind = 0; kind < queue->kinds_used; kind++) {
        size_t bucket = bucket_of(queue->kinds[kind].wildcard, sender, tag, queue->bucket_bits);
        if (queue->kinds[kind].count)
            oldest = oldest_in_chain(&queue->buckets[bucket], oldest, sender, tag);
    }
    return oldest_in_chain(&queue->unhashed, oldest, sender, tag);
}

struct posted *posted_find_first(struct posted_queue *queue, const tp_peer *sender, uint64_t tag)
{
    struct posted *first = TAILQ_FIRST(&queue->all);
    return first && first == queue->unindexed && matches(&first->pattern, sender, tag) ? first : NULL;
}

struct posted *posted_find(struct posted_queue *queue, const tp_peer *sender, uint64_t tag)
{
    struct posted *first = TAILQ_FIRST(&queue->all);
    return !first || LIKELY(matches(&first->pattern, sender, tag)) ? first
                                                                   : search_posted(queue, sender, tag);
}

/* Returns false if there is no memory for an index. */
static bool index_by_key(struct posted_queue *queue, enum posted_key key)
{
    if (!index_all_posted(queue))
        return false;
    if (queue->keyed[key])
        return true;
    queue->keyed[key] = new_buckets(queue->bucket_bits);
    if (!queue->keyed[key])
        return false;
    struct posted *posted;
    TAILQ_FOREACH (posted, &queue->all, by_age)
        add_keyed(queue, key, posted);
    return true;
}

struct posted *posted_look_up(struct posted_queue *queue, enum posted_key key, const void *value)
{
    struct posted *posted;
    unsigned searched = 0;
    TAILQ_FOREACH (posted, &queue->all, by_age) {
        if (value_of(posted, key) == value)
            return posted;
        if (++searched == SHORT_SEARCH && index_by_key(queue, key))
            break;
    }
    if (!posted)
        return NULL;
    TAILQ_FOREACH (posted, keyed_chain(queue, key, value), in_keyed[key]) {
        if (value_of(posted, key) == value)
            break;
    }
    return posted;
}

/* ---- Messages ---- */

void arrival_init(struct arrival_queue *queue)
{
    *queue = (struct arrival_queue){0};
    TAILQ_INIT(&queue->all);
}

void arrival_free(struct arrival_queue *queue)
{
    while (queue->view_count)
        free(queue->views[--queue->view_count].buckets);
}

void arrival_add(struct arrival_queue *queue, struct arrival *arrival)
{
    arrival->views = 0;
    TAILQ_INSERT_TAIL(&queue->all, arrival, by_age);
    queue->count++;
    for (unsigned i = 0; i < queue->view_count; i++) {
        if (!queue->views[i].unindexed)
            queue->views[i].unindexed = arrival;
    }
}

static struct arrival_list *chain_of(const struct view *view, const tp_peer *peer, uint64_t tag)
{
    return &view->buckets[bucket_of(view->wildcard, peer, tag, view->bucket_bits)];
}

void arrival_remove(struct arrival_queue *queue, struct arrival *arrival)
{
    for (unsigned i = 0; i < queue->view_count; i++) {
        struct view *view = &queue->views[i];
        if (view->unindexed == arrival)
            view->unindexed = TAILQ_NEXT(arrival, by_age);
        else if (arrival->views >> i & 1)
            TAILQ_REMOVE(chain_of(view, arrival->peer, arrival->tag), arrival, in_chain[i]);
    }
    TAILQ_REMOVE(&queue->all, arrival, by_age);
    if (--queue->count == 0)
        arrival_free(queue);
}

/* The number of the view with this wildcard, with every message in it; ARRIVAL_VIEWS if none can be had. */
static unsigned update_view(struct arrival_queue *queue, struct wildcard wildcard)
{
    unsigned i = 0;
    while (i < queue->view_count && !same_wildcard(queue->views[i].wildcard, wildcard))
        i++;
    if (i == ARRIVAL_VIEWS)
        return i;
    struct view *view = &queue->views[i];
    if (i == queue->view_count)
        *view = (struct view){.wildcard = wildcard};
    if (queue->count >> view->bucket_bits) {
        unsigned bits = bits_for(queue->count);
        struct arrival_list *buckets = malloc(sizeof *buckets << bits);
        if (!buckets)
            return ARRIVAL_VIEWS;
        for (size_t bucket = 0; bucket < (size_t)1 << bits; bucket++)
            TAILQ_INIT(&buckets[bucket]);
        free(view->buckets);
        *view = (struct view){wildcard, TAILQ_FIRST(&queue->all), buckets, bits};
        queue->view_count = MAX(queue->view_count, i + 1);
    }
    for (struct arrival *arrival = view->unindexed; arrival; arrival = TAILQ_NEXT(arrival, by_age)) {
        struct arrival_list *chain = chain_of(view, arrival->peer, arrival->tag);
        TAILQ_INSERT_TAIL(chain, arrival, in_chain[i]);
        arrival->views |= 1U << i;
    }
    view->unindexed = NULL;
    return i;
}

__attribute__((noinline)) static struct arrival *search_arrivals(struct arrival_queue *queue,
                                                                 const struct pattern *pattern)
{
    struct arrival *arrival;
    unsigned searched = 0, i = ARRIVAL_VIEWS;
    TAILQ_FOREACH (arrival, &queue->all, by_age) {
        if (matches(pattern, arrival->peer, arrival->tag))
            return arrival;
        if (++searched == SHORT_SEARCH && (i = update_view(queue, wildcard_of(pattern))) < ARRIVAL_VIEWS)
            break;
    }
    if (i == ARRIVAL_VIEWS)
        return NULL;
    TAILQ_FOREACH (arrival, chain_of(&queue->views[i], pattern->peer, pattern->tag), in_chain[i]) {
        if (matches(pattern, arrival->peer, arrival->tag))
            break;
    }
    return arrival;
}

struct arrival *arrival_find(struct arrival_queue *queue, const struct pattern *pattern)
{
    struct arrival *first = TAILQ_FIRST(&queue->all);
    return !first || matches(pattern, first->peer, first->tag)
               ? first
               : search_arrivals(queue, &(struct pattern){pattern->peer, pattern->tag, pattern->ignore});
}
