/* Shared memory on a host that is short of memory or descriptors, or forbids cross-memory attach. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/echo.h"
#include "tests/support/pair.h"

enum { IDLERS = 32 };

/* Enough to grow the rings, and to go round every slot. */
static void talk_busily(tp_endpoint *endpoint, tp_peer *peer)
{
    for (int message = 0; message < 300; message++) {
        size_t length = message < 40 ? 15000 : 8;
        send_pattern(endpoint, peer, length, 1);
        receive_pattern(endpoint, peer, length, 1);
    }
}

/* Many endpoints that each talk once, and then only poll. */
static void be_many_peers(struct child *parent, void *argument)
{
    tp_endpoint *endpoints[IDLERS];
    (void)argument;
    for (int i = 0; i < IDLERS; i++) {
        endpoints[i] = open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=shm"));
        talk_busily(endpoints[i], swap_cards(parent, endpoints[i]));
    }
    while (!has_told(parent)) {
        for (int i = 0; i < IDLERS; i++)
            tp_poll(endpoints[i], NULL, 0);
        sleep_ms(10);
    }
    for (int i = 0; i < IDLERS; i++)
        assert_status(tp_close(endpoints[i]), TP_OK);
}

static void an_idle_shm_peer_keeps_under_16_kib(void **state)
{
    (void)state;
    struct child *child = child_start(NULL, be_many_peers, NULL);
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=shm"));
    long before = resident_after_trim(), each;
    for (int i = 0; i < IDLERS; i++)
        talk_busily(endpoint, swap_cards(child, endpoint));
    double deadline = seconds_now() + PATIENCE_MS / 3e3;
    do {
        tp_wait(endpoint, NULL, 0, 100);
        each = (resident_after_trim() - before) / IDLERS;
    } while (each >= 16 * KIB && seconds_now() < deadline);
    print_message("%ld bytes for each idle peer\n", each);
    assert_in_range(each, 1 * KIB, 16 * KIB - 1);
    signal_step(child);
    child_join(child);
    assert_status(tp_close(endpoint), TP_OK);
}

static void a_peers_buffer_that_cannot_be_mapped_is_sent_in_frames(void **state)
{
    (void)state;
    struct pair pair = link_over_shm(0);
    void *allocated;
    char *bytes = test_malloc(MIB);
    assert_status(tp_alloc(pair.theirs, MIB, &allocated), TP_OK);
    pattern_fill(allocated, MIB, 1);
    assert_status(tp_send(pair.us, allocated, MIB, 1, 0, 0, NULL), TP_PENDING);
    capture_begin();
    limit_descriptors(0);
    assert_status(tp_recv(pair.ours, pair.them, bytes, MIB, 1, 0, 0, NULL), TP_PENDING);
    await_at(pair.ours, pair.theirs);
    limit_descriptors(-1);
    assert_contains(capture_end(), "no descriptor left");
    assert_pattern(bytes, MIB, 1);
    close_pair(&pair);
    test_free(bytes);
}

static void keep_temporary_files_in_view(void)
{
    setenv("TMPDIR", "/dev/shm", 1);
}

static void a_full_dev_shm_is_harmless_and_a_kill_leaves_nothing(void **state)
{
    (void)state;
    struct echo echo = {.node = node_create(1), .first = keep_temporary_files_in_view};
    node_shell(echo.node, "mount -t tmpfs -o size=64k tmpfs /dev/shm; head -c 64k /dev/zero >/dev/shm/full");
    echo_start(&echo);
    visit_from(echo.node, &echo, "shm");
    child_kill(echo.child);
    node_shell(echo.node, "test \"$(ls -A /dev/shm)\" = full; test -z \"$(ss -Hlxn; ipcs | grep ^0x)\"");
}

static void refuse_cross_memory_attach(void)
{
    struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)};
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

static void large_messages_are_copied_where_a_sandbox_refuses_attach(void **state)
{
    (void)state;
    struct echo echoes[] = {{.first = refuse_cross_memory_attach, .on_demand = refuse_cross_memory_attach},
                            {.on_demand = refuse_cross_memory_attach},
                            {.on_demand = drop_root}};
    for (size_t i = 0; i < sizeof echoes / sizeof *echoes; i++) {
        echo_start(&echoes[i]);
        tp_endpoint *endpoint = open_endpoint(NULL);
        tp_peer *peer = add_peer(endpoint, &echoes[i].card);
        for (int round = 0; round < 16; round++) {
            if (round == 1)
                echo_demand(endpoint, peer);
            assert_echoes_via(endpoint, peer, "shm");
        }
        assert_int_equal(query_peer(peer).counters.reconnects, 0);
        tp_close(endpoint);
    }
}

