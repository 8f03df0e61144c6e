/* Which entries and modules a job opens, and what its user reads. Mocks stand in for the fabrics. */
#include <stdio.h>
#include <string.h>

#include "tests/support/bare_host.h"
#include "tests/support/endpoint.h"

#define MOCKED "TRANSPORT_MODULE_PATH=$MOCKS "
#define INFO " transportctl info --json"
#define CM(name, device) name " u1.2 nonthreadsafe default libdaplcma.so.1 dapl.1.2 \"" device "\" \"\"\n"

static const char *used(const char *variables)
{
    static char names[512];
    const json_t *entries = json_object_get(run(0, MOCKED "%s" INFO, variables)->json, "entries");
    char *end = names;
    for (size_t i = 0; strcmp(text_of(json_array_get(entries, i), "state"), "usable") == 0; i++)
        end += sprintf(end, "%s%s", i ? " " : "", text_of(json_array_get(entries, i), "name"));
    return names;
}

static const char *message_of(const char *entry)
{
    return text_of(reported("entries", "name", entry), "message");
}

static void old_entries_supply_devices_but_not_order(void **state)
{
    (void)state;
    assert_string_equal(used(""), "shm sockets");
    add_rdma_device("mlx5_0", "4: ACTIVE");
    assert_string_equal(used("MOCK_DEVICE=found"), "shm psm verbs-ucm verbs-cm sockets");
    write_file(
        "/etc/dat.conf",
        CM("cm", "ib0 0") UCM("remote", "far0 1") UCM("gone", "absent0 1") UCM("near", "dev0 1") UCM("twin",
                                                                                                     "dev0 1")
            UCM("second",
                "dev0 2") "spare u2.0 nonthreadsafe nondefault libdaploucm.so.2 dapl.2.0 \"dev1 1\" \"\"\n"
                          "kernel k2.0 nonthreadsafe default libdaploucm.so.2 dapl.2.0 \"dev2 1\" \"\"\n"
                          "ours 1.0 libtransport-mock.so device=x\n");
    write_file("/etc/tmi.conf", "psm2 1.3 libtmip_psm2.so \" \"\n");
    assert_string_equal(used("MOCK_DEVICE=found"), "shm ours psm2 near second remote cm sockets");
    assert_string_equal(message_of("twin"), "served by the entry near");
    assert_contains(message_of("spare"), "nondefault");
    assert_contains(message_of("kernel"), "kernel");
    assert_contains(message_of("cm"), "ib0 port -1");

    assert_string_equal(used("TRANSPORT_PROVIDERS=sockets:spare,remote,near,shm,shm"),
                        "sockets spare remote near shm");
    assert_contains(message_of("ours"), "TRANSPORT_PROVIDERS leaves it out");
    assert_string_equal(used("TRANSPORT_PROVIDERS='verbs-cm, verbs-ucm'"), "cm near second remote");
    assert_string_equal(used("TRANSPORT_PROVIDERS=twin,gone"), "twin");
}

static void verbs_serves_a_psm_entry_on_true_scale(void **state)
{
    (void)state;
    write_file("/etc/tmi.conf", "psm 1.1 libtmip_psm.so \" \"\n");
    add_rdma_device("qib0", "4: ACTIVE");
    assert_string_equal(used("TRANSPORT_PROVIDERS=psm"), "psm");
    assert_string_equal(text_of(reported("entries", "name", "psm"), "provider"), "verbs-ucm");
    assert_contains(message_of("psm"), "qib0");
    write_file("/dev/hfi1_0", "");
    used("MOCK_DEVICE=found TRANSPORT_PROVIDERS=psm");
    assert_string_equal(text_of(reported("entries", "name", "psm"), "provider"), "psm");
}

static void sockets_keep_a_place_among_many_devices(void **state)
{
    (void)state;
    shell("seq -f 'e%%g' 30 | sed 's/.*/& 1.0 libtransport-mock.so device=&/' > /etc/dat.conf");
    assert_contains(used(""), " e14 sockets");
    assert_contains(message_of("e15"), "at most 16");
}

