/* Opening the verbs providers, and making links. Runs in the virtual machine. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fabric.h"

static void assert_refused(const char *arguments, const char *const *settings, const char *cause)
{
    tp_endpoint *endpoint;
    assert_true(open_entry(arguments, settings, &endpoint) < 0);
    assert_contains(tp_last_error(), cause);
}

static void note_entry(const tp_fact *fact, void *text)
{
    if (fact->kind == TP_FACT_ENTRY && fact->status == TP_OK)
        sprintf(strchr(text, '\0'), "[%s: %s]", fact->provider, fact->message);
}

/* What a job would open with this site file. */
static const char *survey(const char *line, const char *providers, const char *setting)
{
    static char text[4096];
    text[0] = '\0';
    shell("echo '%s' >/tmp/dat.conf", line);
    tp_options options = {sizeof options, 0, SETTINGS("TRANSPORT_CONF=/tmp/dat.conf", providers, setting)};
    assert_status(tp_survey(&options, note_entry, text), TP_OK);
    return text;
}

static void cm_takes_an_interface_an_address_or_a_host_name(void **state)
{
    (void)state;
    shell("echo 192.0.2.2 fabric-host >/tmp/hosts && mount --bind /tmp/hosts /etc/hosts");
    const char *names[] = {"rail1", "192.0.2.2", "fabric-host"};
    for (int i = 0; i < 3; i++) {
        char line[128];
        snprintf(line, sizeof line, "ofa u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 \"%s 0\" \"\"",
                 names[i]);
        assert_contains(survey(line, "TRANSPORT_PROVIDERS=ofa", NULL),
                        "[verbs-cm: rxe1 port 1, 192.0.2.2 port ");
    }
    shell("umount /etc/hosts");
}

static void stale_entries_are_passed_over_in_silence(void **state)
{
    (void)state;
    capture_begin();
    const char *opened = survey("a u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 \"ib0 0\" \"\"\n"
                                "b u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 \"lo 0\" \"\"\n"
                                "c u2.0 nonthreadsafe default libdaploucm.so.2 dapl.2.0 \"mlx4_0 1\" \"\"\n"
                                "d u2.0 nonthreadsafe default libdaploucm.so.2 dapl.2.0 \"rxe0 2\" \"\"",
                                "TRANSPORT_PROVIDERS=", NULL);
    assert_string_equal(capture_end(), "");
    assert_int_equal(count_occurrences(opened, "[verbs-ucm: rxe"), 1);
    assert_int_equal(count_occurrences(opened, "[verbs-cm: rxe"), 1);
}

static void transport_interfaces_confines_both(void **state)
{
    (void)state;
    const char *both = "TRANSPORT_PROVIDERS=verbs-ucm,verbs-cm";
    assert_int_equal(count_occurrences(survey("", both, "TRANSPORT_INTERFACES=rail0"), ": rxe0 port 1"), 2);
    assert_int_equal(
        count_occurrences(survey("", both, "TRANSPORT_INTERFACES=192.0.2.2/32"), ": rxe1 port 1"), 2);
    assert_null(strstr(survey("", "TRANSPORT_PROVIDERS=", "TRANSPORT_INTERFACES=lo"), "verbs"));
}

static void ranks_spread_over_the_two_devices(void **state)
{
    (void)state;
    tp_endpoint *first;
    provider = "verbs-ucm";
    assert_status(open_entry(" ", SETTINGS("TRANSPORT_VERBS_MEMORY=64K"), &first), TP_OK);
    char *second = strdup(survey("", "TRANSPORT_PROVIDERS=verbs-ucm", NULL));
    tp_close(first);
    assert_string_not_equal(survey("", "TRANSPORT_PROVIDERS=verbs-ucm", NULL), second);
    free(second);
}

static void cm_listens_in_the_port_range_and_names_its_exhaustion(void **state)
{
    (void)state;
    provider = "verbs-cm";
    const char *range = "TRANSPORT_PORT_RANGE=40000-40000";
    assert_contains(survey("", "TRANSPORT_PROVIDERS=verbs-cm", range), " port 40000]");
    const char *const *settings = SETTINGS("TRANSPORT_PORT_RANGE=40000-40001");
    tp_endpoint *endpoints[] = {open_rail(0, settings), open_rail(0, settings)};
    assert_refused("device=rxe0", settings, "every port of TRANSPORT_PORT_RANGE=40000-40001 is in use");
    close_all(endpoints, 2);
}

