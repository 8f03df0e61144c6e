/* Starting jobs: strangers, repetition, scarce resources and other versions. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "echo.h"

enum { STARTS = 200, RANKS = 4 };

static int stranger_main(const char *text, const char *provider)
{
    struct echo echo = {0};
    assert_status(tp_card_parse(text, &echo.card), TP_OK);
    visit_from(NULL, &echo, provider);
    return 0;
}

static void a_stranger_needs_only_the_card(void **state)
{
    struct echo echo = {0};
    echo_start(&echo);
    char text[TP_CARD_TEXT_SIZE];
    tp_card_format(&echo.card, text);
    shell("cd / && env -i /proc/%d/exe %s %s", getpid(), text, (const char *)*state);
}

static void greet_everyone(struct child *launcher, void *argument)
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
            ranks[i] = child_start(NULL, greet_everyone, NULL);
        for (int i = 0; i < RANKS; i++)
            hear(ranks[i], &cards[i], sizeof cards[i]);
        for (int i = 0; i < RANKS; i++)
            tell(ranks[i], cards, sizeof cards);
        for (int i = 0; i < RANKS; i++)
            child_join(ranks[i]);
    }
}

static void keep_temporary_files_in_view(void)
{
    setenv("TMPDIR", "/dev/shm", 1);
}

static void a_full_dev_shm_is_harmless_and_a_kill_leaves_nothing(void **state)
{
    (void)state;
    struct echo echo = {.node = node_create(1), .first = keep_temporary_files_in_view};
    node_shell(echo.node, "mount -t tmpfs -o size=64k tmpfs /dev/shm; head -c 64k /dev/zero >/dev/shm/full");
    echo_start(&echo);
    visit_from(echo.node, &echo, "shm");
    child_kill(echo.child);
    node_shell(echo.node, "test \"$(ls -A /dev/shm)\" = full; test -z \"$(ss -Hlxn; ipcs | grep ^0x)\"");
}

static void await_descriptors(tp_endpoint *endpoint, int count)
{
    for (double end = seconds_now() + PATIENCE_MS / 1e3; count_descriptors(0) != count;) {
        assert_true(seconds_now() < end);
        tp_wait(endpoint, NULL, 0, 5);
    }
}

static void dial_at_once(struct child *other, void *argument)
{
    (void)argument;
    tp_endpoint *endpoint = open_endpoint(NULL);
    int before = count_descriptors(0);
    tp_peer *peer = swap_cards(other, endpoint);
    tp_poll(endpoint, NULL, 0);
    assert_int_equal(count_descriptors(0), before);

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
    struct child *first = child_start(NULL, dial_at_once, NULL),
                 *second = child_start(NULL, dial_at_once, NULL);
    /* Relays the card and two steps between them, then lets both go. */
    static const size_t lengths[] = {sizeof(tp_card), 1, 1};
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

static void dial_without_descriptors(struct child *parent, void *echo)
{
    (void)parent;
    tp_endpoint *endpoint = open_endpoint(NULL);
    limit_descriptors(0);
    tp_completion outcome =
        await_outcome(endpoint, tp_peer_connect(add_peer(endpoint, &((struct echo *)echo)->card), NULL));
    assert_true(outcome.status < 0);
    assert_contains(outcome.error, "ulimit -n");
}

static void a_dial_names_the_descriptor_limit(void **state)
{
    (void)state;
    struct echo echo = {0};
    echo_start(&echo);
    child_join(child_start(NULL, dial_without_descriptors, &echo));
}

static void accept_without_descriptors(struct child *parent, void *argument)
{
    (void)argument;
    tp_endpoint *endpoint = open_endpoint(NULL);
    tell_card(parent, endpoint);
    capture_begin();
    limit_descriptors(0);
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

/* As much of a greeting as every release keeps in place, from one that speaks versions 200 to 201. */
static const unsigned char FUTURE_GREETING[4 + 100] = {100, 0, 0, 0, 'T', 'P', 'h', 's', 1, 200, 201};

static void a_dialler_of_another_version_is_refused_by_name(void **state)
{
    (void)state;
    capture_begin();
    struct echo echo = {.settings = SETTINGS(KNOWN_PORT_SETTING)};
    echo_start(&echo);
    int fd = knock(FUTURE_GREETING, sizeof FUTURE_GREETING);
    unsigned char reply[11];
    hear(&(struct child){.socket = fd}, reply, sizeof reply);
    close(fd);
    assert_contains(capture_end(), "protocol versions 200 to 201");
    assert_memory_equal(reply + 4, "TPhs", 4);
    assert_in_range(reply[10], 1, 199);
    echo.settings = NULL;
    visit_from(NULL, &echo, "sockets");
}

static void answer_from_the_future(struct child *parent, void *argument)
{
    (void)argument;
    struct sockaddr_in address = known_port();
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(listener, 1), 0);
    signal_step(parent);
    struct child dialler = {.socket = accept(listener, NULL, NULL)};
    await_step(&dialler);
    tell(&dialler, FUTURE_GREETING, sizeof FUTURE_GREETING);
    pause();
}

static void a_listener_of_another_version_is_named(void **state)
{
    (void)state;
    struct echo former = {.settings = SETTINGS(KNOWN_PORT_SETTING)};
    echo_start(&former);
    child_kill(former.child);
    await_step(child_start(NULL, answer_from_the_future, NULL));
    tp_endpoint *endpoint = open_endpoint(NULL);
    tp_completion outcome = await_outcome(endpoint, tp_peer_connect(add_peer(endpoint, &former.card), NULL));
    assert_status(outcome.status, TP_ERR_UNREACHABLE);
    assert_contains(outcome.error, "protocol versions 200 to 201");
    assert_contains(outcome.error, "same release");
    tp_close(endpoint);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        on_shm_and_sockets(a_stranger_needs_only_the_card),
        on_shm_and_sockets(every_start_succeeds),
        support_test(a_full_dev_shm_is_harmless_and_a_kill_leaves_nothing),
        on_shm_and_sockets(a_peer_costs_one_descriptor_and_only_when_used),
        on_shm_and_sockets(a_dial_names_the_descriptor_limit),
        on_shm_and_sockets(a_listener_names_the_descriptor_limit_and_sleeps),
        on_provider(a_dialler_of_another_version_is_refused_by_name, "sockets"),
        on_provider(a_listener_of_another_version_is_named, "sockets"),
    };
    return argc == 3 ? stranger_main(argv[1], argv[2]) : cmocka_run_group_tests(tests, NULL, NULL);
}
