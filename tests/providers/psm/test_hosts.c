/* The psm provider between hosts, on the mock of libpsm2. It runs under with-fake-hfi. libpsm2 starts once in
 * a process, so each test runs in a child. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "mock/mock.h"
#include "tests/support/provider_checks.h"

#define ONLY_PSM "TRANSPORT_PROVIDERS=psm"

static const char *const only_psm[] = {ONLY_PSM, NULL};
static const char *const psm_or_sockets[] = {"TRANSPORT_PROVIDERS=psm,sockets", NULL};
static const struct provider_setup psm = {"psm", only_psm, NULL};

static void run_scenario(struct child *parent, void *scenario)
{
    (void)parent;
    ((void (*)(void))scenario)();
}

static void run_in_child(void **scenario)
{
    child_join(child_start(NULL, run_scenario, *scenario));
}

#define test_in_child(scenario)                                                                              \
    {                                                                                                        \
#scenario, run_in_child, NULL, support_teardown, scenario                                            \
    }

static void limit_send_descriptors(int count)
{
    char buffers[16];
    snprintf(buffers, sizeof buffers, "%d", 3 * (count + 1));
    setenv("PSM2_NUM_SEND_BUFFERS", buffers, 1);
}

static void messages_cross(void)
{
    echo_sizes(&psm);
}

static void messages_cross_on_one_descriptor(void)
{
    limit_send_descriptors(1);
    echo_sizes(&psm);
}

static void a_killed_peer_is_an_error(void)
{
    kill_peer_at_each_stage(&psm);
}

/* Answers each message with its like, until it is killed. */
static void echo(struct child *parent, void *settings)
{
    tp_endpoint *endpoint = open_endpoint(settings);
    tell_card(parent, endpoint);
    for (uint64_t tag = 0;; tag++)
        send_pattern(endpoint, receive_pattern(endpoint, NULL, 20000, tag), 20000, tag);
}

struct remote {
    struct child *child;
    tp_peer *peer;
    uint64_t exchanges;
};

/* Returns whether psm carried it. */
static bool exchange(tp_endpoint *endpoint, struct remote *remote)
{
    send_pattern(endpoint, remote->peer, 20000, remote->exchanges);
    receive_pattern(endpoint, remote->peer, 20000, remote->exchanges++);
    return strcmp(query_peer(remote->peer).provider, "psm") == 0;
}

static tp_endpoint *start_job(struct remote *remotes, int count, const char *const *settings)
{
    for (int i = 0; i < count; i++)
        remotes[i] = (struct remote){.child = child_start(NULL, echo, (void *)settings)};
    tp_endpoint *endpoint = open_endpoint(settings);
    for (int i = 0; i < count; i++) {
        remotes[i].peer = hear_card(remotes[i].child, endpoint);
        assert_true(exchange(endpoint, &remotes[i]));
    }
    return endpoint;
}

/* Returns how many sends are pending. None of them can complete while the peer is stopped. */
static int stop_and_flood(tp_endpoint *endpoint, const struct remote *remote)
{
    enum { FLOOD = 40 };
    static char bytes[8000];
    child_stop(remote->child);
    for (int i = 0; i < FLOOD; i++)
        assert_status(tp_send(remote->peer, bytes, sizeof bytes, 999, 0, TP_DELIVERED, NULL), TP_PENDING);
    assert_int_equal(tp_poll(endpoint, NULL, 0), 0);
    return FLOOD;
}

static void silent_peers_hold_up_no_other(void)
{
    enum { SILENT = 4 };
    limit_send_descriptors(16);
    struct remote remotes[1 + SILENT];
    tp_endpoint *endpoint = start_job(remotes, 1 + SILENT, only_psm);
    int pending = 0;
    for (int i = 1; i <= SILENT; i++)
        pending += stop_and_flood(endpoint, &remotes[i]);
    assert_true(exchange(endpoint, remotes));

    for (int i = 1; i <= SILENT; i++)
        child_kill(remotes[i].child);
    while (pending--)
        assert_status(await_completion(endpoint).status, TP_ERR_PEER_DEAD);
    assert_true(exchange(endpoint, remotes));
    assert_int_equal(query_peer(remotes[0].peer).counters.reconnects, 0);
    child_kill(remotes[0].child);
    tp_close(endpoint);
}

static void the_next_route_serves_once_silent_peers_hold_every_descriptor(void)
{
    limit_send_descriptors(1);
    struct remote remotes[2];
    tp_endpoint *endpoint = start_job(remotes, 2, psm_or_sockets);
    stop_and_flood(endpoint, &remotes[1]);
    for (double end = deadline(); exchange(endpoint, remotes);)
        assert_before(end);
    for (int i = 0; i < 2; i++)
        child_kill(remotes[i].child);
    tp_close(endpoint);
}

