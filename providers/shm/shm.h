/* The shm provider: links between the processes of one host. docs/shm.md explains the design.
 *
 * Frames cross rings in anonymous shared memory (layout.h). Each link also has a Unix socket, made to an
 * abstract name that is the listener's identity: it sets the link up and wakes a sleeper, and its end tells
 * of a death. Nothing has a name in any file system, so nothing is left behind. */
#ifndef PROVIDERS_SHM_SHM_H
#define PROVIDERS_SHM_SHM_H

#include <sys/param.h>
#include <sys/queue.h>
#include <transport/chooser.h>
#include <transport/provider_util.h>

#include "layout.h"

enum {
    /* The pool is handed out in chunks of whole units. A chunk lies within one block, which is a whole number
     * of pages on every architecture. */
    UNIT = 1 << 10,
    BLOCK = 64 * UNIT,
    /* The most that one link holds of the pool. A fast stream needs a cycle longer than a core's cache. */
    LINK_POOL_MAX = 24 * BLOCK,
    PREFETCHED_MAX = 640 /* the longest frame whose cache lines are prefetched */
};

/* The record of a chunk that is in use. Chunks are named by their offset in the segment; 0 is none. */
struct chunk {
    uint32_t size;
    uint32_t free_after; /* once retired: the count of consumed slots at which the peer is done with it */
    uint32_t next;       /* in its link's queue of retired chunks */
};

struct pool {
    uint32_t offset; /* in the segment */
    unsigned blocks;
    unsigned window, cursor; /* chunks come from the first `window` blocks, in turn */
    unsigned resident;       /* no block past this many has pages */
    bool used_since_trim;
    uint64_t *used;       /* for each block, a bit for each unit */
    struct chunk *chunks; /* indexed by their first unit */
    LIST_HEAD(, shm_link) holders;
};

/* A segment of our own. */
struct segment {
    struct segment_head *head;
    size_t size;
    struct file_name file; /* has no descriptor in a private segment, which is for one link */
    LIST_ENTRY(segment) entry;
    struct pool pool;
    unsigned channel_count, channels_used;
    struct shm_link *links[]; /* for each channel */
};

typedef void pack_function(void *state, size_t offset, void *bytes, size_t count);

/* Where a large payload's next bytes come from: `offset` in what `pack` writes, or else in `state` itself. */
struct source {
    pack_function *pack;
    void *state;
    size_t offset;
};

/* The sending half of a link. */
struct outbound {
    struct slot *ring;
    char *base;           /* of the segment */
    uint32_t mask;        /* the ring's slots, less one */
    uint32_t sent, limit; /* counts of slots: so far, and at which the ring is full */
    uint32_t cursor, end; /* the offsets of the room for frames that do not fit a slot */

    uint32_t consumed;                         /* as last read from the peer */
    uint32_t frame_chunk, ring_chunk;          /* those in use, which hold `cursor` and `ring` */
    uint32_t oldest_retired, newest_retired;   /* those that the peer may still be reading */
    uint32_t held;                             /* bytes in all these chunks */
    uint32_t wanted;                           /* the length that found no room, while the link is blocked */
    uint32_t sent_at_trim, received_at_commit; /* to tell an idle link, and a burst from a reply */
    uint64_t lap_started_ns;
    uint64_t turn, streak; /* see pool_note_use() */

    struct stores {
        tp_chooser chooser;
        uint32_t write_cost[STORE_KINDS];
    } stores[SOURCE_KINDS];
};

/* The receiving half of a link. */
struct inbound {
    const struct slot *ring;
    const char *base; /* of the peer's segment, as mapped here */
    size_t size;
    uint32_t mask, received;
    uint32_t likely_offset, likely_length; /* of the next frame, for prefetching */
    uint32_t sent_at_receipt;              /* tells a reply from a burst */
    uint32_t received_at_review;
};

