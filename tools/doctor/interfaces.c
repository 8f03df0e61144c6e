/* The addresses and ports at which other hosts would look for this one. */
#include <arpa/inet.h>
#include <fnmatch.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "doctor.h"

/* The bytes that a card has for addresses beside shm's route, and those that one address takes. */
enum { CARD_ROOM = 35, IPV4_SIZE = 5, IPV6_SIZE = 17 };

static const char choose_interfaces[] = "name the cluster's interfaces or subnets in TRANSPORT_INTERFACES";

/* Writes the address, if another host could connect to it. */
static bool reachable_address(const struct ifaddrs *interface, char text[INET6_ADDRSTRLEN])
{
    const struct sockaddr *address = interface->ifa_addr;
    if (!address || !(interface->ifa_flags & IFF_UP))
        return false;
    const struct in_addr *four = &((const struct sockaddr_in *)address)->sin_addr;
    if (address->sa_family == AF_INET)
        return ntohl(four->s_addr) >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET &&
               inet_ntop(AF_INET, four, text, INET6_ADDRSTRLEN);
    const struct in6_addr *six = &((const struct sockaddr_in6 *)address)->sin6_addr;
    return address->sa_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(six) && !IN6_IS_ADDR_LOOPBACK(six) &&
           inet_ntop(AF_INET6, six, text, INET6_ADDRSTRLEN);
}

/* `format` matches a default route's line in the kernel's table, and reads its interface. */
static bool table_has_default_route(const char *path, const char *format, const char *interface)
{
    FILE *table = fopen(path, "re");
    if (!table)
        return false;
    char line[256], name[IF_NAMESIZE], last;
    bool found = false;
    while (!found && fgets(line, sizeof line, table))
        found = sscanf(line, format, name, &last) == 2 && strcmp(name, interface) == 0;
    fclose(table);
    return found;
}

static bool has_default_route(const char *label)
{
    char name[IF_NAMESIZE]; /* without an alias's suffix, as in br-ex:1 */
    snprintf(name, sizeof name, "%.*s", (int)strcspn(label, ":"), label);
    return table_has_default_route("/proc/net/route", "%15s 00000000 %*s %*s %*s %*s %*s 00000000%c", name) ||
           table_has_default_route("/proc/net/ipv6_route", "%*s 00 %*s %*s %*s %*s %*s %*s %*s %15s%c", name);
}

static bool is_repeated_later(const struct ifaddrs *interface, const char *address)
{
    for (const struct ifaddrs *other = interface->ifa_next; other; other = other->ifa_next) {
        char text[INET6_ADDRSTRLEN];
        if (reachable_address(other, text) && strcmp(text, address) == 0)
            return true;
    }
    return false;
}

/* Why the address is a poor one to give to other hosts, or NULL. */
static const char *suspicion(const struct ifaddrs *interface, const char *address)
{
    if (fnmatch("@(docker|virbr|br-|cni|podman|lxcbr|lxdbr|vboxnet|vmnet)*", interface->ifa_name,
                FNM_EXTMATCH) == 0 &&
        !has_default_route(interface->ifa_name))
        return "is a bridge for containers or virtual machines, and often has the same address on every node";
    if (strncmp(address, "169.254.", strlen("169.254.")) == 0)
        return "has a link-local address, as after a failed DHCP request";
    if (!(interface->ifa_flags & IFF_RUNNING))
        return "has no carrier";
    return is_repeated_later(interface, address) ? "shares its address with another interface" : NULL;
}

static bool has_link_local_address(const struct ifaddrs *interface)
{
    const struct sockaddr_in6 *address = (const struct sockaddr_in6 *)interface->ifa_addr;
    return address && (interface->ifa_flags & IFF_UP) && address->sin6_family == AF_INET6 &&
           IN6_IS_ADDR_LINKLOCAL(&address->sin6_addr);
}

static const char *setting(const struct doctor *doctor, const char *name)
{
    return member(surveyed(doctor, "settings", name), "value");
}

