#include "scenario.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SCENARIO_PATIENCE_MS = 120000 };

static void play(struct child *parent, void *argument)
{
    (void)parent;
    const struct scenario *scenario = argument;
    assert_int_equal(unshare(CLONE_NEWNET), 0);
    shell("ip link set lo up");
    scenario->run(node_create(1), scenario->variant);
    support_teardown(NULL);
}

static void await_scenario(void **state)
{
    const struct scenario *scenario = *state;
    child_join_within(scenario->child, SCENARIO_PATIENCE_MS);
}

int run_scenarios(struct scenario *scenarios, size_t count, int argc, char **argv)
{
    struct CMUnitTest tests[count];
    size_t chosen = 0;
    for (struct scenario *next = scenarios; next < scenarios + count; next++) {
        if (argc > 1 && !strstr(next->name, argv[1]))
            continue;
        next->child = child_start(NULL, play, next);
        tests[chosen++] =
            (struct CMUnitTest){.name = next->name, .test_func = await_scenario, .initial_state = next};
    }
    return _cmocka_run_group_tests("scenarios", tests, chosen, NULL, support_teardown);
}

void add_second_network(struct node *far)
{
    node_add_link(far, "second");
    shell("ip address add 10.78.0.254/24 dev second && ip link set second up");
    node_shell(far, "ip address add 10.78.0.1/24 dev second; ip link set second up");
    /* The kernel starts a link's queues up to a second later, and drops packets until then. */
    static const char await_links[] =
        "while ip link | grep -Eq ' (second|eth0|node1)@.* state (DOWN|UNKNOWN|LOWER)'; do sleep 0.05; done";
    shell("%s", await_links);
    node_shell(far, "%s", await_links);
}

static void run_nft(struct node *node, const char *commands)
{
    if (node)
        node_shell(node, "nft '%s'", commands);
    else
        shell("nft '%s'", commands);
}

void filter_input(struct node *node, const char *rule)
{
    char commands[512];
    snprintf(commands, sizeof commands,
             "add table inet test; add chain inet test input { type filter hook input priority 0; };"
             "add rule inet test input %s",
             rule);
    run_nft(node, commands);
}

unsigned long long bytes_sent(const char *interface)
{
    FILE *table = fopen("/proc/self/net/dev", "r");
    assert_non_null(table);
    char line[512], name[32] = "", sent[32] = "";
    while (strcmp(name, interface) != 0) {
        assert_non_null(fgets(line, sizeof line, table));
        sscanf(line, " %31[^:]: %*s %*s %*s %*s %*s %*s %*s %*s %31s", name, sent);
    }
    fclose(table);
    return strtoull(sent, NULL, 10);
}

bool carries_traffic(const char *interface, tp_endpoint *endpoint, tp_peer *peer)
{
    enum { PIECES = 16, PIECE = 8 * KIB }; /* too small to be spread over several links */
    assert_echo(endpoint, peer, 1);
    unsigned long long before = bytes_sent(interface);
    for (int i = 0; i < PIECES; i++)
        assert_echo(endpoint, peer, PIECE);
    return bytes_sent(interface) - before >= (unsigned long long)PIECES * PIECE;
}

const char *error_of_connecting(const struct echo *echo, const char *const *settings)
{
    static char error[2048];
    tp_endpoint *endpoint = open_endpoint(settings);
    tp_completion outcome = await_outcome(endpoint, tp_peer_connect(add_peer(endpoint, &echo->card), NULL));
    assert_status(outcome.status, TP_ERR_UNREACHABLE);
    snprintf(error, sizeof error, "%s", outcome.error);
    tp_close(endpoint);
    return error;
}
