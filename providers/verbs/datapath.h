/* The data path that verbs-cm and verbs-ucm share. They differ only in how they connect two queue pairs.
 *
 * A port has one completion queue, one pool of registered buffers and, where the adapter allows, one shared
 * receive queue. A link is an RC queue pair. It carries *packets*: as many frames as fit, each after a 16-bit
 * length. A packet is one send or several. Each send needs a credit from the receiver (window.c), and its
 * immediate data returns some. */
#ifndef VERBS_DATAPATH_H
#define VERBS_DATAPATH_H

#define HASH_NONFATAL_OOM 1

#include <infiniband/verbs.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <transport/provider_util.h>
#include <uthash.h>

#include "adapter.h"

enum {
    LENGTH_SIZE = sizeof(uint16_t),
    PACKET_MIN = TP_FRAME_MIN + 64,
    SEND_DEPTH = 15,   /* requests in flight on a link; with 16 or more a queue pair outgrows 16 KiB */
    BATCH = 16,        /* completions taken, and receives posted, at a time */
    OWN_RECEIVES = 11, /* for each link, on an adapter with no shared receive queue */
    BULK_MINIMUM = 16 << 10
};

/* A send's immediate data. */
enum { IMMEDIATE_CREDITS = 0xff, IMMEDIATE_MORE = 1 << 8 /* the packet goes on in the next send */ };

/* The low bits of a work request's wr_id. The high bits are its number on the link, the address of a
 * receive's struct work, or a datagram's slot. */
enum request_kind {
    REQUEST_LINK,
    REQUEST_RECEIVE,
    REQUEST_DATAGRAM,
    REQUEST_DATAGRAM_RECEIVE,
    REQUEST_KINDS
};

/* Bytes to move: a buffer of the port's, a packet in heap memory, or a get or put. */
struct work {
    STAILQ_ENTRY(work) next;
    enum { WORK_BUFFER, WORK_HEAP_PACKET, WORK_GET, WORK_PUT } kind;
    unsigned char *bytes;
    size_t length, posted;
    size_t piece;                      /* the most that one request takes */
    uint64_t last_request;             /* its number on the link, once posted */
    struct registration *registration; /* of a get or put, or a heap packet that cannot go inline */
    struct work *bounce;               /* the buffer that a get or put goes through instead, or NULL */
    void *destination;                 /* of a get through such a buffer */
    uint64_t remote_address;
    uint32_t local_key, remote_key;
    void *token; /* of a get or put; NULL if a later piece reports for it */
    int status;  /* to report */
};
STAILQ_HEAD(work_queue, work);

struct buffers {
    size_t packet_size;
    SLIST_HEAD(, block) blocks;
    unsigned count, most, free_count;
    struct work_queue free;
};

/* The buffers that are for receiving. */
struct receives {
    struct ibv_srq *shared; /* NULL if the adapter has none */
    unsigned count, most;
    unsigned promised;          /* the sum of the windows on the shared queue */
    struct work_queue consumed; /* to post to it again */
    unsigned consumed_count;
};

struct cache {
    struct registration *kept; /* a hash by range */
    size_t size, limit;        /* bytes */
    size_t added_since_check;  /* for stale ones */
    TAILQ_HEAD(, pin) pins;
    bool may_watch;
    uint64_t sweep_ns; /* 0 while it is empty */
};

/* The first member of a module's own state. */
struct verbs_port {
    tp_port *outer;
    struct ibv_cq *cq; /* NULL until port_open_queues() */
    struct ibv_wc completions[BATCH];
    int completion_count; /* fetched, and not yet handled */
    bool armed;
    struct verbs_link *links; /* by queue pair number, closing ones too */
    unsigned open_links;
    LIST_HEAD(, verbs_link) closing;
    struct buffers buffers;
    struct receives receives;
    struct cache cache;
    size_t register_minimum, granted_size;
    unsigned ordering; /* IBV_ACCESS_RELAXED_ORDERING, or 0 */
    bool fork_safe;    /* the caller's memory may be registered */

    struct adapter adapter;
    int claim;
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    tp_watch completion_watch, event_watch;
    struct ibv_port_attr attributes;
    size_t memlock_share;      /* the most that the cache may keep registered, and likewise the regions */
    bool down, failed, closed; /* `down` may pass; `failed` does not */
    bool has_shared_queues, inline_size_known;
    int most_completions, most_queue_pairs;
    unsigned links_at_shortage; /* when a queue pair was last refused; 0 if never */
    unsigned datagram_completions;
    uint32_t inline_size;
    enum ibv_mtu mtu;
    uint8_t reads, ack_timeout;
};

