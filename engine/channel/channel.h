/* A channel: records to and from one peer, each once and in order, over one link after another.
 *
 * It knows nothing of what records mean. A handler of a record may not call channel_progress(). */
#ifndef ENGINE_CHANNEL_CHANNEL_H
#define ENGINE_CHANNEL_CHANNEL_H

#include "connections/connections.h"
#include "engine/channel/wire.h"
#include "engine/request.h"

/* A record on its way out. */
struct record {
    STAILQ_ENTRY(record) entry;
    struct header header;
    tp_window remote_key;
    struct request *request; /* referenced, or NULL */
    struct payload source;   /* the request's payload, or `copy` */
    size_t offset, length;   /* the part of `source` that it carries */
    size_t written;
    char *copy; /* the payload's own copy, if the record must outlive its request */
    uint64_t number;
    bool begun, direct, retransmitted;
};
STAILQ_HEAD(record_queue, record);

/* The payload that is arriving. It goes to `request`, to an unexpected `message`, or nowhere. */
struct incoming {
    size_t left, received, offset;
    struct request *request;
    tp_message *message;
    bool ack_now;
};

/* A frame that waits for the caller. */
struct deferred_frame {
    STAILQ_ENTRY(deferred_frame) entry;
    size_t length;
    char bytes[];
};

struct channel {
    tp_endpoint *endpoint;
    tp_peer *peer;
    tp_link *link; /* NULL between links */
    const tp_provider *provider;
    size_t inline_below;       /* a shorter payload may bypass the queues; 0 while anything is queued */
    uint64_t sent, received;   /* records */
    uint64_t send_limit;       /* `sent` at which the peer's window ends */
    uint64_t ack_at;           /* `received` at which an ACK is due */
    bool breakable, immediate; /* the link's port lacks TP_PORT_UNBREAKABLE; has TP_PORT_IMMEDIATE */
    bool encrypted;
    bool commit_suffices; /* immediate and not breakable */
    struct incoming incoming;
    size_t frame_size, eager_limit, inline_limit;
    uint64_t epoch; /* links so far */

    /* send.c. Records leave in this order: `current`, `retransmit`, `control`, `ordered`, rendezvous data. */
    struct record *current;
    struct record_queue retransmit, control, ordered;
    struct request_queue unflushed; /* written, and complete at the next flush that succeeds */
    bool scheduled;                 /* in the endpoint's list of channels with something to send */
    bool dirty, stalled;            /* frames await a flush; the latest flush left some behind */
    unsigned since_data;            /* records that have gone ahead of waiting rendezvous data */
    uint64_t burst_poll;            /* the poll after which a send was last posted */
    unsigned burst_length;          /* sends since that poll */
    bool streaming;                 /* the burst before this one was long, and had only just left */
    uint64_t burst_end;             /* when the latest long burst left */
    bool peer_full;                 /* the peer's latest ACK had WIRE_QUEUE_FULL */
    bool closing, goodbye_sent;     /* we are taking leave, so only replies are still sent */
    TAILQ_ENTRY(channel) in_scheduled;

    /* retransmit.c and ack.c */
    struct record_queue unacknowledged;
    uint64_t acknowledged;        /* how many of our records the peer has */
    uint64_t ack_sent, ack_bytes; /* the count in our latest ACK, and the payload received since */
    uint64_t ack_requested;       /* `sent` when we last asked for an ACK on this link */
    bool ack_due, owes_ack;       /* an ACK is due at once; is due at the next sweep */
    TAILQ_ENTRY(channel) in_owing_ack;

    /* shutdown.c */
    bool shutdown_due, shutdown_sent, shutdown_received;
    uint64_t shutdown_by;  /* `sent` at which a due SHUTDOWN stops waiting for the queues to empty */
    uint64_t traffic_mark; /* `sent` plus `received` when the link was last considered for closing */

    /* deferred.c */
    STAILQ_HEAD(, deferred_frame) deferred;
    bool awaits_caller;
    bool failed; /* the peer is being given up, so its remaining frames are dropped */
    TAILQ_ENTRY(channel) in_awaiting_caller;
};
TAILQ_HEAD(channel_list, channel);

/* ---- channel.c ---- */

void channel_init(struct channel *channel, tp_peer *peer);
/* Fills in where the peer is to resume, and the frame size. */
void channel_parameters(const struct channel *channel, const tp_port *port, struct link_parameters *ours);
/* Goes on over this link. Returns false, and gives the peer up, if its parameters are impossible. */
bool channel_link_up(struct channel *channel, tp_link *link, const tp_provider *provider,
                     const struct link_parameters *theirs, size_t eager_limit);
void channel_link_down(struct channel *channel);
/* Drops every record, without releasing their requests, and leaves the endpoint's lists. */
void channel_discard(struct channel *channel);

/* A record without payload, which references `request` unless that is NULL. NULL without memory. */
struct record *record_new(struct channel *channel, const struct header *header, struct request *request);
/* Gives the record room for a copy of its payload. Returns false without memory. */
bool record_reserve_copy(struct channel *channel, struct record *record);
/* Fills the record's copy, if it has an unfilled one, and makes that copy the record's source. */
void record_fill_copy(struct record *record);
/* Frees the record, without releasing its request. */
void record_free(struct channel *channel, struct record *record);
/* Removes and returns the first record, or NULL. */
struct record *record_queue_pop(struct record_queue *queue);

/* ---- send.c ---- */

