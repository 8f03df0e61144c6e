/* Callers that sleep, share an endpoint, poll seldom, close early or keep very much queued. */
#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/endpoint.h"

#define SHM "TRANSPORT_PROVIDERS=shm"

enum { MEBIBYTE = 1 << 20, LONG_ENOUGH_TO_SLEEP_MS = 50 };

/* Two endpoints of this process. */
struct pair {
    tp_endpoint *ours, *theirs;
    tp_peer *them, *us;
};

/* Polls both, until one has a completion. */
static tp_completion await_at(tp_endpoint *endpoint, tp_endpoint *other)
{
    tp_completion completion;
    for (double end = seconds_now() + PATIENCE_MS / 1e3; tp_poll(endpoint, &completion, 1) == 0;) {
        assert_true(seconds_now() < end);
        tp_poll(other, NULL, 0);
    }
    assert_status(completion.status, TP_OK);
    return completion;
}

static struct pair pair_up(tp_endpoint *ours, tp_endpoint *theirs)
{
    return (struct pair){ours, theirs, add_peer(ours, tp_endpoint_card(theirs)),
                         add_peer(theirs, tp_endpoint_card(ours))};
}

static struct pair link_over_shm(unsigned our_flags)
{
    tp_endpoint *ours;
    assert_status(tp_open(&(tp_options){sizeof(tp_options), our_flags, SETTINGS(SHM)}, &ours), TP_OK);
    struct pair pair = pair_up(ours, open_endpoint(SETTINGS(SHM)));
    assert_status(tp_peer_connect(pair.them, NULL), TP_PENDING);
    await_at(pair.ours, pair.theirs);
    return pair;
}

static void close_pair(const struct pair *pair)
{
    assert_status(tp_close(pair->ours), TP_OK);
    assert_status(tp_close(pair->theirs), TP_OK);
}

static bool becomes_readable(tp_endpoint *endpoint, int timeout_ms)
{
    return poll(&(struct pollfd){tp_descriptor(endpoint), POLLIN, 0}, 1, timeout_ms) == 1;
}

/* ---- Waking ---- */

static void a_message_is_seen_after_a_peers_buffer_could_not_be_mapped(void **state)
{
    (void)state;
    struct pair pair = link_over_shm(0);
    void *lent;
    char *bytes = test_malloc(MEBIBYTE);
    assert_status(tp_alloc(pair.theirs, MEBIBYTE, &lent), TP_OK);
    pattern_fill(lent, MEBIBYTE, 1);
    assert_status(tp_send(pair.us, lent, MEBIBYTE, 1, 0, 0, NULL), TP_PENDING);
    capture_begin();
    limit_descriptors(0);
    tp_wait(pair.ours, NULL, 0, LONG_ENOUGH_TO_SLEEP_MS);
    limit_descriptors(-1);
    assert_contains(capture_end(), "no descriptor left");

    assert_status(tp_send(pair.us, "", 1, 2, 0, 0, NULL), TP_OK); /* rings the bell */
    assert_status(tp_recv(pair.ours, pair.them, bytes, MEBIBYTE, 1, 0, 0, NULL), TP_PENDING);
    await_at(pair.ours, pair.theirs);
    assert_pattern(bytes, MEBIBYTE, 1);
    close_pair(&pair);
    test_free(bytes);
}

static void *wait_for_one(void *endpoint)
{
    tp_completion completion;
    return tp_wait(endpoint, &completion, 1, PATIENCE_MS) == 1 ? endpoint : NULL;
}

static void a_waiting_thread_leaves_the_descriptor_armed_for_another(void **state)
{
    (void)state;
    struct pair pair = link_over_shm(TP_THREAD_SAFE);
    for (int i = 0; i < 2; i++)
        assert_status(tp_recv(pair.ours, pair.them, NULL, 0, 0, 0, 0, NULL), TP_PENDING);
    pthread_t waiter;
    void *received;
    assert_int_equal(pthread_create(&waiter, NULL, wait_for_one, pair.ours), 0);
    do
        sleep_ms(LONG_ENOUGH_TO_SLEEP_MS);
    while (tp_arm(pair.ours) != TP_OK);
    assert_status(tp_send(pair.us, NULL, 0, 0, 0, 0, NULL), TP_OK);
    assert_int_equal(pthread_join(waiter, &received), 0);
    assert_non_null(received);

    assert_status(tp_send(pair.us, NULL, 0, 0, 0, 0, NULL), TP_OK);
    assert_true(becomes_readable(pair.ours, PATIENCE_MS));
    close_pair(&pair);
}

