/* The host's RDMA adapters and the choice among them. It reads sysfs, since opening an adapter is slow. */
#ifndef VERBS_ADAPTER_H
#define VERBS_ADAPTER_H

#include <transport/provider_util.h>

enum { ADAPTERS_MAX = 256, ADAPTER_NAME_SIZE = 64 };

/* One port of one device. */
struct adapter {
    char name[ADAPTER_NAME_SIZE];
    uint8_t number;
    bool active, infiniband, iwarp;
    bool lacks_rc;         /* as EFA and usNIC do */
    uint8_t traffic_class; /* the site's or the usual one on RoCE; 0 on InfiniBand */
    char subnet[64];       /* on InfiniBand, its prefix and its manager's LID */
    bool candidate;        /* adapters_choose() may still give it */
    unsigned rate;         /* Gb/s */
    int node;              /* NUMA node, or -1 */
    unsigned distance;
};

struct adapters {
    unsigned count;
    struct adapter list[ADAPTERS_MAX];
};

/* Lists the adapters that this process can see, as candidates. TP_ERR_ABSENT if there are none. */
int adapters_list(tp_port *port, struct adapters *adapters);

/* Keeps as candidates the ports of device `name` ("" for any) with this number (below 1 for any).
 * Returns whether any is left. */
bool adapters_match(struct adapters *adapters, const char *name, int number);

/* Drops the candidates that cannot carry traffic, and measures distances. Fails if none is left. */
int adapters_assess(tp_port *port, struct adapters *adapters);

/* Takes the best candidate, or gives NULL. InfiniBand beats Ethernet, then fast beats slow. Of those, only
 * the first one's subnet counts, so that all ranks meet there. Then near beats far. Among equals it takes the
 * one with the fewest users of `provider` on this host. `*claim` is then an adopted descriptor, and the
 * caller counts as a user while that is open; otherwise it is -1. */
const struct adapter *adapters_choose(tp_port *port, struct adapters *adapters, const char *provider,
                                      int *claim);

/* Lists the candidates that are left, and are of the chosen one's kind and speed. */
void adapters_name_siblings(const struct adapters *adapters, const struct adapter *chosen,
                            tp_sibling siblings[TP_SIBLINGS_MAX]);

#endif
