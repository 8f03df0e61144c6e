#include "faults.h"

#include <stdio.h>

#include "traffic.h"

tp_endpoint *open_faulty(const struct faults *faults, bool leads)
{
    char settings[6][512];
    snprintf(settings[0], sizeof *settings, "TRANSPORT_PROVIDERS=%s", faults->providers);
    snprintf(settings[1], sizeof *settings, "TRANSPORT_FAULTY_OVER=%s", faults->over);
    snprintf(settings[2], sizeof *settings, "TRANSPORT_FAULTY_SEED=%lu", 2 * faults->seed + leads);
    snprintf(settings[3], sizeof *settings, "TRANSPORT_FAULTY_BREAK_EVERY=%lu", faults->break_every);
    snprintf(settings[4], sizeof *settings, "TRANSPORT_FAULTY_STALL_EVERY=%lu", faults->stall_every);
    snprintf(settings[5], sizeof *settings, "TRANSPORT_FAULTY_DOWN_AFTER=%lu",
             leads ? faults->down_after : 0);
    return open_endpoint(SETTINGS(settings[0], settings[1], settings[2], settings[3], settings[4],
                                  settings[5], TRAFFIC_EAGER_LIMIT, faults->more));
}

void follow_faulty_traffic(struct child *parent, void *faults)
{
    uint64_t seed = ((const struct faults *)faults)->seed;
    tp_endpoint *endpoint = open_faulty(faults, false);
    struct traffic *traffic = traffic_start(endpoint, swap_cards(parent, endpoint), seed, parent);
    while (traffic_round(traffic, true)) {
    }
    traffic_end(traffic, parent);
}

tp_peer_info run_faulty_traffic(struct faults faults, uint64_t reconnects)
{
    struct child *child = child_start(NULL, follow_faulty_traffic, &faults);
    tp_endpoint *endpoint = open_faulty(&faults, true);
    tp_peer *peer = swap_cards(child, endpoint);
    struct traffic *traffic = traffic_start(endpoint, peer, faults.seed, child);
    while (traffic_round(traffic, query_peer(peer).counters.reconnects < reconnects)) {
    }
    tp_peer_info info = query_peer(peer);
    traffic_end(traffic, child);
    child_join(child);
    return info;
}

const struct faults LAST_ROUTE = {FAULTY ",sockets", "shm", 1, 0, 0, 200, "TRANSPORT_TIMEOUT=1"};

void be_cut_off(struct child *parent, void *argument)
{
    struct faults faults = LAST_ROUTE;
    (void)argument;
    faults.providers = FAULTY;
    faults.more = "TRANSPORT_INTERFACES=203.0.113.0/24"; /* so that no socket can serve */
    tp_endpoint *endpoint = open_faulty(&faults, false);
    swap_cards(parent, endpoint);
    serve_until_step(parent, endpoint);
    tp_close(endpoint);
}
