/* Whether to fetch a large payload through its window or to have the sender push it.
 *
 * Within a host, pushing keeps two cores copying and is mostly the faster; but fetching wins when the
 * sender is busy, when both send at once, or when they share a core. No constant suits all of these, so
 * each connection times both ways, for each range of sizes, and now and then tries the loser again. */
#include "base/clock.h"
#include "engine/internal.h"

enum { FIRST_RETRIAL = 8, LAST_RETRIAL = 512 };

static struct choice *choice_for(struct conn *conn, size_t length)
{
    size_t range = 0;
    for (size_t top = 512 << 10; length >= top && range < CHOICE_RANGES - 1; top *= 8)
        range++;
    return &conn->choices[range];
}

/* Fetching leaves the sender's buffer in the receiver's cache, which the sender pays for unseen. */
static bool prefers_fetching(const struct choice *choice)
{
    return choice->cost[true] * 4 < choice->cost[false] * 3;
}

bool choice_fetches(struct op *op)
{
    struct choice *choice = choice_for(op->conn, op->total);
    op->started = clock_now();
    if (choice->since_retrial++ < (unsigned)FIRST_RETRIAL << choice->retrials)
        return choice->cost[true] && prefers_fetching(choice);
    choice->since_retrial = 0;
    choice->retrials += (FIRST_RETRIAL << choice->retrials) < LAST_RETRIAL;
    return !choice->cost[true] || !prefers_fetching(choice);
}

void choice_learn(struct op *op, bool fetched)
{
    struct conn *conn = op->conn;
    struct choice *choice = choice_for(conn, op->total);
    uint64_t now = clock_now(), *cost = &choice->cost[fetched];
    /* Time spent queueing behind the previous payload is not this one's. */
    uint64_t sample = (now - MAX(op->started, conn->last_payload_end)) * 1024 / op->total + 1;
    bool fetching = choice->cost[true] && prefers_fetching(choice);
    conn->last_payload_end = now;
    /* The way in use has many samples, of which one may be a hiccup; the other has few. */
    *cost = !*cost || fetched != fetching ? sample : (3 * *cost + MIN(sample, 3 * *cost)) / 4;
    if (choice->cost[true] && prefers_fetching(choice) != fetching)
        choice->retrials = 0;
}
