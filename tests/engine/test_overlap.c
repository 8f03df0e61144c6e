/* Posted messages arrive while the sender, the receiver or both compute. A side that computes blocks on a
 * socket, and the test's own process watches the receive buffer, which it shares. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/support/echo.h"
#include "tests/support/pair.h"
#include "tests/support/user.h"

enum { BURST = 40, LONG_BURST = 3, WARM_UP_ROUNDS = 20, COMPUTING_MS = 50 };

enum link_state { NOT_CONNECTED, JUST_USED, IDLE, LINK_STATES };

struct scenario {
    bool sender_computes, receiver_computes;
    enum link_state link;
    size_t length, count;
    char *sent, *received;
};

static size_t find_eager_limit(void)
{
    struct pair pair = link_pair(0, NULL);
    size_t limit = query_peer(pair.them).eager_limit;
    close_pair(&pair);
    return limit;
}

static void take_part(struct child *parent, const struct scenario *scenario, bool sends)
{
    tp_endpoint *endpoint = open_endpoint(NULL);
    tp_peer *peer = swap_cards(parent, endpoint);
    for (int round = 0; round < WARM_UP_ROUNDS && scenario->link != NOT_CONNECTED; round++) {
        send_pattern(endpoint, peer, 8, 1);
        receive_pattern(endpoint, peer, 8, 1);
    }
    if (scenario->link == IDLE)
        tp_wait(endpoint, NULL, 0, 20);
    int pending = 0;
    for (size_t i = 0, length = scenario->length; i < scenario->count; i++) {
        int status = sends ? tp_send(peer, scenario->sent + i * length, length, 0, 0, 0, NULL)
                           : tp_recv(endpoint, NULL, scenario->received + i * length, length, 0, 0, 0, NULL);
        assert_true(status >= 0);
        pending += status == TP_PENDING;
    }
    bool computes = sends ? scenario->sender_computes : scenario->receiver_computes;
    if (computes)
        await_step(parent);
    while (pending--)
        finish(endpoint, TP_PENDING);
    if (!computes)
        serve_until_step(parent, endpoint);
    assert_status(tp_close(endpoint), TP_OK);
}

static void be_sender(struct child *parent, void *scenario)
{
    take_part(parent, scenario, true);
}

static void be_receiver(struct child *parent, void *scenario)
{
    take_part(parent, scenario, false);
}

static void assert_arrives(struct scenario scenario)
{
    size_t total = scenario.length * scenario.count;
    pattern_fill(scenario.sent = malloc(total), total, 1);
    scenario.received = map_shared(total);
    struct child *sides[] = {child_start(NULL, be_sender, &scenario),
                             child_start(NULL, be_receiver, &scenario)};
    for (int i = 0; i < 2; i++) {
        tp_card card;
        hear(sides[i], &card, sizeof card);
        tell(sides[!i], &card, sizeof card);
    }
    for (double end = seconds_now() + PATIENCE_MS / 2e3; memcmp(scenario.received, scenario.sent, total) != 0;
         sleep_ms(1)) {
        static const char *const states[] = {"not connected", "just used", "idle"};
        if (seconds_now() > end)
            fail_msg("%zu messages of %zu bytes have not all arrived; the link was %s", scenario.count,
                     scenario.length, states[scenario.link]);
    }
    for (int i = 0; i < 2; i++)
        signal_step(sides[i]);
    for (int i = 0; i < 2; i++)
        child_join(sides[i]);
    munmap(scenario.received, total);
    free(scenario.sent);
}

static void assert_every_size_arrives(bool sender_computes, bool receiver_computes)
{
    size_t limit = find_eager_limit();
    const size_t lengths[] = {8, TP_INJECT_MAX + 1, 20000, limit, limit + 1, 16 * limit + 1};
    for (enum link_state link = 0; link < LINK_STATES; link++) {
        for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
            struct scenario scenario = {sender_computes, receiver_computes, link, lengths[i], .count = 1};
            assert_arrives(scenario);
            scenario.count = lengths[i] < limit ? BURST : LONG_BURST;
            if (lengths[i] <= limit + 1)
                assert_arrives(scenario);
        }
    }
}

static void messages_arrive_while_the_sender_computes(void)
{
    assert_every_size_arrives(true, false);
}

static void messages_arrive_while_the_receiver_computes(void)
{
    assert_every_size_arrives(false, true);
}

static void messages_arrive_while_both_compute(void)
{
    assert_every_size_arrives(true, true);
}

/* ---- What a caller that knows nothing of the thread relies on ---- */

struct packer {
    pthread_t caller;
    char *bytes;
    bool unpacks;
};

static void copy_on_the_callers_thread(void *state, size_t offset, void *bytes, size_t count)
{
    const struct packer *packer = state;
    assert_true(pthread_equal(pthread_self(), packer->caller));
    if (packer->unpacks)
        memcpy(packer->bytes + offset, bytes, count);
    else
        memcpy(bytes, packer->bytes + offset, count);
}

static void only_the_caller_runs_a_layouts_copy_function(void)
{
    size_t limit = find_eager_limit();
    const size_t lengths[] = {8, 8, 20000, limit,
                              4 * limit + 1}; /* the first is sent before there is a link */
    struct echo echo = {0};
    echo_start(&echo);
    tp_endpoint *endpoint = open_endpoint(NULL);
    tp_peer *peer = add_peer(endpoint, &echo.card);
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        enum { TAG = 100 };
        struct packer from = {pthread_self(), malloc(lengths[i]), false};
        struct packer to = {pthread_self(), calloc(lengths[i], 1), true};
        pattern_fill(from.bytes, lengths[i], i);
        tp_layout layout = {sizeof layout, .copy = copy_on_the_callers_thread, .state = &from, lengths[i]};
        assert_true(tp_sendv(peer, &layout, TAG, 0, TP_SILENT, NULL) >= 0);
        layout.state = &to;
        assert_status(tp_recvv(endpoint, peer, &layout, TAG, 0, 0, NULL), TP_PENDING);
        /* Several absences, so that the thread meets the transfer at each of its stages. */
        for (int absence = 0; absence < 12; absence++, tp_poll(endpoint, NULL, 0))
            sleep_ms(COMPUTING_MS / 5);
        tp_completion completion = finish(endpoint, TP_PENDING);
        assert_int_equal(completion.length, lengths[i]);
        assert_pattern(to.bytes, lengths[i], i);
        free(from.bytes);
        free(to.bytes);
    }
    assert_status(tp_close(endpoint), TP_OK);
}

static void an_armed_descriptor_tells_of_what_the_thread_received(void)
{
    struct pair pair = link_pair(0, NULL);
    assert_status(tp_recv(pair.ours, pair.them, NULL, 0, 0, 0, 0, NULL), TP_PENDING);
    for (double end = deadline(); tp_arm(pair.ours) != TP_OK; assert_before(end))
        tp_poll(pair.ours, NULL, 0);
    sleep_ms(COMPUTING_MS);
    finish(pair.theirs, tp_send(pair.us, NULL, 0, 0, 0, 0, NULL));
    sleep_ms(COMPUTING_MS);
    assert_true(becomes_readable(pair.ours, PATIENCE_MS));
    finish(pair.ours, TP_PENDING);
    close_pair(&pair);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        with_thread(messages_arrive_while_the_sender_computes),
        with_thread(messages_arrive_while_the_receiver_computes),
        with_thread(messages_arrive_while_both_compute),
        with_thread(only_the_caller_runs_a_layouts_copy_function),
        with_thread(an_armed_descriptor_tells_of_what_the_thread_received),
    };
    return run_tests_matching(tests, argc, argv);
}
