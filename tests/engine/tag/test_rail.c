/* The engine's use of rails, on the mock port. The test plays the peer and the connection manager. */
#include <setjmp.h>
#include <stdarg.h>
#include <unistd.h>

#include <cmocka.h>

#include "tests/support/mock_port.h"

enum { RAILS = 2, SHORT = 256 << 10, LONG = 16 << 20, REQUESTS_KEPT = 2 * RAIL_CHUNKS_MAX };

static struct mock_link *active;
static uint64_t records_sent, first_finished;
static struct header last_on_link[RECORD_TYPES];
static char *buffer;

static struct far_rail {
    struct managed_link managed;
    struct header asked[REQUESTS_KEPT];
    unsigned frames, answered;
} rails[RAILS];

static void hear_frame(struct mock_link *link, const unsigned char *frame, size_t length)
{
    struct header header = header_read((const char *)frame, length);
    if (link == active && header.type < RECORD_TYPES)
        last_on_link[header.type] = header;
    if (link == active && header.type == RECORD_FIN && !first_finished)
        first_finished = header.id;
    for (struct far_rail *rail = rails; rail < rails + RAILS; rail++) {
        if (rail->managed.link == &link->link)
            rail->asked[rail->frames++ % REQUESTS_KEPT] = header;
    }
}

static void deliver(struct mock_link *link, struct header header, uint64_t number)
{
    char frame[sizeof header];
    header_write(frame, &header, number);
    mock_deliver(link, frame, header_size(header.type));
}

static struct mock_link *link_of(const struct far_rail *rail)
{
    return (struct mock_link *)rail->managed.link;
}

static bool works(const struct far_rail *rail)
{
    return rail->managed.link && rail->managed.status == TP_OK;
}

static void add_rail(struct far_rail *rail, bool inbound)
{
    tp_link *link = &mock_link()->link;
    link->path = (uint16_t)(rail - rails); /* the first shares the active link's */
    *rail = (struct far_rail){.managed = {.port = mock.port, .connection = mock.peer->remote.connection}};
    link_attach(&rail->managed, link, NULL);
    rail_up(mock.peer->state, link, &mock.port->provider, MOCK_FRAME_SIZE, inbound);
}

static void remove_rail(struct far_rail *rail)
{
    if (rail->managed.link)
        rail_down(mock.peer->state, rail->managed.link);
    link_close(&rail->managed);
    links_disconnect(&mock.endpoint->connections);
}

static void poll_once(void)
{
    tp_poll(mock.endpoint, NULL, 0);
}

static void answer_all(struct far_rail *rail)
{
    static const char bytes[2 << 20];
    while (rail->answered < rail->frames) {
        struct header header = rail->asked[rail->answered++ % REQUESTS_KEPT];
        header.type = RECORD_DATA;
        deliver(link_of(rail), header, 0);
        mock_deliver(link_of(rail), bytes, header.length);
    }
}

/* Replaces the measured rate, which would depend on the machine. */
static void answer_at_rate(struct far_rail *far, double bytes_per_ns)
{
    answer_all(far);
    struct rail *rail = LINK_CLIENT(far->managed.link);
    rail->rate = (struct rail_rate){.bytes_per_ns = bytes_per_ns, .round_trip = 1};
    rail->next_probe = NEVER;
}

static void add_timed_rails(double first_rate, double second_rate)
{
    add_rail(&rails[0], true);
    add_rail(&rails[1], true);
    poll_once();
    answer_at_rate(&rails[0], first_rate);
    answer_at_rate(&rails[1], second_rate);
    mock.peer->state->stripes.inbound_minimum = STRIPE_MINIMUM;
    poll_once();
}

static void offer(uint64_t id, size_t length)
{
    assert_int_equal(tp_recv(mock.endpoint, mock.peer, buffer, length, id, 0, 0, NULL), TP_PENDING);
    deliver(active, (struct header){RECORD_RTS, WIRE_CONTIGUOUS, .tag = id, .length = length, .id = id},
            records_sent++);
    poll_once();
}

static uint64_t start_send(void)
{
    assert_int_equal(tp_send(mock.peer, buffer, SHORT, 0, 0, 0, NULL), TP_PENDING);
    poll_once();
    return last_on_link[RECORD_RTS].id;
}