/* A buffer from tp_alloc(): ours, or a peer's as mapped here. */
struct buffer {
    uint64_t id;
    char *bytes;
    size_t length;
    struct file_name file;
    unsigned repeats; /* further pins of the same range */
};

struct shm_link {
    tp_link link;
    struct inbound in;
    struct channel *ours, *theirs; /* NULL until they are made and mapped */
    bool ready;                    /* both sides have mapped the other's segment */
    bool broken;
    bool active;             /* every poll looks at its ring */
    unsigned exposed_copies; /* open remote keys for which the peer may offer half of the copy */
    void *copy_token;        /* of the transfer whose second half the peer is copying */
    LIST_ENTRY(shm_link) in_active;
    struct outbound out;

    struct segment *segment;
    unsigned channel, their_channel; /* indices in the two segments */
    uint64_t attachment, their_attachment;
    uint64_t last_visit;   /* the port's count of visits, at this link's latest: see doorbell_serve() */
    unsigned close_visits; /* in a row */
    LIST_ENTRY(shm_link) in_all, in_blocked, in_holders, in_connecting;

    tp_watch socket;
    unsigned char identity[TP_IDENTITY_SIZE]; /* the peer's, or so it says */
    pid_t pid;                                /* 0 if the peer is in another PID namespace */
    bool same_user;
    bool accepted;   /* the peer made the socket */
    bool connecting; /* we made it, and the peer has not yet answered */
    bool offer_seen;
    bool peer_asked;          /* for a descriptor, so our segment is a private one */
    bool peer_gone;           /* its end of the socket has closed */
    uint64_t parked_until_ns; /* see link.c; 0 unless the link is parked */

    char *early_frame; /* a first frame that has come, and is not yet delivered */
    size_t early_length;

    /* Control messages that the socket did not take, for the timer to send. */
    bool wake_owed, segment_owed;
    struct export *recalls_owed;

    bool invited_writes; /* the peer has had a key to write our memory */
    uint64_t pid_proof, copy_deadline_ns;
    uint64_t pid_trusted_until_ns;
    void *exported, *attached; /* tsearch() trees by id, of struct export and struct buffer */
};

struct shm_port {
    LIST_HEAD(, shm_link) active;
    LIST_HEAD(, segment) segments;
    struct segment *first_segment, *next_to_poll;
    unsigned polls, active_count;

    tp_port *port;
    LIST_HEAD(, shm_link) all, blocked, connecting;
    LIST_HEAD(, shm_link) closed; /* disconnected, but the peer may still be reading their channels */
    unsigned link_count;
    uint64_t visits, attachments;
    uint64_t asked_ns, recheck_ns; /* see doorbell.c */

    size_t pool_size, pool_left;
    uint64_t turn, trim_ns;

    tp_watch listener;
    int spare_fd; /* keeps a descriptor free for setting links up */
    bool may_use_cma;
    tp_choice store_choice;
    void *buffers; /* a tsearch() tree of our struct buffer, by address */
    uint64_t last_buffer_id;
    char first_frame[FRAME_SIZE]; /* between reserve() and commit(), for a link that is not ready */
};

static inline struct shm_link *shm_link_of(tp_link *link)
{
    return (struct shm_link *)link;
}

static inline struct shm_port *shm_port_of(const struct shm_link *link)
{
    return link->link.port->state;
}

static inline size_t round_up(size_t length, size_t multiple)
{
    return (length + multiple - 1) / multiple * multiple;
}

static inline uint64_t now_ns(const struct shm_port *port)
{
    return port->port->host->now_ns();
}

/* ---- link.c: connecting, accepting and closing ---- */

/* Listens. False with errno. */
bool listener_open(struct shm_port *port);
int link_connect(tp_port *port, const unsigned char *identity, const unsigned char *route, size_t length,
                 unsigned index, tp_link **made);
/* For an accepted link whose peer has just named itself. Returns false, having broken the link, if our own
 * connection to that peer is to be kept instead. */
