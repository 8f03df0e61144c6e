/* Choosing among a peer's networks, and reaching it by every kind of address. */
#include <string.h>

#include "scenario.h"

static void slow_down(const char *interface)
{
    shell("tc qdisc add dev %s root tbf rate 2mbit burst 32k latency 20ms", interface);
}

static void assert_carrier(const char *interface, struct echo *echo, const char *const *settings)
{
    echo_start(echo);
    capture_begin();
    tp_endpoint *endpoint = open_endpoint(settings);
    assert_true(carries_traffic(interface, endpoint, add_peer(endpoint, &echo->card)));
    tp_close(endpoint);
    assert_string_equal(capture_end(), "");
}

/* Both networks claim the same speed, so only a measurement tells them apart. The later peer needs none. */
static void the_fast_network_is_found(struct node *far, const char *fast)
{
    const char *slow = strcmp(fast, "second") == 0 ? "switch" : "second";
    add_second_network(far);
    shell("ip route add default dev switch");
    node_shell(far, "ip route add default dev eth0");
    slow_down(slow);
    struct echo first = {.node = far}, later = {.node = far};
    echo_start(&first);
    echo_start(&later);
    capture_begin();
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_LOG=debug"));
    assert_true(carries_traffic(fast, endpoint, add_peer(endpoint, &first.card)));
    int measured = count_occurrences(captured_so_far(), "in a race, second");
    assert_true(carries_traffic(fast, endpoint, add_peer(endpoint, &later.card)));
    tp_close(endpoint);
    assert_int_equal(count_occurrences(capture_end(), "in a race, second"), measured);
    assert_int_equal(measured, 1);
}

static void a_network_that_misses_the_race_gets_another(struct node *far, const char *variant)
{
    (void)variant;
    add_second_network(far);
    slow_down("switch");
    filter_input(far, "iifname second drop");
    struct echo echo = {.node = far};
    echo_start(&echo);
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_TIMEOUT=8"));
    tp_peer *peer = add_peer(endpoint, &echo.card);
    assert_echo(endpoint, peer, 1);
    node_shell(far, "nft flush ruleset");
    for (double end = deadline(); !carries_traffic("second", endpoint, peer);)
        assert_before(end);
    tp_close(endpoint);
}

static void the_order_of_the_setting_beats_speed(struct node *far, const char *whose)
{
    add_second_network(far);
    slow_down("second");
    const char *const *order = SETTINGS("TRANSPORT_INTERFACES=second,10.77.0.0/24");
    bool ours = strcmp(whose, "ours") == 0;
    assert_carrier("second", &(struct echo){.node = far, .settings = ours ? NULL : order},
                   ours ? order : NULL);
}

static void an_excluded_network_carries_nothing(struct node *far, const char *whose)
{
    add_second_network(far);
    slow_down("switch");
    const char *const *exclusion = SETTINGS("TRANSPORT_INTERFACES=^docker0,second");
    bool ours = strcmp(whose, "ours") == 0;
    assert_carrier("switch", &(struct echo){.node = far, .settings = ours ? NULL : exclusion},
                   ours ? exclusion : NULL);
    assert_in_range(bytes_sent("second"), 0, 8 * KIB); /* IPv6 announces itself */
}

static void a_confined_host_does_not_connect_by_another_network(struct node *far, const char *variant)
{
    (void)variant;
    add_second_network(far);
    struct echo echo = {.node = far, .settings = SETTINGS("TRANSPORT_INTERFACES=eth0", KNOWN_PORT_SETTING)};
    echo_start(&echo);
    assert_contains(
        error_of_connecting(&echo, SETTINGS("TRANSPORT_INTERFACES=second")),
        "10.77.0.1 port 7000: the way there is switch, which TRANSPORT_INTERFACES does not allow");
}

static void a_setting_that_matches_nothing_is_reported(struct node *far, const char *variant)
{
    (void)far, (void)variant;
    capture_begin();
    tp_close(open_endpoint(SETTINGS("TRANSPORT_INTERFACES=ib0")));
    assert_contains(capture_end(), "sockets are off, as TRANSPORT_INTERFACES=ib0 allows no address");
}

static void the_route_line_gives_the_real_ends(struct node *far, const char *variant)
{
    (void)variant;
    add_second_network(far);
    struct echo echo = {.node = far, .settings = SETTINGS("TRANSPORT_INTERFACES=second", KNOWN_PORT_SETTING)};
    echo_start(&echo);
    capture_begin();
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_LOG=info"));
    assert_echo(endpoint, add_peer(endpoint, &echo.card), 1);
    tp_close(endpoint);
    const char *log = capture_end();
    assert_contains(log, "via sockets (10.78.0.254 port ");
    assert_contains(log, " on second to 10.78.0.1 port 7000)");
}

/* Nothing sets the real interface apart, and no card has room for all. */
static void the_last_of_many_interfaces_is_reached(struct node *far, const char *variant)
{
    node_shell(
        far,
        "ip address flush dev eth0; for i in $(seq 40); do echo link add eth$i up type veth peer name end$i;"
        "echo link set end$i up; echo address add 172.20.$i.1/24 dev eth$i; done | ip -batch -");
    add_second_network(far);
    if (variant)
        shell("ip route add default via 10.77.0.99");
    assert_carrier("second", &(struct echo){.node = far}, NULL);
}

