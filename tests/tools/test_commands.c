/* transportctl info, check and ping, as their user sees them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/bare_host.h"
#include "tests/support/endpoint.h"

static void usage_is_explained(void **state)
{
    (void)state;
    static const char *const commands[] = {"", "info", "check", "ping", "doctor"};
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        assert_contains(run(0, "transportctl %s --help", commands[i])->out, "Usage: transportctl");
        char *help = strdup(run(0, "transportctl %s --help", commands[i])->out);
        assert_string_equal(run(0, "transportctl help %s", commands[i])->out, help);
        free(help);
        assert_contains(run(2, "transportctl %s --nonsense", commands[i])->err, "--nonsense");
    }
    static const char *const wrong[] = {"",
                                        "inof",
                                        "info extra",
                                        "doctor extra",
                                        "check",
                                        "check --all x",
                                        "ping",
                                        "ping --listen x",
                                        "ping a b",
                                        "ping --seconds",
                                        "ping --seconds -1 x",
                                        "ping --seconds nan x"};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++)
        assert_string_equal(run(2, "transportctl %s", wrong[i])->out, "");
    assert_contains(run(0, "transportctl --version")->out, tp_version());
    assert_contains(run(1, "transportctl info > /dev/full")->err, "could not be written");
}

static void check_reports_entries_and_problems(void **state)
{
    (void)state;
    write_file("good", "# a comment\n" UCM("ib", "mlx5_0 2") "mx 1.0 libtmip_mx.so \" \"\n");
    write_file("bad", "\nib u2.0\n");
    run(0, "transportctl check --json good");
    const json_t *entry = reported("entries", "name", "ib");
    assert_string_equal(text_of(entry, "provider"), "verbs-ucm");
    assert_string_equal(text_of(entry, "device"), "mlx5_0");
    assert_string_equal(text_of(entry, "file"), "good");
    assert_int_equal(json_integer_value(json_object_get(entry, "port")), 2);
    assert_int_equal(json_integer_value(json_object_get(entry, "line")), 2);
    assert_true(json_is_null(json_object_get(reported("entries", "name", "mx"), "provider")));

    run(1, "transportctl check bad gone good --json");
    assert_int_equal(json_integer_value(json_object_get(reported("problems", "file", "bad"), "line")), 2);
    assert_contains(text_of(reported("problems", "file", "gone"), "message"), "No such file");
    reported("entries", "name", "mx");
    const char *out = run(1, "transportctl check bad good")->out;
    assert_contains(out, "bad:2: too few fields");
    assert_contains(out, "good:2: ib  verbs-ucm  mlx5_0 port 2");
    run(0, "transportctl check " SOURCE_DIR "/conf/transport.conf");
    run(0,
        "sed -n 's/^# \\(fast\\|mine\\|TRANSPORT_\\)/\\1/p' " SOURCE_DIR "/conf/transport.conf > examples");
    assert_contains(run(0, "transportctl check examples")->out, "entries: 2, settings: 3, problems: 0");
}

static void check_knows_the_settings_of_installed_providers(void **state)
{
    (void)state;
    write_file("site", "TRANSPORT_MOCK_DEPTH=1\nTRANSPORT_MOCK_DEPTH=0\nTRANSPORT_MOCK_DETPH=1\n");
    const char *out = run(1, "TRANSPORT_MODULE_PATH=$MOCKS transportctl check site")->out;
    assert_contains(out, "site:2: TRANSPORT_MOCK_DEPTH must be");
    assert_contains(out, "site:3: TRANSPORT_MOCK_DETPH is not a setting");
    assert_contains(out, "problems: 2");
}

static void text_from_a_file_stays_text(void **state)
{
    (void)state;
    write_file("caf\xe9", "caf\xe9 1.0 x\n\"\\\"%s%n\x1b[2J\" 1.0 x\ncaf\xc3\xa9 1.0 x\nbad \xff\x1b[2J\n");
    run(1, "transportctl check --json caf*");
    assert_string_equal(text_of(reported("entries", "name", "caf?"), "file"), "caf?");
    reported("entries", "name", "\"%s%n\x1b[2J");
    reported("entries", "name", "caf\xc3\xa9");
    assert_non_null(run(1, "TRANSPORT_CONF=$(echo caf*) transportctl info --json")->json);
    assert_lacks(run(1, "transportctl check caf*")->out, "\x1b");
    assert_lacks(run(1, "TRANSPORT_CONF=$(echo caf*) transportctl info")->out, "\x1b");
}

/* U+009B, which a terminal takes for ESC [. */
#define CSI "\xc2\x9b"

