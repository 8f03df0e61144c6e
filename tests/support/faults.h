/* Endpoints on faulty.c, a provider that wraps a real one and breaks, stalls and delays its links. */
#ifndef TESTS_SUPPORT_FAULTS_H
#define TESTS_SUPPORT_FAULTS_H

#include "endpoint.h"

#define FAULTY BUILD_DIR "/test-modules/libtransport-faulty.so"

/* TRANSPORT_PROVIDERS, and the TRANSPORT_FAULTY_ settings of these names. */
struct faults {
    const char *providers, *over;
    unsigned long seed, break_every, stall_every, down_after;
    const char *more; /* another setting, or NULL */
};

/* Only the leader's fabric goes down. */
tp_endpoint *open_faulty(const struct faults *faults, bool leads);

/* Runs checked traffic with a child until the link has been replaced `reconnects` times, and for one
 * round more. Returns the child's description as a peer. */
tp_peer_info run_faulty_traffic(struct faults faults, uint64_t reconnects);

/* The main function of that child. */
void follow_faulty_traffic(struct child *parent, void *faults);

/* A fabric that goes down, and a child that no other route reaches. The child swaps cards, and then
 * polls until the parent's signal_step(). */
extern const struct faults LAST_ROUTE;
void be_cut_off(struct child *parent, void *unused);

#endif