static void *wait_until_woken(void *endpoint)
{
    double start = seconds_now();
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0}); /* so it never preempts */
    tp_wait(endpoint, NULL, 0, PATIENCE_MS);
    return seconds_now() - start < PATIENCE_MS / 1e3 ? endpoint : NULL;
}

/* On one CPU, so that the arming comes before the waiter can run. */
static void arm_straight_after_a_wake(struct child *parent, void *unused)
{
    (void)parent, (void)unused;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    struct pair pair = link_over_shm(TP_THREAD_SAFE);
    pthread_t waiter;
    void *woken;
    assert_int_equal(pthread_create(&waiter, NULL, wait_until_woken, pair.ours), 0);
    sleep_ms(4 * LONG_ENOUGH_TO_SLEEP_MS);
    tp_wake(pair.ours);
    while (tp_arm(pair.ours) != TP_OK)
        tp_poll(pair.ours, NULL, 0);
    assert_int_equal(pthread_join(waiter, &woken), 0);
    assert_non_null(woken);
    close_pair(&pair);
}

static void arming_does_not_take_a_wake_from_a_waiting_thread(void **state)
{
    (void)state;
    child_join(child_start(NULL, arm_straight_after_a_wake, NULL));
}

/* ---- Dialling ---- */

enum { CROWDED_PORT = 40123 };

/* Has the endpoint hang up on whoever has yet to greet it, as it would after ten seconds. */
static void crowd(tp_endpoint *endpoint)
{
    struct sockaddr_in address = {AF_INET, htons(CROWDED_PORT), {htonl(INADDR_LOOPBACK)}, {0}};
    int clients[80];
    for (size_t i = 0; i < sizeof clients / sizeof *clients; i++) {
        clients[i] = socket(AF_INET, SOCK_STREAM, 0);
        assert_int_equal(connect(clients[i], (struct sockaddr *)&address, sizeof address), 0);
    }
    tp_wait(endpoint, NULL, 0, LONG_ENOUGH_TO_SLEEP_MS);
    for (size_t i = 0; i < sizeof clients / sizeof *clients; i++)
        close(clients[i]);
}

static void a_caller_too_slow_to_greet_is_not_cut_off(void **state)
{
    (void)state;
    char range[64];
    snprintf(range, sizeof range, "TRANSPORT_PORT_RANGE=%d-%d", CROWDED_PORT, CROWDED_PORT);
    tp_endpoint *theirs = open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=sockets", range));
    struct pair pair =
        pair_up(open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=sockets", "TRANSPORT_TIMEOUT=2")), theirs);
    assert_status(tp_recv(pair.ours, pair.them, NULL, 0, 0, 0, 0, NULL), TP_PENDING);
    for (int round = 0; round < 7; round++) {
        while (tp_arm(theirs) != TP_OK)
            tp_poll(theirs, NULL, 0);
        for (int i = 0; i < 200 && !becomes_readable(theirs, 1); i++)
            tp_poll(pair.ours, NULL, 0); /* until it has connected, and no further */
        crowd(theirs);
        sleep_ms(500);
    }
    assert_true(query_peer(pair.them).status >= 0);
    assert_true(tp_send(pair.us, NULL, 0, 0, 0, TP_SILENT, NULL) >= 0);
    await_at(pair.ours, theirs);
    close_pair(&pair);
}

/* ---- Memory ---- */

enum { REGION_SIZE = 128 * MEBIBYTE, REGION_KEY = 7 };

static void serve_a_region(struct child *parent, void *unused)
{
    (void)unused;
    tp_endpoint *endpoint = open_endpoint(SETTINGS(SHM));
    tp_region_spec spec = {.size = sizeof spec,
                           .base = memset(malloc(REGION_SIZE), 'r', REGION_SIZE),
                           .length = REGION_SIZE,
                           .flags = TP_REMOTE_READ | TP_CHOSEN_KEY,
                           .key = REGION_KEY};
    tp_region *region;
    assert_status(tp_register(endpoint, &spec, &region), TP_OK);
    tell_card(parent, endpoint);
    serve_until_step(parent, endpoint);
    assert_status(tp_close(endpoint), TP_OK);
    free(spec.base);
}

static void an_abandoned_get_writes_nothing_after_the_close(void **state)
{
    (void)state;
    struct child *child = child_start(NULL, serve_a_region, NULL);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(SHM));
    tp_peer *peer = hear_card(child, endpoint);
    char *bytes = calloc(REGION_SIZE, 1);
    assert_status(tp_get(peer, bytes, REGION_SIZE, REGION_KEY, 0, 0, NULL), TP_PENDING);
    for (double end = seconds_now() + PATIENCE_MS / 1e3; *(volatile char *)bytes != 'r';) {
        assert_true(seconds_now() < end);
        tp_poll(endpoint, NULL, 0);
    }
    assert_status(tp_close(endpoint), TP_OK);
    for (size_t end = REGION_SIZE; end > 0; end -= MEBIBYTE / 4)
        bytes[end - 1] = 'x';
    signal_step(child);
    child_join(child);
    for (size_t end = REGION_SIZE; end > 0; end -= MEBIBYTE / 4)
        assert_int_equal(bytes[end - 1], 'x');
    free(bytes);
}

