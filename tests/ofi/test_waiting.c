/* Blocking reads, wait descriptors, poll sets and threads. */
#include "sides.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>

enum { THREADS = 3, ROUNDS = 300 };

static void open_connected_sides(bool thread_safe)
{
    open_sides((struct choices){.thread_safe = thread_safe});
    post(fi_tinject(a.ep, NULL, 0, OTHER, UINT64_MAX));
    advance_for_ms(20);
}

static pthread_t start(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    assert_ok(pthread_create(&thread, NULL, run, argument));
    return thread;
}

/* A thread returns NULL if all went well. */
static void join(pthread_t thread)
{
    void *failed;
    assert_ok(pthread_join(thread, &failed));
    assert_null(failed);
}

static void *send_later(void *side)
{
    sleep_ms(50);
    return (void *)fi_inject(((struct side *)side)->ep, NULL, 0, OTHER);
}

static void a_blocking_read_sleeps_until_its_timeout_or_a_message(void **state)
{
    open_connected_sides(false);
    struct fi_cq_tagged_entry entry;
    post(fi_recv(b.ep, NULL, 0, NULL, OTHER, &b));
    int descriptors = count_descriptors(0);
    double began = seconds_now(), cpu = cpu_seconds();
    assert_int_equal(fi_cq_sread(b.cq, &entry, 1, NULL, 200), -FI_EAGAIN);
    assert_true(seconds_now() - began >= 0.2);
    assert_true(cpu_seconds() - cpu < 0.05);
    assert_int_equal(count_descriptors(0), descriptors);

    pthread_t sender = start(send_later, &a);
    assert_int_equal(fi_cq_sread(b.cq, &entry, 1, NULL, -1), 1);
    assert_ptr_equal(entry.op_context, &b);
    join(sender);
}

/* An endpoint that has no peer yet is not polled by every read. */
static void a_caller_that_reads_seldom_gets_its_first_message_soon(void **state)
{
    enum { EAGER_READS = 1000, SELDOM_READS_MAX = 60, LONGER_THAN_A_TICK_MS = 11 };
    open_sides((struct choices){0});
    struct fi_cq_tagged_entry entry;
    post(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, &b));
    for (int i = 0; i < EAGER_READS; i++)
        assert_int_equal(fi_cq_read(b.cq, &entry, 1), -FI_EAGAIN);
    assert_ok(fi_send(a.ep, NULL, 0, NULL, OTHER, &a));
    for (int reads = 0; fi_cq_read(b.cq, &entry, 1) != 1; reads++) {
        assert_true(reads < SELDOM_READS_MAX);
        sleep_ms(LONGER_THAN_A_TICK_MS);
        fi_cq_read(a.cq, NULL, 0);
    }
    assert_ptr_equal(entry.op_context, &b);
}

static void *signal_later(void *cq)
{
    sleep_ms(50);
    return (void *)(intptr_t)fi_cq_signal(cq);
}

static void a_signal_ends_a_blocking_read(void **state)
{
    open_side(&a, (struct choices){0});
    struct fi_cq_tagged_entry entry;
    pthread_t signaller = start(signal_later, a.cq);
    assert_int_equal(fi_cq_sread(a.cq, &entry, 1, NULL, -1), -FI_EAGAIN);
    join(signaller);
}

/* Fails if the read lasts until its timeout. */
static void *read_until_signalled(void *cq)
{
    struct fi_cq_tagged_entry entry;
    double give_up = seconds_now() + PATIENCE_MS / 1e3;
    bool empty = fi_cq_sread(cq, &entry, 1, NULL, PATIENCE_MS) == -FI_EAGAIN;
    return empty && seconds_now() < give_up ? NULL : "not signalled";
}

static void one_signal_ends_every_blocked_read_and_no_later_one(void **state)
{
    open_side(&a, (struct choices){.thread_safe = true});
    pthread_t readers[THREADS];
    for (int i = 0; i < THREADS; i++)
        readers[i] = start(read_until_signalled, a.cq);
    sleep_ms(500);
    assert_ok(fi_cq_signal(a.cq));
    for (int i = 0; i < THREADS; i++)
        join(readers[i]);

    struct fi_cq_tagged_entry entry;
    double began = seconds_now();
    assert_int_equal(fi_cq_sread(a.cq, &entry, 1, NULL, 20), -FI_EAGAIN);
    assert_true(seconds_now() - began >= 0.02);
}

