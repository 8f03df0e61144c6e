/* Ports and links of the psm provider. A link is a pair of numbers on the connection between two
 * processes. No number is used twice, so packets of a link that is gone match nothing. */
#ifndef PSM_PSM_H
#define PSM_PSM_H

#include <semaphore.h>
#include <sys/queue.h>

#include "context.h"

/* The send_direct() payload for which an RTS has been sent. */
struct outgoing {
    const unsigned char *bytes; /* NULL if there is none */
    size_t length;
    bool finished;
    size_t taken;
    size_t declined; /* bytes still to send as KIND_BYTES */
    psm2_mq_req_t request;
    uint32_t count; /* of tagged sends */
};

/* The tagged receive that was posted for the far side's RTS. */
struct incoming {
    void *place;
    uint32_t length;
    psm2_mq_req_t request;
    uint32_t count;
};

struct psm_link {
    tp_link base;
    struct psm_port *port;
    struct connection *connection;
    psm2_epaddr_t address;
    uint32_t number, far_number;
    unsigned far_slot;
    bool local;
    bool attaches; /* libpsm2 would move a tagged message by cross-memory attach, so none may be used */
    bool accepted; /* `far_number` is known */
    bool ended;
    uint8_t next_sent, next_received;
    uint8_t window;                       /* credits granted to the far side */
    uint8_t owed;                         /* of those, used and not yet returned */
    unsigned credits;                     /* packets that this side may send */
    STAILQ_HEAD(, queued_packet) backlog; /* waiting for send descriptors */
    unsigned backlog_length;
    bool pending;
    TAILQ_ENTRY(psm_link) in_pending;
    struct outgoing outgoing;
    struct incoming incoming;
    UT_hash_handle hh;
};

struct psm_port {
    tp_port *base;
    struct context *context;
    struct slot *slot;
    struct psm_link *links, *latest;
    TAILQ_HEAD(, psm_link) pending; /* the links with a backlog, or a tagged message under way */
    uint64_t none_free_since_ns;    /* 0 while there is a send descriptor */
    bool exhausted;                 /* there has been none for so long that silent peers must hold them all */
    bool active;                    /* a packet came since the last arm() */
    uint64_t idle_since_ns, nap_max_ns;

    unsigned expected_connects; /* announced by meet(); the thread runs while there are any */
    pthread_t accept_thread;
    sem_t accept_thread_stop;

    /* The packet into which committed frames are coalesced. Its credit is already spent. */
    struct psm_link *staging_link;
    uint32_t staged;
    uint16_t staged_frames;
    unsigned char staging[PACKET_MAX]; /* placed so that the first frame is aligned */
};

static inline struct psm_link *psm_link_of(tp_link *link)
{
    return (struct psm_link *)link;
}

/* Whether a KIND_FRAMES or KIND_BYTES packet may be started. */
static inline bool link_has_room(const struct psm_link *link)
{
    enum { BACKLOG_MAX = 4 }; /* more than the handshake ever has waiting */
    return link->credits && link->backlog_length < BACKLOG_MAX;
}

/* port.c */

struct wire_route port_route(const struct psm_port *port);
void port_connect_arrived(struct psm_port *port);
/* Has progress() visit the link until it has nothing under way. */
void port_add_pending(struct psm_link *link);
void port_remove_pending(struct psm_link *link);

/* send.c */

#define DESCRIPTORS_EXHAUSTED                                                                                \
    "stopped or dead peers hold all of libpsm2's send descriptors; raise PSM2_NUM_SEND_BUFFERS"

/* Sends a packet, or copies it to the link's backlog. */
psm2_error_t send_packet(struct psm_link *link, struct header header, const void *payload, size_t length);
/* Sends KIND_CLOSE if a descriptor can be spared. If not, the liveness socket tells the far side. */
void send_close(struct context *context, psm2_epaddr_t address, unsigned slot, uint32_t far_number);
/* Sends what it can of the backlog, and returns how many packets. If the port is exhausted, ends the link so
 * that another route may serve. */
int send_backlog(struct psm_link *link);
void send_discard_backlog(struct psm_link *link);
/* Updates port->exhausted. Call it straight after polling libpsm2. */
void send_check_exhaustion(struct psm_port *port);

/* link.c */

int link_connect(tp_port *port, const unsigned char *identity, const unsigned char *route, size_t length,
                 unsigned index, tp_link **link);
void link_disconnect(tp_link *link);
void *link_reserve(tp_link *link, size_t length);
void link_commit(tp_link *link, size_t length);
int link_flush(tp_link *link);
bool link_delivered(tp_link *link);
void link_send(struct psm_link *link, enum kind kind, const void *payload, size_t length);
void link_end(struct psm_link *link, int status, const char *why);
void link_dispatch(struct psm_port *port, const struct packet *packet);

/* attach.c */

int attach_expose(tp_link *link, void *memory, size_t length, bool writable, tp_window *window,
                  void **handle);
void attach_conceal(tp_link *link, void *handle);
int attach_get(tp_link *link, void *memory, size_t length, const tp_window *window, void *token);
int attach_put(tp_link *link, const void *memory, size_t length, const tp_window *window, void *token);

/* tagged.c */

size_t tagged_send(tp_link *link, const void *bytes, size_t length);
/* Handles an RTS, CTS or FIN. False if the packet is none of those, or is out of turn. */
bool tagged_dispatch(struct psm_link *link, enum kind kind, const struct packet *packet);
/* Finishes tagged sends and receives, and returns how many. */
int tagged_progress(struct psm_link *link);
/* Before a link is freed, stops libpsm2 from using the caller's buffers, as far as it can be stopped. */
void tagged_abandon(struct psm_link *link);

#endif
