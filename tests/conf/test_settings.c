/* Which files are read, which value wins, and what a wrong value or name is told. */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "conf/conf.h"
#include "tests/support/bare_host.h"

static struct conf *load(const char *setting)
{
    static struct conf *conf;
    conf_free(conf);
    conf_load((const char *[]){setting, NULL}, NULL, NULL, &conf);
    return conf;
}

static void values_are_converted(void **state)
{
    (void)state;
    const struct conf_values *values = conf_values(load(NULL));
    assert_int_equal(values->log_level, TP_LOG_WARN);
    assert_int_equal(values->timeout_ms, 30000);
    assert_int_equal(values->unexpected_limit, 64 << 20);
    assert_int_equal(values->eager_limit, UINT64_MAX);
    assert_int_equal(values->last_port, 0);
    assert_int_equal(conf_values(load("TRANSPORT_TIMEOUT=0.25"))->timeout_ms, 250);
    assert_int_equal(conf_values(load("TRANSPORT_TIMEOUT= 2s\r"))->timeout_ms, 2000);
    assert_int_equal(conf_values(load("TRANSPORT_LOG=Debug"))->log_level, TP_LOG_DEBUG);
    assert_int_equal(conf_values(load("TRANSPORT_EAGER_LIMIT=0"))->eager_limit, 0);
    assert_int_equal(conf_values(load("TRANSPORT_EAGER_LIMIT=8k"))->eager_limit, 8192);
    assert_int_equal(conf_values(load("TRANSPORT_UNEXPECTED_LIMIT=5 GiB"))->unexpected_limit, 5ULL << 30);
    assert_int_equal(conf_values(load("TRANSPORT_EAGER_LIMIT=off"))->eager_limit, 0);
    assert_int_equal(conf_values(load("TRANSPORT_RAILS=1"))->rails, 1);
    values = conf_values(load("TRANSPORT_PORT_RANGE=40000 - 40999"));
    assert_int_equal(values->first_port, 40000);
    assert_int_equal(values->last_port, 40999);
    assert_int_equal(conf_values(load("TRANSPORT_PORT_RANGE=7"))->last_port, 7);
    static const char *const words[][2] = {
        {"0", "1"}, {"off", "ON"}, {"No", "yes"}, {"false", "True"}, {"disable", "enable"}};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        for (int on = 0; on < 2; on++) {
            char setting[32];
            snprintf(setting, sizeof setting, "TRANSPORT_PROGRESS=%s", words[i][on]);
            assert_int_equal(conf_values(load(setting))->progress_thread, on);
        }
    }
}

static void a_bad_value_is_refused_by_name(void **state)
{
    (void)state;
    static const char *const cases[][12] = {
        {"TRANSPORT_TIMEOUT", "0", "-1", "soon", "1m", "1e3", "99999999999"},
        {"TRANSPORT_PORT_RANGE", "0-9", "9-8", "1-65536", "1-", "1-2-3", "a"},
        {"TRANSPORT_UNEXPECTED_LIMIT", "-1", "1.5M", "4X", "99999999999999999999", "17179869184G"},
        {"TRANSPORT_EAGER_LIMIT", "large", "on", "0x", "0x-1", "0x10000000000000000"},
        {"TRANSPORT_RENDEZVOUS", "or", "pull", "fetch,push"},
        {"TRANSPORT_RAILS", "0", "17", "on", "off", "yes"},
        {"TRANSPORT_LOG", "loud"},
        {"TRANSPORT_INTERFACES", "10.0.0.0/33", "10.0.0/8", "10.0.0.256", "eth0/8", "^", "^^docker0",
         "!docker0", "^10.0.0/8", "^$IFACE", ","},
        {"TRANSPORT_ADVERTISE", "node1", "192.0.2.7:4000", "192.0.2.0/24", "0.0.0.0", "^192.0.2.7", ","},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        for (const char *const *value = &cases[i][1]; *value; value++) {
            char setting[128];
            snprintf(setting, sizeof setting, "%s=%s", cases[i][0], *value);
            assert_null(load(setting));
            assert_contains(error_last(), cases[i][0]);
            assert_contains(error_last(), *value);
        }
    }
    assert_null(load("TRANSPORT_LOG"));
    assert_contains(error_last(), "NAME=value");
}

static bool allowed(const char *setting, const char *name, const char *address)
{
    struct sockaddr_in four = {.sin_family = AF_INET};
    struct sockaddr_in6 six = {.sin6_family = AF_INET6};
    bool is_six = inet_pton(AF_INET6, address, &six.sin6_addr);
    inet_pton(AF_INET, address, &four.sin_addr);
    return conf_interface_preference(load(setting), name, is_six ? (void *)&six : (void *)&four) >= 0;
}

static void interfaces_are_chosen_by_name_or_subnet(void **state)
{
    (void)state;
    const char *list = "TRANSPORT_INTERFACES=eth1, ib*,10.1.128.0/17,192.0.2.7,fd00:1::/32";
    assert_true(allowed(NULL, "eth0", "10.9.9.9"));
    assert_true(allowed(list, "eth1", "10.9.9.9"));
    assert_false(allowed(list, "eth10", "10.9.9.9"));
    assert_true(allowed(list, "ib3", "10.9.9.9"));
    assert_true(allowed(list, "eth0", "10.1.128.0"));
    assert_false(allowed(list, "eth0", "10.1.127.255"));
    assert_true(allowed(list, "eth0", "192.0.2.7"));
    assert_false(allowed(list, "eth0", "192.0.2.6"));
    assert_true(allowed(list, "eth0", "fd00:1::5"));
    assert_false(allowed(list, "eth0", "fd00:2::5"));
    assert_false(allowed("TRANSPORT_INTERFACES=0.0.0.0/0", "eth0", "fd00:1::5"));
}