static void do_nothing(int number)
{
}

static void a_signal_handler_ends_reads_but_not_counter_waits(void **state)
{
    open_side(&a, (struct choices){0});
    bind_counter(&a, FI_SEND);
    struct fid_eq *eq;
    assert_ok(fi_eq_open(a.fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_UNSPEC}, &eq, NULL));
    assert_ok(
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = do_nothing, .sa_flags = SA_RESTART}, NULL));
    assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL));
    struct fi_cq_tagged_entry entry;
    assert_int_equal(fi_cq_sread(a.cq, &entry, 1, NULL, -1), -FI_EAGAIN);
    assert_int_equal(fi_eq_sread(eq, &(uint32_t){0}, &entry, sizeof entry, -1, 0), -FI_EAGAIN);
    assert_int_equal(fi_cntr_wait(a.counter, 1, 100), -FI_ETIMEDOUT);
    assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
    assert_ok(fi_close(&eq->fid));
}

static void the_descriptor_wakes_a_caller_that_tried_to_wait(void **state)
{
    open_connected_sides(false);
    struct fid *queue = &b.cq->fid;
    struct pollfd readable = {.events = POLLIN};
    assert_ok(fi_control(queue, FI_GETWAIT, &readable.fd));
    for (int round = 0; round < 3; round++) {
        post(fi_recv(b.ep, NULL, 0, NULL, OTHER, &b));
        await(fi_trywait(b.fabric, &queue, 1) == 0 && poll(&readable, 1, 5) == 0);
        assert_ok(fi_inject(a.ep, NULL, 0, OTHER));
        assert_int_equal(poll(&readable, 1, PATIENCE_MS), 1);
        await(fi_cq_read(b.cq, NULL, 0) == 0);
        assert_int_equal(fi_trywait(b.fabric, &queue, 1), -FI_EAGAIN);
        expect_entry(&b, &b);
    }
}

static void *wait_for_count(void *threshold)
{
    return (void *)(intptr_t)fi_cntr_wait(b.counter, (uintptr_t)threshold, PATIENCE_MS);
}

static void counter_waits_end_on_their_threshold_an_error_or_the_timeout(void **state)
{
    open_connected_sides(true);
    bind_counter(&b, FI_RECV);
    assert_int_equal(fi_cntr_wait(b.counter, 1, 10), -FI_ETIMEDOUT);
    pthread_t first = start(wait_for_count, (void *)1), second = start(wait_for_count, (void *)5);
    post(fi_recv(b.ep, NULL, 0, NULL, OTHER, NULL));
    assert_null(send_later(&a));
    join(first);
    assert_ok(fi_cntr_add(b.counter, 4));
    join(second);

    assert_ok(fi_cntr_set(b.counter, 0));
    post(fi_recv(b.ep, NULL, 0, NULL, OTHER, NULL));
    assert_ok(fi_inject(a.ep, "too long", 8, OTHER));
    assert_int_equal(fi_cntr_wait(b.counter, 1, PATIENCE_MS), -FI_EAVAIL);
    assert_int_equal(fi_cntr_readerr(b.counter), 1);
}

static void a_poll_set_names_the_members_that_are_ready(void **state)
{
    open_sides((struct choices){0});
    bind_counter(&b, FI_RECV);
    struct fid_poll *set;
    void *contexts[2];
    assert_ok(fi_poll_open(b.domain, &(struct fi_poll_attr){0}, &set));
    assert_ok(fi_poll_add(set, &b.cq->fid, 0));
    assert_ok(fi_poll_add(set, &b.counter->fid, 0));
    assert_int_equal(fi_poll(set, contexts, 2), 0);
    post(fi_recv(b.ep, NULL, 0, NULL, OTHER, NULL));
    post(fi_inject(a.ep, NULL, 0, OTHER));
    await(fi_poll(set, contexts, 2) == 2);
    assert_int_equal(fi_poll(set, contexts, 2), 1);
    assert_ptr_equal(contexts[0], &b.cq);
    assert_ok(fi_poll_del(set, &b.cq->fid, 0));
    assert_int_equal(fi_poll(set, contexts, 2), 0);
    assert_ok(fi_close(&set->fid));
}