static void deliver_shutdown(void)
{
    deliver(active,
            (struct header){RECORD_SHUTDOWN, .data = WINDOW_MIN, .tag = mock.peer->state->channel.sent}, 0);
}

static void sweep_after_stall_time(void)
{
    usleep(210000);
    stripe_sweep(mock.endpoint);
    poll_once();
}

static int open_link(void **state)
{
    (void)state;
    mock_open(0);
    mock.port->provider.get = NULL;
    mock.port->provider.expose = NULL;
    mock.on_commit = hear_frame;
    buffer = calloc(LONG, 1);
    records_sent = first_finished = 0;
    memset(last_on_link, 0, sizeof last_on_link);
    active = mock_activate(&(struct link_parameters){.frame_size = MOCK_FRAME_SIZE});
    return 0;
}

static void ignore(const tp_completion *completion)
{
    (void)completion;
}

static int close_link(void **state)
{
    (void)state;
    for (int i = 0; i < RAILS; i++)
        remove_rail(&rails[i]);
    mock_fail_peers(ignore);
    mock_close();
    free(buffer);
    return 0;
}

/* The receiver's SHUTDOWN waits for the payload. */
static void a_sender_serves_rails_after_its_shutdown(void **state)
{
    (void)state;
    add_rail(&rails[0], false);
    uint64_t id = start_send();
    assert_true(shutdown_begin(&mock.peer->state->channel, false));
    poll_once();
    assert_true(mock.peer->state->channel.shutdown_sent);
    deliver(link_of(&rails[0]), (struct header){RECORD_CTS, .length = 1000, .id = id}, 0);
    poll_once();
    assert_int_equal(rails[0].frames, 1);
}

static void rails_that_end_with_an_idle_link_do_not_reopen_it(void **state)
{
    (void)state;
    struct channel *channel = &mock.peer->state->channel;
    add_timed_rails(1, 1);
    deliver(active, (struct header){RECORD_STRIPING, .tag = STRIPE_MINIMUM}, records_sent++);
    shutdown_begin(channel, false);
    poll_once();
    deliver_shutdown();
    remove_rail(&rails[0]);
    remove_rail(&rails[1]);
    for (int i = 0; i < 4; i++)
        poll_once();
    assert_null(channel->link);
    assert_false(retransmit_has_work(channel));
    assert_int_equal(mock.peer->state->stripes.outbound_minimum, 0);
}

static void a_rail_that_was_full_at_first_is_still_timed(void **state)
{
    (void)state;
    mock.full = true;
    add_rail(&rails[0], true);
    poll_once();
    mock.full = false;
    poll_once();
    assert_int_not_equal(rails[0].frames, 0);
}

static void one_useful_rail_leaves_payloads_to_the_link(void **state)
{
    (void)state;
    add_timed_rails(1, 0.01);
    mock.peer->state->stripes.inbound_minimum = 0;
    offer(1, LONG);
    assert_int_equal(last_on_link[RECORD_CTS].length, LONG);
}

static void rails_are_timed_again_together_after_enough_traffic(void **state)
{
    (void)state;
    add_timed_rails(1, 0.01);
    mock.peer->state->stripes.inbound_minimum = 0;
    ((struct rail *)LINK_CLIENT(rails[1].managed.link))->next_probe = 0;
    offer(1, LONG);
    assert_int_equal(rails[1].frames, rails[1].answered);
    offer(2, LONG);
    assert_true(rails[0].frames > rails[0].answered && rails[1].frames > rails[1].answered);
}

static void a_rail_has_stalled_only_once_another_answers(void **state)
{
    (void)state;
    add_timed_rails(1, 0.01);
    offer(1, LONG);
    assert_int_equal(rails[1].frames, rails[1].answered);
    sweep_after_stall_time();
    sweep_after_stall_time();
    assert_true(works(&rails[0]));
    answer_all(&rails[1]);
    stripe_sweep(mock.endpoint);
    assert_false(works(&rails[0]));
    assert_true(works(&rails[1]));
}

