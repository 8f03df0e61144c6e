/* The two queues of tag matching: posted receives, and unexpected messages.
 *
 * Each is a list in order of age, and the common case matches its first entry. Only a search that gets past
 * the first few builds a hash index for each kind of wildcard in use, so that matching takes constant time at
 * any depth. When there are too many kinds, the last index serves the rest, by hashing only the bits that
 * none of them ignores. */
#ifndef ENGINE_TAG_MATCH_H
#define ENGINE_TAG_MATCH_H

#include <stdbool.h>
#include <transport.h>

#include "base/util.h"

enum { MATCH_LINKS = 4, POSTED_WILDCARDS = 16 };

/* What a receive asks for. A message's pattern names its sender and ignores nothing. */
struct pattern {
    tp_peer *peer; /* NULL: anyone */
    uint64_t tag, ignore;
};

/* What a pattern leaves open. */
struct wildcard {
    uint64_t ignore;
    bool any_peer;
};

/* A place in a circular hash chain, which runs from oldest to youngest. */
struct match_link {
    struct match_link *next, *previous;
};

struct match_entry {
    TAILQ_ENTRY(match_entry) by_age;
    struct pattern pattern;
    uint64_t age; /* 0 until it is indexed; `links` is unused until then */
    struct match_link links[MATCH_LINKS];
};
TAILQ_HEAD(match_list, match_entry);

struct match_queue {
    struct match_list all;
    size_t count;
    struct match_entry *unindexed; /* the oldest entry that is not yet in the indexes */
    bool posted;                   /* it holds receives, and not messages */
    /* One table of 2^`bucket_bits` chain heads for each of an entry's links; NULL without indexes. */
    struct match_link *buckets;
    unsigned bucket_bits, link_count, wildcard_count;
    uint64_t last_age;
    struct wildcard wildcards[POSTED_WILDCARDS];
};

/* The keys by which a posted receive can be looked up. Each value is the index in `links` of its chain. */
enum posted_key { POSTED_BY_CONTEXT = 1, POSTED_BY_PEER };

/* A queue owns only its indexes, which match_free() drops. */
void match_init(struct match_queue *queue, bool posted);
void match_free(struct match_queue *queue);
void match_add(struct match_queue *queue, struct match_entry *entry);
void match_remove(struct match_queue *queue, struct match_entry *entry);

/* Each search returns the oldest match, which stays queued, or NULL. */
struct match_entry *match_find_message(struct match_queue *queue, const struct pattern *pattern);
struct match_entry *match_find_receive(struct match_queue *queue, tp_peer *sender, uint64_t tag);
/* For the fast path: the oldest receive of all, if it matches and the queue has no index; otherwise NULL. */
struct match_entry *match_first_receive(struct match_queue *queue, const tp_peer *sender, uint64_t tag);
struct match_entry *match_look_up_receive(struct match_queue *queue, enum posted_key key, const void *value);
/* The caller's context of a posted receive. Defined in receive.c. */
const void *receive_context(const struct match_entry *entry);

#endif