static void both_of_red_hats_dat_confs_are_read_and_cited(void **state)
{
    (void)state;
    add_rdma_device("mlx4_0", "4: ACTIVE");
    write_file("/etc/ofed/dat.conf", UCM("ofa-v2-mlx4_0-1", "dev0 1"));
    write_file("/etc/ofed/compat-dapl/dat.conf",
               "# DAT 1.2\n" CM("OpenIB-cma", "ib0 0") CM("OpenIB-old", "absent 0"));
    assert_string_equal(used("TRANSPORT_PROVIDERS=OpenIB-cma,ofa-v2-mlx4_0-1"), "OpenIB-cma ofa-v2-mlx4_0-1");
    const char *out = run(0, MOCKED "transportctl info")->out;
    assert_contains(out, "(/etc/ofed/dat.conf:1)");
    assert_contains(out, "(/etc/ofed/compat-dapl/dat.conf:2)");
    assert_contains(run(1, MOCKED "TRANSPORT_PROVIDERS=OpenIB-old transportctl ping --listen")->err,
                    "OpenIB-old (/etc/ofed/compat-dapl/dat.conf:3): there is no device absent");
    const char *err = run(1, "TRANSPORT_PROVIDERS=OpenIB-cam transportctl ping --listen")->err;
    assert_contains(err, "Did you mean OpenIB-cma (/etc/ofed/compat-dapl/dat.conf:2)?");
    assert_contains(err, "/etc/ofed/dat.conf, /etc/ofed/compat-dapl/dat.conf");
}

static void a_mistyped_name_gets_its_near_miss(void **state)
{
    (void)state;
    const char *err = run(0, "DAT_OVERIDE=x TRANSPORT_PROVIDER=shm " JOB)->err;
    assert_contains(err, "DAT_OVERIDE is not a setting, and has no effect: did you mean DAT_OVERRIDE?");
    assert_contains(err, "did you mean TRANSPORT_PROVIDERS?");
    assert_int_equal(count_occurrences(err, "\n"), 1);
    assert_contains(run(0, "TRANSPORT_LOG_LEVEL=info " JOB)->err, "did you mean TRANSPORT_LOG?");
    assert_string_equal(run(0, "TF_CONFIG=1 TRANSPORT_COMPANY=acme TRANSPORT_VERBS_X=1 " JOB)->err, "");

    err = run(1, "TRANSPORT_PROVIDERS=shm,sokcets transportctl ping --listen")->err;
    assert_contains(err, "\"sokcets\", which is no provider or entry. Did you mean sockets?");
    assert_contains(err, "shm, scif, psm, verbs-ucm, verbs-cm, sockets");

    tp_endpoint *endpoint;
    tp_options options = {.size = sizeof options, .settings = SETTINGS("TRANSPORT_TIMEOTU=1")};
    assert_status(tp_open(&options, &endpoint), TP_ERR_CONFIG);
    assert_contains(tp_last_error(), "did you mean TRANSPORT_TIMEOUT?");
}

static void stale_entries_are_silent_and_load_nothing(void **state)
{
    (void)state;
    write_stale_dat_conf(62);
    assert_string_equal(run(0, JOB " && cat server.err >&2")->err, "");
    assert_lacks(run(0, MOCKED "LD_DEBUG=files " JOB)->err, "verbs");

    add_rdma_device("mlx5_0", "4: ACTIVE");
    assert_string_equal(run(0, MOCKED JOB)->err, "");
    const char *err = run(0, MOCKED "TRANSPORT_LOG=debug TRANSPORT_PROVIDERS=shm,verbs-ucm " JOB)->err;
    assert_int_equal(count_occurrences(err, "mock is asked to open"), 8 + 1);
}

static void a_present_fabric_that_fails_gives_one_line(void **state)
{
    (void)state;
    add_rdma_device("mlx5_0", "4: ACTIVE");
    write_stale_dat_conf(32);
    shell("printf '" UCM("real", "broken0 1") UCM("twin", "broken0 1") "' >> /etc/dat.conf");
    const struct outcome *job = run(0, MOCKED "TRANSPORT_PROVIDERS=verbs-ucm,sockets " JOB);
    assert_contains(job->out, "via sockets");
    assert_contains(job->err, "real (/etc/dat.conf:33): the firmware of broken0 does not answer");
    assert_contains(job->err, "sockets");
    assert_int_equal(count_occurrences(job->err, "\n"), 1);
    assert_lacks(job->err, "stale");
    assert_lacks(job->err, "twin");
    /* Nothing slower took over. */
    assert_string_equal(run(0, MOCKED JOB)->err, "");
}

static void the_status_tells_an_absent_device_from_a_failed_one(void **state)
{
    (void)state;
    write_file("/etc/dat.conf", UCM("gone", "absent0 1") UCM("bad", "broken0 1"));
    setenv("TRANSPORT_MODULE_PATH", MOCKS_DIR, 1);
    tp_endpoint *endpoint;
    tp_options options = {.size = sizeof options, .settings = SETTINGS("TRANSPORT_PROVIDERS=gone")};
    assert_status(tp_open(&options, &endpoint), TP_ERR_ABSENT);
    options.settings = SETTINGS("TRANSPORT_PROVIDERS=gone,bad");
    assert_status(tp_open(&options, &endpoint), TP_ERR_SYSTEM);
    assert_contains(tp_last_error(), "does not answer; gone (/etc/dat.conf:1): there is no device absent0");
}

