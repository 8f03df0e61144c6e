/* Shared memory on a host that is short of memory or descriptors, or forbids cross-memory attach. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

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

static void an_idle_shm_peer_keeps_under_64_kib(void **state)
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
    } while (each >= 64 * KIB && seconds_now() < deadline);
    print_message("%ld bytes for each idle peer\n", each);
    assert_in_range(each, 4 * KIB, 64 * KIB - 1);
    signal_step(child);
    child_join(child);
    assert_status(tp_close(endpoint), TP_OK);
}

static void a_message_is_seen_after_a_peers_buffer_could_not_be_mapped(void **state)
{
    (void)state;
    struct pair pair = link_over_shm(0);
    void *lent;
    char *bytes = test_malloc(MIB);
    assert_status(tp_alloc(pair.theirs, MIB, &lent), TP_OK);
    pattern_fill(lent, MIB, 1);
    assert_status(tp_send(pair.us, lent, MIB, 1, 0, 0, NULL), TP_PENDING);
    capture_begin();
    limit_descriptors(0);
    tp_wait(pair.ours, NULL, 0, LONG_ENOUGH_TO_SLEEP_MS);
    limit_descriptors(-1);
    assert_contains(capture_end(), "no descriptor left");

    assert_status(tp_send(pair.us, "", 1, 2, 0, 0, NULL), TP_OK); /* rings the bell */
    assert_status(tp_recv(pair.ours, pair.them, bytes, MIB, 1, 0, 0, NULL), TP_PENDING);
    await_at(pair.ours, pair.theirs);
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        support_test(an_idle_shm_peer_keeps_under_64_kib),
        support_test(a_message_is_seen_after_a_peers_buffer_could_not_be_mapped),
        support_test(a_full_dev_shm_is_harmless_and_a_kill_leaves_nothing),
        support_test(large_messages_are_copied_where_a_sandbox_refuses_attach),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
