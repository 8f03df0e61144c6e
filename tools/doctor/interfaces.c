/* The addresses and ports at which other hosts would look for this one. */
#include <arpa/inet.h>
#include <fnmatch.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <string.h>
#include <unistd.h>

#include "doctor.h"

static const char choose_interfaces[] = "name the cluster's interfaces or subnets in TRANSPORT_INTERFACES";

/* Writes the address, if another host could connect to it. */
static bool reachable_address(const struct ifaddrs *interface, char text[INET6_ADDRSTRLEN])
{
    const struct sockaddr *address = interface->ifa_addr;
    if (!address || !(interface->ifa_flags & IFF_UP) || interface->ifa_flags & IFF_LOOPBACK)
        return false;
    if (address->sa_family == AF_INET)
        return inet_ntop(AF_INET, &((const struct sockaddr_in *)address)->sin_addr, text, INET6_ADDRSTRLEN);
    const struct in6_addr *six = &((const struct sockaddr_in6 *)address)->sin6_addr;
    return address->sa_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(six) &&
           inet_ntop(AF_INET6, six, text, INET6_ADDRSTRLEN);
}

/* Why the address is a poor one to give to other hosts, or NULL. */
static const char *suspicion(const struct ifaddrs *interface, const char *address)
{
    if (fnmatch("@(docker|virbr|br-|cni|podman|lxcbr|lxdbr|vboxnet|vmnet)*", interface->ifa_name,
                FNM_EXTMATCH) == 0)
        return "is a bridge for containers or virtual machines, and often has the same address on every node";
    if (strncmp(address, "169.254.", strlen("169.254.")) == 0)
        return "has a link-local address, as after a failed DHCP request";
    if (!(interface->ifa_flags & IFF_RUNNING))
        return "has no carrier";
    for (const struct ifaddrs *other = interface->ifa_next; other; other = other->ifa_next) {
        char text[INET6_ADDRSTRLEN];
        if (reachable_address(other, text) && strcmp(text, address) == 0)
            return "shares its address with another interface";
    }
    return NULL;
}

static void examine_port_range(struct doctor *doctor)
{
    const char *range = member(surveyed(doctor, "settings", "TRANSPORT_PORT_RANGE"), "value");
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
    bool chosen = *member(surveyed(doctor, "settings", "TRANSPORT_INTERFACES"), "value"), any = false;
    for (const struct ifaddrs *next = all; next; next = next->ifa_next) {
        char address[INET6_ADDRSTRLEN];
        if (!reachable_address(next, address))
            continue;
        const char *why = suspicion(next, address);
        any = true;
        if (!why)
            passed(doctor, "%s is up, at %s", next->ifa_name, address);
        else if (!chosen)
            finding(doctor, NOTE, choose_interfaces, "%s (%s) %s; peers may lose time trying it",
                    next->ifa_name, address, why);
    }
    freeifaddrs(all);
    if (!any)
        finding(doctor, NOTE, "for a job on several hosts, bring an interface up and give it an address",
                "no interface but the loopback has an address, so sockets reach no other host");
    examine_port_range(doctor);
}