static void a_job_warns_once_of_a_malformed_line(void **state)
{
    (void)state;
    write_file("site",
               "broken\nmine 1.0 libtransport-sockets.so \"\"\nalso broken\nTRANSPORT_PROVIDERS=mine\n");
    capture_begin();
    for (int i = 0; i < 2; i++)
        tp_close(open_endpoint(SETTINGS("TRANSPORT_CONF=site")));
    const char *log = capture_end();
    assert_contains(log, "site:1: too few fields");
    assert_contains(log, "site:3: field 2");
    assert_int_equal(count_occurrences(log, "\n"), 1);
    assert_contains(run(0, "TRANSPORT_CONF=site " JOB)->out, "via sockets (entry mine)");
}

static void a_compatible_module_loads(void **state)
{
    (void)state;
    assert_string_equal(
        used("MOCK_DEVICE=x TRANSPORT_PROVIDERS=older_minor,$MOCKS/libtransport-newer_minor.so"),
        "older_minor newer_minor");
    shell("mkdir -p 'a b/lib' && cp $MOCKS/libtransport-mock.so 'a b/lib'");
    write_file("a b/site", "beside 1.0 lib/libtransport-mock.so device=x\n");
    assert_string_equal(used("TRANSPORT_CONF='a b/site'"), "shm beside sockets");
    assert_string_equal(used("MOCK_DEVICE=x TRANSPORT_PROVIDERS='a b/lib/libtransport-mock.so'"), "mock");
}

static void a_wrong_module_is_refused_by_name(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"older_major", "ABI version 0.1, too old for this library's 1."},
        {"newer_major", "ABI version 2.1, too new for this library's 1."},
        {"no_size", "set it to sizeof(tp_provider)"},
        {"no_reserve", "lacks the required operation reserve()"},
        {"half_bulk", "lacks the required operation expose()"},
        {"other_name", "has the name \"stranger\" in its table"},
        {"bad_default", "declares a bad default: TRANSPORT_MOCK_DEPTH"},
        {"no_symbol", "does not export tp_provider_entry"},
        {"needs_library", "function_of_an_absent_library"},
        {"missing", "does not exist"},
        {"text", "is not a shared library"},
        {"pipe", "is not a shared library"},
        {"cut", "is truncated"},
    };
    shell("cp $MOCKS/* . && echo text > libtransport-text.so && mkfifo libtransport-pipe.so && "
          "head -c 5000 libtransport-mock.so > libtransport-cut.so");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *err =
            run(1, "TRANSPORT_PROVIDERS=./libtransport-%s.so transportctl ping --listen", cases[i][0])->err;
        assert_contains(err, cases[i][1]);
    }
    assert_contains(run(1, MOCKED "MOCK_DEVICE=tiny TRANSPORT_PROVIDERS=mock" INFO)->err,
                    "frame_size to 1023");
    assert_contains(run(1, MOCKED "MOCK_DEVICE=unflushed TRANSPORT_PROVIDERS=mock" INFO)->err,
                    "lacks flush()");

    write_file("/etc/dat.conf",
               "new 1.0 libtransport-newer_major.so \"\"\nlost 1.0 libtransport-lost.so \"\"\n");
    const char *err = run(0, MOCKED JOB)->err;
    assert_contains(err, "going on without new (/etc/dat.conf:1): the module ");
    assert_contains(err, "lost (/etc/dat.conf:2): the module libtransport-lost.so is not installed");
    assert_int_equal(count_occurrences(err, "\n"), 1);
}

static void a_foreign_library_is_never_loaded(void **state)
{
    (void)state;
    shell("cp $MOCKS/libtransport-mock.so /etc/vendor.so");
    write_file("/etc/dat.conf", "acme u2.0 threadsafe default /etc/vendor.so ACME.1.0 \" \" \"\"\n");
    assert_string_equal(run(0, JOB)->err, "");
    const char *err = run(1, "LD_DEBUG=files TRANSPORT_PROVIDERS=acme transportctl ping --listen")->err;
    assert_contains(err, "acme (/etc/dat.conf:1): its library is foreign");
    assert_lacks(err, "file=/etc/vendor.so");
    assert_contains(run(1, "TRANSPORT_PROVIDERS=/etc/vendor.so" INFO)->err, "named libtransport-NAME.so");
}

