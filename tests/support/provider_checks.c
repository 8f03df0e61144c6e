#include "provider_checks.h"

#include <stdlib.h>
#include <string.h>

#include "traffic.h"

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

static struct side connect_side(struct child *other, const struct provider_setup *setup)
{
    bool is_child = other->pid == 0;
    if (is_child && setup->prepare_child)
        setup->prepare_child();
    struct side side = {other, open_endpoint(setup->settings), NULL};
    side.peer = swap_cards(other, side.endpoint);
    send_pattern(side.endpoint, side.peer, 1, 0);
    receive_pattern(side.endpoint, side.peer, 1, 0);
    assert_string_equal(query_peer(side.peer).provider, setup->provider);
    signal_step(other);
    serve_until_step(other, side.endpoint);
    return side;
}

static struct side start_pair(child_main *run, const struct provider_setup *setup)
{
    return connect_side(child_start(NULL, run, (void *)setup), setup);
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

static void echo_as_child(struct child *parent, void *setup)
{
    echo(connect_side(parent, setup));
}

void echo_sizes(const struct provider_setup *setup)
{
    echo(start_pair(echo_as_child, setup));
}

enum stage { IDLE, FLOODED, RECEIVING, SENDING, STAGE_COUNT };
enum { LONG_MESSAGE = 64 << 20, FLOOD = 3000, NEVER_SENT = 99 };

/* Polls once each time that it is told to, so that the parent decides how far a transfer gets. */
static void be_victim(struct child *parent, void *setup)
{
    setenv("TRANSPORT_PROGRESS", "off", 1);
    struct side side = connect_side(parent, setup);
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

static void kill_peer(const struct provider_setup *setup, enum stage stage)
{
    struct side side = start_pair(be_victim, setup);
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

void kill_peer_at_each_stage(const struct provider_setup *setup)
{
    for (enum stage stage = IDLE; stage < STAGE_COUNT; stage++)
        kill_peer(setup, stage);
}

enum { ROUNDS = 24, SEED = 1 };

static void follow_traffic(struct child *parent, void *setup)
{
    struct side side = connect_side(parent, setup);
    struct traffic *traffic = traffic_start(side.endpoint, side.peer, SEED, side.other);
    while (traffic_round(traffic, true)) {
    }
    traffic_end(traffic, parent);
}

void traffic_across_breaks(const struct provider_setup *setup, void (*disturb)(void))
{
    struct side side = start_pair(follow_traffic, setup);
    struct traffic *traffic = traffic_start(side.endpoint, side.peer, SEED, side.other);
    traffic_disturb(traffic, disturb);
    for (int round = 1; traffic_round(traffic, round < ROUNDS); round++) {
    }
    assert_string_equal(query_peer(side.peer).provider, setup->provider);
    assert_true(query_peer(side.peer).counters.reconnects > 0);
    traffic_end(traffic, side.other);
    child_join(side.other);
}
