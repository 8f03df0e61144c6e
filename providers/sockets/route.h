/* The route that tells peers this host's addresses, and the order in which a peer's are tried.
 *
 * A route is a port number (2 bytes) and then the addresses, best first, each after a byte that describes it.
 * docs/sockets.md has the format. */
#ifndef SOCKETS_ROUTE_H
#define SOCKETS_ROUTE_H

#include "interfaces.h"

enum { CANDIDATES_MAX = 40 };

/* ---- route.c ---- */

struct far_address {
    union address address;
    uint32_t speed;      /* of its interface, in Mb/s; 0 if unknown */
    unsigned preference; /* of its owner: 0 is best */
};

struct route {
    struct far_address addresses[OFFERED_MAX];
    unsigned count;
    bool incomplete; /* its owner has more addresses than fit */
};

/* As tp_provider's route(). */
int route_write(const struct interfaces *interfaces, unsigned char *bytes, size_t room);
/* Returns false if the route is malformed. */
bool route_read(const unsigned char *bytes, size_t length, struct route *route);

/* ---- candidates.c ---- */

/* How a far address is reached, from the most promising to the least. */
enum reach {
    REACH_NETWORK,
    REACH_OWN,        /* this host has the address too */
    REACH_LINK_LOCAL, /* it may be on any link, so each is tried */
    REACH_NEIGHBOUR,  /* of an incomplete route: a host answers for all its addresses on each of its links */
    REACH_NO_ROUTE,
    REACH_EXCLUDED /* only from an address that is not allowed */
};

/* One way to a peer. */
struct candidate {
    struct far_address far;
    const struct local_address *near; /* NULL if it is unknown */
    enum reach reach;
    bool must_bind; /* the kernel would choose another near address */
    uint32_t speed; /* these three are as in tp_link */
    uint8_t preference;
    bool tied;
};

/* The way number `index`, counting from the best. Returns false if there are not so many. */
bool candidate_find(tp_port *port, const struct interfaces *interfaces, const struct route *route,
                    unsigned index, struct candidate *candidate);

#endif