static void a_counter_that_is_reset_and_counts_again_is_ready(void **state)
{
    open_connected_sides(false);
    bind_counter(&b, FI_RECV);
    struct fid *counter = &b.counter->fid;
    for (int round = 0; round < 2; round++) {
        assert_ok(fi_cntr_set(b.counter, 0));
        post(fi_recv(b.ep, NULL, 0, NULL, OTHER, &b));
        post(fi_inject(a.ep, NULL, 0, OTHER));
        expect_entry(&b, &b);
        advance_for_ms(20);
        assert_int_equal(fi_trywait(b.fabric, &counter, 1), -FI_EAGAIN);
        assert_int_equal(fi_cntr_read(b.counter), 1);
        await(fi_trywait(b.fabric, &counter, 1) == 0);
    }
}

struct player {
    struct side *side;
    uint64_t tag;
    _Atomic int pending;
};

/* Whoever reads an entry hands it to its owner. Sends and receives are posted while others sleep. */
static void *play(void *state)
{
    struct player *player = state;
    struct side *side = player->side;
    double give_up = seconds_now() + PATIENCE_MS / 1e3;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t out = round * THREADS + player->tag, in = UINT64_MAX;
        player->pending = 2;
        if (fi_trecv(side->ep, &in, sizeof in, NULL, OTHER, player->tag, 0, player) ||
            fi_tsend(side->ep, &out, sizeof out, NULL, OTHER, player->tag, player))
            return "post";
        for (struct fi_cq_tagged_entry entry; player->pending;) {
            if (fi_cq_sread(side->cq, &entry, 1, NULL, 1) == 1)
                ((struct player *)entry.op_context)->pending--;
            if (seconds_now() > give_up)
                return "stalled";
        }
        if (in != out)
            return "wrong payload";
    }
    return NULL;
}

/* Open MPI 5 puts a thread-safe endpoint in a domain that was opened for one thread at a time. */
static void threads_share_an_endpoint_and_a_queue(void **state)
{
    open_side(&a, (struct choices){.thread_safe = true});
    open_side(&b, (struct choices){0});
    assert_ok(fi_close(&b.ep->fid));
    b.info->domain_attr->threading = FI_THREAD_SAFE;
    b.ep = open_endpoint(&b, 0);
    insert_name(&a, b.ep);
    insert_name(&b, a.ep);
    struct player players[2 * THREADS];
    pthread_t threads[2 * THREADS];
    for (int i = 0; i < 2 * THREADS; i++) {
        players[i] = (struct player){i % 2 ? &a : &b, i / 2, 0};
        threads[i] = start(play, &players[i]);
    }
    for (int i = 0; i < 2 * THREADS; i++)
        join(threads[i]);
}

static void *read_one(void *cq)
{
    struct fi_cq_tagged_entry entry;
    return (void *)(fi_cq_sread(cq, &entry, 1, NULL, PATIENCE_MS) - 1);
}

static void a_sleeper_carries_out_what_another_thread_posts(void **state)
{
    static char buffers[2][1 << 20];
    open_sides((struct choices){.thread_safe = true});
    pthread_t sender = start(read_one, a.cq), receiver = start(read_one, b.cq);
    sleep_ms(50);
    assert_ok(fi_send(a.ep, buffers[0], sizeof buffers[0], NULL, OTHER, NULL));
    sleep_ms(50);
    assert_ok(fi_recv(b.ep, buffers[1], sizeof buffers[1], NULL, OTHER, NULL));
    join(receiver);
    join(sender);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sides_test(a_blocking_read_sleeps_until_its_timeout_or_a_message),
        sides_test(a_caller_that_reads_seldom_gets_its_first_message_soon),
        sides_test(a_signal_ends_a_blocking_read),
        sides_test(one_signal_ends_every_blocked_read_and_no_later_one),
        sides_test(a_signal_handler_ends_reads_but_not_counter_waits),
        sides_test(the_descriptor_wakes_a_caller_that_tried_to_wait),
        sides_test(counter_waits_end_on_their_threshold_an_error_or_the_timeout),
        sides_test(a_poll_set_names_the_members_that_are_ready),
        sides_test(a_counter_that_is_reset_and_counts_again_is_ready),
        sides_test(threads_share_an_endpoint_and_a_queue),
        sides_test(a_sleeper_carries_out_what_another_thread_posts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
