/* Messages above the eager limit. */
#include <stdio.h>
#include <string.h>

#include "tests/support/pair.h"

enum { LARGEST = 33 * MIB, ROUNDS = 24 };

struct exchange {
    const char *method; /* TRANSPORT_RENDEZVOUS */
    bool allocated;     /* the buffers come from tp_alloc() */
};

static void assert_method_was_used(tp_peer *peer, const char *method, tp_counters before, uint64_t received)
{
    tp_counters now = query_peer(peer).counters;
    uint64_t pushed = now.pushed - before.pushed, fetched = now.fetched - before.fetched;
    assert_int_equal(pushed + fetched, received);
    if (strcmp(method, "push") == 0)
        assert_int_equal(fetched, 0);
    if (strcmp(method, "fetch") == 0)
        assert_int_equal(pushed, 0);
}

static void exchange_large(struct child *other, void *argument)
{
    const struct exchange *exchange = argument;
    bool allocated = exchange->allocated;
    char method[64];
    snprintf(method, sizeof method, "TRANSPORT_RENDEZVOUS=%s", exchange->method);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(ONLY_SHM, method));
    tp_peer *peer = swap_cards(other, endpoint);
    finish(endpoint, tp_peer_connect(peer, NULL));
    /* On both sides of the eager limit, and of the sizes from which a copy is shared between the two
     * processes, a payload is sliced, and stores bypass the cache. */
    size_t limit = query_peer(peer).eager_limit;
    const size_t large_sizes[] = {128 * KIB - 1,    128 * KIB,   limit,       limit + 1,
                                  4 * limit + 4097, 9 * MIB + 1, LARGEST - 63};
    void *memory = NULL;
    if (allocated)
        assert_status(tp_alloc(endpoint, LARGEST + 128, &memory), TP_OK);
    char *bytes = allocated ? memory : test_malloc(LARGEST + 128);
    for (size_t i = 0; i < sizeof large_sizes / sizeof *large_sizes; i++) {
        size_t size = large_sizes[i];
        tp_counters before = query_peer(peer).counters;
        uint64_t received = 0;
        for (size_t round = 0; round < (size < 4 << 20 ? ROUNDS : 2); round++) {
            char *at = bytes + round * 5 % 64;
            if ((round % 2 == 0) == (other->pid == 0)) {
                pattern_fill(at, size, round);
                finish(endpoint, tp_send(peer, at, size, round, 0, 0, NULL));
                continue;
            }
            at[size] = 'x';
            finish(endpoint, tp_recv(endpoint, peer, at, size + 1, round, 0, 0, NULL));
            assert_pattern(at, size, round);
            assert_int_equal(at[size], 'x');
            received++;
        }
        /* Within the limit, the way depends on the sender's credit too. */
        if (size > limit)
            assert_method_was_used(peer, exchange->method, before, received);
    }
    assert_status(tp_close(endpoint), TP_OK);
    if (!allocated)
        test_free(bytes);
}

static void exchange_with_child(const char *method, bool allocated)
{
    struct exchange exchange = {method, allocated};
    struct child *child = child_start(NULL, exchange_large, &exchange);
    exchange_large(child, &exchange);
    child_join(child);
}

static void a_pushed_payload_arrives_whole(void **state)
{
    (void)state;
    exchange_with_child("push", false);
    exchange_with_child("push", true);
}

/* From tp_alloc() memory, both processes share the copying. */
static void a_fetched_payload_arrives_whole(void **state)
{
    (void)state;
    exchange_with_child("fetch", false);
    exchange_with_child("fetch", true);
}

static void a_payload_arrives_whole_whichever_way_is_chosen(void **state)
{
    (void)state;
    exchange_with_child("auto", false);
    exchange_with_child("auto", true);
}

static void an_unknown_method_is_refused_by_name(void **state)
{
    (void)state;
    tp_endpoint *endpoint;
    tp_options options = {sizeof options, 0, SETTINGS("TRANSPORT_RENDEZVOUS=pull")};
    assert_status(tp_open(&options, &endpoint), TP_ERR_CONFIG);
    assert_contains(tp_last_error(), "TRANSPORT_RENDEZVOUS");
    assert_contains(tp_last_error(), "fetch");
}

static void a_stream_of_short_messages_does_not_starve_a_long_one(void **state)
{
    (void)state;
    enum { AHEAD = 2000, ROUNDS_MAX = 20000 };
    const char *const *settings = SETTINGS(ONLY_SHM, "TRANSPORT_SHM_ATTACH=off", NO_THREAD);
    struct pair pair = pair_up(open_endpoint(settings), open_endpoint(settings));
    char *from = test_malloc(MIB), *to = test_malloc(MIB);
    pattern_fill(from, MIB, 1);
    assert_status(tp_peer_connect(pair.them, NULL), TP_PENDING);
    await_at(pair.ours, pair.theirs);
    assert_status(tp_send(pair.them, from, MIB, 1, 0, TP_SILENT, NULL), TP_PENDING);
    assert_status(tp_recv(pair.theirs, pair.us, to, MIB, 1, 0, 0, NULL), TP_PENDING);
    tp_completion completions[256];
    int pending = 0;
    for (int round = 0; tp_poll(pair.theirs, completions, 1) == 0; round++) {
        assert_true(round < ROUNDS_MAX);
        while (pending < AHEAD)
            pending += tp_send(pair.them, NULL, 0, 2, 0, 0, NULL) == TP_PENDING;
        pending -= tp_poll(pair.ours, completions, 256);
    }
    assert_pattern(to, MIB, 1);
    close_pair(&pair);
    test_free(from);
    test_free(to);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        support_test(a_pushed_payload_arrives_whole),
        support_test(a_fetched_payload_arrives_whole),
        support_test(a_payload_arrives_whole_whichever_way_is_chosen),
        support_test(an_unknown_method_is_refused_by_name),
        support_test(a_stream_of_short_messages_does_not_starve_a_long_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
