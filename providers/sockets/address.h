/* This host's addresses, and the route that tells them to peers.
 *
 * A route is a port number (2 bytes), a byte whose bit N says that address N is IPv6, and the
 * addresses, best first. */
#ifndef SOCKETS_ADDRESS_H
#define SOCKETS_ADDRESS_H

#include <netinet/in.h>
#include <transport/provider.h>

enum { ADDRESSES_MAX = 8, ADDRESS_TEXT_SIZE = 64 };

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct addresses {
    union address list[ADDRESSES_MAX]; /* best first */
    unsigned count;
    uint16_t port_number;
    bool confined; /* by TRANSPORT_INTERFACES or the entry: listen on nothing else */
};

/* Fills in all but the port number. Fails through the host. */
int addresses_find(tp_port *port, struct addresses *addresses);

/* As tp_provider's route(). */
int route_write(const struct addresses *addresses, unsigned char *route, size_t room);

/* Address number `index`, with its port number: TP_OK, TP_NONE, or TP_ERR_CARD for a malformed route. */
int route_read(const unsigned char *route, size_t length, unsigned index, union address *address);

socklen_t address_size(const union address *address);
uint16_t address_port(const union address *address);
void address_set_port(union address *address, uint16_t number);

/* As tp_link's place. An IPv4 address and its IPv6 mapping are one place. */
uint64_t address_place(const union address *address);

/* Writes "ADDRESS port N" and returns `text`. */
const char *address_text(const union address *address, char text[ADDRESS_TEXT_SIZE]);

#endif
