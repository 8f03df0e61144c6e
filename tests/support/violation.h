/* A peer that connects properly, and then breaks the protocol. */
#ifndef TESTS_SUPPORT_VIOLATION_H
#define TESTS_SUPPORT_VIOLATION_H

#include <transport/provider.h>

#include "endpoint.h"

struct violation {
    const char *providers;
    void (*act)(tp_peer *victim, const void *detail); /* runs in the offending child */
    const void *detail;
};

/* The provider's link under a connected peer, read from the engine's own structs. */
tp_link *link_of(tp_peer *peer);

/* Checks that a receive from the offender fails with `cause`, that its earlier message can still be
 * received, and that the endpoint goes on working. */
void assert_violation_is_named(struct violation violation, const char *cause);

#endif
