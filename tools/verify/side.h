/* What a rule can do within one rank. Whatever fails here records a verdict and ends the process. */
#ifndef VERIFY_SIDE_H
#define VERIFY_SIDE_H

#include "rule.h"

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
#define ANY_TAG UINT64_MAX
#define LENGTH_OF(array) (sizeof(array) / sizeof *(array))

enum { MOST_EVENTS = 256 };

/* A posted operation. Its address is the context that its completion carries. */
struct op {
    const char *call;
    bool pending;
    tp_completion result;
};

/* One rank of a rule under way. */
struct side {
    const struct plan *plan;
    const struct rule *rule;
    struct stage *stage;
    struct rank_state *state;
    int rank, ranks;
    tp_endpoint *endpoint;
    tp_peer *peers[MOST_RANKS]; /* by rank, this one included */
    tp_peer *peer;              /* rank 1 for rank 0, and rank 0 for the others */
    size_t frame_size, eager_limit;
    size_t large;    /* a length that waits for its receive and spans several frames */
    uint64_t random; /* starts the same in every rank */
    char scene[128]; /* what the rule is trying, for the verdict */
    struct scratch *scratch;
    /* Completions whose context is NULL or `events`, which may come any number of times. */
    tp_completion events[MOST_EVENTS];
    size_t events_stored, events_taken;
};

/* ---- Verdicts ---- */

_Noreturn void fail(struct side *side, enum symptom symptom, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Says what the rule is trying, for a later verdict to quote. */
void set_scene(struct side *side, const char *format, ...) __attribute__((format(printf, 2, 3)));
void require_equal(struct side *side, uint64_t actual, uint64_t wanted, const char *what);

#define REQUIRE(side, condition) ((condition) ? (void)0 : fail(side, MISBEHAVES, "%s is false", #condition))
#define REQUIRE_EQUAL(side, actual, wanted)                                                                  \
    require_equal(side, (uint64_t)(actual), (uint64_t)(wanted), #actual)

/* ---- Library calls, made so that the watchdog can name one that does not return ---- */

/* Rules use these through the macros below. */
void enter_call(struct side *side, const char *call);
int leave_call(struct side *side, int status);
void require_status(struct side *side, int status, int wanted, const char *call, const char *sentence);
void expect_result(struct side *side, int status, int wanted, const char *call);
void note_posted(struct side *side, struct op *op, int status, const char *call);

#define CALL(side, call) (enter_call(side, #call), leave_call(side, call))
#define EXPECT(side, wanted, call) expect_result(side, CALL(side, call), wanted, #call)
/* Makes a call that posts an operation with the context `op`, and must not be refused. */
#define POST(side, op, call) note_posted(side, op, CALL(side, call), #call)
/* The same, and waits for it to end with the status `wanted`. */
#define FINISH(side, wanted, op, call) (POST(side, op, call), await_status(side, op, wanted))
/* Repeats a call with TP_INJECT until it is taken. */
#define INJECT(side, call)                                                                                   \
    do {                                                                                                     \
        int injected;                                                                                        \
        while ((injected = CALL(side, call)) == TP_RETRY)                                                    \
            advance(side, 0);                                                                                \
        expect_result(side, injected, TP_OK, #call);                                                         \
    } while (0)

/* ---- Progress ---- */

/* Hands a completion to its operation, or to `events`. */
void deliver(struct side *side, const tp_completion *completion);
/* Polls once, or waits for up to `timeout_ms`. Returns the number of completions. */
int advance(struct side *side, int timeout_ms);
/* Keeps the endpoint moving for this long. */
void linger(struct side *side, int milliseconds);
/* Waits for the operation to end, with any status. */
void await_end(struct side *side, struct op *op);
void await_status(struct side *side, struct op *op, int wanted);
/* These two require TP_OK. */
void await(struct side *side, struct op *op);
void await_all(struct side *side, struct op *ops, size_t count);
/* The next completion in `events`. */
tp_completion await_event(struct side *side);
/* Probes until a message is there. With TP_CLAIM, `claimed` receives it. */
tp_completion await_probe(struct side *side, tp_peer *peer, uint64_t tag, uint64_t ignore, unsigned flags,
                          tp_message **claimed);

/* ---- Acting in step ---- */

/* Waits for every rank to get here, and keeps the endpoint moving meanwhile. */
void meet(struct side *side);
/* The same, without entering the library. */
void meet_idle(struct side *side);
/* Send and receive one number, under a tag that no rule uses. */
void tell(struct side *side, tp_peer *peer, uint64_t value);
uint64_t hear(struct side *side, tp_peer *peer);

/* ---- Endpoints ---- */

/* `setting` is one more NAME=VALUE, or NULL. */
tp_endpoint *new_endpoint(struct side *side, unsigned flags, const char *setting);
/* Opens the rank's own endpoint, publishes its card, and meets the other ranks. */
void open_endpoint(struct side *side, const char *setting);
/* Adds that rank as a peer. */
tp_peer *add_rank(struct side *side, int rank);
/* Adds every rank and connects to it. */
void connect_ranks(struct side *side);
tp_peer_info query(struct side *side, tp_peer *peer);
/* Requires that all of the endpoint's links use the provider under test. */
void require_routes(struct side *side, tp_endpoint *endpoint);
void close_endpoint(struct side *side);

/* ---- Test data ---- */

/* `count`, or fewer in a small run. */
size_t scaled(const struct side *side, size_t count);
uint64_t next_random(uint64_t *state);
size_t random_below(struct side *side, size_t bound);
/* Zeroed memory that lasts until the rule ends. */
void *scratch(struct side *side, size_t size);
/* Writes bytes that depend on the seed and on their offset. */
void fill(void *bytes, size_t length, uint64_t seed);
void *filled(struct side *side, size_t length, uint64_t seed);
void require_filled(struct side *side, const void *bytes, size_t length, uint64_t seed);
void require_all(struct side *side, const void *bytes, size_t length, unsigned char value);

/* Sends what fill() makes of `seed`, with `seed` as the tag, and waits. */
void send_filled(struct side *side, tp_peer *peer, size_t length, uint64_t seed, unsigned flags);
/* Receives and checks such a message. */
tp_completion receive_filled(struct side *side, tp_peer *peer, size_t length, uint64_t seed);

/* More sends than any link holds, for a peer that is not polling. Each is short enough to be eager. */
struct flood {
    struct op *sends;
    size_t count;
};

struct flood start_flood(struct side *side);
void receive_flood(struct side *side);

#endif
