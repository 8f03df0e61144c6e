#include "interfaces.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fnmatch.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/if.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <transport/provider_util.h>

/* ---- One interface ---- */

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

static bool is_like(const char *text, const char *pattern)
{
    return fnmatch(pattern, text, FNM_EXTMATCH) == 0;
}

/* Asks the driver, since /sys may show another network namespace. */
static bool ask_driver(int any_socket, const struct interface *interface, void *question)
{
    struct ifreq request = {.ifr_data = question};
    memcpy(request.ifr_name, interface->name, sizeof request.ifr_name);
    return ioctl(any_socket, SIOCETHTOOL, &request) == 0;
}

static void examine(int any_socket, struct interface *interface, unsigned flags)
{
    struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};
    struct ethtool_cmd link = {.cmd = ETHTOOL_GSET};
    ask_driver(any_socket, interface, &driver);
    bool physical = strchr(driver.bus_info, ':');
    /* Virtual devices other than these report an invented speed. */
    if ((physical || is_like(driver.driver, "@(bonding|team|802.1Q*|macvlan|ipvlan|hv_netvsc)")) &&
        ask_driver(any_socket, interface, &link) && ethtool_cmd_speed(&link) != (uint32_t)SPEED_UNKNOWN)
        interface->speed = ethtool_cmd_speed(&link);

    if (!(flags & IFF_LOWER_UP) && !(flags & IFF_RUNNING))
        interface->kind = KIND_NO_CARRIER;
    else if (physical || interface->speed || interface->has_default_route)
        interface->kind = KIND_UPLINK;
    else if (is_like(driver.driver, "@(bridge|dummy)"))
        interface->kind = KIND_BRIDGE;
    else /* in a container, only the name tells */
        interface->kind = is_like(interface->name, "@(eth|en|ib|net)*") ? KIND_UPLINK : KIND_VIRTUAL;
}

/* ---- All addresses ---- */

struct listing {
    tp_port *port;
    struct interfaces *interfaces;
    char gateways[2][IF_NAMESIZE];
    int any_socket;
};

static struct interface *interface_of(struct listing *listing, const struct ifaddrs *found)
{
    struct interfaces *interfaces = listing->interfaces;
    struct interface *added = &interfaces->list[interfaces->count];
    /* An alias may be labelled, as in eth0:1. */
    snprintf(added->name, sizeof added->name, "%.*s", (int)strcspn(found->ifa_name, ":"), found->ifa_name);
    struct interface *interface = interfaces->list;
    while (strcmp(interface->name, added->name) != 0)
        interface++;
    if (interface == added) {
        interfaces->count++;
        added->has_default_route =
            strcmp(added->name, listing->gateways[0]) == 0 || strcmp(added->name, listing->gateways[1]) == 0;
        examine(listing->any_socket, added, found->ifa_flags);
    }
    return interface;
}

static void add_address(struct listing *listing, const struct ifaddrs *found)
{
    tp_port *port = listing->port;
    const tp_host *host = port->host;
    struct interfaces *interfaces = listing->interfaces;
    const struct sockaddr *address = found->ifa_addr;
    if (!address || (address->sa_family != AF_INET && address->sa_family != AF_INET6) ||
        !(found->ifa_flags & IFF_UP))
        return;
    struct local_address *added = &interfaces->addresses[interfaces->address_count++];
    added->address.any.sa_family = address->sa_family;
    memcpy(&added->address, address, address_size(&added->address));
    memcpy(&added->netmask, found->ifa_netmask, address_size(&added->address));
    added->interface = interface_of(listing, found);
    added->allowed = (!port->device[0] || strcmp(port->device, found->ifa_name) == 0) &&
                     host->interface_allowed(port, found->ifa_name, address);
    if (host->size > offsetof(tp_host, interface_preference) && host->interface_preference)
        added->preference = host->interface_preference(port, found->ifa_name, address);
    for (const struct local_address *other = interfaces->addresses; other < added; other++)
        added->alias += other->allowed && other->interface == added->interface &&
                        other->address.any.sa_family == address->sa_family &&
                        !address_is_loopback(&other->address);
}

static int compare_addresses(const void *left, const void *right)
{
    const struct local_address *a = left, *b = right;
    const int64_t differences[] = {
        address_is_loopback(&a->address) - address_is_loopback(&b->address),
        address_is_link_local(&a->address) - address_is_link_local(&b->address),
        (int64_t)a->preference - b->preference,
        (int64_t)a->interface->kind - b->interface->kind,
        (int64_t)a->alias - b->alias,
        (int64_t)b->interface->speed - a->interface->speed,
        b->interface->has_default_route - a->interface->has_default_route,
        address_is_v6(&a->address) - address_is_v6(&b->address),
        a->interface - b->interface,
    };
    for (size_t i = 0; i < sizeof differences / sizeof *differences; i++) {
        if (differences[i])
            return differences[i] < 0 ? -1 : 1;
    }
    return 0;
}

