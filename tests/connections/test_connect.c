/* Connecting: from a card alone, many times over, from both sides at once, and short of descriptors. */
#include <unistd.h>

#include "tests/support/echo.h"

enum { STARTS = 200, RANKS = 4 };

static int unrelated_main(const char *text, const char *provider)
{
    struct echo echo = {0};
    assert_status(tp_card_parse(text, &echo.card), TP_OK);
    visit_from(NULL, &echo, provider);
    return 0;
}

static void an_unrelated_process_needs_only_the_card(void **state)
{
    struct echo echo = {0};
    echo_start(&echo);
    char text[TP_CARD_TEXT_SIZE];
    tp_card_format(&echo.card, text);
    shell("cd / && env -i /proc/%d/exe %s %s", getpid(), text, (const char *)*state);
}

static void send_to_everyone(struct child *launcher, void *argument)
{
    (void)argument;
    tp_card cards[RANKS];
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_PORT_RANGE=7000-7003"));
    tell_card(launcher, endpoint);
    hear(launcher, cards, sizeof cards);
    for (int i = 0; i < RANKS; i++)
        send_pattern(endpoint, add_peer(endpoint, &cards[i]), 8, 1);
    for (int i = 0; i < RANKS; i++)
        receive_pattern(endpoint, add_peer(endpoint, &cards[i]), 8, 1);
    assert_status(tp_close(endpoint), TP_OK);
}

/* The ranks race for exactly as many ports as they need, which the last job has only just left. */
static void every_start_succeeds(void **state)
{
    (void)state;
    for (int start = 0; start < STARTS; start++) {
        struct child *ranks[RANKS];
        tp_card cards[RANKS];
        for (int i = 0; i < RANKS; i++)
            ranks[i] = child_start(NULL, send_to_everyone, NULL);
        for (int i = 0; i < RANKS; i++)
            hear(ranks[i], &cards[i], sizeof cards[i]);
        for (int i = 0; i < RANKS; i++)
            tell(ranks[i], cards, sizeof cards);
        for (int i = 0; i < RANKS; i++)
            child_join(ranks[i]);
    }
}

static void await_descriptors(tp_endpoint *endpoint, int count)
{
    for (double end = deadline(); count_descriptors(0) != count;) {
        assert_true(seconds_now() < end);
        tp_wait(endpoint, NULL, 0, 5);
    }
}

static void connect_at_once(struct child *other, void *argument)
{
    (void)argument;
    tp_endpoint *endpoint = open_endpoint(NULL);
    int before = count_descriptors(0);
    tp_peer *peer = swap_cards(other, endpoint);
    tp_poll(endpoint, NULL, 0);
    assert_int_equal(count_descriptors(0), before);
    signal_step(other);
    await_step(other);

    int posted = tp_peer_connect(peer, NULL);
    signal_step(other);
    await_step(other);
    finish(endpoint, posted);
    send_pattern(endpoint, peer, 8, 1);
    receive_pattern(endpoint, peer, 8, 1);
    await_descriptors(endpoint, before + 1);
    signal_step(other);
    serve_until_step(other, endpoint);
    await_step(other);
    tp_close(endpoint);
}

static void a_peer_costs_one_descriptor_and_only_when_used(void **state)
{
    (void)state;
    struct child *first = child_start(NULL, connect_at_once, NULL),
                 *second = child_start(NULL, connect_at_once, NULL);
    /* Relays the card and three steps between them, then lets both go. */
    static const size_t lengths[] = {sizeof(tp_card), 1, 1, 1};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        tp_card from_first, from_second;
        hear(first, &from_first, lengths[i]);
        hear(second, &from_second, lengths[i]);
        tell(first, &from_second, lengths[i]);
        tell(second, &from_first, lengths[i]);
    }
    signal_step(first);
    signal_step(second);
    child_join(first);
    child_join(second);
}