/* Whether a record may be written inline: no ordered record is waiting, no flush has stalled, the peer's
 * window is open, and the link is not closing. */
bool channel_is_clear(const struct channel *channel);
/* Whether a payload shorter than `inline_below` may be written at once, rather than wait to be coalesced. */
bool channel_may_inline(struct channel *channel, const struct payload *payload);
/* Writes a whole record into one frame, bypassing the queues. Returns false if the link is full. Unless
 * `commit_suffices`, channel_finish_inline() must follow. */
bool channel_write_inline(struct channel *channel, const struct header *header,
                          const struct payload *payload);
/* Flushes the inline record and keeps a copy to retransmit. `request` is NULL, or finishes when
 * the flush does. */
void channel_finish_inline(struct channel *channel, const struct header *header,
                           const struct payload *payload, struct request *request);
/* Sends or queues a reply, which overtakes messages. Without memory it gives the peer up. */
void channel_send_control(struct channel *channel, const struct header *header);
/* Queues a reply that has a remote key or a payload. */
void channel_queue_control(struct channel *channel, struct record *record);
/* Queues a message or a one-sided request, and sends it at once unless it can be coalesced with the next. */
void channel_send_ordered(struct channel *channel, struct record *record);
/* As channel_send_ordered(), but only queues the record, which is allowed within a provider's call. */
void channel_queue_ordered(struct channel *channel, struct record *record);
/* Writes and flushes an ACK at once, unless a record is half written. Allowed in a record's handler. */
void channel_ack_now(struct channel *channel);
/* Has the next poll call channel_progress(). */
void channel_schedule(struct channel *channel);
/* Writes and flushes what the link takes. Returns 0 if nothing happened. */
int channel_progress(struct channel *channel);

/* ---- receive.c ---- */

/* Handles one frame. */
void channel_receive_frame(struct channel *channel, const char *frame, size_t length);
/* As tp_link's receive(), and tp_host's landing(). */
void channel_receive(tp_link *link, const void *frame, size_t length);
void *channel_landing(tp_link *link, size_t *room, bool hold);

/* ---- deferred.c: work that the progress thread must leave to the caller ---- */

/* Has the caller's next poll schedule the channel. */
void deferred_await_caller(struct channel *channel);
/* As deferred_await_caller(), and holds back all further frames and changes of the link until that poll. */
void deferred_begin(struct channel *channel);
/* deferred_begin(), starting with this frame. */
void deferred_add_frame(struct channel *channel, const void *frame, size_t length);
/* Whether so much is kept that the thread should stop polling. */
bool deferred_limit_reached(const tp_endpoint *endpoint);
/* Does the deferred work, unless the poll is in the background. Returns 0 if nothing happened. */
int deferred_resume(tp_endpoint *endpoint);
void deferred_discard(struct channel *channel);

/* ---- shutdown.c: closing a working link by agreement, with nothing lost in flight ---- */

/* Starts closing the link. Returns false if it cannot close now or, with `only_if_idle`, has had traffic
 * since the previous call. */
bool shutdown_begin(struct channel *channel, bool only_if_idle);
/* Whether a SHUTDOWN is to be written now. */
bool shutdown_is_ready(struct channel *channel, bool queues_empty);
void shutdown_received(struct channel *channel);
/* Lets the link go once both SHUTDOWNs have passed. */
void shutdown_check(struct channel *channel);
/* The link is going down behind our SHUTDOWN. If the peer has yet to answer, tells it that we are leaving. */
void shutdown_append_goodbye(struct channel *channel);

/* ---- ack.c ---- */

/* Starts counting from what the handshake has told the peer. */
void ack_link_up(struct channel *channel, const struct link_parameters *theirs);
void ack_schedule(struct channel *channel);
/* Counts a record that has arrived whole, and schedules an ACK if one is due. */
void ack_count_record(struct channel *channel, size_t length, bool ack_now);
/* Whether enough is unacknowledged to send an ACK along with the next record. */
bool ack_should_piggyback(const struct channel *channel);
/* Returns true, and the ACK to send now, if there is one. ack_sent() must follow once it is written. */
bool ack_prepare(struct channel *channel, bool before_record, struct header *ack);
void ack_sent(struct channel *channel, const struct header *ack);
/* Acknowledges what peers that have gone quiet sent last, so that they can free their copies. */
void ack_sweep(tp_endpoint *endpoint);
/* Handles an ACK or a SHUTDOWN. Returns what is wrong with it, or NULL. */
const char *ack_received(struct channel *channel, const struct header *ack);

/* ---- retransmit.c ---- */

/* Frees the records before number `count`, which the peer has. Returns false if fewer were sent. */
bool retransmit_acknowledged(struct channel *channel, uint64_t count);
/* Whether any record is queued, or was written and may be needed again. */
bool retransmit_has_work(struct channel *channel);
/* Takes over a record that has been written whole. */
void retransmit_keep(struct channel *channel, struct record *record);
/* Completes the sends that waited only for a flush. */
void retransmit_flushed(struct channel *channel);
/* Prepares to go on, over a new link, from where the peer is. Returns false if the peer's
 * position is impossible. */
bool retransmit_resume(struct channel *channel, const struct link_parameters *theirs);
/* Whether the peer may still lack a record that it, or our caller, is entitled to count on. */
bool retransmit_owes_peer(struct channel *channel);
/* The last link is gone: completes the sends that the peer acknowledged before the provider was done. */
void retransmit_conclude(struct channel *channel);

#endif
