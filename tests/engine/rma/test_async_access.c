/* While a region's owner computes, peers reach the region only if it has TP_ASYNC_ACCESS. */
#include <string.h>

#include "tests/support/user.h"

enum { KEY = 3, SHORT = 8, LONG = 4 * MIB, OPERATIONS = 5, COUNTER_START = 40 };

/* Both processes map it, so the origin can see whether it has been touched. */
static struct target {
    uint64_t counter;
    char written[SHORT + LONG], read[SHORT + LONG];
} * target;

static char fetched[SHORT + LONG];
static uint64_t previous;

static void own_region(struct child *origin, void *flags)
{
    tp_endpoint *endpoint = open_endpoint(NULL);
    tp_region_spec spec = {sizeof spec, target, sizeof *target,
                           TP_REMOTE_READ | TP_REMOTE_WRITE | TP_CHOSEN_KEY | *(unsigned *)flags, .key = KEY};
    /* Access is granted to one region, not to the endpoint. */
    tp_region_spec other = {sizeof other, &previous, sizeof previous,
                            .flags = TP_REMOTE_READ | TP_ASYNC_ACCESS};
    tp_region *region;
    assert_status(tp_register(endpoint, &other, &region), TP_OK);
    assert_status(tp_register(endpoint, &spec, &region), TP_OK);
    tell_card(origin, endpoint);
    serve_until_step(origin, endpoint);
    signal_step(origin);
    await_step(origin);
    serve_until_step(origin, endpoint);
    assert_status(tp_close(endpoint), TP_OK);
}

static struct child *owner;
static tp_endpoint *endpoint;

/* Returns with the owner computing, and OPERATIONS pending. */
static void start_operations(unsigned region_flags)
{
    static char source[SHORT + LONG];
    target = map_shared(sizeof *target);
    target->counter = COUNTER_START;
    if (region_flags & TP_ASYNC_ACCESS)
        pattern_fill(target->read, sizeof target->read, 1);
    pattern_fill(source, sizeof source, 2);
    owner = child_start(NULL, own_region, &region_flags);
    endpoint = open_endpoint(NULL);
    tp_peer *peer = hear_card(owner, endpoint);
    finish(endpoint, tp_peer_connect(peer, NULL));
    assert_true(query_peer(peer).eager_limit < LONG);
    signal_step(owner);
    await_step(owner);

    size_t written = offsetof(struct target, written), read = offsetof(struct target, read);
    tp_atomic_spec add = {sizeof add, TP_ATOMIC_ADD, 8, KEY, .operand = 2, .previous = &previous};
    assert_status(tp_put(peer, source, SHORT, KEY, written, 0, 0, NULL), TP_PENDING);
    assert_status(tp_get(peer, fetched, SHORT, KEY, read, 0, NULL), TP_PENDING);
    assert_status(tp_atomic(peer, &add, 0, NULL), TP_PENDING);
    assert_status(tp_put(peer, source + SHORT, LONG, KEY, written + SHORT, 0, 0, NULL), TP_PENDING);
    assert_status(tp_get(peer, fetched + SHORT, LONG, KEY, read + SHORT, 0, NULL), TP_PENDING);
}

static void assert_operations_complete(void)
{
    for (int i = 0; i < OPERATIONS; i++)
        finish(endpoint, TP_PENDING);
    finish(endpoint, tp_flush(tp_peer_next(endpoint, NULL), 0, NULL));
    assert_pattern(fetched, sizeof fetched, 1);
    assert_pattern(target->written, sizeof target->written, 2);
    assert_int_equal(previous, COUNTER_START);
    assert_int_equal(target->counter, COUNTER_START + 2);
}

static void end_both(void)
{
    signal_step(owner);
    assert_status(tp_close(endpoint), TP_OK);
    child_join(owner);
}

static void a_region_that_allows_it_is_served_while_its_owner_computes(void)
{
    start_operations(TP_ASYNC_ACCESS);
    assert_operations_complete();
    signal_step(owner);
    end_both();
}

static void any_other_region_is_untouched_until_its_owner_polls(void)
{
    static const char zeros[SHORT + LONG];
    start_operations(0);
    assert_int_equal(tp_wait(endpoint, &(tp_completion){0}, 1, 300), 0);
    assert_int_equal(target->counter, COUNTER_START);
    assert_int_equal(memcmp(target->written, zeros, sizeof zeros), 0);
    pattern_fill(target->read, sizeof target->read, 1); /* a get that had been served would miss this */
    signal_step(owner);
    assert_operations_complete();
    end_both();
}

static void register_after_computing(struct child *origin, void *unused)
{
    (void)unused;
    tp_endpoint *endpoint = open_endpoint(NULL);
    tell_card(origin, endpoint);
    await_step(origin);
    tp_region_spec spec = {sizeof spec, target, sizeof *target, TP_REMOTE_WRITE | TP_CHOSEN_KEY, .key = KEY};
    tp_region *region;
    assert_status(tp_register(endpoint, &spec, &region), TP_OK);
    serve_until_step(origin, endpoint);
    assert_status(tp_close(endpoint), TP_OK);
}

static void a_put_waits_for_a_region_that_is_registered_before_the_next_poll(void)
{
    target = map_shared(sizeof *target);
    owner = child_start(NULL, register_after_computing, NULL);
    endpoint = open_endpoint(NULL);
    tp_peer *peer = hear_card(owner, endpoint);
    uint64_t value = COUNTER_START;
    assert_status(tp_put(peer, &value, sizeof value, KEY, 0, 0, 0, NULL), TP_PENDING);
    assert_int_equal(tp_wait(endpoint, &(tp_completion){0}, 1, 300), 0);
    signal_step(owner);
    finish(endpoint, TP_PENDING);
    assert_int_equal(target->counter, value);
    end_both();
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        with_thread(a_region_that_allows_it_is_served_while_its_owner_computes),
        with_thread(any_other_region_is_untouched_until_its_owner_polls),
        with_thread(a_put_waits_for_a_region_that_is_registered_before_the_next_poll),
    };
    return run_tests_matching(tests, argc, argv);
}
