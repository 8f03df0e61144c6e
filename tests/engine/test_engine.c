#include "tests/support/endpoint.h"

enum { TAG = 5 };

static void receive_one(struct child *parent, void *settings)
{
    tp_endpoint *endpoint = open_endpoint(settings);
    tell_card(parent, endpoint);
    receive_pattern(endpoint, NULL, 100, TAG);
    assert_status(tp_close(endpoint), TP_OK);
}

/* The host is not reached before the caller goes away, for longer than the deadline. */
static void time_spent_computing_does_not_count_against_a_dial(void **state)
{
    (void)state;
    const char *const *settings = SETTINGS("TRANSPORT_PROVIDERS=sockets", "TRANSPORT_TIMEOUT=2");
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

/* Sizes on both sides of where a copy is shared, where a payload is sliced, and where it bypasses the cache.
 */
static const size_t large_sizes[] = {(128 << 10) - 1, 128 << 10, (1 << 20) + 4097, (9 << 20) + 1,
                                     (33 << 20) - 63};
enum { LARGEST = 33 << 20, ROUNDS = 24 };

static void exchange_large(struct child *other, void *allocated)
{
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=shm"));
    tp_peer *peer = swap_cards(other, endpoint);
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        support_test(time_spent_computing_does_not_count_against_a_dial),
        support_test(every_way_of_copying_gives_the_same_bytes),
        support_test(a_copy_shared_by_both_sides_gives_the_same_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
