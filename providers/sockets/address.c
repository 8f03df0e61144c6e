#include "address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

enum { ROUTE_FAMILIES = 2, ROUTE_HEADER = 3 };

/* Best first. */
enum rank { RANK_DEFAULT_ROUTE, RANK_PHYSICAL, RANK_VIRTUAL, RANK_BRIDGE, RANK_NO_CARRIER, RANK_LOOPBACK };

struct candidate {
    union address address;
    enum rank rank;
    size_t found; /* keeps the kernel's order among equals */
};

static bool is_v6(const union address *address)
{
    return address->any.sa_family == AF_INET6;
}

static size_t ip_size(const union address *address)
{
    return is_v6(address) ? sizeof address->v6.sin6_addr : sizeof address->v4.sin_addr;
}

static void *ip_bytes(const union address *address)
{
    return is_v6(address) ? (void *)&address->v6.sin6_addr : (void *)&address->v4.sin_addr;
}

socklen_t address_size(const union address *address)
{
    return is_v6(address) ? sizeof address->v6 : sizeof address->v4;
}

uint16_t address_port(const union address *address)
{
    return ntohs(is_v6(address) ? address->v6.sin6_port : address->v4.sin_port);
}

void address_set_port(union address *address, uint16_t number)
{
    *(is_v6(address) ? &address->v6.sin6_port : &address->v4.sin_port) = htons(number);
}

static union address unmapped(const union address *address)
{
    if (!is_v6(address) || !IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr))
        return *address;
    return (union address){.v4 = {.sin_family = AF_INET,
                                  .sin_port = address->v6.sin6_port,
                                  .sin_addr = {address->v6.sin6_addr.s6_addr32[3]}}};
}

uint64_t address_place(const union address *address)
{
    union address plain = unmapped(address);
    const unsigned char *bytes = ip_bytes(&plain);
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */
    for (size_t i = 0; i < ip_size(&plain); i++)
        hash = (hash ^ bytes[i]) * 0x100000001b3;
    return hash ? hash : 1;
}

const char *address_text(const union address *address, char text[ADDRESS_TEXT_SIZE])
{
    union address plain = unmapped(address);
    char ip[INET6_ADDRSTRLEN] = "";
    inet_ntop(plain.any.sa_family, ip_bytes(&plain), ip, sizeof ip);
    snprintf(text, ADDRESS_TEXT_SIZE, "%s port %u", ip, address_port(&plain));
    return text;
}

static bool is_loopback(const union address *address)
{
    return is_v6(address) ? IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr)
                          : ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

static bool is_link_local(const union address *address)
{
    return is_v6(address) ? IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr)
                          : ntohl(address->v4.sin_addr.s_addr) >> 16 == 0xa9fe;
}

/* `format` matches a default route's line in the kernel's table, and reads its interface. */
static void find_default_route(const char *path, const char *format, char name[IF_NAMESIZE])
{
    FILE *table = fopen(path, "re");
    char line[256], last;
    bool found = false;
    while (table && !found && fgets(line, sizeof line, table))
        found = sscanf(line, format, name, &last) == 2 && strcmp(name, "lo") != 0;
    if (!found)
        name[0] = '\0';
    if (table)
        fclose(table);
}

/* Asks the driver, since /sys may show another network namespace. */
static enum rank rank_by_driver(int any_socket, const char *name)
{
    struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};
    struct ifreq request = {.ifr_data = (void *)&driver};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    if (ioctl(any_socket, SIOCETHTOOL, &request) != 0)
        return RANK_VIRTUAL;
    if (strcmp(driver.driver, "bridge") == 0)
        return RANK_BRIDGE;
    return strchr(driver.bus_info, ':') ? RANK_PHYSICAL : RANK_VIRTUAL;
}

static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    if (is_v6(&a->address) != is_v6(&b->address))
        return is_v6(&a->address) ? 1 : -1;
    return a->found < b->found ? -1 : 1;
}

static bool usable(tp_port *port, const struct ifaddrs *interface, union address *address)
{
    const struct sockaddr *found = interface->ifa_addr;
    if (!found || (found->sa_family != AF_INET && found->sa_family != AF_INET6))
        return false;
    address->any.sa_family = found->sa_family;
    memcpy(address, found, address_size(address));
    return (interface->ifa_flags & IFF_UP) && !is_link_local(address) &&
           (!port->device[0] || strcmp(port->device, interface->ifa_name) == 0) &&
           port->host->interface_allowed(port, interface->ifa_name, found);
}

