/* Messages above the eager limit. */
#include "tests/support/pair.h"

enum { LARGEST = 33 * MIB, ROUNDS = 24 };

static void exchange_large(struct child *other, void *allocated)
{
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=shm"));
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
        }
    }
    assert_status(tp_close(endpoint), TP_OK);
    if (!allocated)
        test_free(bytes);
}

static void exchange_with_child(void *allocated)
{
    struct child *child = child_start(NULL, exchange_large, allocated);
    exchange_large(child, allocated);
    child_join(child);
}

/* Enough rounds for each kind of store, and both pushing and fetching, to have their trials. */
static void every_way_of_copying_gives_the_same_bytes(void **state)
{
    (void)state;
    exchange_with_child(NULL);
}

static void a_copy_shared_by_both_sides_gives_the_same_bytes(void **state)
{
    exchange_with_child(state);
}

static void a_stream_of_short_messages_does_not_starve_a_long_one(void **state)
{
    (void)state;
    enum { AHEAD = 2000, ROUNDS_MAX = 20000 };
    const char *const *settings = SETTINGS(ONLY_SHM, "TRANSPORT_SHM_ATTACH=off");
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
        support_test(every_way_of_copying_gives_the_same_bytes),
        support_test(a_copy_shared_by_both_sides_gives_the_same_bytes),
        support_test(a_stream_of_short_messages_does_not_starve_a_long_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