/* The first member of a module's own link. */
struct verbs_link {
    tp_link outer;
    struct verbs_port *port;
    enum {
        LINK_CONNECTING,
        LINK_READY,
        LINK_BROKEN,    /* and reported to the host */
        LINK_LINGERING, /* disconnected, and still sending what was flushed */
        LINK_DRAINING   /* stopped; the adapter may yet hand back receive buffers through it */
    } state;
    struct ibv_qp *qp;
    uint32_t number;
    size_t packet_size;

    struct work *filling;
    struct work_queue waiting, in_flight;
    uint64_t planned, posted, signalled, completed; /* counts of requests */
    unsigned packets_held, transfers;
    bool exposed;     /* the far side may read and write */
    bool connected;   /* its queue pair has been connected */
    bool wants_empty; /* see link_send_empty() */

    unsigned credit;              /* sends that the far side has room for */
    unsigned window, credit_owed; /* our own window, and how much of it the far side has yet to get back */
    struct work_queue own_receives;

    unsigned char *partial; /* a packet that is arriving in pieces */
    size_t partial_length;

    UT_hash_handle hh;
    LIST_ENTRY(verbs_link) closing;
    uint64_t closing_due_ns;
    unsigned disconnects_sent;
};

/* What the two sides exchange while connecting. */
struct __attribute__((packed)) link_parameters {
    uint8_t version;
    uint8_t reads; /* RDMA reads in flight, either way */
    uint8_t mtu, window;
    uint16_t frame_size;
};

/* What each module defines, beside open(), route() and connect(). */
extern const struct connector {
    /* Tells the far side that a link has ended. The call is repeated a few times, since it may be lost. */
    void (*send_disconnect)(struct verbs_link *link);
    /* Frees what the module keeps for a link. */
    void (*free_link)(struct verbs_link *link);
    /* Undoes the module's part of open(), however far that got. */
    void (*close)(struct verbs_port *port);
    /* Optional. Takes a datagram's completion. */
    void (*completion)(struct verbs_port *port, const struct ibv_wc *completion);
    /* Optional. Does whatever is due, and asks for the next call with tp_timer_by(). */
    void (*timer)(struct verbs_port *port, uint64_t now);
} connector;

/* Why a request to connect is turned down. */
enum refusal { REFUSAL_NONE, REFUSAL_WRONG_IDENTITY, REFUSAL_VERSION, REFUSAL_RESOURCES, REFUSAL_BUSY };

/* ---- settings.c ---- */

extern const tp_setting port_settings[];
/* The class of RoCE packets, or 0 on InfiniBand, unless the settings give one. */
uint8_t port_traffic_class(const struct verbs_port *port);
/* A TP_SETTING_NUMBER_OR_AUTO, where `auto` gives AUTOMATIC. */
long port_number_or_auto(const struct verbs_port *port, const char *name);
enum { AUTOMATIC = -1 };

/* ---- port.c ---- */

/* Makes `outer->state`, of `size` bytes, and has `open` do the rest with the host's adapters. */
int port_create(tp_port *outer, size_t size, int (*open)(struct verbs_port *, struct adapters *));
/* Opens the device of the best candidate left, in place of any that is open. TP_NONE if none is left. */
int port_open_device(struct verbs_port *port, struct adapters *adapters);
/* Reads the open device's limits and the settings, and describes the port to the host. It locks no memory. */
int port_configure(struct verbs_port *port);
/* Makes the buffers and queues, unless they exist. */
int port_open_queues(struct verbs_port *port);
/* How many completions may be outstanding with this many links. */
int port_completions_for(const struct verbs_port *port, unsigned links);
/* Fails open() or connect() because `what` could not be done, for an errno value's reason. */
int port_fail(struct verbs_port *port, const char *what, int error);
/* Watches a vendor library's descriptor, made non-blocking and closed in forked children. */
int port_watch(struct verbs_port *port, tp_watch *watch, int fd, void (*ready)(tp_watch *, uint32_t));
/* Undoes port_watch(), if it was done, and leaves in `*fd` a descriptor for the library to close. */
void port_unwatch(struct verbs_port *port, tp_watch *watch, int *fd);
void port_close(tp_port *outer);