static size_t rank_addresses(tp_port *port, const struct ifaddrs *interfaces, struct candidate *candidates)
{
    char gateways[2][IF_NAMESIZE];
    find_default_route("/proc/net/route", "%15s 00000000 %*s %*s %*s %*s %*s 00000000%c", gateways[0]);
    find_default_route("/proc/net/ipv6_route", "%*s 00 %*s %*s %*s %*s %*s %*s %*s %15s%c", gateways[1]);
    int any_socket = port->host->adopt(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    size_t count = 0;
    for (const struct ifaddrs *interface = interfaces; interface; interface = interface->ifa_next) {
        struct candidate *next = &candidates[count];
        const char *name = interface->ifa_name;
        if (!usable(port, interface, &next->address))
            continue;
        if (is_loopback(&next->address))
            next->rank = RANK_LOOPBACK;
        else if (strcmp(name, gateways[0]) == 0 || strcmp(name, gateways[1]) == 0)
            next->rank = RANK_DEFAULT_ROUTE;
        else if (!(interface->ifa_flags & IFF_RUNNING))
            next->rank = RANK_NO_CARRIER;
        else
            next->rank = rank_by_driver(any_socket, name);
        next->found = count++;
    }
    port->host->release(any_socket);
    qsort(candidates, count, sizeof *candidates, compare_candidates);
    return count;
}

static bool is_listed(const struct addresses *addresses, const union address *address)
{
    for (unsigned i = 0; i < addresses->count; i++)
        if (address_place(&addresses->list[i]) == address_place(address))
            return true;
    return false;
}

static void keep_best(struct addresses *addresses, const struct candidate *candidates, size_t count)
{
    bool both_families = false;
    for (size_t i = 0; i < count && addresses->count < ADDRESSES_MAX; i++) {
        const union address *address = &candidates[i].address;
        if (i > 0 && candidates[i].rank == RANK_LOOPBACK && !addresses->confined)
            break;
        both_families |= is_v6(address) != is_v6(&candidates[0].address);
        bool spare_place = both_families || addresses->count < ADDRESSES_MAX - 1;
        if (spare_place && !is_listed(addresses, address))
            addresses->list[addresses->count++] = *address;
    }
}

int addresses_find(tp_port *port, struct addresses *addresses)
{
    const tp_host *host = port->host;
    const char *allowed = host->setting(port, "TRANSPORT_INTERFACES");
    bool restricted = allowed && allowed[0];
    *addresses = (struct addresses){.confined = restricted || port->device[0]};

    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) != 0)
        return host->fail(port, TP_ERR_SYSTEM, "cannot list the network interfaces: %s", strerror(errno));
    size_t most = 1;
    for (const struct ifaddrs *interface = interfaces; interface; interface = interface->ifa_next)
        most++;
    struct candidate *candidates = calloc(most, sizeof *candidates);
    if (candidates)
        keep_best(addresses, candidates, rank_addresses(port, interfaces, candidates));
    freeifaddrs(interfaces);
    if (!candidates)
        return host->fail(port, TP_ERR_MEMORY, "out of memory");
    free(candidates);

    if (addresses->count > 0)
        return TP_OK;
    if (port->device[0])
        return host->fail(port, TP_ERR_ABSENT, "no interface %s is up with an allowed address", port->device);
    if (restricted)
        return host->fail(port, TP_ERR_CONFIG,
                          "TRANSPORT_INTERFACES=%s matches no address of an interface that is up "
                          "(link-local ones do not count); compare it with `ip address`",
                          allowed);
    return host->fail(port, TP_ERR_ABSENT, "no network interface is up");
}

/* A bit for each address that goes into `room`: the best, the best of the other family, then by rank. */
static unsigned choose(const struct addresses *addresses, size_t room)
{
    unsigned chosen = 0;
    bool family_chosen[2] = {false, false};
    for (int pass = 0; pass < 2; pass++) {
        for (unsigned i = 0; i < addresses->count; i++) {
            const union address *address = &addresses->list[i];
            if ((chosen >> i & 1) || ip_size(address) > room || (pass == 0 && family_chosen[is_v6(address)]))
                continue;
            chosen |= 1U << i;
            family_chosen[is_v6(address)] = true;
            room -= ip_size(address);
        }
    }
    return chosen;
}

int route_write(const struct addresses *addresses, unsigned char *route, size_t room)
{
    unsigned chosen = room > ROUTE_HEADER ? choose(addresses, room - ROUTE_HEADER) : 0;
    if (!chosen)
        return -1;
    size_t length = ROUTE_HEADER;
    unsigned families = 0, written = 0;
    for (unsigned i = 0; i < addresses->count; i++) {
        const union address *address = &addresses->list[i];
        if (!(chosen >> i & 1))
            continue;
        families |= (unsigned)is_v6(address) << written++;
        memcpy(route + length, ip_bytes(address), ip_size(address));
        length += ip_size(address);
    }
    uint16_t number = htole16(addresses->port_number);
    memcpy(route, &number, sizeof number);
    route[ROUTE_FAMILIES] = (unsigned char)families;
    return (int)length;
}

int route_read(const unsigned char *route, size_t length, unsigned index, union address *address)
{
    if (length <= ROUTE_HEADER)
        return TP_ERR_CARD;
    size_t at = ROUTE_HEADER;
    for (unsigned i = 0; i < ADDRESSES_MAX && at < length; i++) {
        memset(address, 0, sizeof *address);
        address->any.sa_family = route[ROUTE_FAMILIES] >> i & 1 ? AF_INET6 : AF_INET;
        if (ip_size(address) > length - at)
            return TP_ERR_CARD;
        if (i == index) {
            memcpy(ip_bytes(address), route + at, ip_size(address));
            address_set_port(address, (uint16_t)(route[0] | route[1] << 8));
            return TP_OK;
        }
        at += ip_size(address);
    }
    return TP_NONE;
}
