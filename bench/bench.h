/* transport-bench measures each figure in a job of its own: a few forked ranks, pinned to CPUs. */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include <stdbool.h>
#include <transport.h>

enum { TRIALS_MAX = 1000, RANKS_MAX = 256 };

struct options {
    unsigned trials;
    size_t misalignment;
    bool allocator, thread_safe, blocking, one_cpu, json;
};

struct trial {
    double value;
    double hop_us; /* what a cache line then took between ranks 0 and 1; 0 on one CPU */
};

struct result {
    struct trial trials[TRIALS_MAX];
    char provider[32];
    double resident_each; /* bytes, where the pattern measures memory too */
};

/* What the ranks of a job share outside the library. */
struct board {
    tp_card cards[RANKS_MAX];
    struct result result;
};

/* One process of a job. Rank 0 keeps the time; its peer is rank 1, and it is the peer of all others. */
struct rank {
    unsigned number, count;
    size_t n; /* the N of PATTERN:N */
    const struct options *options;
    struct board *board;
    tp_endpoint *endpoint;
    tp_peer *peer;
    unsigned char *out, *in; /* the peer may reach `in` with REGION_KEY, if the pattern is one-sided */
    size_t pending;          /* operations that have yet to complete */
};

enum { REGION_KEY = 1 };

struct pattern {
    const char *name, *unit, *help;
    size_t least, most; /* N */
    size_t bytes_per_n; /* in each buffer, beyond a few for small messages */
    void (*round)(struct rank *rank);
    double (*figure)(double seconds_per_round, double n);

    /* Optional. */
    unsigned (*ranks)(size_t n);        /* otherwise two */
    void (*prepare)(struct rank *rank); /* untimed, before each trial */
    bool one_round;                     /* a trial is a single round */
    bool one_sided;
    bool bystanders; /* ranks past the first two sleep once they are prepared */
};

/* Ends with a NULL name. */
extern const struct pattern patterns[];

/* Runs a job. If a rank fails, it says why on stderr and this returns false. */
bool measure(const struct pattern *pattern, size_t n, const struct options *options, struct result *result);

/* ---- For ranks. A failure ends the job. ---- */

void require(bool holds, const char *what);
/* Returns a status of the library's, unless it is an error. */
int checked(int status);
tp_endpoint *open_endpoint(const struct rank *rank);
tp_peer *add_peer(tp_endpoint *endpoint, const tp_card *card);
/* Counts a posted operation, given its status. */
void posted(struct rank *rank, int status);
/* Polls once, and counts what completed. */
void advance(struct rank *rank, tp_endpoint *endpoint);
/* Waits for every pending operation. */
void complete(struct rank *rank);
/* Waits for the other ranks, polling the endpoint if there is one. */
void barrier(struct rank *rank);

#endif
