/* The psm provider on the real libpsm2. It runs under with-fake-hfi. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/support/process_state.h"
#include "tests/support/provider_checks.h"

static const char *const only_psm[] = {"TRANSPORT_PROVIDERS=psm", NULL};
static const struct provider_setup psm = {"psm", only_psm, NULL};

/* The first test to open psm in this process, so it covers loading the library. */
static void messages_cross_and_leave_the_process_as_it_was(void **state)
{
    (void)state;
    struct process_state before, after;
    read_process_state(&before);
    echo_sizes(&psm);
    read_process_state(&after);
    assert_memory_equal(&before, &after, sizeof before);
}

static void a_killed_peer_is_an_error(void **state)
{
    (void)state;
    kill_peer_at_each_stage(&psm);
}

static void reset_liveness_sockets(void)
{
    for (int fd = 0; fd < 256; fd++) {
        struct sockaddr_storage peer = {0};
        if (getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0 &&
            peer.ss_family != AF_UNIX)
            shutdown(fd, SHUT_RDWR);
    }
}

static void a_replaced_link_loses_nothing(void **state)
{
    (void)state;
    traffic_across_breaks(&psm, reset_liveness_sockets);
}

static void forbid_reading_this_process(void)
{
    assert_int_equal(prctl(PR_SET_DUMPABLE, 0), 0);
}

static void echo_without_privilege(struct child *parent, void *unused)
{
    (void)parent, (void)unused;
    drop_root();
    echo_sizes(&(struct provider_setup){"psm", only_psm, forbid_reading_this_process});
}

static void frames_take_over_where_attaching_is_refused(void **state)
{
    (void)state;
    child_join(child_start(NULL, echo_without_privilege, NULL));
}

/* Without a progress thread, which would answer the connect. It could also be killed while it writes, and
 * that blocks the parent's queue in libpsm2 for good. */
static void poll_when_told(struct child *parent, void *unused)
{
    (void)unused;
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=psm", "TRANSPORT_PROGRESS=off"));
    tell_card(parent, endpoint);
    for (;;) {
        await_step(parent);
        tp_poll(endpoint, NULL, 0);
        signal_step(parent);
    }
}

/* The peer computes while this side polls. Without the provider's accept thread, every psm2_ep_connect()
 * would time out after 2 s. */
static void connecting_does_not_wait_for_a_peer_that_computes(void **state)
{
    (void)state;
    struct child *child = child_start(NULL, poll_when_told, NULL);
    tp_endpoint *endpoint = open_endpoint(only_psm);
    tp_peer *peer = hear_card(child, endpoint);
    assert_status(tp_peer_connect(peer, NULL), TP_PENDING);
    tp_completion completion;
    for (int done = 0; !done;) {
        signal_step(child);
        await_step(child);
        double start = seconds_now();
        done = tp_wait(endpoint, &completion, 1, 2);
        assert_true(seconds_now() - start < 1.9);
    }
    assert_status(completion.status, TP_OK);
    assert_string_equal(query_peer(peer).provider, "psm");
    child_kill(child);
    tp_close(endpoint);
}

enum { SENDERS = 12, FLOOD = 1100, FLOOD_LENGTH = 500 };

static void flood(struct child *parent, void *unused)
{
    (void)unused;
    tp_endpoint *endpoint = open_endpoint(only_psm);
    tp_peer *peer = hear_card(parent, endpoint);
    send_pattern(endpoint, peer, 1, 0);
    serve_until_step(parent, endpoint);
    static char bytes[FLOOD_LENGTH];
    pattern_fill(bytes, sizeof bytes, 1);
    int pending = 0;
    for (int i = 0; i < FLOOD; i++)
        pending += tp_send(peer, bytes, sizeof bytes, 1, 0, 0, NULL) == TP_PENDING;
    tp_poll(endpoint, NULL, 0);
    signal_step(parent);
    while (pending--)
        finish(endpoint, TP_PENDING);
    assert_status(tp_close(endpoint), TP_OK);
}

/* Each sends more than libpsm2's queues hold, and together they have more peers than full windows fit. */
static void no_sender_waits_for_a_receiver_that_computes(void **state)
{
    (void)state;
    struct child *children[SENDERS];
    for (int i = 0; i < SENDERS; i++)
        children[i] = child_start(NULL, flood, NULL);
    tp_endpoint *endpoint = open_endpoint(only_psm);
    for (int i = 0; i < SENDERS; i++) {
        tell_card(children[i], endpoint);
        receive_pattern(endpoint, NULL, 1, 0);
    }
    for (int i = 0; i < SENDERS; i++) {
        signal_step(children[i]);
        await_step(children[i]);
    }
    for (int i = 0; i < SENDERS * FLOOD; i++)
        receive_pattern(endpoint, NULL, FLOOD_LENGTH, 1);
    assert_status(tp_close(endpoint), TP_OK);
    for (int i = 0; i < SENDERS; i++)
        child_join(children[i]);
}

