/* TRANSPORT_REPORT and transportctl report. */
#include <sched.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/support/bare_host.h"
#include "tests/support/faults.h"
#include "tests/support/pair.h"

#define IN_FOLDER "TRANSPORT_REPORT=reports"

static void holds(const char *filter)
{
    run(0, "transportctl report --json reports | jq -e '%s' || { transportctl report reports >&2; false; }",
        filter);
}

static void set_rank(int rank, int size)
{
    char text[16];
    snprintf(text, sizeof text, "%d", rank);
    setenv("PMI_RANK", text, 1);
    snprintf(text, sizeof text, "%d", size);
    setenv("PMI_SIZE", text, 1);
}

static int forget_launcher(void **state)
{
    unsetenv("PMI_RANK");
    unsetenv("PMI_SIZE");
    unsetenv("PMIX_NAMESPACE");
    return host_teardown(state);
}

#define report_test(function) cmocka_unit_test_setup_teardown(function, host_setup, forget_launcher)

/* ---- What the library writes ---- */

static void counts_every_size_and_outlives_peers(void **state)
{
    (void)state;
    static char memory[4 * MIB], received[4 * MIB];
    static const size_t lengths[] = {0, 63, 64, 255, 256, 1023, 1024, sizeof memory - 1, sizeof memory};
    struct pair pair = link_pair(0, SETTINGS("TRANSPORT_REPORT=reports/made/for/it"));
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        assert_status(tp_recv(pair.theirs, NULL, received, sizeof received, 1, 0, 0, NULL), TP_PENDING);
        assert_true(tp_send(pair.them, memory, lengths[i], 1, 0, TP_SILENT, NULL) >= 0);
        await_at(pair.theirs, pair.ours);
    }
    tp_region *region;
    tp_region_spec spec = {.size = sizeof spec, .base = received, .length = KIB, .flags = TP_REMOTE_WRITE};
    assert_status(tp_register(pair.theirs, &spec, &region), TP_OK);
    assert_status(tp_put(pair.them, memory, 100, spec.key, 0, 0, 0, NULL), TP_PENDING);
    await_at(pair.ours, pair.theirs);
    for (double end = deadline(); tp_peer_remove(pair.them) == TP_RETRY; assert_before(end)) {
        tp_poll(pair.ours, NULL, 0);
        tp_poll(pair.theirs, NULL, 0);
    }
    close_pair(&pair);
    run(0, "mv reports/made/for/it/* reports");
    holds(".jobs[0] | .size == 1 and .ranks[0].closed and .incidents == [] and (.routes[0] | .provider == "
          "\"shm\" "
          "and [.sizes[] | [.at_least, .messages]] == [[0,2], [64,2], [256,2], [1024,1], [1048576,1], "
          "[4194304,1]] "
          "and .sent == .received and .sent.bytes == 8391292 and .one_sided == {operations: 1, bytes: 100})");
}

static long wakeups_of_report_thread(pid_t pid)
{
    return atol(
        run(0,
            "cd /proc/%d/task; grep -l tp-report */comm | sed s/comm/status/ | xargs grep ^voluntary | "
            "cut -f2",
            pid)
            ->out);
}

/* Its last messages follow a snapshot at once, and then it computes, with no progress thread. */
static void send_and_compute(struct child *parent, void *unused)
{
    (void)unused;
    set_rank(1, 3);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(IN_FOLDER, NO_THREAD));
    tp_peer *peer = swap_cards(parent, endpoint);
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 50; i++)
            send_pattern(endpoint, peer, 10, 1);
        await_step(parent);
    }
}

static void await_sent(int count)
{
    for (double end = deadline();
         atoi(run(0, "transportctl report --json reports 2>&- | jq .jobs[0].ranks[1].sent.messages")->out) !=
         count;
         assert_before(end))
        sleep_ms(100);
}

