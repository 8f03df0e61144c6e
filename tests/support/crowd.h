/* Hundreds of peers for one endpoint, spread over a few child processes. Each member echoes the 8-byte
 * messages that it is sent. */
#ifndef TESTS_SUPPORT_CROWD_H
#define TESTS_SUPPORT_CROWD_H

#include "endpoint.h"

enum { CROWD_MAX = 1000, MEMBERS_PER_PROCESS = 50 };

struct crowd {
    int size;            /* a multiple of MEMBERS_PER_PROCESS */
    unsigned pause_ms;   /* between two polls of one member */
    const tp_card *root; /* if set, each member first sends it the member's number, as a uint64_t */

    struct child *processes[CROWD_MAX / MEMBERS_PER_PROCESS];
    tp_card cards[CROWD_MAX];
};

/* Returns once all members have opened their endpoints, and have been told to begin. */
void crowd_start(struct crowd *crowd);
/* Waits, without calling the library, until every member's send to the root has completed. */
void crowd_await_sends(struct crowd *crowd);
/* Receives one message from each member, which must hold the member's number plus `offset`. */
void crowd_receive_all(const struct crowd *crowd, tp_endpoint *endpoint, uint64_t offset);
/* The members check that they saw no failure and no reconnect, and close; `endpoint` polls meanwhile. */
void crowd_end(struct crowd *crowd, tp_endpoint *endpoint);

#endif
