/* transportctl status, on processes that use the library directly. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "connections/internal.h"
#include "engine/endpoint.h"
#include "tests/support/bare_host.h"
#include "tests/support/pair.h"

static char buffer[MIB];

static const json_t *first_of(const json_t *object, const char *array)
{
    return json_array_get(json_object_get(object, array), 0);
}

static double number_of(const json_t *object, const char *key)
{
    assert_true(json_is_number(json_object_get(object, key)));
    return json_number_value(json_object_get(object, key));
}

static const json_t *await_state(pid_t pid, const char *state)
{
    for (double end = deadline();; assert_before(end), sleep_ms(50)) {
        const json_t *process = first_of(run(0, "transportctl status --json %d", pid)->json, "processes");
        if (strcmp(text_of(process, "state"), state) == 0)
            return process;
    }
}

/* As rank 7, it holds three messages with tag 8, and posts what it never polls for. */
static void get_stuck(struct child *parent, void *progress)
{
    setenv("PMI_RANK", "7", 1);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(progress));
    tp_peer *peer = swap_cards(parent, endpoint);
    receive_pattern(endpoint, peer, 8, 1);
    assert_status(tp_recv(endpoint, peer, buffer, 16, 9, 0, 0, NULL), TP_PENDING);
    assert_status(tp_send(peer, buffer, MIB, 5, 0, TP_SYNC, NULL), TP_PENDING);
    signal_step(parent);
    await_step(parent);
    tp_wait(endpoint, &(tp_completion){0}, 1, -1);
}

static void assert_stuck(const json_t *process)
{
    assert_int_equal(number_of(process, "rank"), 7);
    assert_string_equal(text_of(first_of(process, "peers"), "provider"), "shm");
    assert_int_equal(number_of(first_of(process, "peers"), "messages_received"), 4);
    assert_int_equal(number_of(first_of(process, "receives"), "tag"), 9);
    assert_int_equal(number_of(first_of(process, "receives"), "rank"), 3);
    assert_int_equal(number_of(first_of(process, "unexpected"), "tag"), 8);
    assert_int_equal(number_of(first_of(process, "unexpected"), "count"), 3);
    assert_int_equal(number_of(first_of(process, "sends"), "tag"), 5);
    assert_int_equal(number_of(first_of(process, "sends"), "bytes"), MIB);
}

static void await_missed_message(pid_t pid)
{
    for (double end = deadline();; assert_before(end), sleep_ms(50)) {
        const json_t *status = run(0, "transportctl status --json %d", pid)->json;
        if (!first_of(status, "findings"))
            continue;
        assert_contains(json_string_value(first_of(status, "findings")), "rank 7 wants tag 9");
        assert_true(number_of(first_of(first_of(status, "processes"), "receives"), "age") >= 1);
        assert_true(number_of(first_of(first_of(status, "processes"), "unexpected"), "age") >= 1);
        return;
    }
}

static void look_at_stuck_rank(const char *progress)
{
    double start = seconds_now();
    struct child *child = child_start(NULL, get_stuck, (void *)progress);
    setenv("PMI_RANK", "3", 1);
    tp_endpoint *endpoint = open_endpoint(NULL);
    unsetenv("PMI_RANK");
    tp_peer *peer = swap_cards(child, endpoint);
    for (int i = 0; i < 4; i++)
        send_pattern(endpoint, peer, 8, i < 3 ? 8 : 1);
    serve_until_step(child, endpoint);
    double posted = seconds_now();

    const json_t *process = await_state(child->pid, "computing");
    assert_stuck(process);
    if (strcmp(progress, NO_THREAD) == 0)
        assert_true(json_is_true(json_object_get(first_of(process, "receives"), "age_is_bound")));
    child_stop(child);
    double least = seconds_now() - posted;
    assert_stuck(process = await_state(child->pid, "stopped"));
    double age = number_of(first_of(process, "sends"), "age");
    assert_true(age > least - 0.05 && age < seconds_now() - start + 0.05);
    kill(child->pid, SIGCONT);
    signal_step(child);
    assert_stuck(await_state(child->pid, "waiting"));
    await_missed_message(child->pid);

    char card[TP_CARD_TEXT_SIZE];
    tp_card_format(tp_endpoint_card(endpoint), card);
    card[32] = '\0';
    const char *out =
        run(0, "transportctl status %d %d; transportctl status --json %d", child->pid, getpid(), child->pid)
            ->out;
    assert_contains(out, "rank 7 waits for rank 3");
    assert_contains(out, "send to rank 3, tag 5, 1 MiB, age ");
    assert_lacks(out, card + 8);

    child_kill(child);
    for (double end = deadline(); query_peer(peer).status >= 0; assert_before(end))
        tp_poll(endpoint, NULL, 0);
    assert_contains(run(0, "transportctl status %d", getpid())->out, "): failed via shm, sent 4 messages");
    tp_close(endpoint);
}

