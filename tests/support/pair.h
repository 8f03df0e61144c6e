/* Two endpoints in one process, so that a test decides exactly when each of them polls. */
#ifndef TESTS_SUPPORT_PAIR_H
#define TESTS_SUPPORT_PAIR_H

#include "endpoint.h"

enum { LONG_ENOUGH_TO_SLEEP_MS = 50 };

struct pair {
    tp_endpoint *ours, *theirs;
    tp_peer *them, *us;
};

/* Makes each endpoint a peer of the other, without connecting them. */
struct pair pair_up(tp_endpoint *ours, tp_endpoint *theirs);
/* Opens two endpoints and connects them. `our_flags` are those of tp_options. */
struct pair link_pair(unsigned our_flags, const char *const *settings);
struct pair link_over_shm(unsigned our_flags);
void close_pair(const struct pair *pair);

/* Polls both until `endpoint` has a completion, which must be a success. */
tp_completion await_at(tp_endpoint *endpoint, tp_endpoint *other);
/* Whether tp_descriptor() becomes readable in time. */
bool becomes_readable(tp_endpoint *endpoint, int timeout_ms);

#endif
