/* Ports and links of the scif provider. A link is one connected endpoint. Frames cross its byte stream,
 * each after a 16-bit length; bulk data goes by DMA to registered windows. */
#ifndef SCIF_SCIF_H
#define SCIF_SCIF_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "library.h"

enum { FRAME_SIZE = 8192, STREAM_BUFFER = 2 * FRAME_SIZE, TRANSFERS_MAX = 16, CONNECTORS_MAX = 64 };

struct stream_buffer {
    size_t length;
    unsigned char bytes[STREAM_BUFFER];
};

/* The gets and puts under way. A fence sets transfer i's signal once its bytes have arrived. */
struct transfers {
    _Atomic uint64_t *signals; /* a registered page; NULL before the first transfer */
    off_t signals_offset;
    unsigned pending; /* a bit for each */
    void *tokens[TRANSFERS_MAX];
};

enum link_state { LINK_CONNECTING, LINK_OPEN, LINK_ENDED };

struct scif_link {
    tp_link base;
    struct scif_port *port;
    tp_watch watch;              /* of the endpoint, or of the connector while there is one */
    struct connector *connector; /* until an outgoing link is open */
    struct scif_address peer;
    enum link_state state;
    bool full;        /* reserve() found no room */
    bool send_failed; /* the peer has closed, but what has arrived is still to be read */
    struct transfers transfers;
    struct stream_buffer in, out;
    LIST_ENTRY(scif_link) siblings;
};

struct scif_port {
    tp_port *base;
    struct scif_library library;
    struct scif_address address;
    tp_watch listener;
    unsigned transfer_count, connector_count;
    unsigned idle_polls;
    bool room_appeared; /* on a full link, since the last arm() */
    LIST_HEAD(, scif_link) links;
};

static inline struct scif_link *scif_link_of(tp_link *link)
{
    return (struct scif_link *)link;
}

/* After traffic, more is likely, so the host asks the kernel on every poll for a while. */
static inline void port_expect_traffic(struct scif_port *port)
{
    port->idle_polls = 0;
    port->base->polling = TP_POLL_PROGRESS | TP_POLL_DESCRIPTORS;
}

/* connect.c */

int connect_start(tp_port *port, const unsigned char *identity, const unsigned char *route, size_t length,
                  unsigned index, tp_link **link);
/* Opens or ends a link whose connector has finished. */
void connect_finish(struct scif_link *link);
/* Parts a link from its connector, without waiting for it. */
void connect_release(struct scif_link *link);

/* link.c */

/* Watches `fd`: an endpoint, which the link then owns, or for LINK_CONNECTING its connector's descriptor. */
struct scif_link *link_new(struct scif_port *port, int fd, struct scif_address peer, enum link_state state);
int link_watch(struct scif_link *link, uint32_t events);
void link_end(struct scif_link *link, const char *call, int error);
void link_disconnect(tp_link *link);
void *link_reserve(tp_link *link, size_t length);
void link_commit(tp_link *link, size_t length);
int link_flush(tp_link *link);
bool link_delivered(tp_link *link);

/* transfer.c */

int transfer_expose(tp_link *link, void *memory, size_t length, bool writable, tp_window *window,
                    void **handle);
void transfer_conceal(tp_link *link, void *handle);
int transfer_get(tp_link *link, void *memory, size_t length, const tp_window *window, void *token);
int transfer_put(tp_link *link, const void *memory, size_t length, const tp_window *window, void *token);
/* Reports the transfers that have ended, and returns how many. */
int transfer_progress(struct scif_link *link);
/* Frees the state of a link's transfers, once its endpoint is closed. */
void transfer_release(struct scif_link *link);

#endif