static int count_mapped_buffers(void)
{
    char line[512];
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    while (fgets(line, sizeof line, maps))
        count += strstr(line, "libtransport-buffer") != NULL;
    fclose(maps);
    return count;
}

/* More recalls than a socket holds. */
enum { BUFFERS = 600, BUFFER_SIZE = 128 * KIB };

static void send_buffers_then_free_them(struct child *parent, void *argument)
{
    static void *buffers[BUFFERS];
    (void)argument;
    tp_endpoint *endpoint = open_endpoint(SETTINGS(ONLY_SHM));
    tp_peer *peer = swap_cards(parent, endpoint);
    for (int i = 0; i < BUFFERS; i++) {
        assert_status(tp_alloc(endpoint, BUFFER_SIZE, &buffers[i]), TP_OK);
        pattern_fill(buffers[i], BUFFER_SIZE, i);
        finish(endpoint, tp_send(peer, buffers[i], BUFFER_SIZE, i, 0, 0, NULL));
    }
    serve_until_step(parent, endpoint);
    assert_int_equal(kill(getppid(), SIGSTOP), 0);
    for (int i = 0; i < BUFFERS; i++)
        tp_free(endpoint, buffers[i]);
    assert_int_equal(kill(getppid(), SIGCONT), 0);
    serve_until_step(parent, endpoint);
    tp_close(endpoint);
}

static void receive_buffers(struct child *parent, void *argument)
{
    (void)parent, (void)argument;
    struct child *sender = child_start(NULL, send_buffers_then_free_them, NULL);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(ONLY_SHM, "TRANSPORT_RENDEZVOUS=fetch"));
    tp_peer *peer = swap_cards(sender, endpoint);
    for (int i = 0; i < BUFFERS; i++)
        receive_pattern(endpoint, peer, BUFFER_SIZE, i);
    assert_int_equal(count_mapped_buffers(), BUFFERS);
    signal_step(sender);
    for (double end = seconds_now() + PATIENCE_MS / 1e3; count_mapped_buffers() > 0;
         tp_wait(endpoint, NULL, 0, 10))
        assert_true(seconds_now() < end);
    signal_step(sender);
    child_join(sender);
    tp_close(endpoint);
}

static void buffers_freed_while_the_peer_is_stopped_are_unmapped(void **state)
{
    (void)state;
    child_join(child_start(NULL, receive_buffers, NULL));
}

static void talk_under_a_file_size_limit(struct child *parent, void *argument)
{
    rlim_t limit = *(const rlim_t *)argument;
    struct echo echo = {0};
    (void)parent;
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){limit, limit}), 0);
    capture_begin();
    echo_start(&echo);
    tp_endpoint *endpoint = open_endpoint(NULL);
    assert_echoes_via(endpoint, add_peer(endpoint, &echo.card), limit >= 100 * KIB ? "shm" : "sockets");
    assert_int_equal(strstr(capture_end(), "ulimit -f") != NULL, limit < 100 * KIB);
    tp_close(endpoint);
    child_kill(echo.child);
}

static void a_file_size_limit_shrinks_the_segment_or_is_named(void **state)
{
    static rlim_t limits[] = {2 * MIB, 100 * KIB, 8 * KIB};
    (void)state;
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++)
        child_join(child_start(NULL, talk_under_a_file_size_limit, &limits[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        support_test(an_idle_shm_peer_keeps_under_16_kib),
        support_test(a_peers_buffer_that_cannot_be_mapped_is_sent_in_frames),
        support_test(buffers_freed_while_the_peer_is_stopped_are_unmapped),
        support_test(a_file_size_limit_shrinks_the_segment_or_is_named),
        support_test(a_full_dev_shm_is_harmless_and_a_kill_leaves_nothing),
        support_test(large_messages_are_copied_where_a_sandbox_refuses_attach),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