static void a_caret_excludes_all_that_follows(void **state)
{
    (void)state;
    assert_true(allowed("TRANSPORT_INTERFACES=^docker0,virbr*", "eth0", "10.9.9.9"));
    assert_false(allowed("TRANSPORT_INTERFACES=^docker0,virbr*", "virbr1", "10.9.9.9"));
    assert_false(allowed("TRANSPORT_INTERFACES=^docker0, ^10.9.0.0/16", "eth0", "10.9.9.9"));
    assert_false(allowed("TRANSPORT_INTERFACES=^eth0", "eth0:1", "10.9.9.9"));
    assert_true(allowed("TRANSPORT_INTERFACES=eth*,^eth0", "eth1", "10.9.9.9"));
    assert_false(allowed("TRANSPORT_INTERFACES=eth*,^eth0", "eth0", "10.9.9.9"));
    assert_false(allowed("TRANSPORT_INTERFACES=eth*,^eth0", "ib0", "10.9.9.9"));
}

static void the_caller_beats_the_environment_which_beats_the_files(void **state)
{
    (void)state;
    write_file("a", "TRANSPORT_TIMEOUT=1\nTRANSPORT_EAGER_LIMIT=1\n");
    write_file("b", "TRANSPORT_TIMEOUT=2\n");
    setenv("TRANSPORT_CONF", "a:b", 1);
    assert_int_equal(conf_values(load(NULL))->timeout_ms, 2000);
    assert_int_equal(conf_values(load(NULL))->eager_limit, 1);
    setenv("TRANSPORT_TIMEOUT", "", 1);
    assert_int_equal(conf_values(load(NULL))->timeout_ms, 2000);
    setenv("TRANSPORT_TIMEOUT", "3", 1);
    assert_int_equal(conf_values(load(NULL))->timeout_ms, 3000);
    assert_int_equal(conf_values(load("TRANSPORT_TIMEOUT=4"))->timeout_ms, 4000);
    assert_int_equal(conf_values(load("TRANSPORT_TIMEOUT="))->timeout_ms, 30000);
}

static void a_bad_line_that_confines_stops_the_job(void **state)
{
    (void)state;
    static const char *const lines[][2] = {
        {"TRANSPORT_INTERFACES=192.0.2.0/255.255.255.0\n", "TRANSPORT_INTERFACES=eth0"},
        {"TRANSPORT_INTERFACES=\"eth0\n", "TRANSPORT_INTERFACES=eth0"},
        {"transport_interfaces=^$IFACE\n", "TRANSPORT_INTERFACES=eth0"},
        {"TRANSPORT_PORT_RANGE=40000..40999\n", "TRANSPORT_PORT_RANGE=7000"},
        {"TRANSPORT_ENCRYPT=always\n", "TRANSPORT_ENCRYPT=on"}};
    for (size_t i = 0; i < sizeof lines / sizeof *lines; i++) {
        write_file("bad", lines[i][0]);
        write_file("good", lines[i][1]);
        setenv("TRANSPORT_CONF", "good:bad", 1);
        assert_null(load(NULL));
        assert_contains(error_last(), "bad:1");
        assert_non_null(load(lines[i][1]));
        setenv("TRANSPORT_CONF", "bad:good", 1);
        assert_non_null(load(NULL));
    }
}

static const char *entry_names(const char *setting)
{
    static char names[64];
    size_t count;
    const struct site_entry *entries = conf_entries(load(setting), &count);
    for (size_t i = 0; i < count; i++)
        names[i] = entries[i].name[0];
    names[count] = '\0';
    return names;
}

static void the_right_files_are_read(void **state)
{
    (void)state;
    assert_string_equal(entry_names(NULL), "");
    write_file("/etc/rdma/dat.conf", "r 1.0 x\n");
    shell("ln -s rdma/dat.conf /etc/dat.conf");
    write_file("/etc/dat/dat.conf", "s 1.0 x\n");
    write_file("/etc/tmi.conf", "t 1.0 x\n");
    write_file("mine", "m 1.0 x\n");
    assert_string_equal(entry_names(NULL), "rst");
    assert_string_equal(entry_names("DAT_OVERRIDE=mine"), "mt");
    assert_string_equal(entry_names("TMI_CONFIG=mine"), "rsm");
    assert_string_equal(entry_names("TRANSPORT_CONF=/etc/tmi.conf::mine"), "tm");
    assert_string_equal(entry_names("TRANSPORT_CONF=/dev/null"), "");
    assert_null(load("DAT_OVERRIDE=gone"));
    assert_contains(error_last(),
                    "gone: the file cannot be read: No such file or directory; DAT_OVERRIDE names");
    assert_null(load("TMI_CONFIG=gone"));
    assert_null(load("TRANSPORT_CONF=mine:gone"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(values_are_converted),
        host_test(a_bad_value_is_refused_by_name),
        host_test(interfaces_are_chosen_by_name_or_subnet),
        host_test(a_caret_excludes_all_that_follows),
        host_test(the_caller_beats_the_environment_which_beats_the_files),
        host_test(a_bad_line_that_confines_stops_the_job),
        host_test(the_right_files_are_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