/* ---- buffers.c ---- */

/* Fails if the memlock limit is too low to try. Call it before libibverbs, which would print a warning. */
int buffers_check_limit(tp_port *outer);
/* Sets the sizes that the settings ask for and the memlock limit allows. */
void buffers_plan(struct verbs_port *port);
/* Registers the first block, or as much of it as fits, unless that is done. */
int buffers_open(struct verbs_port *port);
/* Adds a block. False if there can be no more. */
bool buffers_grow(struct verbs_port *port);
void buffers_close(struct buffers *buffers);
/* An empty buffer, or NULL. */
struct work *buffers_take(struct verbs_port *port);
void buffers_give(struct buffers *buffers, struct work *buffer);
/* The memlock limit as it binds this process. */
rlim_t memlock_limit(void);

/* ---- window.c ---- */

int receives_open(struct verbs_port *port);
/* Returns 0 or an errno value, as does window_post_own(). */
int receives_post_consumed(struct verbs_port *port);
/* Sets a new link's window. False if there are no buffers for it. window_close() undoes it either way. */
bool window_open(struct verbs_link *link);
/* Posts the link's own receive buffers, if it has any, once its queue pair takes them. */
int window_post_own(struct verbs_link *link);
void window_close(struct verbs_link *link);
/* A receive has completed, well or not. `link` is NULL if it has been destroyed. */
void window_recycle(struct verbs_port *port, struct verbs_link *link, struct work *buffer);
/* A send that took a credit has been handled, and its buffer recycled. */
void window_note_packet(struct verbs_link *link);
/* Whether so much credit is owed that it is worth a send of its own. */
bool window_credit_is_due(const struct verbs_link *link);

/* ---- progress.c ---- */

/* Breaks every link, for good. */
void port_break(struct verbs_port *port, const char *why);
int port_progress(tp_port *outer);
int port_arm(tp_port *outer);
void port_timer(tp_port *outer);
/* Handles every completion that has come. Call it before reporting a broken link, so that no
 * frame is lost. */
void port_drain(struct verbs_port *port);
void port_completion_ready(tp_watch *watch, uint32_t events);
void port_event_ready(tp_watch *watch, uint32_t events);

/* ---- link.c ---- */

/* A link of `size` bytes with a new queue pair, or NULL and errno. After a failure the host closes idle
 * links, to free theirs. */
struct verbs_link *link_create(struct verbs_port *port, size_t size);
/* As link_create(), but reports a failure to the host and returns a status, as connect() must. */
int link_create_outgoing(struct verbs_port *port, size_t size, struct verbs_link **link);
struct verbs_link *link_find(struct verbs_port *port, uint32_t number);
struct link_parameters parameters_of(const struct verbs_link *link);
/* What to tell a peer after link_create() has failed. */
enum refusal refusal_for_shortage(const struct verbs_port *port);
bool parameters_acceptable(const struct link_parameters *parameters);
/* Whether to take a request that is meant for `identity`. */
enum refusal check_connect_request(const struct verbs_port *port, const unsigned char *identity,
                                   const struct link_parameters *parameters);
/* Connects the queue pair to the far one. Of `path` it reads pkey_index, ah_attr, path_mtu, dest_qp_num,
 * rq_psn and sq_psn. Returns 0 or an errno value. */
int link_connect_qp(struct verbs_link *link, struct ibv_qp_attr path, const struct link_parameters *far);
/* Lets the far side read and write registered memory, or stops it. Returns 0 or an errno value. */
int link_allow_access(struct verbs_link *link, bool allowed);
/* Reports the link as broken, with the text "ADAPTER: what: why". A link that is already broken or
 * disconnected is not reported again. */
void link_break(struct verbs_link *link, int status, const char *what, const char *why);
/* Breaks a link for the reason that the far side gave. REFUSAL_NONE is an ordinary disconnect. */
void link_refused(struct verbs_link *link, enum refusal refusal);
void link_disconnect(tp_link *outer);
/* Takes a disconnected link one step towards being freed, if that is due. */
void link_advance_closing(struct verbs_link *link, uint64_t now);
/* Stops the queue pair, drops what it has yet to send, and tells the far side. */
void link_stop(struct verbs_link *link);
/* Frees a link at once. That is safe only if it never connected, or if the port is closing. */
void link_destroy(struct verbs_link *link);

