#include "traffic.h"

#include <stdlib.h>
#include <string.h>

struct wanted_entry {
    const char *provider;
    int status;
};

static void note_entry(const tp_fact *fact, void *state)
{
    struct wanted_entry *wanted = state;
    if (fact->kind == TP_FACT_ENTRY && fact->provider && !strcmp(fact->provider, wanted->provider))
        wanted->status = fact->status;
}

int entry_status(const char *provider)
{
    struct wanted_entry wanted = {provider, TP_NONE};
    assert_status(tp_survey(NULL, note_entry, &wanted), TP_OK);
    return wanted.status;
}

struct side {
    struct child *other;
    tp_endpoint *endpoint;
    tp_peer *peer;
};

static struct side connect_side(struct child *other, const struct traffic *traffic)
{
    bool is_child = other->pid == 0;
    if (is_child && traffic->prepare_child)
        traffic->prepare_child();
    struct side side = {other, open_endpoint(traffic->settings), NULL};
    side.peer = swap_cards(other, side.endpoint);
    send_pattern(side.endpoint, side.peer, 1, 0);
    receive_pattern(side.endpoint, side.peer, 1, 0);
    assert_string_equal(query_peer(side.peer).provider, traffic->provider);
    signal_step(other);
    serve_until_step(other, side.endpoint);
    return side;
}

static struct side start_pair(child_main *run, const struct traffic *traffic)
{
    return connect_side(child_start(NULL, run, (void *)traffic), traffic);
}

static void end_side(struct side side)
{
    assert_status(tp_close(side.endpoint), TP_OK);
    if (side.other->pid)
        child_join(side.other);
}

static void echo(struct side side)
{
    for (size_t power = 1; power <= 2 << 20; power *= 2)
        for (size_t length = power - 1; length <= power + 1; length++) {
            if (side.other->pid)
                send_pattern(side.endpoint, side.peer, length, length);
            receive_pattern(side.endpoint, side.peer, length, length);
            if (!side.other->pid)
                send_pattern(side.endpoint, side.peer, length, length);
        }
    assert_int_equal(query_peer(side.peer).counters.reconnects, 0);
    end_side(side);
}

static void echo_as_child(struct child *parent, void *traffic)
{
    echo(connect_side(parent, traffic));
}

void echo_sizes(const struct traffic *traffic)
{
    echo(start_pair(echo_as_child, traffic));
}

enum stage { IDLE, FLOODED, RECEIVING, SENDING, STAGE_COUNT };
enum { LONG_MESSAGE = 64 << 20, FLOOD = 3000, NEVER_SENT = 99 };

/* Polls once each time that it is told to, so that the parent decides how far a transfer gets. */
static void be_victim(struct child *parent, void *traffic)
{
    struct side side = connect_side(parent, traffic);
    enum stage stage;
    hear(parent, &stage, sizeof stage);
    void *buffer = calloc(LONG_MESSAGE, 1);
    if (stage == RECEIVING)
        assert_status(tp_recv(side.endpoint, side.peer, buffer, LONG_MESSAGE, 1, 0, 0, NULL), TP_PENDING);
    if (stage == SENDING)
        assert_status(tp_send(side.peer, buffer, LONG_MESSAGE, 1, 0, 0, NULL), TP_PENDING);
    for (;;) {
        signal_step(parent);
        await_step(parent);
        tp_poll(side.endpoint, NULL, 0);
    }
}

static void kill_peer(const struct traffic *traffic, enum stage stage)
{
    struct side side = start_pair(be_victim, traffic);
    tell(side.other, &stage, sizeof stage);
    await_step(side.other);
    char *buffer = calloc(LONG_MESSAGE, 1), last;
    int pending = 1;
    assert_status(tp_recv(side.endpoint, side.peer, &last, 1, NEVER_SENT, 0, 0, &last), TP_PENDING);
    for (int i = 0; stage == FLOODED && i < FLOOD; i++)
        pending += tp_send(side.peer, buffer, 1000, 1, 0, 0, NULL) == TP_PENDING;
    if (stage == RECEIVING)
        pending += tp_send(side.peer, buffer, LONG_MESSAGE, 1, 0, 0, NULL) == TP_PENDING;
    if (stage == SENDING)
        pending += tp_recv(side.endpoint, side.peer, buffer, LONG_MESSAGE, 1, 0, 0, NULL) == TP_PENDING;
    for (int turn = 0; stage >= RECEIVING && turn < 3; turn++) {
        tp_poll(side.endpoint, NULL, 0);
        signal_step(side.other);
        await_step(side.other);
    }

    child_kill(side.other);
    double killed = seconds_now();
    while (pending--) {
        tp_completion completion = await_completion(side.endpoint);
        if (completion.context == &last || completion.status != TP_OK)
            assert_status(completion.status, TP_ERR_PEER_DEAD);
    }
    double elapsed = seconds_now() - killed;
    print_message("stage %d: the death was reported after %.3f s\n", stage, elapsed);
    assert_true(elapsed < 2);
    tp_close(side.endpoint);
    free(buffer);
}

void kill_peer_at_each_stage(const struct traffic *traffic)
{
    for (enum stage stage = IDLE; stage < STAGE_COUNT; stage++)
        kill_peer(traffic, stage);
}

enum { BURSTS = 12, BURST = 24 };

static size_t streamed_length(int index)
{
    static const size_t lengths[] = {8, 3000, 20000, 0, 700, 300000};
    return lengths[index % 6];
}

static void drain_stream(struct child *parent, void *traffic)
{
    struct side side = connect_side(parent, traffic);
    for (int index = 0; index < BURSTS * BURST; index++) {
        tp_completion next;
        int status;
        while ((status = tp_probe(side.endpoint, side.peer, 0, ~UINT64_C(0), 0, &next, NULL)) == TP_NONE)
            tp_wait(side.endpoint, &next, 1, 1);
        assert_status(status, TP_OK);
        assert_int_equal(next.tag, index);
        receive_pattern(side.endpoint, side.peer, streamed_length(index), index);
    }
    send_pattern(side.endpoint, side.peer, 1, 0);
    serve_until_step(parent, side.endpoint);
    end_side(side);
}

void stream_across_breaks(const struct traffic *traffic, void (*disturb)(void))
{
    struct side side = start_pair(drain_stream, traffic);
    for (int first = 0; first < BURSTS * BURST; first += BURST) {
        void *buffers[BURST];
        int pending = 0;
        for (int i = 0; i < BURST; i++) {
            size_t length = streamed_length(first + i);
            pattern_fill(buffers[i] = malloc(length + 1), length, first + i);
            int status = tp_send(side.peer, buffers[i], length, first + i, 0, 0, NULL);
            assert_true(status == TP_OK || status == TP_PENDING);
            pending += status == TP_PENDING;
        }
        for (int done = 0; done < pending; done++) {
            if (disturb && done == first / BURST % 3)
                disturb();
            finish(side.endpoint, TP_PENDING);
        }
        for (int i = 0; i < BURST; i++)
            free(buffers[i]);
    }
    receive_pattern(side.endpoint, side.peer, 1, 0);
    assert_string_equal(query_peer(side.peer).provider, traffic->provider);
    assert_true(query_peer(side.peer).counters.reconnects > 0);
    signal_step(side.other);
    end_side(side);
}
