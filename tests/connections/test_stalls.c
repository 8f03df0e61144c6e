/* Paths that work in part: each must end in a working link, or in an error that names the cause. */
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "proxy.h"
#include "scenario.h"

#define SHORT_TIMEOUT "TRANSPORT_TIMEOUT=2"
/* For what must succeed, however loaded the machine. Silence is still noticed in under three seconds. */
#define SAFE_TIMEOUT "TRANSPORT_TIMEOUT=8"

static tp_endpoint *endpoint;
static tp_peer *peer;
static struct echo echo;

static void meet_echo(struct node *far, const char *const *settings)
{
    echo = (struct echo){.node = far, .settings = settings};
    echo_start(&echo);
    capture_begin();
    endpoint = open_endpoint(settings);
    peer = add_peer(endpoint, &echo.card);
}

/* Sends something that is large enough to need full packets, which must fail, and returns the error. */
static const char *error_of_sending(void)
{
    static const char bytes[64 * KIB];
    tp_completion outcome =
        await_outcome(endpoint, tp_send(peer, bytes, sizeof bytes, UINT32_MAX, 0, TP_DELIVERED, NULL));
    assert_status(outcome.status, TP_ERR_UNREACHABLE);
    return outcome.error;
}

/* ---- Firewalls ---- */

static void refuse_connections(struct node *node, const char *verdict)
{
    char rule[128];
    snprintf(rule, sizeof rule, "iifname != lo tcp flags == syn %s", verdict);
    filter_input(node, rule);
}

static void receive_when_told(struct child *parent, void *from_anyone)
{
    tp_endpoint *own = open_endpoint(SETTINGS(SAFE_TIMEOUT));
    tp_peer *sender = swap_cards(parent, own);
    await_step(parent);
    for (uint64_t tag = 1; tag <= 2; tag++)
        send_pattern(own, receive_pattern(own, from_anyone ? NULL : sender, 100, tag), 100, tag);
    serve_until_step(parent, own);
    tp_close(own);
}

/* The receiver connects only after the sender has been turned away, and again after the link has been cut. */
static void send_past_firewall(struct node *far, const char *verdict, bool from_anyone)
{
    refuse_connections(far, verdict);
    struct child *receiver = child_start(far, receive_when_told, from_anyone ? "yes" : NULL);
    endpoint = open_endpoint(SETTINGS(SAFE_TIMEOUT));
    peer = swap_cards(receiver, endpoint);
    int posted = tp_peer_connect(peer, NULL);
    tp_completion early;
    assert_int_equal(tp_wait(endpoint, &early, 1, 50), 0);
    signal_step(receiver);
    finish(endpoint, posted);
    for (uint64_t tag = 1; tag <= 2; tag++) {
        if (tag == 2) {
            shell("nft 'add table ip cut; add chain ip cut out { type filter hook output priority 0; };"
                  "add rule ip cut out tcp flags psh quota until 300 bytes reject with tcp reset'");
        }
        send_pattern(endpoint, peer, 100, tag);
        receive_pattern(endpoint, peer, 100, tag);
    }
    assert_true(query_peer(peer).counters.reconnects > 0);
    signal_step(receiver);
    tp_close(endpoint);
    child_join(receiver);
}

static void one_side_that_can_connect_is_enough(struct node *far, const char *verdict)
{
    send_past_firewall(far, verdict, false);
}

static void it_is_enough_for_a_receive_from_anyone(struct node *far, const char *verdict)
{
    send_past_firewall(far, verdict, true);
}

static void a_firewall_is_named_with_the_address(struct node *far, const char *verdict)
{
    refuse_connections(far, verdict);
    echo = (struct echo){.node = far, .settings = SETTINGS(KNOWN_PORT_SETTING)};
    echo_start(&echo);
    const char *error = error_of_connecting(&echo, SETTINGS(SHORT_TIMEOUT));
    assert_contains(error, "10.77.0.1 port 7000");
    assert_contains(error, "firewall");
}

/* ---- Lost packets ---- */

/* Without segmentation offload, which would carry several packets as one. */
static void use_jumbo_frames(struct node *far)
{
    shell("ip link set node1 mtu 9000 && ip link set switch mtu 9000 gso_max_segs 1");
    node_shell(far, "ip link set eth0 mtu 9000 gso_max_segs 1");
}

static void a_path_that_loses_jumbo_frames_gets_smaller_ones(struct node *far, const char *direction)
{
    use_jumbo_frames(far);
    if (strcmp(direction, "inward") != 0)
        filter_input(far, "meta length > 1500 drop");
    if (strcmp(direction, "outward") != 0)
        filter_input(NULL, "meta length > 1500 drop");
    /* The echo's warning would only clutter the output. */
    meet_echo(far, SETTINGS(SAFE_TIMEOUT, strcmp(direction, "outward") == 0 ? NULL : "TRANSPORT_LOG=error"));
    assert_echo(endpoint, peer, MIB);
    if (strcmp(direction, "outward") == 0)
        assert_contains(capture_end(), "compare the MTU");
}

static void a_link_that_starts_to_lose_them_is_replaced(struct node *far, const char *variant)
{
    (void)variant;
    use_jumbo_frames(far);
    meet_echo(far, SETTINGS(SAFE_TIMEOUT));
    assert_echo(endpoint, peer, MIB);
    filter_input(far, "meta length > 1500 drop");
    assert_echo(endpoint, peer, MIB);
    assert_contains(capture_end(), "compare the MTU");
}

