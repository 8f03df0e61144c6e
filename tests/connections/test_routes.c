/* Finding a route on hosts that are configured unequally, or misleadingly. */
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/echo.h"

static void unequal_provider_lists_meet_on_a_common_one(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"TRANSPORT_PROVIDERS=shm,sockets", "TRANSPORT_PROVIDERS=sockets", "sockets"},
        {"TRANSPORT_PROVIDERS=sockets", "TRANSPORT_PROVIDERS=shm,sockets", "sockets"},
        {"TRANSPORT_PROVIDERS=sockets,shm", "TRANSPORT_PROVIDERS=shm", "shm"},
        {"TRANSPORT_PROVIDERS=shm,sockets", "TRANSPORT_PROVIDERS=sockets,shm", "shm"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct echo echo = {.settings = SETTINGS(cases[i][1])};
        echo_start(&echo);
        tp_endpoint *endpoint = open_endpoint(SETTINGS(cases[i][0]));
        assert_echoes_via(endpoint, add_peer(endpoint, &echo.card), cases[i][2]);
        tp_close(endpoint);
    }
}

static void expect_no_common_provider(struct child *other, void *setting)
{
    tp_endpoint *endpoint = open_endpoint(SETTINGS(setting));
    tp_completion outcome =
        await_outcome(endpoint, tp_send(swap_cards(other, endpoint), "x", 1, 0, 0, 0, NULL));
    assert_status(outcome.status, TP_ERR_UNREACHABLE);
    assert_contains(outcome.error, "shm");
    assert_contains(outcome.error, "sockets");
    signal_step(other);
    await_step(other);
    tp_close(endpoint);
}

static void with_no_common_provider_both_sides_name_both_sets(void **state)
{
    (void)state;
    struct child *child = child_start(NULL, expect_no_common_provider, "TRANSPORT_PROVIDERS=shm");
    expect_no_common_provider(child, "TRANSPORT_PROVIDERS=sockets");
    child_join(child);
}

static void the_port_range_binds_every_listener_and_names_its_end(void **state)
{
    (void)state;
    const char *range = "TRANSPORT_PORT_RANGE=7000-7002";
    tp_endpoint *endpoints[3], *extra;
    for (int i = 0; i < 3; i++)
        endpoints[i] = open_endpoint(SETTINGS(range));
    shell("test \"$(ss -Hltun | awk '{sub(/.*:/, \"\", $5); print $5}' | sort -u | xargs)\" = '7000 7001 "
          "7002'");

    tp_options options = {.size = sizeof options, .settings = SETTINGS(range, "TRANSPORT_PROVIDERS=sockets")};
    assert_true(tp_open(&options, &extra) < 0);
    assert_contains(tp_last_error(), "TRANSPORT_PORT_RANGE=7000-7002: every port is in use");

    /* With shm left the endpoint opens, so the cause must come with the first peer that needs the network. */
    struct echo echo = {.node = node_create(1)};
    echo_start(&echo);
    extra = open_endpoint(SETTINGS(range));
    tp_completion outcome = await_outcome(extra, tp_peer_connect(add_peer(extra, &echo.card), NULL));
    assert_status(outcome.status, TP_ERR_UNREACHABLE);
    assert_contains(outcome.error, "TRANSPORT_PORT_RANGE=7000-7002");
    tp_close(extra);

    tp_close(endpoints[0]);
    endpoints[0] = open_endpoint(SETTINGS(range, "TRANSPORT_PROVIDERS=sockets"));
    for (int i = 0; i < 3; i++)
        tp_close(endpoints[i]);
}

/* The default route puts the useless address first in the card. */
static struct node *node_with_docker(int number)
{
    struct node *node = node_create(number);
    node_shell(node, "ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0;"
                     "ip route add default dev docker0");
    return node;
}

static void an_address_that_every_node_has_is_passed_over(void **state)
{
    (void)state;
    struct node *here = node_with_docker(1), *there = node_with_docker(2);
    /* At that address a connect first finds nobody, and then, on the one port allowed, its own endpoint. */
    struct echo refused = {.node = there};
    struct echo mistaken = {.node = there, .settings = SETTINGS(KNOWN_PORT_SETTING)};
    echo_start(&refused);
    visit_from(here, &refused, "sockets");
    echo_start(&mistaken);
    visit_from(here, &mistaken, "sockets");
}

