/* One rank's endpoint, operations and verdict. */
#include "side.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NAP_MS = 250, IDLE_NAP_US = 200, BATCH = 32 };

static const uint64_t TELL_TAG = 0x7e117e117e117e11;

struct scratch {
    struct scratch *next;
    max_align_t bytes[];
};

void fail(struct side *side, enum symptom symptom, const char *format, ...)
{
    struct verdict *verdict = &side->state->verdict;
    size_t used = (size_t)snprintf(verdict->detail, DETAIL_SIZE, "rank %d%s%s: ", side->rank,
                                   side->scene[0] ? ", " : "", side->scene);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(verdict->detail + used, DETAIL_SIZE - used, format, arguments);
    va_end(arguments);
    side->state->verdict_order = side->stage->verdicts++;
    verdict->symptom = symptom;
    _exit(EXIT_FAILURE);
}

void set_scene(struct side *side, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(side->scene, sizeof side->scene, format, arguments);
    va_end(arguments);
}

void require_equal(struct side *side, uint64_t actual, uint64_t wanted, const char *what)
{
    if (actual != wanted)
        fail(side, MISBEHAVES, "%s is %" PRId64 ", not %" PRId64, what, (int64_t)actual, (int64_t)wanted);
}

void enter_call(struct side *side, const char *call)
{
    side->state->calls++;
    side->state->call = call;
}

int leave_call(struct side *side, int status)
{
    side->state->call = NULL;
    return status;
}

/* Both ends are this library, so a frame that breaks the protocol was mishandled on its way. */
static enum symptom symptom_of(const struct side *side, int status, const char *sentence)
{
    const char *numbers = strstr(sentence, ": record ");
    unsigned short came, due;
    if (status != TP_ERR_PROTOCOL)
        return MISBEHAVES;
    if (!numbers || sscanf(numbers, ": record %hu came where %hu", &came, &due) != 2)
        return CORRUPTS;
    if ((short)(came - due) < 0)
        return REPEATS;
    return side->rule->gap ? side->rule->gap : DROPS;
}

void require_status(struct side *side, int status, int wanted, const char *call, const char *sentence)
{
    if (status < 0 && (!sentence || !sentence[0]))
        fail(side, MISBEHAVES, "%s gave \"%s\" with no sentence", call, tp_status_text(status));
    if (status != wanted && status < 0)
        fail(side, symptom_of(side, status, sentence), "%s gave \"%s\", not \"%s\": %s", call,
             tp_status_text(status), tp_status_text(wanted), sentence);
    if (status != wanted)
        fail(side, MISBEHAVES, "%s gave \"%s\", not \"%s\"", call, tp_status_text(status),
             tp_status_text(wanted));
    side->state->steps++;
}

void expect_result(struct side *side, int status, int wanted, const char *call)
{
    require_status(side, status, wanted, call, tp_last_error());
}

void note_posted(struct side *side, struct op *op, int status, const char *call)
{
    expect_result(side, status, status == TP_OK ? TP_OK : TP_PENDING, call);
    *op = (struct op){.call = call, .pending = status == TP_PENDING};
    side->state->after = call;
}

void deliver(struct side *side, const tp_completion *completion)
{
    struct op *op = completion->context;
    side->state->steps++;
    if (!op || completion->context == side->events) {
        REQUIRE(side, side->events_stored - side->events_taken < MOST_EVENTS);
        side->events[side->events_stored++ % MOST_EVENTS] = *completion;
        return;
    }
    if (!op->pending)
        fail(side, MISBEHAVES, "a completion came for an operation that had ended: %s", op->call);
    op->pending = false;
    op->result = *completion;
}

int advance(struct side *side, int timeout_ms)
{
    tp_completion completions[BATCH];
    side->state->sleeping = timeout_ms < 0;
    int count = timeout_ms ? CALL(side, tp_wait(side->endpoint, completions, BATCH, timeout_ms))
                           : CALL(side, tp_poll(side->endpoint, completions, BATCH));
    side->state->sleeping = false;
    if (count < 0)
        expect_result(side, count, TP_OK, "polling");
    for (int i = 0; i < count; i++)
        deliver(side, &completions[i]);
    return count;
}

