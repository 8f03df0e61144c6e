/* A relay on loopback that records and damages the sockets provider's stream. It replaces connect(), so that
 * this program's connections to the two ports below go through it. */
#ifndef TESTS_CONNECTIONS_RELAY_H
#define TESTS_CONNECTIONS_RELAY_H

#include "tests/support/endpoint.h"

#define RELAYED_PORTS "TRANSPORT_PORT_RANGE=7000-7001"

enum damage { DAMAGE_NONE, DAMAGE_FLIP, DAMAGE_DROP, DAMAGE_REPEAT, DAMAGE_LENGTH, DAMAGE_KINDS };

/* In memory that the relay shares. */
struct relay {
    _Atomic enum damage damage; /* to do to one frame, after which this is DAMAGE_NONE again */
    _Atomic int skip;           /* so many frames pass first */
    _Atomic bool lasting;       /* do it instead to every connection's frames, from number `skip` on */
    _Atomic size_t captured;
    unsigned char capture[16 * MIB];
};

/* It runs in a child, until the teardown. */
struct relay *relay_start(void);

#endif