static void check_prints_no_c1_control(void **state)
{
    (void)state;
    write_file("site",
               "entry" CSI "2J 1.0 x\nTRANSPORT_REPORT=value" CSI "2J\nTRANSPORT_LOG=wrong" CSI "2J\n");
    const char *out = run(1, "transportctl check site 2>&1")->out;
    assert_lacks(out, CSI);
    assert_contains(out, "entry??2J");
    assert_contains(out, "value??2J");
    assert_contains(out, "wrong??2J");
    assert_lacks(run(1, "transportctl check --json site 2>&1")->out, CSI);
    reported("entries", "name", "entry" CSI "2J");
}

static void info_folds_stale_entries(void **state)
{
    (void)state;
    write_stale_dat_conf(62);
    const char *out = run(0, "transportctl info")->out;
    assert_contains(out, "1.  shm");
    assert_contains(out, "2.  sockets");
    assert_contains(out, "62 entries of /etc/dat.conf (stale0, stale1, ...");
    assert_int_equal(count_occurrences(out, "stale"), 2);
    assert_int_equal(count_occurrences(run(0, "transportctl info --all")->out, "stale"), 62);
}

static void info_gives_each_settings_origin(void **state)
{
    (void)state;
    write_file("site", "\nTRANSPORT_TIMEOUT=7\nTRANSPORT_LOG=debug\n");
    const json_t *report = run(0, "TRANSPORT_CONF=site TRANSPORT_LOG=error transportctl info --json")->json;
    assert_string_equal(text_of(reported("settings", "name", "TRANSPORT_LOG"), "origin"), "environment");
    assert_string_equal(text_of(reported("settings", "name", "TRANSPORT_EAGER_LIMIT"), "origin"), "default");
    const json_t *timeout = reported("settings", "name", "TRANSPORT_TIMEOUT");
    assert_string_equal(text_of(timeout, "value"), "7");
    assert_string_equal(text_of(timeout, "default"), "30");
    const json_t *settings = json_object_get(report, "settings");
    for (size_t i = 0; i < json_array_size(settings); i++)
        assert_true(json_string_length(json_object_get(json_array_get(settings, i), "help")) > 0);
    assert_contains(run(0, "TRANSPORT_CONF=site transportctl info")->out, "file site:2\n");
    assert_contains(text_of(run(1, "TRANSPORT_TIMEOUT=x transportctl info --json")->json, "error"),
                    "TRANSPORT_TIMEOUT must be");
}

static void ping_reports_its_route_and_speed(void **state)
{
    (void)state;
    static const char *const providers[] = {"shm", "sockets"};
    for (size_t i = 0; i < 2; i++) {
        const struct outcome *ping =
            run(0,
                "export TRANSPORT_PROVIDERS=%s; (transportctl ping --listen; echo server: $? >&2) | "
                "transportctl ping --json --seconds 0.1 -",
                providers[i]);
        assert_string_equal(text_of(ping->json, "provider"), providers[i]);
        assert_true(json_real_value(json_object_get(ping->json, "latency_us")) > 0);
        assert_true(json_real_value(json_object_get(ping->json, "bandwidth_gbs")) > 0);
        assert_contains(ping->err, "server: 0\n");
    }
    const char *out = run(0, "TRANSPORT_PROVIDERS=sockets transportctl ping --listen | "
                             "{ read -r card; transportctl ping --seconds 0 $card; }")
                          ->out;
    assert_contains(out, "via sockets");
    assert_contains(out, "passed over  shm");
}

static void ping_explains_a_bad_card_or_a_dead_peer(void **state)
{
    (void)state;
    assert_contains(run(1, "transportctl ping nonsense")->err, "card");
    assert_contains(run(1, "transportctl ping -")->err, "no card on standard input");
    char card[TP_CARD_TEXT_SIZE];
    tp_endpoint *endpoint = open_endpoint(NULL);
    tp_card_format(tp_endpoint_card(endpoint), card);
    tp_close(endpoint);
    assert_contains(text_of(run(1, "transportctl ping --json %s", card)->json, "error"), "sockets");
}

