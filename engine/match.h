/* The two queues of tag matching: receives that wait for a message, and messages that wait for a receive.
 *
 * Each is a list in order of age, and the common case matches its first entry. Only a search that gets
 * past the first few builds a hash index, one for each kind of wildcard in use, so that matching takes
 * constant time at any depth. With many kinds in use at once, the later ones are searched in order. */
#ifndef ENGINE_MATCH_H
#define ENGINE_MATCH_H

#include <stdbool.h>
#include <transport.h>

#include "base/util.h"

enum { POSTED_KINDS = 16, ARRIVAL_VIEWS = 4 };

/* What a receive is looked up by when it is to be withdrawn. */
enum posted_key { POSTED_BY_CONTEXT, POSTED_BY_PEER, POSTED_KEYS };

/* What a receive asks for. */
struct pattern {
    tp_peer *peer; /* NULL: anyone */
    uint64_t tag, ignore;
};

/* What a pattern leaves open. */
struct wildcard {
    uint64_t ignore;
    bool any_peer;
};

struct posted {
    TAILQ_ENTRY(posted) by_age;
    struct pattern pattern;
    struct posted_list *chain; /* NULL until indexed; the rest is unused until then */
    TAILQ_ENTRY(posted) in_chain;
    uint64_t age;
    unsigned kind;
    TAILQ_ENTRY(posted) in_keyed[POSTED_KEYS];
};
TAILQ_HEAD(posted_list, posted);

struct posted_queue {
    struct posted_list all;
    size_t count;
    struct posted *unindexed; /* this one and all younger */
    struct posted_list *buckets, unhashed;
    struct posted_list *keyed[POSTED_KEYS]; /* as many buckets again; NULL until a lookup needs them */
    unsigned bucket_bits, kinds_used;
    uint64_t next_age;
    struct {
        struct wildcard wildcard;
        size_t count;
    } kinds[POSTED_KINDS];
};

struct arrival {
    TAILQ_ENTRY(arrival) by_age;
    tp_peer *peer;
    uint64_t tag;
    TAILQ_ENTRY(arrival) in_chain[ARRIVAL_VIEWS];
    unsigned views; /* a bit for each that has indexed it */
};
TAILQ_HEAD(arrival_list, arrival);

struct arrival_queue {
    struct arrival_list all;
    size_t count;
    unsigned view_count;
    struct view {
        struct wildcard wildcard;
        struct arrival *unindexed;
        struct arrival_list *buckets;
        unsigned bucket_bits;
    } views[ARRIVAL_VIEWS];
};

/* The queues own only their indexes. A search returns the oldest match, which stays queued, or NULL. */

void posted_init(struct posted_queue *queue);
void posted_free(struct posted_queue *queue);
void posted_add(struct posted_queue *queue, struct posted *posted);
void posted_remove(struct posted_queue *queue, struct posted *posted);
struct posted *posted_find(struct posted_queue *queue, const tp_peer *sender, uint64_t tag);
/* Looks no further than the oldest, and at that only if there is no index to keep up. */
struct posted *posted_find_first(struct posted_queue *queue, const tp_peer *sender, uint64_t tag);
struct posted *posted_look_up(struct posted_queue *queue, enum posted_key key, const void *value);
/* Defined by whoever owns the receives. */
const void *posted_context(const struct posted *posted);

void arrival_init(struct arrival_queue *queue);
void arrival_free(struct arrival_queue *queue);
void arrival_add(struct arrival_queue *queue, struct arrival *arrival);
void arrival_remove(struct arrival_queue *queue, struct arrival *arrival);
struct arrival *arrival_find(struct arrival_queue *queue, const struct pattern *pattern);

#endif