static void wrong_addressing_settings_are_named(void **state)
{
    (void)state;
    provider = "verbs-ucm";
    assert_refused("device=rxe0", SETTINGS("TRANSPORT_VERBS_GID_INDEX=77"), "rxe0 has no GID 77");
    assert_refused("device=rxe0", SETTINGS("TRANSPORT_VERBS_GID_INDEX=one"),
                   "TRANSPORT_VERBS_GID_INDEX must be auto or a whole number from 0 to 255");
    assert_refused("device=rxe0", SETTINGS("TRANSPORT_VERBS_PKEY=0x8001"), "not in partition 0x8001");
}

/* Sends a message of several packets each way between two endpoints of this process, and closes them. */
static void assert_pair_works(tp_endpoint *near, tp_endpoint *far)
{
    static char sent[40000], received[2][sizeof sent];
    tp_endpoint *pair[] = {near, far};
    tp_peer *peers[] = {add_peer(near, tp_endpoint_card(far)), add_peer(far, tp_endpoint_card(near))};
    pattern_fill(sent, sizeof sent, 1);
    memset(received, 0, sizeof received);
    for (int i = 0; i < 2; i++) {
        assert_status(tp_recv(pair[i], peers[i], received[i], sizeof sent, 0, 0, 0, NULL), TP_PENDING);
        assert_status(tp_send(peers[i], sent, sizeof sent, 0, 0, TP_SYNC, NULL), TP_PENDING);
    }
    complete_all(pair, 2, 4);
    for (int i = 0; i < 2; i++) {
        assert_pattern(received[i], sizeof sent, 1);
        assert_string_equal(query_peer(peers[i]).provider, provider);
    }
    close_all(pair, 2);
}

static void unequal_addressing_settings_meet(void **state)
{
    (void)state;
    provider = "verbs-ucm";
    assert_pair_works(
        open_rail(0, SETTINGS("TRANSPORT_VERBS_MTU=1024", "TRANSPORT_VERBS_PKEY=0x7fff")),
        open_rail(1, SETTINGS("TRANSPORT_VERBS_GID_INDEX=1", "TRANSPORT_VERBS_SERVICE_LEVEL=3")));
    provider = "verbs-cm";
    assert_pair_works(open_rail(0, SETTINGS("TRANSPORT_VERBS_TRAFFIC_CLASS=104")),
                      open_rail(1, SETTINGS("TRANSPORT_VERBS_MTU=512")));
}

static void both_work_over_ipv6(void **state)
{
    (void)state;
    const char *const *settings = SETTINGS("TRANSPORT_INTERFACES=2001:db8::/64");
    shell("ip address add 2001:db8::1/64 dev rail0 nodad && sleep 0.3");
    provider = "verbs-ucm";
    assert_pair_works(open_rail(0, settings), open_rail(0, settings));
    provider = "verbs-cm";
    assert_pair_works(open_rail(0, settings), open_rail(0, settings));
    shell("ip address del 2001:db8::1/64 dev rail0");
}

/* Sockets take over from a fabric that lags by two seconds. */
static void a_first_contact_does_not_fall_back_to_sockets(void **state)
{
    (void)state;
    const char *const *settings = SETTINGS("TRANSPORT_PROVIDERS=fabric,sockets");
    for (int i = 0; i < 2; i++) {
        provider = i ? "verbs-cm" : "verbs-ucm";
        shell("ip neighbour flush all");
        tp_endpoint *pair[] = {open_rail(0, settings), open_rail(1, settings)};
        tp_peer *peer = add_peer(pair[0], tp_endpoint_card(pair[1]));
        assert_status(tp_peer_connect(peer, NULL), TP_PENDING);
        complete_all(pair, 2, 1);
        assert_first_link(peer);
        close_all(pair, 2);
    }
}

enum { NEAR = 10, FAR = 20 };

