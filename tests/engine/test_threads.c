/* Several threads that wait on one thread-safe endpoint. */
#include <pthread.h>
#include <sched.h>

#include "tests/support/pair.h"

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

static void several_threads_may_wait_at_once(void **state)
{
    pthread_t threads[3];
    char buffers[3];
    tp_endpoint *endpoint = open_endpoint_with(TP_THREAD_SAFE, SETTINGS(ONLY_SHM));
    tp_peer *self = add_peer(endpoint, tp_endpoint_card(endpoint));
    (void)state;
    for (int i = 0; i < 3; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, wait_for_one, endpoint), 0);
    sleep_ms(20);
    assert_int_equal(tp_wait(endpoint, NULL, 0, 5), 0);
    for (int i = 0; i < 3; i++) {
        assert_true(tp_send(self, "", 1, 0, 0, TP_UNTAGGED | TP_SILENT, NULL) >= 0);
        assert_status(tp_recv(endpoint, NULL, &buffers[i], 1, 0, 0, TP_UNTAGGED, NULL), TP_PENDING);
    }
    for (int i = 0; i < 3; i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    assert_int_equal(tp_poll(endpoint, &(tp_completion){0}, 1), 0);
    assert_status(tp_close(endpoint), TP_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        support_test(a_waiting_thread_leaves_the_descriptor_armed_for_another),
        support_test(arming_does_not_take_a_wake_from_a_waiting_thread),
        support_test(several_threads_may_wait_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