static void a_module_that_is_not_installed_matters_only_where_its_hardware_is(void **state)
{
    (void)state;
    shell("mkdir -p moved/bin moved/lib/transport && cp " BUILD_DIR
          "/bin/transportctl moved/bin && cp -P " LIBRARY_DIR "/libtransport.so* moved/lib && cp " LIBRARY_DIR
          "/transport/libtransport-sockets.so moved/lib/transport");
    write_file("moved/etc/transport.conf", "TRANSPORT_PROVIDERS=verbs-cm,sockets\n");
    const char *moved = "PATH=$PWD/moved/bin:$PATH LD_LIBRARY_PATH=moved/lib";
    const struct outcome *job = run(0, "%s " JOB, moved);
    assert_contains(job->out, "via sockets");
    assert_string_equal(job->err, "");
    assert_contains(run(1, "%s TRANSPORT_PROVIDERS=verbs-cm" INFO, moved)->err,
                    "libtransport-verbs-cm.so is not installed");
    add_rdma_device("mlx5_0", "4: ACTIVE");
    assert_contains(run(0, "%s " JOB, moved)->err, "libtransport-verbs-cm.so is not installed");
}

static void a_providers_settings_are_shown_and_checked(void **state)
{
    (void)state;
    write_file("/etc/dat.conf", "ours 1.0 libtransport-mock.so device=x\nTRANSPORT_MOCK_DEPTH=2K\n");
    used("");
    const json_t *setting = reported("settings", "name", "TRANSPORT_MOCK_DEPTH");
    assert_string_equal(text_of(setting, "default"), "4K");
    assert_string_equal(text_of(setting, "help"), "A depth.");
    assert_string_equal(text_of(setting, "origin"), "file");
    assert_contains(message_of("ours"), "depth 2048");
    assert_contains(run(1, MOCKED "TRANSPORT_MOCK_DEPTH=2M transportctl ping --listen")->err,
                    "TRANSPORT_MOCK_DEPTH must be a whole number from 1 to 1048576");
    assert_contains(run(0, MOCKED "TRANSPORT_MOCK_DEPHT=1 " JOB)->err, "did you mean TRANSPORT_MOCK_DEPTH?");

    shell("echo TRANSPORT_MOCK_DEPTH=deep >> /etc/dat.conf");
    assert_contains(run(0, MOCKED JOB)->err, "/etc/dat.conf:3: TRANSPORT_MOCK_DEPTH must be");
    run(1, MOCKED INFO);
    assert_contains(message_of("ours"), "depth 2048");
}

static void a_mistyped_setting_never_switches_a_provider_off(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"TRANSPORT_SOCKETS_SEND=zerocopy", "must be auto, copy or zero-copy, not \"zerocopy\""},
        {"TRANSPORT_SHM_STORES=or", "must be auto, plain, string or streaming, not \"or\""},
        {"TRANSPORT_MOCK_KEY=0x100", "must be auto or a whole number from 0 to 255"},
        {"TRANSPORT_MOCK_KEY=on", "must be auto or a whole number from 0 to 255"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_file("/etc/dat.conf", "ours 1.0 libtransport-mock.so device=x\n");
        assert_contains(run(1, MOCKED "%s " JOB, cases[i][0])->err, cases[i][1]);
        shell("echo %s >> /etc/dat.conf", cases[i][0]);
        const char *err = run(0, MOCKED JOB)->err;
        assert_contains(err, "/etc/dat.conf:2: TRANSPORT_");
        assert_contains(err, cases[i][1]);
    }
    write_file("/etc/dat.conf", "ours 1.0 libtransport-mock.so device=x\nTRANSPORT_SHM_STORES = Plain\n"
                                "TRANSPORT_MOCK_KEY = 0x1f\n");
    assert_string_equal(run(0, MOCKED JOB)->err, "");
    used("");
    assert_contains(message_of("ours"), "key 31");
}

static void an_entry_with_other_arguments_is_tried_after_one_that_fails(void **state)
{
    (void)state;
    write_file("/etc/dat.conf", "first 1.0 libtransport-mock.so \"device=x server=down\"\n"
                                "second 1.0 libtransport-mock.so \"device=x server=up\"\n");
    used("");
    assert_contains(message_of("first"), "the server is down");
    assert_contains(message_of("second"), "depth 4096");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(old_entries_supply_devices_but_not_order),
        host_test(verbs_serves_a_psm_entry_on_true_scale),
        host_test(sockets_keep_a_place_among_many_devices),
        host_test(both_of_red_hats_dat_confs_are_read_and_cited),
        host_test(a_mistyped_name_gets_its_near_miss),
        host_test(stale_entries_are_silent_and_load_nothing),
        host_test(a_present_fabric_that_fails_gives_one_line),
        host_test(the_status_tells_an_absent_device_from_a_failed_one),
        host_test(a_job_warns_once_of_a_malformed_line),
        host_test(a_compatible_module_loads),
        host_test(a_wrong_module_is_refused_by_name),
        host_test(a_foreign_library_is_never_loaded),
        host_test(a_module_that_is_not_installed_matters_only_where_its_hardware_is),
        host_test(a_providers_settings_are_shown_and_checked),
        host_test(a_mistyped_setting_never_switches_a_provider_off),
        host_test(an_entry_with_other_arguments_is_tried_after_one_that_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