/* The library is asked, so that the word means what it does to a job. */
static bool matches_nothing(const char *word, size_t length)
{
    char only[LINE_SIZE];
    snprintf(only, sizeof only, "TRANSPORT_INTERFACES=%.*s", (int)length, word);
    const char *settings[] = {only, "TRANSPORT_PROVIDERS=sockets", "TRANSPORT_LOG=error",
                              "TRANSPORT_REPORT=", NULL};
    tp_endpoint *endpoint;
    if (tp_open(&(tp_options){.size = sizeof(tp_options), .settings = settings}, &endpoint) != TP_OK)
        return strstr(tp_last_error(), "matches no address");
    tp_close(endpoint);
    return false;
}

static void examine_chosen_interfaces(struct doctor *doctor, const char *list)
{
    static const char separators[] = "^, \t";
    for (size_t length; (length = strcspn(list += strspn(list, separators), separators)); list += length) {
        if (matches_nothing(list, length))
            finding(doctor, NOTE, "compare it with `ip address`, unless it is meant for other hosts",
                    "%.*s in TRANSPORT_INTERFACES matches no address of this host", (int)length, list);
    }
    const char *best = member(surveyed(doctor, "entries", "sockets"), "message");
    if (fnmatch("@(127.|::1 )*", best, FNM_EXTMATCH) == 0)
        finding(doctor, NOTE, choose_interfaces,
                "TRANSPORT_INTERFACES allows only the loopback address, so sockets reach no other host");
}

static void examine_port_range(struct doctor *doctor)
{
    const char *range = setting(doctor, "TRANSPORT_PORT_RANGE");
    if (!*range && *setting(doctor, "TRANSPORT_ADVERTISE"))
        finding(doctor, NOTE, "set TRANSPORT_PORT_RANGE to the ports that are forwarded, unless all are",
                "TRANSPORT_ADVERTISE is set, but a rank may listen on any port");
    char *rest;
    long first = strtol(range, &rest, 10),
         last = *rest ? strtol(rest + strspn(rest, " -:"), NULL, 10) : first;
    long cpus = sysconf(_SC_NPROCESSORS_ONLN);
    if (first > 0 && last - first + 1 < cpus)
        finding(doctor, PROBLEM, "widen the range, and the firewall's opening with it",
                "TRANSPORT_PORT_RANGE=%s has fewer ports than this host's %ld CPUs, and each rank needs one",
                range, cpus);
}

void examine_interfaces(struct doctor *doctor)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0) {
        finding(doctor, PROBLEM, "allow netlink sockets", "the interfaces cannot be listed: %m");
        return;
    }
    const char *chosen = setting(doctor, "TRANSPORT_INTERFACES");
    unsigned ipv4 = 0, ipv6 = 0;
    bool link_local = false;
    for (const struct ifaddrs *next = all; next; next = next->ifa_next) {
        char address[INET6_ADDRSTRLEN];
        link_local |= has_link_local_address(next);
        if (!reachable_address(next, address))
            continue;
        const char *why = suspicion(next, address);
        if (!is_repeated_later(next, address))
            ++*(next->ifa_addr->sa_family == AF_INET6 ? &ipv6 : &ipv4);
        if (!why)
            passed(doctor, "%s is up, at %s", next->ifa_name, address);
        else if (!*chosen)
            finding(doctor, NOTE, choose_interfaces, "%s (%s) %s; peers may lose time trying it",
                    next->ifa_name, address, why);
    }
    freeifaddrs(all);
    unsigned count = ipv4 + ipv6;
    if (ipv4 * IPV4_SIZE + ipv6 * IPV6_SIZE > CARD_ROOM && !*chosen)
        finding(doctor, NOTE, choose_interfaces,
                "this host has %u IPv4 and %u IPv6 addresses, and a card holds at most %d IPv4 or %d IPv6; a "
                "peer behind a router may find none that it can reach",
                ipv4, ipv6, CARD_ROOM / IPV4_SIZE, CARD_ROOM / IPV6_SIZE);
    if (count && *chosen)
        examine_chosen_interfaces(doctor, chosen);
    if (!count && link_local)
        finding(doctor, NOTE, "for a job across a router, give an interface another address",
                "this host has only link-local addresses, which reach only the hosts on the same link");
    else if (!count)
        finding(doctor, NOTE, "for a job on several hosts, bring an interface up and give it an address",
                "no interface but the loopback has an address, so sockets reach no other host");
    examine_port_range(doctor);
}