static void killed_rank_has_left_its_counters(void **state)
{
    (void)state;
    struct child *child = child_start(NULL, send_and_compute, NULL);
    set_rank(0, 3);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(IN_FOLDER));
    swap_cards(child, endpoint);
    await_sent(50);
    /* Once it is idle, the thread sleeps for good. */
    long before, after = wakeups_of_report_thread(child->pid);
    double end = deadline();
    do {
        assert_before(end);
        before = after;
        sleep_ms(600);
    } while ((after = wakeups_of_report_thread(child->pid)) != before);
    assert_true(after > 0);
    signal_step(child);
    await_sent(100);
    child_kill(child);
    for (end = deadline(); query_peer(tp_peer_next(endpoint, NULL)).status >= 0; assert_before(end))
        tp_poll(endpoint, NULL, 0);
    tp_close(endpoint);
    const char *out = run(0, "transportctl report reports")->out;
    assert_contains(out, "1 rank did not close (killed, aborted or still running): 1\n");
    assert_contains(out, "1 rank left no report: 2\n");
    holds(".jobs[0] | .matrix.bytes == [[0,0,0], [1000,0,0], [0,0,0]] and (.incidents[0] | .kind == "
          "\"failure\" and "
          "(.peer | contains(\"rank 1\")) and (.cause | contains(\"has died\")))");
}

static void receive_once(struct child *parent, void *unused)
{
    (void)unused;
    tp_endpoint *endpoint = open_endpoint(SETTINGS(ONLY_SOCKETS));
    receive_pattern(endpoint, swap_cards(parent, endpoint), 0, 1);
    serve_until_step(parent, endpoint);
}

static void failure_during_the_close_is_reported(void **state)
{
    (void)state;
    struct child *child = child_start(NULL, receive_once, NULL);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(IN_FOLDER, ONLY_SOCKETS, NO_THREAD));
    tp_peer *peer = swap_cards(child, endpoint);
    finish(endpoint, tp_send(peer, NULL, 0, 1, 0, TP_SYNC, NULL));
    child_kill(child);
    assert_status(tp_send(peer, NULL, 0, 1, 0, TP_INJECT, NULL), TP_OK); /* which the close must wait for */
    assert_true(query_peer(peer).status >= 0);
    assert_status(tp_close(endpoint), TP_OK);
    holds(".jobs[0] | .ranks[0].closed and "
          "any(.incidents[]; .kind == \"failure\" and (.cause | contains(\"has died\")))");
}

static void fallback_splits_traffic_and_has_its_cause(void **state)
{
    (void)state;
    tp_peer_info info =
        run_faulty_traffic((struct faults){FAULTY ",sockets", "shm", 1, 0, 0, 200, IN_FOLDER}, 1);
    assert_string_equal(info.provider, "sockets");
    holds(".jobs[0] | ([.routes[] | select(.sent.messages > 0) | .provider] | sort) == [\"faulty\", "
          "\"sockets\"] and "
          "([.routes[].sent.bytes] | add) == ([.routes[].received.bytes] | add) and "
          "any(.incidents[]; .kind == \"reconnect\" and .cause != \"\") and "
          "any(.incidents[]; .kind == \"fallback\" and (.cause | contains(\"the faulty link broke\")))");
}

static void talk_in_spite_of(struct child *parent, void *cause)
{
    (void)parent;
    capture_begin();
    if (strcmp(cause, "File too large") == 0) {
        int ends[2]; /* the capture's file would be limited too */
        assert_int_equal(pipe(ends), 0);
        dup2(ends[1], STDERR_FILENO);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){0});
        tp_close(open_endpoint(SETTINGS(IN_FOLDER, ONLY_SOCKETS)));
        char text[KIB] = "";
        assert_true(read(ends[0], text, sizeof text - 1) > 0);
        assert_contains(text, cause);
        return;
    }
    struct pair pair = link_pair(0, SETTINGS(IN_FOLDER));
    close_pair(&pair);
    const char *said = capture_end();
    assert_int_equal(count_occurrences(said, "cannot keep this process's report in reports"), 1);
    assert_contains(said, cause);
}

static void job_goes_on_without_its_folder(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"touch reports", "Not a directory"},
        {"rm reports; mkdir reports; mount -t tmpfs -o ro tmpfs reports", "Read-only"},
        {"mount -t tmpfs -o size=4k tmpfs reports; echo >reports/filler", "No space left"},
        {"mount -t tmpfs tmpfs reports", "File too large"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        run(0, "%s", cases[i][0]);
        child_join(child_start(NULL, talk_in_spite_of, (void *)cases[i][1]));
    }
    assert_contains(run(1, "transportctl report reports")->err, "it is empty");
}

