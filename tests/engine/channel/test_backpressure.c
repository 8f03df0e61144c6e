/* A consumer that falls behind holds its producers back, so that its memory stays bounded. */
#include <sys/param.h>

#include "tests/support/user.h"

#define SMALL_CAP SETTINGS("TRANSPORT_UNEXPECTED_LIMIT=1M")

enum {
    LENGTH = 200,   /* short enough for TP_INJECT */
    WINDOW = 64,    /* operations that a producer may have pending */
    LEAD = 8,       /* operations that a producer tries for each one that the consumer takes */
    ROUNDS = 20000, /* unchecked, the lead then comes to several times the bound */
    GROWTH_MAX = 8 * MIB,
    KEY = 1
};

/* Its operations carry their number as `data`. */
struct producer {
    tp_endpoint *endpoint;
    tp_peer *consumer;
    bool puts;
    unsigned flags;
    uint32_t posted, consumed;
    int pending;
};

static void poll_producer(struct producer *producer)
{
    tp_completion completions[WINDOW];
    for (int i = tp_poll(producer->endpoint, completions, WINDOW); i-- > 0; producer->pending--)
        assert_status(completions[i].status, TP_OK);
}

static void produce(struct producer *producer)
{
    static const char bytes[LENGTH];
    for (int i = 0; i < LEAD && producer->pending < WINDOW; i++) {
        int status = producer->puts ? tp_put(producer->consumer, bytes, LENGTH, KEY, 0, producer->posted,
                                             producer->flags | TP_DATA, NULL)
                                    : tp_send(producer->consumer, bytes, LENGTH, 0, producer->posted,
                                              producer->flags, NULL);
        assert_true(status >= 0);
        producer->posted += status != TP_RETRY;
        producer->pending += status == TP_PENDING;
    }
    poll_producer(producer);
}

static void start_producer(struct producer *producer, tp_endpoint *consumer)
{
    producer->endpoint = open_endpoint(SMALL_CAP);
    producer->consumer = add_peer(producer->endpoint, tp_endpoint_card(consumer));
    tp_peer_set_context(add_peer(consumer, tp_endpoint_card(producer->endpoint)), producer);
    assert_status(tp_peer_connect(producer->consumer, NULL), TP_PENDING);
    producer->pending = 1;
    for (double end = deadline(); producer->pending; assert_before(end)) {
        poll_producer(producer);
        tp_poll(consumer, NULL, 0);
    }
}

/* Takes one message, or the completion of one put, which must be its producer's next. */
static void consume(tp_endpoint *consumer, struct producer *producers, int count)
{
    char bytes[LENGTH];
    tp_completion completion;
    tp_peer *source = count == 1 ? tp_peer_next(consumer, NULL) : NULL;
    if (!producers->puts)
        assert_status(tp_recv(consumer, source, bytes, LENGTH, 0, 0, 0, NULL), TP_PENDING);
    for (double end = deadline(); tp_poll(consumer, &completion, 1) == 0; assert_before(end)) {
        for (int i = 0; i < count; i++)
            poll_producer(&producers[i]);
    }
    assert_status(completion.status, TP_OK);
    struct producer *producer = tp_peer_context(completion.peer);
    assert_int_equal(completion.data, producer->consumed++);
}

static uint32_t count_unconsumed(const struct producer *producers, int count)
{
    uint32_t total = 0;
    for (int i = 0; i < count; i++)
        total += producers[i].posted - producers[i].consumed;
    return total;
}

/* All endpoints are in this process and take turns, so the consumer is the slower on any machine. */
static void assert_bounded(struct producer *producers, int count, bool consumes)
{
    static char region_bytes[LENGTH];
    tp_endpoint *consumer = open_endpoint(SMALL_CAP);
    tp_region_spec spec = {sizeof spec, region_bytes, LENGTH, TP_REMOTE_WRITE | TP_CHOSEN_KEY, .key = KEY};
    tp_region *region;
    assert_status(tp_register(consumer, &spec, &region), TP_OK);
    for (int i = 0; i < count; i++)
        start_producer(&producers[i], consumer);

    long before = heap_bytes();
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < count; i++)
            produce(&producers[i]);
        if (consumes && count_unconsumed(producers, count))
            consume(consumer, producers, count);
        else
            tp_poll(consumer, NULL, 0);
    }
    long grown = MAX(heap_bytes() - before, 0);
    print_message("%u operations ahead, in %ld KiB\n", count_unconsumed(producers, count), grown / KIB);
    assert_in_range(grown, 0, GROWTH_MAX);

    while (count_unconsumed(producers, count))
        consume(consumer, producers, count);
}

static void a_slow_receiver_stays_bounded(void)
{
    assert_bounded(&(struct producer){0}, 1, true);
}

static void a_slow_wildcard_receiver_stays_bounded(void)
{
    assert_bounded((struct producer[]){{.flags = 0}, {.flags = TP_INJECT}}, 2, true);
}

static void a_rank_that_polls_for_something_else_stays_bounded(void)
{
    assert_bounded(&(struct producer){0}, 1, false);
}

static void a_slow_target_of_puts_stays_bounded(void)
{
    assert_bounded((struct producer[]){{.puts = true}, {.puts = true, .flags = TP_INJECT}}, 2, true);
}

static void flood_until_held_back(struct child *parent, void *unused)
{
    static const char bytes[LENGTH];
    (void)unused;
    tp_endpoint *endpoint = open_endpoint(SMALL_CAP);
    tp_peer *peer = hear_card(parent, endpoint);
    send_pattern(endpoint, peer, 0, 1);
    await_step(parent);
    for (int sent = 0; sent < ROUNDS * LEAD; sent++) {
        if (tp_send(peer, bytes, LENGTH, 0, 0, 0, NULL) == TP_PENDING &&
            tp_wait(endpoint, &(tp_completion){0}, 1, 300) == 0)
            break;
    }
    signal_step(parent);
    await_step(parent);
}

static void the_thread_of_a_computing_rank_stays_bounded(void)
{
    struct child *child = child_start(NULL, flood_until_held_back, NULL);
    tp_endpoint *endpoint = open_endpoint(SMALL_CAP);
    tell_card(child, endpoint);
    receive_pattern(endpoint, NULL, 0, 1);
    long before = heap_bytes();
    signal_step(child);
    await_step(child);
    assert_true(heap_bytes() - before <= GROWTH_MAX);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        with_and_without_thread(a_slow_receiver_stays_bounded),
        with_and_without_thread(a_slow_wildcard_receiver_stays_bounded),
        with_and_without_thread(a_rank_that_polls_for_something_else_stays_bounded),
        with_and_without_thread(a_slow_target_of_puts_stays_bounded),
        with_thread(the_thread_of_a_computing_rank_stays_bounded),
    };
    return run_tests_matching(tests, argc, argv);
}
