/* Tests that each build a network, and mostly wait. All of a program's scenarios run at once.
 *
 * A scenario is a process with a network namespace of its own, which is the near host. The far host is
 * node 1. The near "switch" (10.77.0.254) and the far "eth0" (10.77.0.1) are the first network. */
#ifndef TESTS_CONNECTIONS_SCENARIO_H
#define TESTS_CONNECTIONS_SCENARIO_H

#include "tests/support/echo.h"

struct scenario {
    const char *name;
    void (*run)(struct node *far, const char *variant);
    const char *variant;
    struct child *child;
};

#define SCENARIO(function)                                                                                   \
    {                                                                                                        \
#function, function, NULL, NULL                                                                      \
    }
#define VARIANT(function, variant)                                                                           \
    {                                                                                                        \
#function ": " variant, function, variant, NULL                                                      \
    }

/* Runs those whose names hold the program's argument, or else all. Returns the exit status. */
int run_scenarios(struct scenario *scenarios, size_t count, int argc, char **argv);

/* Joins the hosts by "second", with 10.78.0.254 near and 10.78.0.1 far. */
void add_second_network(struct node *far);

/* Has nftables apply a rule to what this host receives or, given a node, to what that does. */
void filter_input(struct node *node, const char *rule);

/* How many bytes the near host has sent on an interface. */
unsigned long long bytes_sent(const char *interface);
/* Whether echoes leave by this interface. */
bool carries_traffic(const char *interface, tp_endpoint *endpoint, tp_peer *peer);

/* Connects to the echo with these settings, which must fail as unreachable, and returns the error. */
const char *error_of_connecting(const struct echo *echo, const char *const *settings);

#endif
