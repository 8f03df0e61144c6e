/* An IPv4 or IPv6 address with its port number. */
#ifndef SOCKETS_ADDRESS_H
#define SOCKETS_ADDRESS_H

#include <netinet/in.h>
#include <transport/provider.h>

enum { ADDRESS_TEXT_SIZE = 64 };

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

bool address_is_v6(const union address *address);
bool address_is_loopback(const union address *address);
bool address_is_link_local(const union address *address);

/* The IP address alone, in network order. */
unsigned char *address_ip(const union address *address);
size_t address_ip_size(const union address *address);

socklen_t address_size(const union address *address);
uint16_t address_port(const union address *address);
void address_set_port(union address *address, uint16_t number);

/* Turns ::ffff:A.B.C.D, as an IPv6 socket shows an IPv4 address, into A.B.C.D. Others are unchanged. */
union address address_unmapped(const union address *address);

/* A hash of the IP address, for tp_link's `place`. An IPv4 address and its IPv6 mapping hash alike. */
uint64_t address_place(const union address *address);

/* Writes "ADDRESS port N" and returns `text`. */
const char *address_text(const union address *address, char text[ADDRESS_TEXT_SIZE]);

#endif