static int count_mapped_allocations(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    int count = 0;
    assert_non_null(maps);
    for (char line[512]; fgets(line, sizeof line, maps);)
        count += strstr(line, "libtransport-buffer") != NULL;
    fclose(maps);
    return count;
}

static void an_allocation_is_still_lent_after_it_was_a_pinned_region(void **state)
{
    (void)state;
    struct pair pair = link_over_shm(0);
    int before = count_mapped_allocations();
    tp_region_spec spec = {.size = sizeof spec, .length = MEBIBYTE, .flags = TP_KEEP_PINNED};
    tp_region *region;
    assert_status(tp_alloc(pair.ours, MEBIBYTE, &spec.base), TP_OK);
    assert_status(tp_register(pair.ours, &spec, &region), TP_OK);
    assert_status(tp_deregister(region), TP_OK);

    char *bytes = test_malloc(MEBIBYTE);
    assert_status(tp_send(pair.them, spec.base, MEBIBYTE, 0, 0, TP_SILENT, NULL), TP_PENDING);
    assert_status(tp_recv(pair.theirs, pair.us, bytes, MEBIBYTE, 0, 0, 0, NULL), TP_PENDING);
    await_at(pair.theirs, pair.ours);
    assert_int_equal(count_mapped_allocations(), before + 2);
    close_pair(&pair);
    test_free(bytes);
}

/* ---- Many peers and long queues ---- */

static void idle_peers_do_not_use_up_the_room_for_unexpected_messages(void **state)
{
    (void)state;
    enum { PEERS = 150 };
    static const char message[4096];
    limit_descriptors(-1);
    tp_endpoint *hub = open_endpoint(SETTINGS(SHM, "TRANSPORT_UNEXPECTED_LIMIT=32K")), *spokes[PEERS];
    tp_peer *peer = NULL;
    for (int i = 0; i < PEERS; i++) {
        spokes[i] = open_endpoint(SETTINGS(SHM));
        peer = add_peer(spokes[i], tp_endpoint_card(hub));
        assert_status(tp_peer_connect(peer, NULL), TP_PENDING);
        await_at(spokes[i], hub);
    }
    assert_status(tp_send(peer, message, sizeof message, 0, 0, TP_DELIVERED, NULL), TP_PENDING);
    await_at(spokes[PEERS - 1], hub); /* though no receive is posted */
    for (int i = 0; i < PEERS; i++)
        assert_status(tp_close(spokes[i]), TP_OK);
    assert_status(tp_close(hub), TP_OK);
}