static void connect_without_descriptors(struct child *parent, void *echo)
{
    (void)parent;
    tp_endpoint *endpoint = open_endpoint(NULL);
    limit_descriptors(0);
    tp_completion outcome =
        await_outcome(endpoint, tp_peer_connect(add_peer(endpoint, &((struct echo *)echo)->card), NULL));
    assert_true(outcome.status < 0);
    assert_contains(outcome.error, "ulimit -n");
}

static void a_connect_names_the_descriptor_limit(void **state)
{
    (void)state;
    struct echo echo = {0};
    echo_start(&echo);
    child_join(child_start(NULL, connect_without_descriptors, &echo));
}

static void accept_without_descriptors(struct child *parent, void *argument)
{
    (void)argument;
    tp_endpoint *endpoint = open_endpoint(NULL);
    capture_begin();
    limit_descriptors(0);
    tell_card(parent, endpoint);
    await_step(parent);
    double before = cpu_seconds();
    tp_completion completion;
    assert_int_equal(tp_wait(endpoint, &completion, 1, 500), 0);
    assert_true(cpu_seconds() - before < 0.05);
    assert_int_equal(count_occurrences(capture_end(), "ulimit -n"), 1);
    limit_descriptors(-1);
    receive_pattern(endpoint, NULL, 8, 1);
    tp_close(endpoint);
}

static void a_listener_names_the_descriptor_limit_and_sleeps(void **state)
{
    (void)state;
    struct child *child = child_start(NULL, accept_without_descriptors, NULL);
    tp_endpoint *endpoint = open_endpoint(NULL);
    tp_peer *peer = hear_card(child, endpoint);
    int posted = tp_peer_connect(peer, NULL);
    tp_poll(endpoint, NULL, 0);
    signal_step(child);
    finish(endpoint, posted);
    send_pattern(endpoint, peer, 8, 1);
    assert_status(tp_close(endpoint), TP_OK);
    child_join(child);
}

enum { TAG = 5 };

static void receive_one(struct child *parent, void *settings)
{
    tp_endpoint *endpoint = open_endpoint(settings);
    tell_card(parent, endpoint);
    receive_pattern(endpoint, NULL, 100, TAG);
    assert_status(tp_close(endpoint), TP_OK);
}

/* The caller computes for longer than a connect may take, before the far host has been reached. */
static void time_spent_computing_does_not_count_against_a_connect(void **state)
{
    (void)state;
    const char *const *settings = SETTINGS("TRANSPORT_PROVIDERS=sockets", "TRANSPORT_TIMEOUT=2", NO_THREAD);
    struct node *node = node_create(1);
    struct child *child = child_start(node, receive_one, (void *)settings);
    tp_endpoint *endpoint = open_endpoint(settings);
    tp_peer *peer = hear_card(child, endpoint);
    char bytes[100];
    pattern_fill(bytes, sizeof bytes, TAG);

    node_set_connected(node, false);
    int posted = tp_send(peer, bytes, sizeof bytes, TAG, 0, 0, NULL);
    tp_poll(endpoint, NULL, 0);
    sleep_ms(1500);
    for (int i = 0; i < 10; i++)
        tp_poll(endpoint, NULL, 0);
    assert_status(query_peer(peer).status, TP_PENDING);
    node_set_connected(node, true);
    finish(endpoint, posted);
    assert_status(tp_close(endpoint), TP_OK);
    child_join(child);
}

int main(int argc, char **argv)
{
    if (argc == 3)
        return unrelated_main(argv[1], argv[2]);
    const struct CMUnitTest tests[] = {
        on_shm_and_sockets(an_unrelated_process_needs_only_the_card),
        on_shm_and_sockets(every_start_succeeds),
        on_shm_and_sockets(a_peer_costs_one_descriptor_and_only_when_used),
        on_shm_and_sockets(a_connect_names_the_descriptor_limit),
        on_shm_and_sockets(a_listener_names_the_descriptor_limit_and_sleeps),
        support_test(time_spent_computing_does_not_count_against_a_connect),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