void linger(struct side *side, int milliseconds)
{
    for (double end = seconds_now() + milliseconds / 1e3; seconds_now() < end; side->state->steps++)
        advance(side, 1 + milliseconds / 10);
}

/* Waits, and fails the rule if a peer has broken the protocol. A wildcard receive would not report that, and
 * would wait for ever. */
static void nap(struct side *side, int timeout_ms)
{
    if (advance(side, timeout_ms))
        return;
    for (tp_peer *peer = NULL; (peer = tp_peer_next(side->endpoint, peer));) {
        tp_peer_info info = query(side, peer);
        if (info.status == TP_ERR_PROTOCOL)
            require_status(side, info.status, TP_OK, "the link", info.detail);
    }
}

void await_end(struct side *side, struct op *op)
{
    side->state->after = op->call;
    while (op->pending)
        nap(side, NAP_MS);
}

void await_status(struct side *side, struct op *op, int wanted)
{
    await_end(side, op);
    require_status(side, op->result.status, wanted, op->call, op->result.error);
}

void await(struct side *side, struct op *op)
{
    await_status(side, op, TP_OK);
}

void await_all(struct side *side, struct op *ops, size_t count)
{
    for (size_t i = 0; i < count; i++)
        await(side, &ops[i]);
}

tp_completion await_event(struct side *side)
{
    while (side->events_taken == side->events_stored)
        nap(side, NAP_MS);
    return side->events[side->events_taken++ % MOST_EVENTS];
}

tp_completion await_probe(struct side *side, tp_peer *peer, uint64_t tag, uint64_t ignore, unsigned flags,
                          tp_message **claimed)
{
    tp_completion found;
    int status;
    side->state->after = "tp_probe";
    while ((status = CALL(side, tp_probe(side->endpoint, peer, tag, ignore, flags, &found, claimed))) ==
           TP_NONE)
        nap(side, 1);
    expect_result(side, status, TP_OK, "tp_probe");
    return found;
}

static void meet_ranks(struct side *side, bool moving)
{
    unsigned meeting = ++side->state->meetings;
    side->state->steps++;
    side->state->after = "a meeting of the ranks";
    for (int rank = 0; rank < side->ranks; rank++)
        while (side->stage->ranks[rank].meetings < meeting && !side->stage->ranks[rank].doomed) {
            if (moving && side->endpoint)
                nap(side, 1);
            else
                usleep(IDLE_NAP_US);
        }
}

void meet(struct side *side)
{
    meet_ranks(side, true);
}

void meet_idle(struct side *side)
{
    meet_ranks(side, false);
}

void tell(struct side *side, tp_peer *peer, uint64_t value)
{
    struct op op;
    FINISH(side, TP_OK, &op, tp_send(peer, &value, sizeof value, TELL_TAG, 0, 0, &op));
}

uint64_t hear(struct side *side, tp_peer *peer)
{
    struct op op;
    uint64_t value = 0;
    FINISH(side, TP_OK, &op, tp_recv(side->endpoint, peer, &value, sizeof value, TELL_TAG, 0, 0, &op));
    return value;
}

tp_endpoint *new_endpoint(struct side *side, unsigned flags, const char *setting)
{
    /* A rule's traffic does not belong in a job's report. */
    const char *settings[4] = {"TRANSPORT_REPORT="}, **next = settings + 1;
    if (side->rule->without_thread)
        *next++ = "TRANSPORT_PROGRESS=off";
    *next = setting;
    tp_options options = {.size = sizeof options, .flags = flags, .settings = settings};
    tp_endpoint *endpoint;
    EXPECT(side, TP_OK, tp_open(&options, &endpoint));
    return endpoint;
}

void open_endpoint(struct side *side, const char *setting)
{
    unsigned flags = side->rule->endpoint_flags | (side->rank ? 0 : side->rule->first_rank_flags);
    side->endpoint = new_endpoint(side, flags, setting);
    side->state->card = *tp_endpoint_card(side->endpoint);
    meet_idle(side);
}