static void ucm_makes_200_of_200_links_under_loss(void **state)
{
    (void)state;
    provider = "verbs-ucm";
    tp_endpoint *all[NEAR + FAR];
    for (int i = 0; i < NEAR + FAR; i++)
        all[i] = open_rail(i >= NEAR, SETTINGS("TRANSPORT_VERBS_MEMORY=128K", "TRANSPORT_TIMEOUT=120"));
    shell("for rail in rail0 rail1; do tc qdisc add dev $rail root netem loss 5%%; done");
    int pending = 0;
    for (int near = 0; near < NEAR; near++) {
        for (int far = NEAR; far < NEAR + FAR; far++) {
            pending += tp_peer_connect(add_peer(all[near], tp_endpoint_card(all[far])), NULL) == TP_PENDING;
            if (far % 2)
                pending +=
                    tp_peer_connect(add_peer(all[far], tp_endpoint_card(all[near])), NULL) == TP_PENDING;
        }
    }
    assert_int_equal(pending, NEAR * FAR * 3 / 2);
    complete_all(all, NEAR + FAR, pending);
    shell("for rail in rail0 rail1; do tc -s qdisc show dev $rail | grep -q 'dropped [1-9]' || exit; "
          "tc qdisc del dev $rail root; done");
    for (int near = 0; near < NEAR; near++) {
        for (int far = NEAR; far < NEAR + FAR; far++) {
            tp_peer_info info = query_peer(add_peer(all[near], tp_endpoint_card(all[far])));
            assert_status(info.status, TP_OK);
            assert_string_equal(info.provider, provider);
        }
    }
    close_all(all, NEAR + FAR);
}

/* The heap, and the queues that the driver maps. */
static size_t memory_in_use(void)
{
    size_t total = mallinfo2().uordblks;
    char line[256], *end;
    FILE *maps = fopen("/proc/self/maps", "re");
    while (fgets(line, sizeof line, maps)) {
        size_t start = strtoul(line, &end, 16);
        total += strstr(line, "/dev/infiniband/") ? strtoul(end + 1, NULL, 16) - start : 0;
    }
    fclose(maps);
    return total;
}

enum { IDLE_PEERS = 32 };

static void be_idle_peers(struct child *parent, void *argument)
{
    (void)argument;
    tp_endpoint *all[IDLE_PEERS];
    for (int i = 0; i < IDLE_PEERS; i++) {
        all[i] = open_rail(1, SETTINGS("TRANSPORT_VERBS_MEMORY=64K"));
        tell_card(parent, all[i]);
        receive_pattern(all[i], NULL, 8, 0);
    }
    await_step(parent);
}

static void an_idle_peer_costs_under_16_kib(void **state)
{
    (void)state;
    provider = "verbs-ucm";
    struct child *child = child_start(NULL, be_idle_peers, NULL);
    tp_endpoint *endpoint = open_rail(0, SETTINGS("TRANSPORT_TIMEOUT=10"));
    size_t before = 0;
    for (int i = 0; i < IDLE_PEERS; i++) {
        send_pattern(endpoint, hear_card(child, endpoint), 8, 0);
        before = i == 0 ? memory_in_use() : before;
    }
    size_t each = (memory_in_use() - before) / (IDLE_PEERS - 1);
    print_message("an idle peer costs %zu bytes\n", each);
    assert_in_range(each, 1, 16 * KIB - 1);
    signal_step(child);
    child_join(child);
    tp_close(endpoint);
}

static int restore_rails(void **state)
{
    shell("for rail in rail0 rail1; do tc qdisc del dev $rail root 2>/dev/null || true; done");
    return support_teardown(state);
}

int main(int argc, char **argv)
{
    cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
    limit_descriptors(-1);
    const struct CMUnitTest tests[] = {
        support_test(cm_takes_an_interface_an_address_or_a_host_name),
        support_test(stale_entries_are_passed_over_in_silence),
        support_test(transport_interfaces_confines_both),
        support_test(ranks_spread_over_the_two_devices),
        support_test(cm_listens_in_the_port_range_and_names_its_exhaustion),
        support_test(wrong_addressing_settings_are_named),
        support_test(unequal_addressing_settings_meet),
        support_test(both_work_over_ipv6),
        support_test(a_first_contact_does_not_fall_back_to_sockets),
        cmocka_unit_test_teardown(ucm_makes_200_of_200_links_under_loss, restore_rails),
        support_test(an_idle_peer_costs_under_16_kib),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