static void rank_with_thread(void **state)
{
    (void)state;
    look_at_stuck_rank("TRANSPORT_PROGRESS=on");
}

static void rank_without_thread(void **state)
{
    (void)state;
    look_at_stuck_rank(NO_THREAD);
}

static void stay_idle(struct child *parent, void *unused)
{
    (void)unused;
    signal_step(parent);
    await_step(parent);
}

static void refusals_name_their_cause(void **state)
{
    (void)state;
    static const char *const wrong[] = {"", "0", "12x", "-- -1", "99999999999"};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++)
        run(2, "transportctl status %s", wrong[i]);
    assert_contains(run(1, "transportctl status 2147483647")->err, "there is no process 2147483647");
    assert_contains(run(1, "transportctl status $$; exit")->err, "has not loaded libtransport");

    tp_endpoint *endpoint = open_endpoint(SETTINGS(NO_THREAD));
    struct child *forked = child_start(NULL, stay_idle, NULL);
    await_step(forked);
    const struct outcome *both = run(1, "transportctl status %d %d", forked->pid, getpid());
    assert_contains(both->err, "has no endpoint open");
    assert_contains(both->out, "no peer has been used");
    /* In a user namespace of its own, the command is a stranger to this process. */
    const struct outcome *stranger = run(1, "unshare --user transportctl status %d", getpid());
    assert_contains(stranger->err, "Only its owner");
    assert_string_equal(stranger->out, "");
    tp_close(endpoint);
    assert_contains(run(1, "transportctl status %d", getpid())->err, "has no endpoint open");
}

static void wait_for_anyone(struct child *parent, void *unused)
{
    (void)unused;
    tp_endpoint *endpoint = open_endpoint(NULL);
    assert_status(tp_recv(endpoint, NULL, buffer, 8, UINT64_MAX, 0xff, 0, NULL), TP_PENDING);
    signal_step(parent);
    tp_wait(endpoint, &(tp_completion){0}, 1, -1);
}

static void rank_in_pid_namespace(void **state)
{
    (void)state;
    run(0, "mkdir /dev/shm");
    struct child *child = child_start(node_create(1), wait_for_anyone, NULL);
    await_step(child);
    assert_contains(run(0, "transportctl status %d", child->pid)->out,
                    "receive from any peer, tag 0xffffffffffffff00 ignoring 0xff, 8 B");
}

static void churn(struct child *parent, void *unused)
{
    (void)unused;
    struct pair pair = link_over_shm(0);
    signal_step(parent);
    while (!has_told(parent)) {
        for (uint64_t tag = 0; tag < 200; tag++)
            assert_true(tp_send(pair.them, buffer, tag, tag, 0, TP_SILENT, NULL) >= 0);
        for (uint64_t tag = 200; tag-- > 0;)
            assert_status(tp_recv(pair.theirs, pair.us, buffer + KIB, KIB, tag, 0, 0, NULL), TP_PENDING);
        for (int i = 0; i < 200; i++)
            await_at(pair.theirs, pair.ours);
    }
    close_pair(&pair);
}

static void busy_rank_is_not_disturbed(void **state)
{
    (void)state;
    struct child *child = child_start(NULL, churn, NULL);
    await_step(child);
    for (int i = 0; i < 10; i++) {
        const json_t *process =
            first_of(run(0, "transportctl status --json %d", child->pid)->json, "processes");
        assert_int_equal(json_array_size(json_object_get(process, "endpoints")), 2);
        assert_int_equal(json_array_size(json_object_get(process, "peers")), 2);
    }
    signal_step(child);
    child_join(child);
}

static void pretend_connections_are_larger(struct child *parent, void *unused)
{
    (void)unused;
    tp_endpoint *endpoint = open_endpoint(NULL);
    struct directory *directory =
        TP_CONTAINER_OF(endpoint->in_directory.le_prev, struct directory, endpoints);
    for (size_t i = 0; i < COUNT_OF(directory->layout); i++) {
        if (directory->layout[i] == sizeof(struct connection))
            directory->layout[i] += 8;
    }
    signal_step(parent);
    await_step(parent);
    assert_status(tp_close(endpoint), TP_OK);
}

static void build_with_other_connections_is_refused(void **state)
{
    (void)state;
    struct child *child = child_start(NULL, pretend_connections_are_larger, NULL);
    await_step(child);
    assert_contains(run(1, "transportctl status %d", child->pid)->err, "runs another build of libtransport");
    signal_step(child);
    child_join(child);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        host_test(rank_with_thread),           host_test(rank_without_thread),
        host_test(refusals_name_their_cause),  host_test(rank_in_pid_namespace),
        host_test(busy_rank_is_not_disturbed), host_test(build_with_other_connections_is_refused)};
    return run_tests_matching(tests, argc, argv);
}
