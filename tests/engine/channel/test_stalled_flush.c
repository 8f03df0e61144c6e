/* A flush that ends a stall writes no frame, but finishes operations. Nothing that waits for those is left
 * waiting. */
#include <stdatomic.h>
#include <sys/timerfd.h>

#include "engine/endpoint.h"
#include "tests/support/pair.h"
#include "tests/support/user.h"

/* Longer than a peer keeps an ACK back, so that no later one makes up for a missed event. */
enum { UNTIL_QUIET_MS = 500 };

static int (*real_flush)(tp_link *link);
static atomic_bool stalled;

static int flush_and_stall(tp_link *link)
{
    int status = real_flush(link);
    return stalled ? TP_PENDING : status;
}

static void poll_until_quiet(const struct pair *pair)
{
    for (double end = seconds_now() + UNTIL_QUIET_MS / 1e3; seconds_now() < end;) {
        tp_poll(pair->ours, NULL, 0);
        tp_poll(pair->theirs, NULL, 0);
    }
}

/* From now on our frames get through, but each flush says that some are left. */
static void stall(const struct pair *pair)
{
    static tp_provider provider;
    struct channel *channel = &pair->them->state->channel;
    provider = *channel->provider;
    real_flush = provider.flush;
    provider.flush = flush_and_stall;
    stalled = true;
    channel->provider = &provider;
}

static void puts_that_waited_for_earlier_ones_are_sent(void)
{
    enum { PUTS = 1100 }; /* more than may await their replies at once */
    static char target;
    struct pair pair = link_pair(0, NULL);
    tp_region_spec spec = {sizeof spec, &target, 1, .flags = TP_REMOTE_WRITE};
    assert_status(tp_register(pair.theirs, &spec, &(tp_region *){NULL}), TP_OK);
    stall(&pair);
    for (int i = 0; i < PUTS; i++)
        assert_status(tp_put(pair.them, "x", 1, spec.key, 0, 0, 0, NULL), TP_PENDING);
    poll_until_quiet(&pair);
    stalled = false;
    for (int i = 0; i < PUTS; i++)
        await_at(pair.ours, pair.theirs);
    close_pair(&pair);
}

static void an_armed_descriptor_tells_of_a_send_that_the_thread_finished(void)
{
    struct pair pair = link_pair(0, NULL);
    poll_until_quiet(&pair);
    stall(&pair);
    assert_status(tp_send(pair.them, NULL, 0, 0, 0, 0, NULL), TP_PENDING);
    for (double end = deadline(); tp_arm(pair.ours) != TP_OK; assert_before(end))
        tp_poll(pair.ours, NULL, 0);
    sleep_ms(LONG_ENOUGH_TO_SLEEP_MS);
    stalled = false;
    /* Stands for the socket's becoming writable, an event that the thread's flush takes back. */
    struct itimerspec soon = {.it_value.tv_nsec = 1};
    timerfd_settime(pair.ours->thread.timer, 0, &soon, NULL);
    for (double end = deadline(); TAILQ_EMPTY(&pair.ours->completions.finished); assert_before(end))
        sleep_ms(1);
    query_peer(pair.them); /* waits for the end of the thread's poll */
    assert_true(becomes_readable(pair.ours, 0));
    finish(pair.ours, TP_PENDING);
    close_pair(&pair);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        user_test(puts_that_waited_for_earlier_ones_are_sent, "sockets", "off"),
        user_test(an_armed_descriptor_tells_of_a_send_that_the_thread_finished, "sockets", "on"),
    };
    return run_tests_matching(tests, argc, argv);
}
