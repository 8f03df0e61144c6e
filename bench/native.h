/* What libtransport's own patterns need beyond bench.h. A failure ends the job. */
#ifndef BENCH_NATIVE_H
#define BENCH_NATIVE_H

#include <transport.h>

#include "bench.h"

/* The peer reaches a rank's `in` with this, if the pattern is one-sided. */
enum { REGION_KEY = 1 };

/* Returns a status of the library's, unless it is an error. */
int checked(int status);
tp_endpoint *open_endpoint(const struct rank *rank);
tp_peer *add_peer(tp_endpoint *endpoint, const tp_card *card);
/* Counts a posted operation, given its status. */
void posted(struct rank *rank, int status);
/* Polls once, and counts what completed. */
void advance_endpoint(struct rank *rank, tp_endpoint *endpoint);

static inline tp_card *card_of(const struct rank *rank, unsigned number)
{
    return (tp_card *)rank->board->addresses[number];
}

#endif