/* A server that flips one bit in the first long message that it returns. */
static void serve_badly(struct child *parent, void *unused)
{
    (void)unused;
    static char bytes[1 << 21];
    tp_endpoint *endpoint = open_endpoint(NULL);
    tell_card(parent, endpoint);
    for (tp_completion got = {0}; got.length < 4096;) {
        got = finish(endpoint, tp_recv(endpoint, NULL, bytes, sizeof bytes, 0, UINT64_MAX, 0, NULL));
        bytes[4095] ^= 1;
        finish(endpoint, tp_send(got.peer, bytes, got.length, got.tag, got.data, TP_DATA, NULL));
    }
    tp_close(endpoint);
}

static void ping_notices_corruption(void **state)
{
    (void)state;
    struct child *server = child_start(NULL, serve_badly, NULL);
    tp_card card;
    char text[TP_CARD_TEXT_SIZE];
    hear(server, &card, sizeof card);
    tp_card_format(&card, text);
    assert_contains(run(1, "transportctl ping %s", text)->err, "a message of 4096 bytes came back corrupt");
    child_join(server);
}

static void the_listener_fails_if_its_client_goes_away(void **state)
{
    (void)state;
    FILE *listener = popen("transportctl ping --listen 2>&1; echo exit $?", "re");
    char text[2048] = "";
    tp_card card;
    assert_status(tp_card_parse(fgets(text, sizeof text, listener), &card), TP_OK);
    tp_endpoint *endpoint = open_endpoint(NULL);
    finish(endpoint, tp_peer_connect(add_peer(endpoint, &card), NULL));
    tp_close(endpoint);
    text[fread(text, 1, sizeof text - 1, listener)] = '\0';
    pclose(listener);
    assert_contains(text, "closed");
    assert_contains(text, "exit 1");
}

static void the_listener_ends_if_no_client_comes(void **state)
{
    (void)state;
    const char *err = run(0, "(timeout 60 transportctl ping --listen; echo exit $? >&2) | head -n 1")->err;
    assert_contains(err, "the reader of the card has gone");
    assert_contains(err, "exit 1\n");
    err = run(1, "ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 LD_PRELOAD=" BUILD_DIR
                 "/test-modules/libno-wait.so transportctl ping --listen >card")
              ->err;
    assert_contains(err, "no client came in 10 minutes");
    run(0, "transportctl ping --listen | head -n 1 | transportctl ping --seconds 0 -");
}

static void mistakes_are_blamed_on_what_the_user_typed(void **state)
{
    (void)state;
    assert_contains(run(1, "transportctl ping node2")->err, "ping takes no host name");
    assert_contains(run(2, "transportctl help inof")->err, "no command \"inof\"");
    static const char *const subjects[][2] = {
        {"scif", "no SCIF device"}, {"sokets", "sockets"}, {"./x.so", "libtransport-NAME.so"}};
    for (size_t i = 0; i < sizeof subjects / sizeof *subjects; i++) {
        const char *err = run(1, "transportctl verify %s", subjects[i][0])->err;
        assert_contains(err, subjects[i][1]);
        assert_lacks(err, "TRANSPORT_PROVIDERS");
    }
}

static void check_names_shell_syntax_in_a_setting(void **state)
{
    (void)state;
    write_file("site", "TRANSPORT_MODULE_PATH=a TRANSPORT_LOG=info\nTRANSPORT_MODULE_PATH=$HOME/modules\n");
    const char *out = run(1, "transportctl check site")->out;
    assert_contains(out, "site:1: the value of TRANSPORT_MODULE_PATH holds another setting");
    assert_contains(out, "site:2: the value of TRANSPORT_MODULE_PATH has a $");
    run(0, "TRANSPORT_CONF=site " JOB);
}

static void the_tools_work_with_signals_ignored_and_blocked(void **state)
{
    (void)state;
    run(0, "env --ignore-signal --block-signal transportctl verify --small --rules killed shm");
    assert_lacks(run(0, "env --ignore-signal=CHLD transportctl doctor; true")->out, "No child");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(usage_is_explained),
        host_test(mistakes_are_blamed_on_what_the_user_typed),
        host_test(check_names_shell_syntax_in_a_setting),
        host_test(the_tools_work_with_signals_ignored_and_blocked),
        host_test(check_reports_entries_and_problems),
        host_test(check_knows_the_settings_of_installed_providers),
        host_test(text_from_a_file_stays_text),
        host_test(check_prints_no_c1_control),
        host_test(info_folds_stale_entries),
        host_test(info_gives_each_settings_origin),
        host_test(ping_reports_its_route_and_speed),
        host_test(ping_explains_a_bad_card_or_a_dead_peer),
        host_test(ping_notices_corruption),
        host_test(the_listener_fails_if_its_client_goes_away),
        host_test(the_listener_ends_if_no_client_comes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