static void a_peer_on_another_subnet_is_reached_by_the_next_route(void)
{
    struct remote remote = {.child = child_start(NULL, echo, (void *)psm_or_sockets)};
    setenv("PSM_MOCK_SUBNET", "1", 1);
    tp_endpoint *endpoint = open_endpoint(psm_or_sockets);
    remote.peer = hear_card(remote.child, endpoint);
    assert_false(exchange(endpoint, &remote));
    assert_contains(query_peer(remote.peer).detail, "subnet");
    child_kill(remote.child);
    tp_close(endpoint);
}

static void poll_when_told(struct child *parent, void *unused)
{
    (void)unused;
    tp_endpoint *endpoint = open_endpoint(SETTINGS(ONLY_PSM, NO_THREAD));
    tell_card(parent, endpoint);
    for (;;) {
        await_step(parent);
        tp_poll(endpoint, NULL, 0);
        signal_step(parent);
    }
}

/* The sides poll in turns, and libpsm2's slow thread is off. So only the provider's thread can answer. */
static void connecting_does_not_wait_for_a_peer_that_computes(void)
{
    setenv("PSM2_RCVTHREAD", "0", 1);
    struct child *child = child_start(NULL, poll_when_told, NULL);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(ONLY_PSM, NO_THREAD));
    tp_peer *peer = hear_card(child, endpoint);
    assert_status(tp_peer_connect(peer, NULL), TP_PENDING);
    tp_completion completion;
    do {
        signal_step(child);
        await_step(child);
    } while (!tp_wait(endpoint, &completion, 1, 2));
    assert_status(completion.status, TP_OK);
    child_kill(child);
    tp_close(endpoint);
}

static void a_lack_of_contexts_says_how_to_share_them(void)
{
    setenv("PSM_MOCK_CONTEXTS", "0", 1);
    unsetenv("MPI_LOCALRANKID");
    tp_endpoint *endpoint;
    assert_true(tp_open(&(tp_options){.size = sizeof(tp_options), .settings = only_psm}, &endpoint) < 0);
    assert_contains(tp_last_error(), "MPI_LOCALRANKID");
}

static void open_and_close(struct child *parent, void *unused)
{
    (void)parent, (void)unused;
    tp_close(open_endpoint(only_psm));
}

static void read_job_key(psm2_uuid_t key)
{
    child_join(child_start(NULL, open_and_close, NULL));
    FILE *file = fopen(MOCK_KEY_FILE, "re");
    assert_int_equal(fread(key, sizeof(psm2_uuid_t), 1, file), 1);
    fclose(file);
    uint8_t file_name = 0; /* of libpsm2's file for balancing adapters */
    for (size_t i = 0; i < sizeof(psm2_uuid_t); i++)
        file_name ^= key[i];
    assert_int_equal(file_name, (uint8_t)getuid());
}

/* As Hydra's proxy does, gives each of two ranks a socket of its own. */
static void launch_two_ranks(struct child *parent, void *unused)
{
    (void)unused;
    psm2_uuid_t keys[2];
    for (int rank = 0; rank < 2; rank++) {
        int pair[2];
        char number[16];
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
        snprintf(number, sizeof number, "%d", pair[1]);
        setenv("PMI_FD", number, 1);
        read_job_key(keys[rank]);
    }
    assert_memory_equal(keys[0], keys[1], sizeof *keys);
    tell(parent, keys[0], sizeof *keys);
}

static void each_job_has_its_own_key(void)
{
    psm2_uuid_t keys[2], again;
    for (int job = 0; job < 2; job++) {
        struct child *launcher = child_start(NULL, launch_two_ranks, NULL);
        hear(launcher, keys[job], sizeof *keys);
        child_join(launcher);
    }
    assert_memory_not_equal(keys[0], keys[1], sizeof *keys);
    static const char *const names[] = {"PMIX_NAMESPACE", "SLURM_JOB_ID", "SLURM_STEP_ID", "PMI_PORT"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        for (int job = 0; job < 2; job++) {
            setenv(names[i], job ? "11" : "12", 1);
            read_job_key(keys[job]);
        }
        read_job_key(again);
        assert_memory_equal(keys[1], again, sizeof again);
        assert_memory_not_equal(keys[0], keys[1], sizeof *keys);
    }
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        test_in_child(messages_cross),
        test_in_child(messages_cross_on_one_descriptor),
        test_in_child(a_killed_peer_is_an_error),
        test_in_child(silent_peers_hold_up_no_other),
        test_in_child(the_next_route_serves_once_silent_peers_hold_every_descriptor),
        test_in_child(a_peer_on_another_subnet_is_reached_by_the_next_route),
        test_in_child(connecting_does_not_wait_for_a_peer_that_computes),
        test_in_child(a_lack_of_contexts_says_how_to_share_them),
        test_in_child(each_job_has_its_own_key),
    };
    return run_tests_matching(tests, count, arguments);
}
