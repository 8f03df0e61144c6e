#include "engine/tag/match.h"

#include <stdlib.h>

/* A search of this many entries is faster than an index. */
enum { SHORT_SEARCH = 8 };

static bool matches(const struct pattern *pattern, const tp_peer *sender, uint64_t tag)
{
    return ((pattern->tag ^ tag) & ~pattern->ignore) == 0 && (!pattern->peer || pattern->peer == sender);
}

void match_init(struct match_queue *queue, bool posted)
{
    *queue = (struct match_queue){.posted = posted, .link_count = posted};
    TAILQ_INIT(&queue->all);
}

__attribute__((noinline)) void match_free(struct match_queue *queue)
{
    free(queue->buckets);
    queue->buckets = NULL;
    queue->unindexed = NULL;
}

void match_add(struct match_queue *queue, struct match_entry *entry)
{
    TAILQ_INSERT_TAIL(&queue->all, entry, by_age);
    queue->count++;
    if (LIKELY(!queue->buckets))
        return;
    entry->age = 0;
    if (!queue->unindexed)
        queue->unindexed = entry;
}

__attribute__((noinline)) static void unindex(struct match_queue *queue, struct match_entry *entry)
{
    if (queue->unindexed == entry)
        queue->unindexed = TAILQ_NEXT(entry, by_age);
    for (struct match_link *link = entry->links; entry->age && link < entry->links + queue->link_count;
         link++) {
        link->next->previous = link->previous;
        link->previous->next = link->next;
    }
    if (queue->count <= SHORT_SEARCH / 2) {
        match_free(queue);
        queue->wildcard_count = 0;
        queue->link_count = queue->posted;
    }
}

void match_remove(struct match_queue *queue, struct match_entry *entry)
{
    if (UNLIKELY(queue->buckets))
        unindex(queue, entry);
    TAILQ_REMOVE(&queue->all, entry, by_age);
    queue->count--;
}

/* ---- The indexes ----
 *
 * A message is chained once for each wildcard, by link 0, 1 and so on. A receive is chained by link 0 under
 * its own wildcard and, once anyone has looked one up, under each posted_key. */

/* Fibonacci hashing of the bits that the wildcard does not leave open. */
static struct match_link *bucket_of(const struct match_queue *queue, size_t link, struct wildcard wildcard,
                                    const void *peer, uint64_t tag)
{
    const uint64_t golden = 0x9e3779b97f4a7c15;
    uint64_t key = (tag & ~wildcard.ignore) + (wildcard.any_peer ? 0 : (uintptr_t)peer * golden);
    return &queue->buckets[(link << queue->bucket_bits) +
                           ((key ^ key >> 32) * golden >> (64 - queue->bucket_bits))];
}

static struct match_entry *entry_of(struct match_link *link, unsigned number)
{
    return CONTAINER_OF(link - number, struct match_entry, links);
}

static const void *value_of(const struct match_entry *entry, unsigned key)
{
    return key == POSTED_BY_PEER ? entry->pattern.peer : receive_context(entry);
}

/* The number of the wildcard that serves this pattern. Drops the indexes if they must be rebuilt for it. */
static unsigned wildcard_for(struct match_queue *queue, const struct pattern *pattern)
{
    unsigned most = queue->posted ? POSTED_WILDCARDS : MATCH_LINKS, i = 0;
    for (; i < queue->wildcard_count; i++) {
        if (queue->wildcards[i].ignore == pattern->ignore && queue->wildcards[i].any_peer == !pattern->peer)
            return i;
    }
    struct wildcard *last = &queue->wildcards[most - 1];
    if (i < most) {
        queue->wildcards[queue->wildcard_count++] = (struct wildcard){pattern->ignore, !pattern->peer};
        if (!queue->posted) {
            queue->link_count++;
            match_free(queue);
        }
    } else if ((pattern->ignore & ~last->ignore) || (!pattern->peer && !last->any_peer)) {
        *last = (struct wildcard){last->ignore | pattern->ignore, last->any_peer || !pattern->peer};
        match_free(queue);
    }
    return MIN(i, most - 1);
}

static void index_entry(struct match_queue *queue, struct match_entry *entry)
{
    unsigned own = queue->posted ? wildcard_for(queue, &entry->pattern) : 0;
    for (unsigned i = 0; queue->buckets && i < queue->link_count; i++) {
        struct match_link *link = &entry->links[i],
                          *head = queue->posted && i > 0
                                      ? bucket_of(queue, i, (struct wildcard){0}, value_of(entry, i), 0)
                                      : bucket_of(queue, i, queue->wildcards[own + i], entry->pattern.peer,
                                                  entry->pattern.tag);
        *link = (struct match_link){head, head->previous};
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): index_all() has initialized every bucket
        head->previous->next = link;
        head->previous = link;
    }
    entry->age = ++queue->last_age;
}