bool link_resolve_crossing(struct shm_link *link);
/* Closes the socket of a connection that crossed with the peer's, without telling the host. */
void link_park(struct shm_link *link);
void links_timer(struct shm_port *port, uint64_t now);
void link_mark_answered(struct shm_link *link);
void link_break(struct shm_link *link, int status, const char *reason);
/* The same for a failed system call. */
void link_fail(struct shm_link *link, const char *what, int error);
void link_goodbye(tp_link *link);
void link_disconnect(tp_link *link);
/* Which closed links to free: those whose peers have let go, also those whose peers have died, or all. */
enum reap { REAP_DETACHED, REAP_DEAD, REAP_ALL };
void links_reap(struct shm_port *port, enum reap which);

/* ---- control.c: messages on a link's socket ---- */

enum control_type {
    CONTROL_OFFER = 1, /* here is my segment */
    CONTROL_ASK,       /* I cannot open it: pass me a descriptor */
    CONTROL_FAILED,    /* I cannot share memory; `id` is the errno */
    CONTROL_CROSSED,   /* my own connection to you is to be used */
    CONTROL_FRAME,     /* a link's first frame follows */
    CONTROL_WAKE,
    CONTROL_EXPORT, /* the descriptor of buffer `id` comes with this */
    CONTROL_RECALL  /* buffer `id` has been freed */
};

/* Both sides are on one host, so this is in its byte order. */
struct control {
    uint32_t type, layout;
    uint64_t id; /* in an offer, the channel's `attachment` */
    /* Offers only. */
    struct file_name file;
    uint64_t channel;
    unsigned char identity[TP_IDENTITY_SIZE];
};

/* Sends a message, with a descriptor unless `fd` is -1. False with errno if the socket does not take it. */
bool control_send(struct shm_link *link, struct control message, int fd);
/* Whether a send's errno means that the peer has closed the socket, which reading it will report. */
bool control_peer_has_closed(int error);
/* Sends the port's `first_frame`. */
void control_send_frame(struct shm_link *link, size_t length);
/* Sends CONTROL_WAKE, now or from the timer. */
void control_wake(struct shm_link *link);
/* After a failed send: has the timer call control_send_owed() and returns true, unless the peer has gone. */
bool control_retry_later(struct shm_link *link);
void control_send_owed(struct shm_link *link);
/* Opens the port's spare_fd, unless it is open. That stays -1, with errno, if there is no descriptor. */
void control_hold_spare_fd(struct shm_port *port);
/* Acts on the messages that have come, and sets peer_gone at the end of the socket. */
void control_read(struct shm_link *link);

/* ---- setup.c: mapping each other's segments ---- */

/* Offers the peer a channel. False with errno. */
bool setup_offer(struct shm_link *link);
/* Offers the peer a private segment instead, by descriptor, now or from the timer. */
void setup_offer_private(struct shm_link *link);
/* Act on CONTROL_OFFER, whose `fd` may be -1, and on CONTROL_ASK. False if the message is out of place. */
bool setup_take_offer(struct shm_link *link, const struct control *offer, int fd);
bool setup_take_request(struct shm_link *link);
/* Makes the link ready, if both sides have mapped. */
void setup_finish(struct shm_link *link);
/* Unmaps the peer's segment, and withdraws an offer that it has not taken. */
void setup_detach(struct shm_link *link);
/* Whether the peer has yet to let go of our channel. */
bool setup_peer_is_attached(const struct shm_link *link);

/* ---- segment.c: our own segments and their channels ---- */