static void hosts_with_only_link_local_addresses_talk(struct node *far, const char *family)
{
    bool v6 = strcmp(family, "IPv6") == 0;
    node_add_link(far, "second");
    shell("ip address flush dev switch && ip link set second addrgenmode none up && ip address add %s dev "
          "second",
          v6 ? "fe80::2/64 nodad" : "169.254.0.2/16");
    node_shell(
        far,
        "ip address flush dev eth0; ip link set second addrgenmode none up; ip address add %s dev second",
        v6 ? "fe80::1/64 nodad" : "169.254.0.1/16");
    if (v6) /* a link on which the peer is not */
        shell("ip address add fe80::3/64 nodad dev switch");
    assert_carrier("second", &(struct echo){.node = far}, NULL);
    assert_carrier("second", &(struct echo){.node = far, .settings = SETTINGS("TRANSPORT_INTERFACES=second")},
                   NULL);
}

static void hosts_with_their_address_on_lo_talk(struct node *far, const char *variant)
{
    (void)variant;
    shell("ip address flush dev switch && ip address add 10.79.0.2/32 dev lo && ip route add default dev "
          "switch");
    node_shell(
        far, "ip address flush dev eth0; ip address add 10.79.0.1/32 dev lo; ip route add default dev eth0");
    assert_carrier("switch", &(struct echo){.node = far}, NULL);
}

/* The far host stands for a container at 172.17.0.2, as the near one is, whose port 10.77.0.1 publishes. */
static void an_advertised_address_leads_through_nat(struct node *far, const char *variant)
{
    (void)variant;
    shell("ip address add 172.17.0.2/32 dev lo");
    node_shell(far, "ip address add 172.17.0.2/32 dev lo; nft 'add table ip nat;"
                    "add chain ip nat in { type nat hook prerouting priority -100; };"
                    "add rule ip nat in tcp dport 7000-7001 dnat to 172.17.0.2'");
    struct echo hidden = {.node = far,
                          .settings = SETTINGS("TRANSPORT_INTERFACES=172.17.0.2", KNOWN_PORT_SETTING)};
    echo_start(&hidden);
    for (int same_port = 0; same_port <= 1; same_port++) {
        const char *error = error_of_connecting(&hidden, same_port ? SETTINGS(KNOWN_PORT_SETTING) : NULL);
        assert_contains(error, "172.17.0.2 port 7000: ");
        assert_contains(error, "TRANSPORT_ADVERTISE");
    }
    assert_carrier(
        "switch",
        &(struct echo){.node = far,
                       .settings = SETTINGS("TRANSPORT_INTERFACES=172.17.0.2", "TRANSPORT_PORT_RANGE=7001",
                                            "TRANSPORT_ADVERTISE=10.77.0.1")},
        NULL);
}

static void a_card_with_only_the_loopback_address_is_explained(struct node *far, const char *variant)
{
    (void)variant;
    node_shell(far, "ip link set eth0 down");
    struct echo echo = {.node = far};
    echo_start(&echo);
    const char *error = error_of_connecting(&echo, NULL);
    assert_contains(error, "127.0.0.1 port");
    assert_contains(error, "no usable address");
}

static void a_peer_on_no_common_network_is_explained(struct node *far, const char *variant)
{
    (void)variant;
    node_shell(far, "ip link set eth0 down; ip address add 10.80.0.1/32 dev lo");
    struct echo echo = {.node = far, .settings = SETTINGS(KNOWN_PORT_SETTING)};
    echo_start(&echo);
    assert_contains(error_of_connecting(&echo, NULL),
                    "10.80.0.1 port 7000: Network is unreachable (the address is not usable");
}

int main(int argc, char **argv)
{
    struct scenario scenarios[] = {
        VARIANT(the_fast_network_is_found, "second"),
        VARIANT(the_fast_network_is_found, "switch"),
        SCENARIO(a_network_that_misses_the_race_gets_another),
        VARIANT(the_order_of_the_setting_beats_speed, "ours"),
        VARIANT(the_order_of_the_setting_beats_speed, "theirs"),
        VARIANT(an_excluded_network_carries_nothing, "ours"),
        VARIANT(an_excluded_network_carries_nothing, "theirs"),
        SCENARIO(a_confined_host_does_not_connect_by_another_network),
        SCENARIO(a_setting_that_matches_nothing_is_reported),
        SCENARIO(the_route_line_gives_the_real_ends),
        SCENARIO(the_last_of_many_interfaces_is_reached),
        VARIANT(the_last_of_many_interfaces_is_reached, "beside a default route"),
        VARIANT(hosts_with_only_link_local_addresses_talk, "IPv6"),
        VARIANT(hosts_with_only_link_local_addresses_talk, "IPv4"),
        SCENARIO(hosts_with_their_address_on_lo_talk),
        SCENARIO(an_advertised_address_leads_through_nat),
        SCENARIO(a_card_with_only_the_loopback_address_is_explained),
        SCENARIO(a_peer_on_no_common_network_is_explained),
    };
    return run_scenarios(scenarios, sizeof scenarios / sizeof *scenarios, argc, argv);
}