static void a_path_that_loses_even_small_ones_is_an_error(struct node *far, const char *variant)
{
    (void)variant;
    use_jumbo_frames(far);
    filter_input(far, "meta length > 560 drop");
    meet_echo(far, SETTINGS(SHORT_TIMEOUT, KNOWN_PORT_SETTING));
    const char *error = error_of_sending();
    assert_contains(error, "10.77.0.1 port 7000");
    assert_contains(error, "MTU");
}

/* The handshake and its full-sized packet take less. */
#define LOSE_DATA_AFTER_HANDSHAKE "iifname eth0 ct original bytes > 4000 meta length > 200 drop"

static void a_path_that_passes_only_the_handshake_gives_way(struct node *far, const char *variant)
{
    (void)variant;
    add_second_network(far);
    filter_input(far, LOSE_DATA_AFTER_HANDSHAKE);
    meet_echo(far, SETTINGS(SAFE_TIMEOUT, "TRANSPORT_INTERFACES=10.77.0.0/24,second"));
    for (int i = 0; i < 64; i++)
        assert_echo(endpoint, peer, 8 * KIB);
    assert_contains(capture_end(), "falling back to a worse address");
}

static void with_no_other_path_it_is_an_error(struct node *far, const char *variant)
{
    (void)variant;
    filter_input(far, LOSE_DATA_AFTER_HANDSHAKE);
    meet_echo(far, SETTINGS(SHORT_TIMEOUT));
    assert_contains(error_of_sending(), "MTU");
}

static void the_better_network_is_used_again_after_its_outage(struct node *far, const char *variant)
{
    (void)variant;
    add_second_network(far);
    meet_echo(far, SETTINGS(SAFE_TIMEOUT, "TRANSPORT_INTERFACES=10.77.0.0/24,second"));
    assert_true(carries_traffic("switch", endpoint, peer));
    node_set_connected(far, false);
    assert_true(carries_traffic("second", endpoint, peer));
    node_set_connected(far, true);
    for (double end = deadline(); !carries_traffic("switch", endpoint, peer); assert_before(end))
        sleep_ms(100);
}

/* ---- Proxies ---- */

static void meet_echo_through_proxy(struct node *far, const char *const *settings)
{
    proxy_start("10.77.0.1");
    meet_echo(far, settings);
    /* The library must have seen the host's kernel answer, by refusing a connection. */
    for (double end = seconds_now() + 1.5; seconds_now() < end; sleep_ms(20))
        assert_echo(endpoint, peer, 100);
}

static void a_proxy_does_not_hide_a_dead_host(struct node *far, const char *how)
{
    meet_echo_through_proxy(far, SETTINGS(SHORT_TIMEOUT, "TRANSPORT_LOG=error"));
    node_set_connected(far, false);
    if (strcmp(how, "failing at once") == 0)
        shell("nft 'add table ip gone; add chain ip gone out { type filter hook output priority 0; };"
              "add rule ip gone out ip daddr 10.77.0.1 tcp flags == syn reject with tcp reset'");
    assert_contains(error_of_sending(), "a proxy keeps the connection open");
}

static void a_stopped_peer_behind_a_proxy_is_not_dead(struct node *far, const char *variant)
{
    (void)variant;
    meet_echo_through_proxy(far, SETTINGS(SHORT_TIMEOUT));
    child_stop(echo.child);
    send_pattern(endpoint, peer, 100, UINT32_MAX);
    char reply[100];
    int posted = tp_recv(endpoint, peer, reply, sizeof reply, UINT32_MAX, 0, 0, NULL);
    tp_completion early;
    assert_int_equal(tp_wait(endpoint, &early, 1, 4000), 0);
    kill(echo.child->pid, SIGCONT);
    finish(endpoint, posted);
}

int main(int argc, char **argv)
{
    struct scenario scenarios[] = {
        VARIANT(one_side_that_can_connect_is_enough, "drop"),
        VARIANT(one_side_that_can_connect_is_enough, "reject"),
        VARIANT(one_side_that_can_connect_is_enough, "reject with tcp reset"),
        VARIANT(it_is_enough_for_a_receive_from_anyone, "reject"),
        VARIANT(a_firewall_is_named_with_the_address, "drop"),
        VARIANT(a_firewall_is_named_with_the_address, "reject"),
        VARIANT(a_firewall_is_named_with_the_address, "reject with icmpx admin-prohibited"),
        VARIANT(a_firewall_is_named_with_the_address, "reject with tcp reset"),
        VARIANT(a_path_that_loses_jumbo_frames_gets_smaller_ones, "outward"),
        VARIANT(a_path_that_loses_jumbo_frames_gets_smaller_ones, "inward"),
        VARIANT(a_path_that_loses_jumbo_frames_gets_smaller_ones, "both ways"),
        SCENARIO(a_link_that_starts_to_lose_them_is_replaced),
        SCENARIO(a_path_that_loses_even_small_ones_is_an_error),
        SCENARIO(a_path_that_passes_only_the_handshake_gives_way),
        SCENARIO(with_no_other_path_it_is_an_error),
        SCENARIO(the_better_network_is_used_again_after_its_outage),
        VARIANT(a_proxy_does_not_hide_a_dead_host, "waiting for it"),
        VARIANT(a_proxy_does_not_hide_a_dead_host, "failing at once"),
        SCENARIO(a_stopped_peer_behind_a_proxy_is_not_dead),
    };
    return run_scenarios(scenarios, sizeof scenarios / sizeof *scenarios, argc, argv);
}