static void idle_after_a_failed_write(struct child *parent, void *unused)
{
    (void)unused;
    capture_begin();
    tp_endpoint *endpoint = open_endpoint(SETTINGS(IN_FOLDER, NO_THREAD));
    for (double end = deadline(); !strstr(captured_so_far(), "No space left"); assert_before(end))
        sleep_ms(10);
    capture_end();
    signal_step(parent);
    await_step(parent);
    assert_status(tp_close(endpoint), TP_OK);
}

static void idle_rank_retries_a_failed_write(void **state)
{
    (void)state;
    run(0, "mkdir reports; mount -t tmpfs -o size=4k tmpfs reports; echo >reports/filler");
    struct child *child = child_start(NULL, idle_after_a_failed_write, NULL);
    await_step(child);
    run(0, "rm reports/filler");
    for (double end = deadline();
         !*run(0, "transportctl report reports 2>&- | grep 'did not close' || :")->out; assert_before(end))
        sleep_ms(100);
    signal_step(child);
    child_join(child);
}

#define HOSTILE "<script>\"&'\t\n\033[2J\xc2\x9b"

static void open_with_hostile_names(struct child *parent, void *unused)
{
    (void)parent, (void)unused;
    assert_int_equal(unshare(CLONE_NEWUTS), 0);
    assert_int_equal(sethostname(HOSTILE "/\xff", sizeof HOSTILE + 1), 0);
    setenv("PMIX_NAMESPACE", HOSTILE "\xc3\xa9", 1);
    set_rank(0, 1);
    struct pair pair = link_pair(0, SETTINGS(IN_FOLDER));
    close_pair(&pair);
}

static void text_stays_text(void **state)
{
    (void)state;
    child_join(child_start(NULL, open_with_hostile_names, NULL));
    holds(".jobs[0].name == \"<script>\\\"&\\u0027???[2J??\\u00e9\"");
    write_file("reports/" HOSTILE ".report", "foreign");
    const char *all =
        run(0, "transportctl report reports 2>&1; transportctl report --json --html page reports; "
               "echo PAGE; cat page")
            ->out;
    assert_lacks(all, "\033");
    assert_lacks(all, "\xc2\x9b");
    assert_lacks(all, "\xff");
    const char *page = strstr(all, "PAGE");
    assert_lacks(page, "<script");
    assert_int_equal(count_occurrences(page, "&#60;script&#62;&#34;&#38;&#39;"), 3);
}

/* ---- What the command reads. These files are made as the manual describes them. ---- */

static void add_snapshot(const char *name, int sequence, const char *text)
{
    unsigned char checksum[crypto_shorthash_BYTES], key[crypto_shorthash_KEYBYTES] = {0};
    char path[64], digits[2 * sizeof checksum + 1];
    crypto_shorthash(checksum, (const unsigned char *)text, strlen(text), key);
    snprintf(path, sizeof path, "reports/%s.report", name);
    FILE *file = fopen(path, "ae");
    assert_non_null(file);
    fprintf(file, "libtransport report 1\t%016d\t%016d\t%016zu\t%s\n%s", sequence, 1000 * sequence,
            strlen(text), sodium_bin2hex(digits, sizeof digits, checksum, sizeof checksum), text);
    fclose(file);
}

struct job {
    int number, size, neighbours;
    int started, bytes;
};

/* A rank sends `bytes` to each of the next ranks in a ring. */
static void add_rank(struct job job, int rank, int sequence)
{
    char text[4 * KIB], name[32];
    int length = sprintf(text, "endpoint\t%x%08x\t%x%08x\t%d\t%d\t%d\t1\t%d\tnode%d\t\n", job.number, rank,
                         job.number, rank, rank, job.size, job.started + rank, rank + 100, rank / 100);
    for (int step = 1; step <= job.neighbours; step++)
        length += sprintf(text + length, "peer\t%x%08x\t-1\tsockets\t1\t%d\t0\t0\t0\t0\t0\t0\n", job.number,
                          (rank + step) % job.size, job.bytes);
    sprintf(name, "job%d-%d", job.number, rank);
    add_snapshot(name, sequence, text);
}

static void add_job(struct job job)
{
    run(0, "mkdir -p reports");
    for (int rank = 0; rank < job.size; rank++)
        add_rank(job, rank, 1);
}