/* Makes a segment that links share. NULL with errno. */
struct segment *segment_create(struct shm_port *port);
void segment_destroy(struct shm_port *port, struct segment *segment);
/* Gives a link a channel in a shared segment. False with errno. */
bool segment_join(struct shm_link *link);
/* Gives a link a segment of its own, and returns a descriptor for the caller to close; or -1 and errno. */
int segment_join_private(struct shm_link *link);
/* Frees the link's channel and chunks, if it has any. */
void segment_leave(struct shm_link *link);
/* Destroys the segments without links, except the first. Must not be called while doorbells are polled. */
void segments_destroy_unused(struct shm_port *port);
/* The offset of FRAME_SIZE bytes that only this link uses. */
uint32_t segment_reserve_of(const struct shm_link *link);

/* ---- memory_file.c: naming, opening and mapping memory files ---- */

struct file_name file_name_of(int fd);
/* Opens a memory file of the peer's, or returns -1. */
int open_peer_file(const struct shm_link *link, struct file_name name);
/* Stores the size of a memory file. False with errno if the file could shrink, since touching its mapping
 * might then raise SIGBUS. */
bool sealed_size(int fd, size_t *size);
/* Maps a memory file that cannot shrink, and stores its size. NULL with errno. */
void *map_sealed(int fd, size_t *size);

/* ---- pool.c: buffer space that an endpoint's links share ---- */

/* False with errno. */
bool pool_init(struct pool *pool, uint32_t offset, unsigned blocks);
void pool_destroy(struct pool *pool);
/* A chunk of `size` bytes, at most BLOCK, rounded up to units; 0 if the link may have none now. */
uint32_t pool_take(struct shm_link *link, size_t size);
/* Frees `*chunk`, if there is one, once the peer has consumed all slots sent so far; and clears `*chunk`. */
void pool_retire(struct shm_link *link, uint32_t *chunk);
/* Frees the retired chunks that out.consumed has passed. */
void pool_release(struct shm_link *link);
void pool_release_all(struct shm_link *link);
/* Adds to out.streak: the bytes that this link has used while only a few links were taking turns. */
void pool_note_use(struct shm_link *link, size_t bytes);
bool pool_prefers_rendezvous(tp_link *link, size_t length);
/* Has the timer give idle memory back. */
void pool_request_trim(struct shm_port *port);
void pool_timer(struct shm_port *port, uint64_t now);

/* ---- send.c and receive.c: frames ---- */

/* Starts to send in the channel's home ring. */
void send_start(struct shm_link *link);
void *send_reserve(tp_link *link, size_t length);
void send_commit(tp_link *link, size_t length);
size_t send_direct(tp_link *link, const void *bytes, size_t length);
size_t send_packed(tp_link *link, pack_function *pack, void *state, size_t offset, size_t length);
/* Whether the call that blocked the link would find room now. */
bool send_has_room(struct shm_link *link);
void send_unblock(struct shm_link *link);
/* Frees every chunk of frames that the peer has consumed, the one being filled included. */
void send_reclaim(struct shm_link *link);
/* Moves back to the home ring, if nothing was sent since the last call. */
void send_shrink_if_idle(struct shm_link *link);

/* Makes the link's ring look empty, before it is ready and after it has broken. */
void receive_stop(struct shm_link *link);
bool receive_is_due(const struct shm_link *link);
/* Delivers the frames of at most `most` slots, and returns how many slots. */
int receive_frames(struct shm_link *link, int most);
/* Delivers the frame that came over the socket. */
void receive_first_frame(struct shm_link *link, const char *frame, size_t length);
/* For a poll that finds no frame. */
void receive_prefetch(const struct shm_link *link);

/* ---- stores.c: which instructions copy a large payload into the pool ---- */

extern const tp_choice STORE_CHOICE;

/* The kind for the next piece. If the source's chooser is in_trial, both sides are to time it. */
enum store_kind stores_choose(struct shm_link *link, enum source_kind source, size_t length);
void stores_copy(const struct shm_link *link, enum store_kind kind, char *to, struct source from,
                 size_t length);

/* ---- doorbell.c: polling and sleeping ---- */

