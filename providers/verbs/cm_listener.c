#include "cm_listener.h"

#include <errno.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <netdb.h>
#include <regex.h>
#include <string.h>
#include <unistd.h>

enum { BACKLOG = 1024 };

/* The host's addresses that the entry allows. */
struct search {
    struct ifaddrs *all;
    const char *interface;     /* NULL for any */
    struct addrinfo *resolved; /* NULL for any */
};

static socklen_t size_of(const struct sockaddr *address)
{
    return address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
}

/* Stock site files name interfaces that a host lacks, and asking a name server about each takes seconds. */
static bool looks_like_device(const char *name)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    host[strcspn(host, ".")] = '\0';
    regex_t pattern;
    if (strstr(name, host) ||
        regcomp(&pattern, "^(ib|eth|en|em|bond|team|br|vlan|mic|scif|mlx|rxe)[ops]?[0-9]",
                REG_EXTENDED | REG_NOSUB) != 0)
        return false;
    bool matches = regexec(&pattern, name, 0, NULL, 0) == 0;
    regfree(&pattern);
    return matches;
}

static bool is_wanted(tp_port *outer, const struct search *search, const struct ifaddrs *entry)
{
    const struct sockaddr *address = entry->ifa_addr;
    if (!address || (address->sa_family != AF_INET && address->sa_family != AF_INET6) ||
        entry->ifa_flags & IFF_LOOPBACK)
        return false;
    if (address->sa_family == AF_INET6 &&
        IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)(const void *)address)->sin6_addr))
        return false;
    const struct addrinfo *named = search->resolved;
    while (named &&
           (named->ai_family != address->sa_family || memcmp(named->ai_addr, address, size_of(address)) != 0))
        named = named->ai_next;
    return (named || !search->resolved) &&
           (!search->interface || !strcmp(search->interface, entry->ifa_name)) &&
           outer->host->interface_allowed(outer, entry->ifa_name, address);
}

/* Narrows the search, or the adapters, to what the entry names. Returns whether any address is left. */
static bool narrow(tp_port *outer, struct adapters *adapters, struct search *search)
{
    const char *name = outer->device;
    bool is_adapter = !*name;
    for (unsigned i = 0; i < adapters->count; i++)
        is_adapter |= strcmp(name, adapters->list[i].name) == 0;
    if (is_adapter)
        adapters_match(adapters, name, outer->device_port);
    else if (if_nametoindex(name) != 0)
        search->interface = name;
    else if (looks_like_device(name) ||
             getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &search->resolved) != 0)
        return false;
    for (const struct ifaddrs *entry = search->all; entry; entry = entry->ifa_next)
        if (is_wanted(outer, search, entry))
            return true;
    return false;
}

/* Finds the adapter that serves an address by binding to it, which is the only sure way. Each adapter is
 * assigned its first address, or its first IPv4 address if it has one. */
static void assign_address(struct rdma_event_channel *channel, const struct adapters *adapters,
                           const struct sockaddr *address, union ip_address *assigned)
{
    union ip_address copy = {0};
    struct rdma_cm_id *id;
    memcpy(&copy, address, size_of(address));
    if (rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) != 0)
        return;
    bool bound = rdma_bind_addr(id, &copy.any) == 0 && id->verbs;
    for (unsigned i = 0; bound && i < adapters->count; i++) {
        sa_family_t held = assigned[i].any.sa_family;
        if (adapters->list[i].number == id->port_num &&
            !strcmp(adapters->list[i].name, ibv_get_device_name(id->verbs->device)) &&
            (held == AF_UNSPEC || (held == AF_INET6 && address->sa_family == AF_INET)))
            assigned[i] = copy;
    }
    rdma_destroy_id(id);
}

static int fail_as_absent(tp_port *outer)
{
    return outer->host->fail(outer, TP_ERR_ABSENT,
                             "no RDMA adapter has an IP address that %s%sTRANSPORT_INTERFACES allows",
                             outer->device, *outer->device ? " names and " : "");
}

static int fail_for_channel(tp_port *outer, int error)
{
    if (access("/dev/infiniband/rdma_cm", F_OK) != 0)
        return outer->host->fail(outer, TP_ERR_ABSENT,
                                 "there is no /dev/infiniband/rdma_cm; load the rdma_ucm module");
    if (error == ENODEV)
        return outer->host->fail(outer, TP_ERR_SYSTEM,
                                 "libibverbs has no driver for any adapter; install ibverbs-providers");
    return outer->host->fail(outer, TP_ERR_SYSTEM, "cannot open /dev/infiniband/rdma_cm: %s",
                             strerror(error));
}

static int choose_address(struct verbs_port *port, struct adapters *adapters, struct search *search,
                          struct listener *listener)
{
    tp_port *outer = port->outer;
    if (!narrow(outer, adapters, search))
        return fail_as_absent(outer);
    int status = buffers_check_limit(outer);
    if (status != TP_OK)
        return status;
    if (!(listener->channel = rdma_create_event_channel()))
        return fail_for_channel(outer, errno);

    union ip_address assigned[ADAPTERS_MAX] = {0};
    for (const struct ifaddrs *entry = search->all; entry; entry = entry->ifa_next)
        if (is_wanted(outer, search, entry))
            assign_address(listener->channel, adapters, entry->ifa_addr, assigned);
    for (unsigned i = 0; i < adapters->count; i++)
        adapters->list[i].candidate &= assigned[i].any.sa_family != AF_UNSPEC;
    if (!adapters_match(adapters, "", 0))
        return fail_as_absent(outer);
    if ((status = adapters_assess(outer, adapters)) != TP_OK ||
        (status = port_open_device(port, adapters)) != TP_OK)
        return status;
    for (unsigned i = 0; i < adapters->count; i++)
        if (adapters->list[i].number == port->adapter.number &&
            !strcmp(adapters->list[i].name, port->adapter.name))
            listener->address = assigned[i];
    return TP_OK;
}

static int listen_in_range(struct verbs_port *port, struct listener *listener)
{
    tp_port *outer = port->outer;
    unsigned count = outer->last_port - outer->first_port + 1U;
    unsigned start = outer->identity[0] * 256U + outer->identity[1];
    if (rdma_create_id(listener->channel, &listener->id, NULL, RDMA_PS_TCP) != 0)
        return port_fail(port, "make a listener", errno);
    for (unsigned i = 0; i < count; i++) {
        union ip_address address = listener->address;
        address.v4.sin_port = htons((uint16_t)(outer->first_port + (start + i) % count)); /* and sin6_port */
        if (rdma_bind_addr(listener->id, &address.any) == 0)
            return rdma_listen(listener->id, BACKLOG) == 0 ? TP_OK : port_fail(port, "listen", errno);
        if (outer->first_port == 0 || (errno != EADDRINUSE && errno != EADDRNOTAVAIL))
            return port_fail(port, "bind a listener", errno);
    }
    return outer->host->fail(outer, TP_ERR_SYSTEM,
                             "%s: every port of TRANSPORT_PORT_RANGE=%u-%u is in use; widen the range",
                             port->adapter.name, outer->first_port, outer->last_port);
}

int listener_open(struct verbs_port *port, struct adapters *adapters, struct listener *listener)
{
    struct search search = {0};
    if (getifaddrs(&search.all) != 0)
        return port->outer->host->fail(port->outer, TP_ERR_SYSTEM, "cannot list the interfaces: %s",
                                       strerror(errno));
    int status = choose_address(port, adapters, &search, listener);
    freeifaddrs(search.all);
    if (search.resolved)
        freeaddrinfo(search.resolved);
    return status == TP_OK ? listen_in_range(port, listener) : status;
}
