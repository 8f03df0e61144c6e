#include "address.h"

#include <arpa/inet.h>
#include <stdio.h>

bool address_is_v6(const union address *address)
{
    return address->any.sa_family == AF_INET6;
}

size_t address_ip_size(const union address *address)
{
    return address_is_v6(address) ? sizeof address->v6.sin6_addr : sizeof address->v4.sin_addr;
}

unsigned char *address_ip(const union address *address)
{
    return address_is_v6(address) ? (void *)&address->v6.sin6_addr : (void *)&address->v4.sin_addr;
}

socklen_t address_size(const union address *address)
{
    return address_is_v6(address) ? sizeof address->v6 : sizeof address->v4;
}

uint16_t address_port(const union address *address)
{
    return ntohs(address_is_v6(address) ? address->v6.sin6_port : address->v4.sin_port);
}

void address_set_port(union address *address, uint16_t number)
{
    *(address_is_v6(address) ? &address->v6.sin6_port : &address->v4.sin_port) = htons(number);
}

union address address_unmapped(const union address *address)
{
    if (!address_is_v6(address) || !IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr))
        return *address;
    return (union address){.v4 = {.sin_family = AF_INET,
                                  .sin_port = address->v6.sin6_port,
                                  .sin_addr = {address->v6.sin6_addr.s6_addr32[3]}}};
}

uint64_t address_place(const union address *address)
{
    union address plain = address_unmapped(address);
    const unsigned char *bytes = address_ip(&plain);
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */
    for (size_t i = 0; i < address_ip_size(&plain); i++)
        hash = (hash ^ bytes[i]) * 0x100000001b3;
    return hash ? hash : 1;
}

const char *address_text(const union address *address, char text[ADDRESS_TEXT_SIZE])
{
    union address plain = address_unmapped(address);
    char ip[INET6_ADDRSTRLEN] = "";
    inet_ntop(plain.any.sa_family, address_ip(&plain), ip, sizeof ip);
    snprintf(text, ADDRESS_TEXT_SIZE, "%s port %u", ip, address_port(&plain));
    return text;
}

bool address_is_loopback(const union address *address)
{
    return address_is_v6(address) ? IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr)
                                  : ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

bool address_is_link_local(const union address *address)
{
    return address_is_v6(address) ? IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr)
                                  : ntohl(address->v4.sin_addr.s_addr) >> 16 == 0xa9fe;
}