void doorbell_ring(struct shm_link *link);
/* Rings the peer's doorbell if it has asked for this RING_FOR_ event, which has just been stored. */
void doorbell_notify(struct shm_link *link, uint32_t event);
/* Starts or stops asking the peer to ring for these events. Returns whether that is a change. */
bool doorbell_ask(struct shm_link *link, uint32_t events, bool wanted);
/* Does the work that a link has waiting, and returns how much. */
int doorbell_serve(struct shm_link *link);
void doorbell_deactivate(struct shm_link *link);
int doorbell_progress(tp_port *port);
int doorbell_arm(tp_port *port);
void doorbell_timer(struct shm_port *port, uint64_t now);

/* ---- exports.c: buffers from tp_alloc(), which peers map ---- */

void exports_pin(tp_port *port, void *memory, size_t length, int fd);
void exports_unpin(tp_port *port, void *memory, size_t length);
/* Our buffer that holds this memory, or NULL. */
const struct buffer *exports_buffer_holding(const struct shm_port *port, const char *memory, size_t length);
/* Lets the peer map the buffer that holds this memory. False if there is none, or it cannot be passed. */
bool exports_add(struct shm_link *link, const char *memory, size_t length, struct remote_key *key);
/* As exports_add(), for a peer that is waiting for the key, and so will soon take a descriptor. */
bool exports_add_awaited(struct shm_link *link, const char *memory, size_t length, struct remote_key *key);
/* Where these bytes are, in a buffer that we have exported or in one of the peer's; NULL if they are not. */
char *exports_find_ours(struct shm_link *link, struct remote_key key, size_t length);
char *exports_find_theirs(struct shm_link *link, struct remote_key key, size_t length);
/* Maps, and unmaps, a buffer of the peer's. */
void exports_attach(struct shm_link *link, uint64_t id, int fd);
void exports_detach(struct shm_link *link, uint64_t id);
void exports_send_recalls(struct shm_link *link);
void exports_close(struct shm_link *link);

/* ---- bulk.c: copying once, between the two processes' own memory ---- */

int bulk_expose(tp_link *link, void *memory, size_t length, bool writable, tp_window *window, void **handle);
void bulk_conceal(tp_link *link, void *handle);
int bulk_get(tp_link *link, void *memory, size_t length, const tp_window *window, void *token);
int bulk_put(tp_link *link, const void *memory, size_t length, const tp_window *window, void *token);
/* Copies to or from an address of the peer's. TP_OK or an error. */
int bulk_copy_by_cma(struct shm_link *link, char *memory, size_t length, uint64_t address, bool writes);
/* False if a seccomp filter might kill the process for using cross-memory attach. */
bool bulk_may_call_cma(const struct shm_port *port);
/* Ends the peer's access to our memory, and waits for a write that it has begun. */
void bulk_close(struct shm_link *link);

/* ---- direct.c: the provider's operations of those names ---- */

int direct_grant(tp_link *link, void *memory, size_t length, unsigned access, tp_window *window,
                 void **handle);
void direct_revoke(tp_link *link, void *handle);
uint32_t direct_revocations(tp_link *link);
void *direct_map(tp_link *link, const tp_window *window, size_t length, bool writable);
int direct_transfer(tp_link *link, void *memory, size_t length, const tp_window *window, size_t offset,
                    bool writes, void *token);

/* ---- cooperative.c: both processes copy half ---- */

/* `copy` describes the whole transfer. `ours` and `theirs` are its two buffers, as mapped here. Returns as
 * the provider's get() does. */
int cooperative_copy(struct shm_link *link, const struct shared_copy *copy, char *ours, char *theirs,
                     void *token);
bool cooperative_is_due(const struct shm_link *link);
int cooperative_progress(struct shm_link *link);
/* Stops waiting for a helper that has stalled, where that is safe. */
void cooperative_timer(struct shm_link *link, uint64_t now);
bool cooperative_peer_is_writing(const struct shm_link *link);

#endif
