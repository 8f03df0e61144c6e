/* The process-wide context: the one PSM2 endpoint that a process may have. All ports share it, from any
 * thread, and it is never closed, because libpsm2 cannot start twice. */
#ifndef PSM_CONTEXT_H
#define PSM_CONTEXT_H

#include <pthread.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "inbox.h"
#include "library.h"
#include "wire.h"

/* A port's entry in the context. Slots are reused and never freed, so libpsm2's handler can look a slot up
 * without a lock. */
struct slot {
    atomic_bool taken;
    unsigned index;
    struct inbox inbox;
};

/* To another process, for all links to it. It is never freed. */
struct connection {
    uint64_t epid; /* as on the wire */
    uint16_t incarnation;
    psm2_epaddr_t address; /* NULL after a failure that libpsm2 cannot retry */
    struct context *context;
    atomic_int unacknowledged; /* packets, if the process is on another host */
    UT_hash_handle hh;
};

struct context {
    struct psm_library psm;
    psm2_ep_t endpoint;
    psm2_mq_t queue;
    psm2_epid_t epid;
    pid_t pid;
    int handler;
    int unit; /* -1 if libpsm2 chose */
    size_t packet_size;
    uint16_t incarnation;
    bool inherited;   /* by this forked child, which must leave it alone */
    bool may_attach;  /* PSM2_KASSIST_MODE allows reading another process's memory */
    char segment[64]; /* the file through which libpsm2 reaches this process on its own host, or "" */
    atomic_uint next_link;
    atomic_int local_credits; /* not yet granted to peers on this host */
    int descriptors;          /* libpsm2's, for packets to other hosts: see send.c */
    atomic_int free_descriptors;
    struct connection *connections;
    struct context *parent; /* a forked child's inherited context, which stays allocated */
    _Atomic(struct slot *) slots[SLOTS_MAX];
};

/* Opens the context if this is the process's first port, and gives the port a slot until context_leave(). */
int context_join(tp_port *port, struct context **context, struct slot **slot);
void context_leave(struct slot *slot);

/* Whether libpsm2 reaches this process through shared memory. */
bool context_is_local(const struct context *context, const struct wire_route *route);

/* Finds or makes the connection to a process. Making one waits until that process enters libpsm2, or for
 * a timeout. Returns what tp_provider.connect() may. */
int context_connect(struct context *context, tp_port *port, const struct wire_route *route,
                    struct connection **made);

/* Records a connection that the other process made. It carries packets both ways. NULL without memory. */
struct connection *context_remember(struct context *context, const struct wire_route *route,
                                    psm2_epaddr_t address);

#endif