static void a_stream_of_short_messages_does_not_starve_a_long_one(void **state)
{
    (void)state;
    enum { AHEAD = 2000, ROUNDS_MAX = 20000 };
    const char *const *settings = SETTINGS(SHM, "TRANSPORT_SHM_ATTACH=off");
    struct pair pair = pair_up(open_endpoint(settings), open_endpoint(settings));
    char *from = test_malloc(MEBIBYTE), *to = test_malloc(MEBIBYTE);
    pattern_fill(from, MEBIBYTE, 1);
    assert_status(tp_peer_connect(pair.them, NULL), TP_PENDING);
    await_at(pair.ours, pair.theirs);
    assert_status(tp_send(pair.them, from, MEBIBYTE, 1, 0, TP_SILENT, NULL), TP_PENDING);
    assert_status(tp_recv(pair.theirs, pair.us, to, MEBIBYTE, 1, 0, 0, NULL), TP_PENDING);
    tp_completion completions[256];
    int pending = 0;
    for (int round = 0; tp_poll(pair.theirs, completions, 1) == 0; round++) {
        assert_true(round < ROUNDS_MAX);
        while (pending < AHEAD)
            pending += tp_send(pair.them, NULL, 0, 2, 0, 0, NULL) == TP_PENDING;
        pending -= tp_poll(pair.ours, completions, 256);
    }
    assert_pattern(to, MEBIBYTE, 1);
    close_pair(&pair);
    test_free(from);
    test_free(to);
}

/* Searching the whole queue each time would take this test and the next many minutes. */
enum { MANY = 500000, STRIDE = 104729 };

static void many_receives_are_cancelled_in_any_order(void **state)
{
    (void)state;
    tp_endpoint *endpoint = open_endpoint(SETTINGS(SHM));
    tp_peer *self = add_peer(endpoint, tp_endpoint_card(endpoint));
    char *contexts = test_malloc(MANY);
    for (size_t i = 0; i < MANY; i++) {
        assert_status(tp_recv(endpoint, NULL, NULL, 0, i, 0, 0, contexts + i), TP_PENDING);
        if (i % 1000 == 0) /* so that the index is in use while the queue grows */
            assert_status(tp_cancel(endpoint, NULL), TP_NONE);
    }
    for (size_t i = 0; i < MANY; i++) {
        size_t chosen = i * STRIDE % MANY;
        bool matched = i % 16 == 0;
        if (matched)
            assert_status(tp_send(self, NULL, 0, chosen, 0, 0, NULL), TP_OK);
        else
            assert_status(tp_cancel(endpoint, contexts + chosen), TP_OK);
        tp_completion completion = await_completion(endpoint);
        assert_ptr_equal(completion.context, contexts + chosen);
        assert_status(completion.status, matched ? TP_OK : TP_ERR_CANCELLED);
        assert_status(tp_cancel(endpoint, contexts + chosen), TP_NONE);
    }
    assert_status(tp_close(endpoint), TP_OK);
    test_free(contexts);
}

static void many_peers_fail_beside_many_receives(void **state)
{
    (void)state;
    enum { PEERS = 10000, EACH = 3 };
    tp_endpoint *endpoint = open_endpoint(SETTINGS(SHM));
    for (size_t i = 0; i < MANY; i++)
        assert_status(tp_recv(endpoint, NULL, NULL, 0, i, 0, 0, NULL), TP_PENDING);
    for (int i = 0; i < PEERS; i++) {
        tp_endpoint *gone = open_endpoint(SETTINGS(SHM));
        tp_peer *peer = add_peer(endpoint, tp_endpoint_card(gone));
        assert_status(tp_close(gone), TP_OK);
        for (int j = 0; j < EACH; j++)
            assert_status(tp_recv(endpoint, peer, NULL, 0, 0, 0, j ? 0 : TP_UNTAGGED, peer), TP_PENDING);
    }
    for (int i = 0; i < PEERS * EACH; i++) {
        tp_completion completion = await_completion(endpoint);
        assert_status(completion.status, TP_ERR_UNREACHABLE);
        assert_ptr_equal(completion.context, completion.peer);
    }
    assert_int_equal(tp_poll(endpoint, &(tp_completion){0}, 1), 0);
    assert_status(tp_close(endpoint), TP_OK);
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        support_test(a_message_is_seen_after_a_peers_buffer_could_not_be_mapped),
        support_test(a_waiting_thread_leaves_the_descriptor_armed_for_another),
        support_test(arming_does_not_take_a_wake_from_a_waiting_thread),
        support_test(a_caller_too_slow_to_greet_is_not_cut_off),
        support_test(an_abandoned_get_writes_nothing_after_the_close),
        support_test(an_allocation_is_still_lent_after_it_was_a_pinned_region),
        support_test(idle_peers_do_not_use_up_the_room_for_unexpected_messages),
        support_test(a_stream_of_short_messages_does_not_starve_a_long_one),
        support_test(many_receives_are_cancelled_in_any_order),
        support_test(many_peers_fail_beside_many_receives),
    };
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
