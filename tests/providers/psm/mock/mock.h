/* A mock of libpsm2.so.2, for tests only, of the path between hosts that the real library takes only with an
 * adapter. Each process is a host, and those that share /dev/shm share a fabric. As in libpsm2 11.2.185:
 * - All active messages to other hosts share a third of the send buffers as descriptors. Only the receiver's
 *   polling frees one, and a send that finds none spins without a deadline.
 * - A connect waits for the callee to poll, and aborts if the callee is on another subnet.
 * - A thread polls ten times a second, unless PSM2_RCVTHREAD=0.
 * It has only the calls that the provider uses, and drops a tagged message that finds no receive.
 *
 *   PSM2_NUM_SEND_BUFFERS  overrides the option, as in libpsm2
 *   PSM_MOCK_SUBNET        this host's subnet; 0 by default
 *   PSM_MOCK_CONTEXTS=0    the adapter has no context left */
#ifndef PSM_MOCK_H
#define PSM_MOCK_H

#include <psm2.h>
#include <psm2_am.h>
#include <psm2_mq.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/queue.h>

#define MOCK_KEY_FILE "/dev/shm/psm-mock.key" /* holds the job key of the latest psm2_ep_open() */

enum { HOSTS_MAX = 4096, MTU = 8192, RING_PACKETS = 64 };

struct envelope {
    enum { CONNECT, ACTIVE, TAGGED } type;
    uint32_t length;
    psm2_amarg_t argument;
    psm2_mq_tag_t tag;
    uint32_t offset, total; /* in a tagged message */
};

/* One direction between two hosts, in shared memory. Reading a packet acknowledges it. */
struct ring {
    _Atomic uint64_t written, read;
    struct wire_packet {
        struct envelope envelope;
        unsigned char payload[MTU];
    } packets[RING_PACKETS];
};

/* A packet from its send until its acknowledgement. */
struct send {
    STAILQ_ENTRY(send) entry;
    struct envelope envelope;
    const void *payload;
    psm2_am_completion_fn_t acknowledged; /* may be NULL */
    void *argument;
    bool has_descriptor;
    unsigned char copy[];
};

struct psm2_epaddr {
    SLIST_ENTRY(psm2_epaddr) entry;
    psm2_epid_t epid;
    struct ring *out, *in;
    uint64_t acknowledged;
    STAILQ_HEAD(, send) unwritten, unacknowledged;
};

/* fabric.c. The caller holds the library's lock. */

extern int free_descriptors;

/* Joins the fabric as a new host. */
psm2_epid_t fabric_join(uint64_t subnet);
psm2_epaddr_t fabric_address(psm2_epid_t epid);
/* Takes over `send`, which came from malloc(). */
void fabric_send(psm2_epaddr_t to, struct send *send);
void fabric_poll(void);

/* library.c */

void deliver(psm2_epaddr_t from, struct wire_packet *packet);

#endif