/* ---- send.c ---- */

void *link_reserve(tp_link *outer, size_t length);
void link_commit(tp_link *outer, size_t length);
int link_flush(tp_link *outer);
bool link_delivered(tp_link *outer);
/* Starts a get or put. The link owns it from here on. */
void link_submit(struct verbs_link *link, struct work *work);
/* Posts as much waiting work as the credit and the send queue allow, and returns credit if that is due. */
void link_post_waiting(struct verbs_link *link);
/* Whether the link holds less than its share of the buffers. */
bool link_may_take_buffer(const struct verbs_link *link);
void link_probe(tp_link *outer);
/* Sends a packet with no frames, which needs no credit and whose completion is reported. */
void link_send_empty(struct verbs_link *link);
/* The link's requests up to number `request` have succeeded. */
void link_complete(struct verbs_link *link, uint64_t request);
/* Frees all work of a link whose queue pair is stopped. */
void link_drop_work(struct verbs_link *link);

/* ---- registration.c ---- */

struct range {
    void *start;
    size_t length, access; /* `access` is a size_t so that this hash key has no padding */
};

struct registration {
    struct range range;
    struct ibv_mr *region; /* NULL in the cache's note that a range has been seen once */
    unsigned users;        /* the cache counts as a user */
    uint64_t version;      /* of watched memory; 0 if it is pinned */
    bool recent;
    bool unwatchable; /* in such a note: finding that out is slow, so it is not tried until the next sweep */
    UT_hash_handle hh;
};

/* Registers memory for one user, with just this access, or gives NULL. */
struct registration *registration_create(struct verbs_port *port, void *memory, size_t length,
                                         unsigned access);
/* The same for one transfer, for which the cache makes way if need be. */
struct registration *registration_for_once(struct verbs_port *port, void *memory, size_t length,
                                           unsigned access);
/* NULL is allowed. */
void registration_release(struct registration *registration);
void cache_open(struct verbs_port *port);
/* A registration for one more user, which the cache has or can keep; otherwise NULL. Without
 * `at_first_sight`, a range is registered only when it is asked for again. */
struct registration *cache_find(struct verbs_port *port, void *memory, size_t length, unsigned access,
                                bool at_first_sight);
void cache_timer(struct verbs_port *port, uint64_t now);
void cache_empty(struct cache *cache);
void cache_pin(tp_port *outer, void *memory, size_t length, int fd);
void cache_unpin(tp_port *outer, void *memory, size_t length);

/* ---- bulk.c ---- */

int bulk_expose(tp_link *outer, void *memory, size_t length, bool writable, tp_window *window, void **handle);
void bulk_conceal(tp_link *outer, void *handle);
int bulk_grant(tp_link *outer, void *memory, size_t length, unsigned access, tp_window *window,
               void **handle);
void bulk_revoke(tp_link *outer, void *handle);
int bulk_transfer(tp_link *outer, void *memory, size_t length, const tp_window *window, size_t offset,
                  bool writes, void *token);
int bulk_get(tp_link *outer, void *memory, size_t length, const tp_window *window, void *token);
int bulk_get_part(tp_link *outer, void *memory, size_t length, const tp_window *window, size_t offset,
                  size_t count, void *token);
int bulk_put(tp_link *outer, const void *memory, size_t length, const tp_window *window, void *token);
/* Releases the registration or buffer of a get, a put or a heap packet. */
void bulk_release(struct verbs_link *link, const struct work *work);

/* The part of tp_provider_entry that both modules have. */
#define DATAPATH_OPERATIONS                                                                                  \
    .size = sizeof(tp_provider), .abi_major = TP_PROVIDER_ABI_MAJOR, .abi_minor = TP_PROVIDER_ABI_MINOR,     \
    .settings = port_settings, .close = port_close, .disconnect = link_disconnect, .reserve = link_reserve,  \
    .commit = link_commit, .flush = link_flush, .progress = port_progress, .arm = port_arm,                  \
    .timer = port_timer, .delivered = link_delivered, .expose = bulk_expose, .conceal = bulk_conceal,        \
    .get = bulk_get, .put = bulk_put, .pin = cache_pin, .unpin = cache_unpin, .grant = bulk_grant,           \
    .revoke = bulk_revoke, .transfer = bulk_transfer, .probe = link_probe, .get_part = bulk_get_part

#endif