enum { THREADS = 3, ROUNDS = 60 };

struct worker {
    tp_endpoint *endpoint;
    tp_peer *peers[3]; /* in the other process, and the next and previous threads' */
};

static void *work(void *argument)
{
    struct worker *worker = argument;
    static const int sources[3] = {0, 2, 1};
    enum { LONGEST = 100000 };
    char *in = malloc(LONGEST), *out = malloc(LONGEST);
    for (int round = 0; round < ROUNDS; round++) {
        size_t length = round % 10 ? 100 * round : LONGEST;
        int way = round % 3;
        pattern_fill(out, length, round);
        tp_recv(worker->endpoint, worker->peers[sources[way]], in, length, round, 0, 0, NULL);
        if (tp_send(worker->peers[way], out, length, round, 0, TP_DELIVERED, NULL) == TP_PENDING)
            finish(worker->endpoint, TP_PENDING);
        finish(worker->endpoint, TP_PENDING);
        assert_pattern(in, length, round);
        assert_string_equal(query_peer(worker->peers[way]).provider, "psm");
    }
    free(in);
    free(out);
    assert_status(tp_close(worker->endpoint), TP_OK);
    return NULL;
}

static void run_workers(struct child *other, void *unused)
{
    (void)unused;
    struct worker workers[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i].endpoint = open_endpoint(only_psm);
        workers[i].peers[0] = swap_cards(other, workers[i].endpoint);
    }
    for (int i = 0; i < THREADS; i++)
        for (int step = 1; step <= 2; step++)
            workers[i].peers[step] =
                add_peer(workers[i].endpoint, tp_endpoint_card(workers[(i + step) % THREADS].endpoint));
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void endpoints_on_several_threads_share_the_library(void **state)
{
    (void)state;
    struct child *child = child_start(NULL, run_workers, NULL);
    run_workers(child, NULL);
    child_join(child);
}

static void leave_by_exit(struct child *parent, void *unused)
{
    (void)parent, (void)unused;
    exit(EXIT_SUCCESS);
}

static void receive_one(struct child *parent, void *unused)
{
    (void)unused;
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=psm,sockets"));
    tell_card(parent, endpoint);
    receive_pattern(endpoint, NULL, 8, 0);
    tp_close(endpoint);
}

static void connect_after_a_child_has_exited(struct child *parent, void *unused)
{
    (void)parent, (void)unused;
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=psm,sockets"));
    child_join(child_start(NULL, leave_by_exit, NULL));
    struct child *callee = child_start(NULL, receive_one, NULL);
    tp_peer *peer = hear_card(callee, endpoint);
    finish(endpoint, tp_peer_connect(peer, NULL));
    assert_string_equal(query_peer(peer).provider, "sockets");
    assert_contains(query_peer(peer).detail, "use _exit()");
    send_pattern(endpoint, peer, 8, 0);
    tp_close(endpoint);
    child_join(callee);
}

/* exit() in a forked child makes libpsm2 remove the parent's shared-memory file. libpsm2 then ends any
 * process that the parent connects to, since that cannot open the file. */
static void a_forked_childs_exit_harms_no_peer(void **state)
{
    (void)state;
    child_join(child_start(NULL, connect_after_a_child_has_exited, NULL));
}

static void open_with_little_shared_memory(struct child *parent, void *unused)
{
    (void)parent, (void)unused;
    assert_int_equal(unshare(CLONE_NEWNS), 0);
    assert_int_equal(mount("small", "/dev/shm", "tmpfs", 0, "size=1m"), 0);
    tp_endpoint *endpoint;
    assert_true(tp_open(&(tp_options){.size = sizeof(tp_options), .settings = only_psm}, &endpoint) < 0);
    assert_contains(tp_last_error(), "5 MiB of /dev/shm");
    assert_int_equal(mount("closed", "/dev/shm", "tmpfs", 0, "mode=555"), 0);
    drop_root();
    assert_true(tp_open(&(tp_options){.size = sizeof(tp_options), .settings = only_psm}, &endpoint) < 0);
    assert_contains(tp_last_error(), "must write to /dev/shm");
}

static void a_full_or_closed_dev_shm_is_an_error(void **state)
{
    (void)state;
    child_join(child_start(NULL, open_with_little_shared_memory, NULL));
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        support_test(a_forked_childs_exit_harms_no_peer),
        support_test(a_full_or_closed_dev_shm_is_an_error),
        support_test(messages_cross_and_leave_the_process_as_it_was),
        support_test(a_killed_peer_is_an_error),
        support_test(a_replaced_link_loses_nothing),
        support_test(frames_take_over_where_attaching_is_refused),
        support_test(connecting_does_not_wait_for_a_peer_that_computes),
        support_test(no_sender_waits_for_a_receiver_that_computes),
        support_test(endpoints_on_several_threads_share_the_library),
    };
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
