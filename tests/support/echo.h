/* A peer that sends every message back to whoever sent it. */
#ifndef TESTS_SUPPORT_ECHO_H
#define TESTS_SUPPORT_ECHO_H

#include <netinet/in.h>

#include "endpoint.h"

enum { ECHO_MAX = 4 << 20 };

struct echo {
    /* Optional, for echo_start(). */
    struct node *node;
    const char *const *settings;
    void (*first)(void);     /* runs in the child, before it opens its endpoint */
    void (*on_demand)(void); /* runs in the child, at echo_demand() */

    struct child *child;
    tp_card card;
};

void echo_start(struct echo *echo);
/* The child's main function, given its `struct echo`. It tells its card first. */
void echo_main(struct child *parent, void *argument);
void echo_demand(tp_endpoint *endpoint, tp_peer *peer);
/* Has it close its endpoint and end. */
void echo_dismiss(tp_endpoint *endpoint, tp_peer *peer);

/* Checks one round trip. */
void assert_echo(tp_endpoint *endpoint, tp_peer *peer, size_t length);
/* Checks round trips from small to ECHO_MAX, and that they went by this provider. */
void assert_echoes_via(tp_endpoint *endpoint, tp_peer *peer, const char *provider);

/* A process that talks to an echo, with the echo's settings, and fails if anything appears on stderr. */
void visit_from(struct node *node, struct echo *echo, const char *provider);

/* The one port that this setting allows, on the loopback address. */
#define KNOWN_PORT_SETTING "TRANSPORT_PORT_RANGE=7000-7000"
struct sockaddr_in known_port(void);
/* Connects to it as a program without the card would, says something, and returns the socket. */
int connect_raw(const void *words, size_t length);

#endif
