/* Many processes on one host, which have no privileges and few descriptors. */
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "tests/support/echo.h"

enum { RANKS_MAX = 128 };

static struct job {
    int ranks, rounds;
    size_t length;
    rlim_t descriptors;
    bool sealed_off; /* no rank may open another's files or read its memory, as in containers of their own */
    _Atomic int joined, arrivals;
    _Atomic long shared_kib;
    tp_card cards[RANKS_MAX];
} * job;

static void become_ordinary(rlim_t descriptors)
{
    drop_root();
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){descriptors, descriptors}), 0);
}

static void barrier(tp_endpoint *endpoint, int number)
{
    job->arrivals++;
    for (double end = seconds_now() + 3 * PATIENCE_MS / 1e3; job->arrivals < number * job->ranks;) {
        assert_true(seconds_now() < end);
        if (endpoint)
            tp_wait(endpoint, NULL, 0, 50);
        else
            sleep_ms(50);
    }
}

/* This process's share of the memory of the segments that it maps. */
static long segments_kib(void)
{
    char line[512];
    long total = 0;
    bool in_segment = false;
    FILE *maps = fopen("/proc/thread-self/smaps", "re");
    while (fgets(line, sizeof line, maps)) {
        in_segment |= strstr(line, "libtransport-segment") != NULL;
        if (in_segment && strncmp(line, "Pss:", strlen("Pss:")) == 0) {
            total += strtol(line + strlen("Pss:"), NULL, 10);
            in_segment = false;
        }
    }
    fclose(maps);
    return total;
}

static void be_rank(struct child *parent, void *argument)
{
    (void)parent, (void)argument;
    int me = job->joined++, ranks = job->ranks;
    size_t length = job->length;
    char *out = malloc(length), *in = malloc(ranks * length);
    tp_peer *peers[RANKS_MAX];
    become_ordinary(job->descriptors);
    assert_int_equal(prctl(PR_SET_DUMPABLE, !job->sealed_off), 0);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(ONLY_SHM));
    job->cards[me] = *tp_endpoint_card(endpoint);
    barrier(NULL, 1);
    for (int round = 0; round < job->rounds; round++) {
        int pending = 0;
        pattern_fill(out, length, me + round);
        for (int step = 1; step < ranks; step++) {
            int other = (me + step) % ranks;
            peers[other] = add_peer(endpoint, &job->cards[other]);
            assert_status(tp_recv(endpoint, peers[other], in + other * length, length, round, 0, 0, NULL),
                          TP_PENDING);
            int status = tp_send(peers[other], out, length, round, 0, 0, NULL);
            assert_in_range(status, TP_OK, TP_PENDING);
            pending += 1 + (status == TP_PENDING);
        }
        while (pending--) {
            tp_completion completion = await_completion(endpoint);
            assert_string_equal(completion.status == TP_OK ? "" : completion.error, "");
        }
        for (int step = 1; step < ranks; step++)
            assert_pattern(in + (me + step) % ranks * length, length, (me + step) % ranks + round);
    }
    if (!job->sealed_off)
        job->shared_kib += segments_kib();
    barrier(endpoint, 2);
    tp_close(endpoint);
    free(in);
    free(out);
}

/* Returns the shared memory for each rank, in KiB. */
static long all_to_all(struct job description)
{
    struct child *children[RANKS_MAX];
    job = mmap(NULL, sizeof *job, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    memcpy(job, &description, sizeof *job);
    for (int i = 0; i < description.ranks; i++)
        children[i] = child_start(NULL, be_rank, NULL);
    /* The whole job may outlast child_join()'s patience, so wait for its last barrier first. */
    for (double end = seconds_now() + 3 * PATIENCE_MS / 1e3;
         job->arrivals < 2 * description.ranks && seconds_now() < end;)
        sleep_ms(50);
    for (int i = 0; i < description.ranks; i++)
        child_join(children[i]);
    long each = job->shared_kib / description.ranks;
    munmap(job, sizeof *job);
    return each;
}

static void a_cold_all_to_all_of_128_takes_under_400_kib_a_rank(void **state)
{
    (void)state;
    long kib = all_to_all((struct job){.ranks = 128, .rounds = 2, .length = 100, .descriptors = 1024});
    print_message("%ld KiB of shared memory a rank\n", kib);
    assert_in_range(kib, 64, 400);
}

static void crossing_connections_fit_one_descriptor_a_peer(void **state)
{
    (void)state;
    all_to_all((struct job){.ranks = 64, .rounds = 1, .length = 8, .descriptors = 100});
}

/* They pass more descriptors than the user may have in flight at once. */
static void ranks_that_are_sealed_off_from_each_other_still_connect(void **state)
{
    (void)state;
    all_to_all(
        (struct job){.ranks = 32, .rounds = 3, .length = 100 * KIB, .descriptors = 64, .sealed_off = true});
}

/* A process may pass a descriptor only while its user has fewer in flight than it may have open itself. */
static void visit_with_few_descriptors(struct child *parent, void *argument)
{
    const struct echo *echo = argument;
    (void)parent;
    become_ordinary(64);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(ONLY_SHM));
    assert_echoes_via(endpoint, add_peer(endpoint, &echo->card), "shm");
    tp_close(endpoint);
}

static void connect_to_stopped_peers(struct child *parent, void *argument)
{
    enum { STOPPED = 24, SENDERS = 4 };
    static struct echo stopped[STOPPED], awake;
    tp_endpoint *senders[SENDERS];
    (void)parent, (void)argument;
    drop_root();
    for (int i = 0; i < STOPPED; i++) {
        echo_start(&stopped[i]);
        assert_int_equal(kill(stopped[i].child->pid, SIGSTOP), 0);
    }
    echo_start(&awake);
    for (int i = 0; i < SENDERS; i++) {
        senders[i] = open_endpoint(SETTINGS(ONLY_SHM));
        for (int j = 0; j < STOPPED; j++)
            assert_status(tp_peer_connect(add_peer(senders[i], &stopped[j].card), NULL), TP_PENDING);
        tp_wait(senders[i], NULL, 0, 20);
    }
    child_join(child_start(NULL, visit_with_few_descriptors, &awake));
    support_teardown(NULL);
    for (int i = 0; i < SENDERS; i++)
        tp_close(senders[i]);
}

static void connections_to_stopped_peers_hold_up_no_other_pair(void **state)
{
    (void)state;
    child_join(child_start(NULL, connect_to_stopped_peers, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        support_test(a_cold_all_to_all_of_128_takes_under_400_kib_a_rank),
        support_test(crossing_connections_fit_one_descriptor_a_peer),
        support_test(ranks_that_are_sealed_off_from_each_other_still_connect),
        support_test(connections_to_stopped_peers_hold_up_no_other_pair),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