static void jobs_in_one_folder_stay_apart(void **state)
{
    (void)state;
    add_job((struct job){1, 4, 1, .bytes = 10});
    add_job((struct job){2, 4, 1, .started = 1, .bytes = 20}); /* at the same time */
    add_job((struct job){3, 4, 0, .started = 100});
    add_job((struct job){4, 2, 1, .started = 200, .bytes = 30});
    add_job((struct job){5, 4, 0, .started = 1000000});
    run(0, "cp reports/job1-0.report reports/copy.report; rm reports/job3-3.report");
    holds("[.jobs[] | [.size, (.ranks | length), .routes[0].sent.bytes]] == [[4,4,40], [4,4,80], [4,3,null], "
          "[2,2,60], [4,4,null]]");
}

static void runs_without_a_launcher_stay_apart(void **state)
{
    (void)state;
    static const int started[] = {0, 1000, 24 * 60 * 60 * 1000};
    run(0, "mkdir reports");
    for (int i = 0; i < 3; i++) {
        char text[KIB], name[32];
        sprintf(text, "endpoint\t%d\t%d\t-1\t-1\t%d\t1\t%d\tnode\t\n", i + 1, i + 1, started[i], i + 100);
        sprintf(name, "run%d", i);
        add_snapshot(name, 1, text);
    }
    holds("[.jobs[].ranks | length] == [2, 1]");
}

static void damaged_and_foreign_files_are_left_out(void **state)
{
    (void)state;
    assert_contains(run(1, "transportctl report reports")->err, "No such file");
    assert_contains(run(1, "mkdir reports; transportctl report reports")->err, "has no report");
    run(2, "transportctl report");
    run(2, "transportctl report reports --html");
    add_job((struct job){1, 4, 1, .bytes = 10});
    for (int rank = 0; rank < 2; rank++)
        add_rank((struct job){1, 4, 1, .bytes = 100}, rank, 2);
    assert_contains(run(1, "transportctl report --html /dev/full reports")->err, "No space left");
    run(0, "cd reports; truncate -s -3 job1-[12].report; sed -i s/sockets/sockeds/ job1-3.report; echo "
           ">notes.txt; "
           "mkfifo pipe.report; mkdir folder.report; ln -s gone link.report; ln -s /dev/zero zero.report; "
           "head -c 9999 /dev/urandom >noise.report; sed 's/report 1/report 2/' job1-0.report >newer.report");
    add_snapshot(
        "odd", 1,
        "peer\nsize\t\t-1\nincident\n\nnews\nendpoint\t9\t9\t2147483646\t-5\t-1\npeer\t9\t7\tx\t-1\t-1");
    assert_contains(run(1, "transportctl report --html page reports")->err, "another release's format");
    holds("(.problems | length) == 8 and (.jobs[0] | .routes[0].sent.bytes == 110 and .missing == [[2,3]])");
}

static void ten_thousand_ranks(void **state)
{
    (void)state;
    add_job((struct job){1, 10000, 6, .bytes = 1000});
    run(0, "transportctl report --json --html page reports");
    const json_t *job = reported("jobs", "name", "");
    assert_int_equal(json_array_size(json_object_get(job, "ranks")), 10000);
    const json_t *rows = json_object_get(json_object_get(job, "matrix"), "bytes");
    json_int_t total = 0;
    for (size_t cell = 0, side = json_array_size(rows); cell < side * side; cell++)
        total += json_integer_value(json_array_get(json_array_get(rows, cell / side), cell % side));
    assert_int_equal(total, 10000 * 6 * 1000);
    assert_contains(run(0, "test $(wc -c <page) -lt 100000 && cat page")->out, "<title>9954-9999 to 0-78: ");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {report_test(counts_every_size_and_outlives_peers),
                                       report_test(killed_rank_has_left_its_counters),
                                       report_test(failure_during_the_close_is_reported),
                                       report_test(fallback_splits_traffic_and_has_its_cause),
                                       report_test(job_goes_on_without_its_folder),
                                       report_test(idle_rank_retries_a_failed_write),
                                       report_test(text_stays_text),
                                       report_test(jobs_in_one_folder_stay_apart),
                                       report_test(runs_without_a_launcher_stay_apart),
                                       report_test(damaged_and_foreign_files_are_left_out),
                                       report_test(ten_thousand_ranks)};
    return run_tests_matching(tests, argc, argv);
}