static void a_payload_within_the_eager_limit_overtakes_a_long_one(void **state)
{
    (void)state;
    mock.peer->state->channel.eager_limit = SHORT;
    add_timed_rails(1, 1);
    offer(1, LONG);
    offer(2, SHORT);
    while (!first_finished) {
        assert_true(rails[0].frames + rails[1].frames > rails[0].answered + rails[1].answered);
        answer_at_rate(&rails[0], 1);
        answer_at_rate(&rails[1], 1);
        poll_once();
    }
    assert_int_equal(first_finished, 2);
}

static void a_bad_request_ends_only_its_rail(void **state)
{
    (void)state;
    uint64_t id = start_send();
    const struct header bad[] = {
        {RECORD_DATA, .length = 1, .id = id},
        {RECORD_CTS, .length = 0, .id = id},
        {RECORD_CTS, .length = 1, .id = id + 1},
        {RECORD_CTS, .length = SHORT + 1, .id = id},
        {RECORD_CTS, .length = 2, .id = id, .address = UINT64_MAX},
        {RECORD_CTS, .length = PROBE_CHUNK_SIZE + 1},
        {RECORD_CTS, .length = 1, .address = PROBE_CHUNK_SIZE},
    };
    for (size_t i = 0; i <= COUNT_OF(bad); i++) {
        add_rail(&rails[0], false);
        if (i < COUNT_OF(bad))
            deliver(link_of(&rails[0]), bad[i], 0);
        for (int flood = 0; i == COUNT_OF(bad) && flood <= RAIL_CHUNKS_MAX; flood++)
            deliver(link_of(&rails[0]), (struct header){RECORD_CTS, .length = 1, .id = id}, 0);
        assert_false(works(&rails[0]));
        remove_rail(&rails[0]);
    }
    deliver(active, (struct header){RECORD_FIN, .id = id}, records_sent++);
    tp_completion completion;
    assert_int_equal(tp_poll(mock.endpoint, &completion, 1), 1);
    assert_int_equal(completion.status, TP_OK);
}

static void after_a_bad_reply_the_payload_is_pushed(void **state)
{
    (void)state;
    enum { WRONG_TYPE, WRONG_OFFSET, WRONG_LENGTH, UNASKED_KEY, CUT_SHORT, TOO_MANY_BYTES, FAULTS };
    for (unsigned fault = 0; fault < FAULTS; fault++) {
        add_timed_rails(1, 1);
        offer(1 + fault, SHORT);
        struct header reply = rails[0].asked[rails[0].answered];
        reply.type = fault == WRONG_TYPE ? RECORD_PUT : RECORD_DATA;
        reply.address += fault == WRONG_OFFSET;
        reply.length += fault == WRONG_LENGTH;
        reply.flags = fault == UNASKED_KEY ? WIRE_REMOTE_KEY : 0;
        char frame[sizeof reply + sizeof(tp_window)] = {0};
        header_write(frame, &reply, 0);
        size_t size = header_size(RECORD_DATA) + (reply.flags ? sizeof(tp_window) : 0);
        mock_deliver(link_of(&rails[0]), frame, size - (fault == CUT_SHORT));
        if (fault == TOO_MANY_BYTES)
            mock_deliver(link_of(&rails[0]), buffer + SHORT, reply.length + 1);
        assert_false(works(&rails[0]));
        remove_rail(&rails[0]);
        remove_rail(&rails[1]);
        poll_once();
        assert_int_equal(last_on_link[RECORD_CTS].id, 1 + fault);
    }
}

#define rail_test(function) cmocka_unit_test_setup_teardown(function, open_link, close_link)

int main(void)
{
    const struct CMUnitTest tests[] = {
        rail_test(a_sender_serves_rails_after_its_shutdown),
        rail_test(rails_that_end_with_an_idle_link_do_not_reopen_it),
        rail_test(a_rail_that_was_full_at_first_is_still_timed),
        rail_test(one_useful_rail_leaves_payloads_to_the_link),
        rail_test(rails_are_timed_again_together_after_enough_traffic),
        rail_test(a_rail_has_stalled_only_once_another_answers),
        rail_test(a_payload_within_the_eager_limit_overtakes_a_long_one),
        rail_test(a_bad_request_ends_only_its_rail),
        rail_test(after_a_bad_reply_the_payload_is_pushed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