/* Brings the indexes up to date. Returns false if there is no memory for them. */
static bool index_all(struct match_queue *queue)
{
    if (queue->count >> queue->bucket_bits)
        match_free(queue);
    while (!queue->buckets || queue->unindexed) {
        if (!queue->buckets) {
            queue->bucket_bits = 64 - (unsigned)__builtin_clzll(queue->count);
            size_t count = (size_t)queue->link_count << queue->bucket_bits;
            if (!(queue->buckets = malloc(count * sizeof *queue->buckets)))
                return false;
            for (struct match_link *head = queue->buckets; head < queue->buckets + count; head++)
                *head = (struct match_link){head, head};
            queue->unindexed = TAILQ_FIRST(&queue->all);
        }
        struct match_entry *entry = queue->unindexed;
        queue->unindexed = TAILQ_NEXT(entry, by_age);
        index_entry(queue, entry);
    }
    return true;
}

/* ---- Searching ---- */

__attribute__((noinline)) static struct match_entry *search_messages(struct match_queue *queue,
                                                                     struct pattern pattern)
{
    struct match_entry *entry;
    unsigned searched = 0, i = 0;
    TAILQ_FOREACH (entry, &queue->all, by_age) {
        if (matches(&pattern, entry->pattern.peer, entry->pattern.tag))
            return entry;
        if (++searched == SHORT_SEARCH && (i = wildcard_for(queue, &pattern), index_all(queue)))
            break;
    }
    struct match_link *head =
        entry ? bucket_of(queue, i, queue->wildcards[i], pattern.peer, pattern.tag) : NULL;
    for (struct match_link *link = head; head && (link = link->next) != head;) {
        if (matches(&pattern, entry_of(link, i)->pattern.peer, entry_of(link, i)->pattern.tag))
            return entry_of(link, i);
    }
    return NULL;
}

struct match_entry *match_find_message(struct match_queue *queue, const struct pattern *pattern)
{
    struct match_entry *first = TAILQ_FIRST(&queue->all);
    return !first || matches(pattern, first->pattern.peer, first->pattern.tag)
               ? first
               : search_messages(queue, *pattern);
}

__attribute__((noinline)) static struct match_entry *search_receives(struct match_queue *queue,
                                                                     const tp_peer *sender, uint64_t tag)
{
    struct match_entry *oldest = NULL;
    if (queue->count <= SHORT_SEARCH || !index_all(queue)) {
        for (oldest = TAILQ_FIRST(&queue->all); oldest && !matches(&oldest->pattern, sender, tag);)
            oldest = TAILQ_NEXT(oldest, by_age);
        return oldest;
    }
    for (unsigned i = 0; i < queue->wildcard_count; i++) {
        struct match_link *head = bucket_of(queue, 0, queue->wildcards[i], sender, tag), *link = head->next;
        for (; link != head && (!oldest || entry_of(link, 0)->age < oldest->age); link = link->next) {
            if (matches(&entry_of(link, 0)->pattern, sender, tag))
                oldest = entry_of(link, 0);
        }
    }
    return oldest;
}

struct match_entry *match_find_receive(struct match_queue *queue, tp_peer *sender, uint64_t tag)
{
    struct match_entry *first = TAILQ_FIRST(&queue->all);
    return !first || LIKELY(matches(&first->pattern, sender, tag)) ? first
                                                                   : search_receives(queue, sender, tag);
}

struct match_entry *match_first_receive(struct match_queue *queue, const tp_peer *sender, uint64_t tag)
{
    struct match_entry *first = TAILQ_FIRST(&queue->all);
    return first && !queue->buckets && matches(&first->pattern, sender, tag) ? first : NULL;
}

struct match_entry *match_look_up_receive(struct match_queue *queue, enum posted_key key, const void *value)
{
    struct match_entry *entry;
    unsigned searched = 0;
    TAILQ_FOREACH (entry, &queue->all, by_age) {
        if (value_of(entry, key) == value)
            return entry;
        if (++searched != SHORT_SEARCH)
            continue;
        if (queue->link_count <= POSTED_BY_PEER)
            match_free(queue);
        queue->link_count = POSTED_BY_PEER + 1;
        if (index_all(queue))
            break;
    }
    struct match_link *head = entry ? bucket_of(queue, key, (struct wildcard){0}, value, 0) : NULL;
    for (struct match_link *link = head; head && (link = link->next) != head;) {
        if (value_of(entry_of(link, key), key) == value)
            return entry_of(link, key);
    }
    return NULL;
}
