/* This host's interfaces and addresses, as they were when the port opened. */
#ifndef SOCKETS_INTERFACES_H
#define SOCKETS_INTERFACES_H

#include <net/if.h>

#include "address.h"

enum { OFFERED_MAX = 25, ADVERTISED_MAX = 4 }; /* a route has room for 25 IPv4 addresses */

/* Kinds of interface, from the most likely to lead to other hosts to the least. */
enum interface_kind { KIND_UPLINK, KIND_VIRTUAL, KIND_BRIDGE, KIND_NO_CARRIER };

struct interface {
    char name[IF_NAMESIZE];
    enum interface_kind kind;
    uint32_t speed; /* in Mb/s; 0 if unknown */
    bool has_default_route;

    /* What race.c has learnt. */
    bool in_race;      /* it is tied with another, for the peer that is being connected */
    bool measured;     /* `slowdown` is known */
    unsigned slowdown; /* 0 if it was about as fast as the winner; higher for a slower one */
    unsigned no_shows; /* races in a row in which the peer did not answer on it */
};

struct local_address {
    union address address, netmask;
    struct interface *interface;
    bool allowed;        /* by TRANSPORT_INTERFACES and the entry */
    unsigned preference; /* as tp_host's interface_preference() */
    unsigned alias;      /* how many allowed addresses of its family come before it on the interface */
};

struct interfaces {
    struct interface *list;
    struct local_address *addresses; /* best first */
    size_t count, address_count;
    bool confined; /* by TRANSPORT_INTERFACES or the entry: listen on, and connect from, nothing else */

    /* What peers are told. */
    const struct local_address *offered[OFFERED_MAX];
    union address advertised[ADVERTISED_MAX];
    unsigned offered_count, advertised_count;
    bool more_than_offered;
    uint16_t port_number;
};

/* Fills in all but the port number. Fails through the host. Call interfaces_free() either way. */
int interfaces_find(tp_port *port, struct interfaces *interfaces);
void interfaces_free(struct interfaces *interfaces);

/* The one of this host's addresses that equals `address`, or NULL. */
const struct local_address *interfaces_own(const struct interfaces *interfaces, const union address *address);

#endif