static void an_address_that_never_answers_is_not_waited_for(void **state)
{
    (void)state;
    struct node *here = node_create(1);
    node_shell(
        here,
        "ip route add 172.17.0.1 dev eth0; ip neighbour add 172.17.0.1 lladdr 02:00:00:00:00:01 dev eth0");
    struct echo echo = {.node = node_with_docker(2), .settings = SETTINGS("TRANSPORT_TIMEOUT=3600")};
    echo_start(&echo);
    visit_from(here, &echo, "sockets");
}

static void a_host_with_many_interfaces_is_reached_by_its_card(void **state)
{
    (void)state;
    struct echo echo = {.node = node_create(1)};
    node_shell(echo.node,
               "for i in $(seq 40); do echo link add br$i up type bridge;"
               "echo address add 172.20.$i.1/24 dev br$i; echo address add fd00:$i::1/64 dev br$i nodad;"
               "done | ip -batch -");
    echo_start(&echo);
    char text[TP_CARD_TEXT_SIZE];
    tp_card_format(&echo.card, text);
    assert_int_equal(strspn(text, "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"),
                     strlen(text));
    assert_status(tp_card_parse(text, &echo.card), TP_OK);
    visit_from(node_create(2), &echo, "sockets");
}

static void nodes_that_share_only_ipv6_talk(void **state)
{
    (void)state;
    struct node *here = node_create(1);
    struct echo echo = {.node = node_create(2)};
    node_shell(here, "ip address flush dev eth0 scope global; ip address add fd77::1/64 dev eth0 nodad");
    node_shell(echo.node, "ip address add fd77::2/64 dev eth0 nodad");
    echo_start(&echo);
    visit_from(here, &echo, "sockets");
}

static void the_interfaces_setting_confines_the_listener(void **state)
{
    (void)state;
    struct echo echo = {.node = node_with_docker(1),
                        .settings = SETTINGS("TRANSPORT_INTERFACES=10.77.0.0/24", KNOWN_PORT_SETTING)};
    echo_start(&echo);
    node_shell(echo.node, "test \"$(ss -Hltun | awk '{print $5}' | sort -u)\" = 10.77.0.1:7000");
    visit_from(node_create(2), &echo, "sockets");
}

static void twin_containers_are_not_taken_for_one_node(void **state)
{
    (void)state;
    struct node *here = node_create(1), *there = node_create(2);
    node_shell(here, "hostname twin");
    node_shell(there, "hostname twin");
    struct echo echo = {.node = there};
    echo_start(&echo);
    visit_from(here, &echo, "sockets");
}

static void isolate_children(void)
{
    assert_int_equal(unshare(CLONE_NEWPID | CLONE_NEWIPC), 0);
}

static void contain_echo(struct child *parent, void *echo)
{
    isolate_children();
    echo_start(echo);
    tell(parent, &((struct echo *)echo)->card, sizeof(tp_card));
    pause();
}

static void contain_visitor(struct child *parent, void *echo)
{
    (void)parent;
    isolate_children();
    visit_from(NULL, echo, "shm");
}

/* Both are process 1, so one that read the other's memory by that number would read its own. */
static void twin_containers_on_the_host_network_share_memory_safely(void **state)
{
    (void)state;
    struct echo echo = {0};
    hear(child_start(NULL, contain_echo, &echo), &echo.card, sizeof echo.card);
    child_join(child_start(NULL, contain_visitor, &echo));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        support_test(unequal_provider_lists_meet_on_a_common_one),
        support_test(with_no_common_provider_both_sides_name_both_sets),
        support_test(the_port_range_binds_every_listener_and_names_its_end),
        support_test(an_address_that_every_node_has_is_passed_over),
        support_test(an_address_that_never_answers_is_not_waited_for),
        support_test(a_host_with_many_interfaces_is_reached_by_its_card),
        support_test(nodes_that_share_only_ipv6_talk),
        support_test(the_interfaces_setting_confines_the_listener),
        support_test(twin_containers_are_not_taken_for_one_node),
        support_test(twin_containers_on_the_host_network_share_memory_safely),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
