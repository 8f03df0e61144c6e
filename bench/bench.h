/* transport-bench measures each figure in a job of its own: a few ranks, pinned to CPUs.
 *
 * main.c, messages.c, overlap.c and trials.c know no library, so the same rounds run on libtransport
 * (native.c and patterns.c) and on its peers (peers/). */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "clock.h"

enum { TRIALS_MAX = 1000, RANKS_MAX = 256, ADDRESS_MAX = 4096, HOP_LINES = 256, SMALL_BYTES = 4096 };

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
    unsigned char addresses[RANKS_MAX][ADDRESS_MAX];
    struct result result;
    _Atomic uint64_t arrivals;
    double seconds;
    /* For self-timed patterns. */
    double timed_seconds;
    _Atomic double posted_at;
    _Atomic bool computing, arrived;
    struct {
        _Alignas(64) _Atomic uint64_t value;
    } hop_lines[2][HOP_LINES];
};

/* One process of a job. Rank 0 keeps the time; its peer is rank 1, and it is the peer of all others. */
struct rank {
    unsigned number, count;
    size_t n; /* the N of PATTERN:N */
    const struct options *options;
    struct board *board;
    /* For ranks on different hosts, which have a board each: a barrier that copies rank 0's `seconds`. */
    void (*distant_barrier)(struct rank *rank);
    bool cpu_shared; /* by ranks 0 and 1 */
    uint64_t arrivals_due, hop_stamp;
    void *endpoint, *peer; /* the library's */
    unsigned char *out, *in;
    size_t length;       /* of each */
    unsigned char stamp; /* the byte that this round's payloads are filled with */
    size_t pending;      /* operations that have yet to complete */
};

struct pattern {
    const char *name, *unit, *help;
    size_t least, most; /* N */
    size_t bytes_per_n; /* in each buffer, beyond a few for small messages */
    void (*round)(struct rank *rank);
    double (*figure)(double seconds_per_round, double n);

    /* Optional. */
    size_t extra_bytes;                                          /* in each buffer */
    void (*begin)(struct rank *rank), (*end)(struct rank *rank); /* untimed, around all trials */
    bool allocator;                                              /* implies --allocator */
    unsigned (*ranks)(size_t n);                                 /* otherwise two */
    void (*prepare)(struct rank *rank);                          /* untimed, before each trial */
    bool one_round;                                              /* a trial is a single round */
    bool self_timed; /* the figure comes from what the rounds add to timed_seconds, not from their length */
    bool one_sided;
    bool one_host;   /* its rounds use the board */
    bool bystanders; /* ranks past the first two sleep once they are prepared */
};

#define PATTERN(label, what, least_n, most_n, units, ...)                                                    \
    {                                                                                                        \
        .name = label, .help = what, .least = least_n, .most = most_n, .unit = units, __VA_ARGS__            \
    }

#define FIGURE(name, expression)                                                                             \
    static inline double name(double seconds, double n)                                                      \
    {                                                                                                        \
        (void)n;                                                                                             \
        return expression;                                                                                   \
    }

FIGURE(half_us, seconds / 2 * 1e6)
FIGURE(whole_us, seconds * 1e6)

enum { RATE_WINDOW = 64, DEPTH_MAX = 1 << 24, DATA_TAG = 1, SIGNAL_TAG = DEPTH_MAX };
#define BYTES_MAX ((size_t)1 << 36)

/* ---- messages.c ---- */

/* Ends with a NULL name, like own_patterns. */
extern const struct pattern message_patterns[];
void round_trip(struct rank *rank, size_t length);
/* Reads a byte of each cache line received, which must be the stamp. */
void check_stamps(const struct rank *rank, size_t length);
/* Each rank in turn writes N bytes, which `move` takes to the other, where they are checked. */
void touch_in_turn(struct rank *rank, void (*move)(struct rank *rank, unsigned sender, size_t length));
void touched(struct rank *rank);

/* ---- overlap.c ---- */

extern const struct pattern overlap_patterns[];
/* One message of N bytes while that side computes. */
void overlap_sender(struct rank *rank);
void overlap_receiver(struct rank *rank);

#define OVERLAP_PATTERN(label, what, function, messages)                                                     \
    PATTERN(label, what, 1, BYTES_MAX, "us", .round = (function), .figure = whole_us,                        \
            .bytes_per_n = (messages), .self_timed = true, .one_host = true)

/* ---- trials.c: for ranks. A failure ends the job. ---- */

void require(bool holds, const char *what);
/* Waits for the other ranks, advancing the endpoint if there is one. */
void barrier(struct rank *rank);
/* Joins the job, and leaves the trials on the board. */
void run_rank(struct rank *rank, const struct pattern *pattern);

/* ---- job.c, or an MPI's launcher ---- */

/* Runs a job. If a rank fails, it says why on stderr and this returns false. */
bool measure(const struct pattern *pattern, size_t n, const struct options *options, struct result *result);

/* ---- What each library supplies ---- */

extern const struct pattern own_patterns[];
const char *library_version(void);
/* Opens rank->endpoint and writes its address on the board. */
void library_open(struct rank *rank);
/* Memory from the library's allocator. */
void *library_allocate(struct rank *rank, size_t length);
/* Sets rank->peer, once every address is there. */
void library_connect(struct rank *rank, const struct pattern *pattern);
void post_send(struct rank *rank, const void *bytes, size_t length, uint64_t tag);
void post_receive(struct rank *rank, void *bytes, size_t length, uint64_t tag);
/* Polls once. */
void advance(struct rank *rank);
/* Waits for every pending operation. */
void complete(struct rank *rank);
/* Both post, and then complete all that is pending. An MPI has calls of its own for these. */
void send_now(struct rank *rank, const void *bytes, size_t length, uint64_t tag);
void receive_now(struct rank *rank, void *bytes, size_t length, uint64_t tag);

#endif