tp_peer *add_rank(struct side *side, int rank)
{
    EXPECT(side, TP_OK, tp_peer_add(side->endpoint, &side->stage->ranks[rank].card, &side->peers[rank]));
    if (rank == (side->rank == 0))
        side->peer = side->peers[rank];
    return side->peers[rank];
}

void connect_ranks(struct side *side)
{
    struct op ops[MOST_RANKS] = {0};
    for (int rank = 0; rank < side->ranks; rank++) {
        add_rank(side, rank);
        if (rank < side->rank)
            POST(side, &ops[rank], tp_peer_connect(side->peers[rank], &ops[rank]));
    }
    await_all(side, ops, MOST_RANKS);
    meet(side);
    for (int rank = side->rank + 1; rank < side->ranks; rank++)
        FINISH(side, TP_OK, &ops[rank], tp_peer_connect(side->peers[rank], &ops[rank]));
    if (side->rank == 0) {
        tp_peer_info info = query(side, side->peer);
        side->stage->frame_size = info.frame_size;
        side->stage->eager_limit = info.eager_limit;
    }
    meet(side);
    side->frame_size = side->stage->frame_size;
    side->eager_limit = side->stage->eager_limit;
    side->large = 2 * (side->eager_limit > side->frame_size ? side->eager_limit : side->frame_size) + 4321;
}

tp_peer_info query(struct side *side, tp_peer *peer)
{
    tp_peer_info info = {.size = sizeof info};
    REQUIRE_EQUAL(side, tp_peer_query(peer, &info), TP_OK);
    return info;
}

void require_routes(struct side *side, tp_endpoint *endpoint)
{
    for (tp_peer *peer = NULL; (peer = tp_peer_next(endpoint, peer));) {
        tp_peer_info info = query(side, peer);
        bool self = memcmp(&info.card, tp_endpoint_card(endpoint), sizeof info.card) == 0;
        bool used = info.counters.messages_sent || info.counters.messages_received || info.status == TP_OK;
        if (used && strcmp(info.provider, self ? "self" : side->plan->provider) != 0)
            fail(side, MISBEHAVES, "the route to %s is \"%s\", not \"%s\": %s", info.name, info.provider,
                 side->plan->provider, info.detail);
        if (used && !self && side->plan->encrypted && !info.cipher[0])
            fail(side, MISBEHAVES,
                 "the link to %s is in the clear, as it is on a port that says it stays on the host",
                 info.name);
    }
}

void close_endpoint(struct side *side)
{
    require_routes(side, side->endpoint);
    if (side->events_taken != side->events_stored) {
        const tp_completion *event = &side->events[side->events_taken % MOST_EVENTS];
        fail(side, MISBEHAVES, "a completion came that was not due, with flags %#x and status \"%s\"",
             event->flags, tp_status_text(event->status));
    }
    EXPECT(side, TP_OK, tp_close(side->endpoint));
    side->endpoint = NULL;
}

void *scratch(struct side *side, size_t size)
{
    struct scratch *block = calloc(1, sizeof *block + size);
    if (!block)
        fail(side, MISBEHAVES, "the suite has no memory for %zu bytes", size);
    block->next = side->scratch;
    side->scratch = block;
    return block->bytes;
}

void play_rank(const struct plan *plan, const struct rule *rule, struct stage *stage, int rank)
{
    struct side side = {.plan = plan,
                        .rule = rule,
                        .stage = stage,
                        .state = &stage->ranks[rank],
                        .rank = rank,
                        .ranks = rule_ranks(rule),
                        .random = plan->seed};
    side.state->pid = getpid();
    if (!rule->starts_unopened) {
        open_endpoint(&side, NULL);
        connect_ranks(&side);
    }
    rule->play(&side);
    set_scene(&side, "at the end");
    meet(&side);
    if (side.endpoint)
        close_endpoint(&side);
    for (struct scratch *next; side.scratch; side.scratch = next) {
        next = side.scratch->next;
        free(side.scratch);
    }
    exit(EXIT_SUCCESS);
}