static int list_addresses(tp_port *port, struct interfaces *interfaces)
{
    const tp_host *host = port->host;
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return host->fail(port, TP_ERR_SYSTEM, "cannot list the network interfaces: %s", strerror(errno));
    size_t most = 1;
    for (const struct ifaddrs *found = all; found; found = found->ifa_next)
        most++;
    interfaces->list = calloc(most, sizeof *interfaces->list);
    interfaces->addresses = calloc(most, sizeof *interfaces->addresses);
    if (!interfaces->list || !interfaces->addresses) {
        freeifaddrs(all);
        return host->fail(port, TP_ERR_MEMORY, "out of memory");
    }
    struct listing listing = {.port = port, .interfaces = interfaces};
    find_default_route("/proc/net/route", "%15s 00000000 %*s %*s %*s %*s %*s 00000000%c",
                       listing.gateways[0]);
    find_default_route("/proc/net/ipv6_route", "%*s 00 %*s %*s %*s %*s %*s %*s %*s %15s%c",
                       listing.gateways[1]);
    listing.any_socket = tp_adopt(port, socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    for (const struct ifaddrs *found = all; found; found = found->ifa_next)
        add_address(&listing, found);
    host->release(listing.any_socket);
    freeifaddrs(all);
    qsort(interfaces->addresses, interfaces->address_count, sizeof *interfaces->addresses, compare_addresses);
    return TP_OK;
}

const struct local_address *interfaces_own(const struct interfaces *interfaces, const union address *address)
{
    union address plain = address_unmapped(address);
    for (size_t i = 0; i < interfaces->address_count; i++) {
        const union address *own = &interfaces->addresses[i].address;
        if (own->any.sa_family == plain.any.sa_family &&
            memcmp(address_ip(own), address_ip(&plain), address_ip_size(own)) == 0)
            return &interfaces->addresses[i];
    }
    return NULL;
}

/* ---- What peers are told ---- */

static bool is_worth_offering(const struct interfaces *interfaces, const struct local_address *local)
{
    bool link_local = address_is_link_local(&local->address);
    for (unsigned i = 0; i < interfaces->offered_count; i++) {
        const struct local_address *better = interfaces->offered[i];
        if (address_place(&better->address) == address_place(&local->address))
            return false;
        if (address_is_link_local(&better->address))
            continue;
        /* A confined port would need another listener for it. */
        if (link_local && interfaces->confined && better->interface == local->interface)
            return false;
        if (address_is_loopback(&local->address) && !address_is_loopback(&better->address))
            return false;
    }
    /* Every host has 127.0.0.1, so ::1 adds nothing unless it was asked for. */
    return !address_is_loopback(&local->address) || interfaces->confined || !address_is_v6(&local->address) ||
           interfaces->offered_count == 0;
}

static void choose_offered(struct interfaces *interfaces)
{
    bool has_family[2] = {false, false};
    for (size_t i = 0; i < interfaces->address_count; i++) {
        const struct local_address *local = &interfaces->addresses[i];
        bool v6 = address_is_v6(&local->address);
        if (!local->allowed || !is_worth_offering(interfaces, local))
            continue;
        /* The last place in `offered` is kept for an address family that has none yet. */
        if (interfaces->offered_count + (has_family[v6] && !has_family[!v6]) >= OFFERED_MAX) {
            interfaces->more_than_offered |= !address_is_link_local(&local->address);
            continue;
        }
        interfaces->offered[interfaces->offered_count++] = local;
        has_family[v6] = true;
    }
}

/* The host has checked the value. */
static void read_advertised(tp_port *port, struct interfaces *interfaces)
{
    const char *list = port->host->setting(port, "TRANSPORT_ADVERTISE");
    char word[INET6_ADDRSTRLEN];
    for (int used; list && interfaces->advertised_count < ADVERTISED_MAX &&
                   sscanf(list += strspn(list, ", \t"), "%45[^, \t]%n", word, &used) == 1;
         list += used) {
        union address *address = &interfaces->advertised[interfaces->advertised_count];
        address->any.sa_family = strchr(word, ':') ? AF_INET6 : AF_INET;
        interfaces->advertised_count += inet_pton(address->any.sa_family, word, address_ip(address)) == 1;
    }
}

int interfaces_find(tp_port *port, struct interfaces *interfaces)
{
    const tp_host *host = port->host;
    const char *allowed = host->setting(port, "TRANSPORT_INTERFACES");
    bool restricted = allowed && allowed[0];
    *interfaces = (struct interfaces){.confined = restricted || port->device[0]};
    int status = list_addresses(port, interfaces);
    if (status != TP_OK)
        return status;
    choose_offered(interfaces);
    read_advertised(port, interfaces);

    if (interfaces->offered_count > 0)
        return TP_OK;
    if (port->device[0])
        return host->fail(port, TP_ERR_ABSENT, "no interface %s is up with an allowed address", port->device);
    if (!restricted)
        return host->fail(port, TP_ERR_ABSENT, "no network interface is up");
    /* A peer's error can say only that we offer no sockets, so the cause must be told here. */
    host->log(port, TP_LOG_WARN, "sockets are off, as TRANSPORT_INTERFACES=%s allows no address of this host",
              allowed);
    return host->fail(
        port, TP_ERR_CONFIG,
        "TRANSPORT_INTERFACES=%s matches no address of an interface that is up; compare it with "
        "`ip address`",
        allowed);
}

void interfaces_free(struct interfaces *interfaces)
{
    free(interfaces->list);
    free(interfaces->addresses);
}
