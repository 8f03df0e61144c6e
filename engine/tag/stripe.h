/* Striping: fetching one large payload over several links to its sender, called rails (docs/protocol.md).
 *
 * The receiver asks each rail for chunks, and the sender keeps the payload until the FIN. So a rail needs no
 * acknowledgements and no copies: when it fails, the receiver asks another for what it lacks. */
#ifndef ENGINE_TAG_STRIPE_H
#define ENGINE_TAG_STRIPE_H

#include "engine/channel/channel.h"

enum {
    STRIPE_MINIMUM = 64 << 10,
    PROBE_CHUNK_SIZE = 256 << 10,
    RAIL_CHUNKS_MAX = 256, /* asked for and not yet answered */
    RATE_SAMPLES = 5
};

struct chunk {
    STAILQ_ENTRY(chunk) entry;
    struct request *request; /* NULL in a probe, whose bytes serve only to time the rail */
    size_t offset, length;
    size_t moved;
    bool by_key;          /* it is to go, or has gone, by remote key */
    tp_window remote_key; /* of the whole payload */
    union {
        struct { /* at the receiver */
            struct rail *rail;
            uint64_t asked_at;
        };
        struct { /* at the sender */
            bool begun, exposed;
            void *exposure;
        };
    };
};
STAILQ_HEAD(chunk_queue, chunk);

/* How fast a rail delivers while it has work. */
struct rail_rate {
    double bytes_per_ns; /* the median of the samples; 0 until there is one */
    double samples[RATE_SAMPLES];
    unsigned sample_count;
    uint64_t bytes, nanoseconds; /* of the sample under way */
    uint64_t last_arrival;
    uint64_t round_trip; /* the shortest seen */
};

/* Payload flows one way on a rail, towards the side that made it. */
struct rail {
    LIST_ENTRY(rail) entry;
    struct peer_state *state;
    tp_link *link;
    const tp_provider *provider;
    size_t frame_size;
    bool inbound, dirty;
    unsigned asked_count;
    struct chunk_queue asked; /* in the order of the replies */
    struct chunk_queue keyed; /* the sender has given a remote key for these */

    /* Inbound rails only. */
    struct chunk_queue fetching; /* the provider's get() is under way */
    bool in_payload;             /* the next frame holds bytes of the first chunk in `asked`, and no header */
    size_t outstanding;          /* bytes asked for that have not arrived */
    struct rail_rate rate;
    uint64_t next_probe, probe_pause;
    bool heard;            /* since the last sweep */
    uint64_t silent_since; /* to within a sweep; it counts only while something is outstanding */
};

/* Striping with one peer. */
struct stripes {
    LIST_HEAD(, rail) rails;
    /* Receives under way: those within the eager limit, and longer ones. The two kinds take turns. */
    struct request_queue requests[2];
    uint64_t short_run;      /* bytes of the first kind asked for since a chunk of the second */
    struct chunk_queue lost; /* chunks of a rail that has failed, to be asked for again */
    bool keys_fail;          /* a transfer by remote key has failed, so chunks come as bytes */
    uint64_t bytes_seen, bytes_since_probe; /* in the peer's large payloads */
    /* The shortest payload that gains from the rails, or 0 if none does: as we have told the peer, and as the
     * peer has told us. */
    uint64_t inbound_minimum, outbound_minimum;
    uint64_t wait_until; /* how long payloads wait for the first rails; 0 before any has waited */
    bool used;           /* a large payload has come since the last sweep */
    bool listed;         /* it has inbound rails, and is in the endpoint's `striping` list */
    LIST_ENTRY(stripes) entry;
};

static inline bool rail_has_failed(const struct rail *rail)
{
    return !LINK_CLIENT(rail->link);
}

/* Makes the rail fail; rail_down() follows from a poll. Allowed even within a provider's call. */
static inline void rail_drop(struct rail *rail, const char *why)
{
    connection_drop_rail(rail->link, why);
}

/* ---- rail.c ---- */

void stripes_init(struct stripes *stripes);
/* As the connection manager's callbacks. */
void rail_up(struct peer_state *state, tp_link *link, const tp_provider *provider, size_t frame_size,
             bool inbound);
void rail_down(struct peer_state *state, tp_link *link);
/* Writes a frame of one header and perhaps a remote key. False if the link is full. */
bool rail_write(struct rail *rail, const struct header *header, const tp_window *remote_key);
/* Asks, answers and flushes on every rail. Returns false if some must wait. */
bool stripes_progress(struct peer_state *state);
/* A copy of `chunk`; or NULL, and the rail is dropped. */
struct chunk *chunk_new(struct rail *rail, struct chunk chunk);
/* Removes and returns the first chunk, or NULL. */
struct chunk *chunk_pop(struct chunk_queue *queue);

/* ---- stripe_receive.c ---- */

/* Notes that a payload of at least STRIPE_MINIMUM is coming over a network. Returns whether rails exist or
 * are being made. */
bool stripe_note_payload(struct peer_state *state, size_t length);
/* TP_PENDING if this payload is to come over the rails, and stripe_start() must follow. TP_RETRY while it
 * waits for the first rails. TP_ERR_UNSUPPORTED if it is to come over the link. */
int stripe_fetch(struct request *request);
void stripe_start(struct request *request);
/* Asks the inbound rails for more chunks. Returns false if one is full. */
bool stripe_ask(struct peer_state *state);
void stripe_receive_frame(tp_link *link, const void *frame, size_t length);
/* As tp_host's landing() and transferred(). A chunk's token is its address plus one, which tells it
 * from a request. */
void *stripe_landing(tp_link *link, size_t *room);
void stripe_transferred(void *token, int status);
/* Takes back the chunks of an inbound rail that is gone. */
void stripe_recover(struct rail *rail);
/* Drops every inbound rail, so that the payloads under way are pushed instead. */
void stripe_abandon(struct peer_state *state);
/* Drops rails that have stalled. */
void stripe_sweep(tp_endpoint *endpoint);

/* ---- stripe_send.c ---- */

void stripe_serve_frame(tp_link *link, const void *frame, size_t length);
/* Sends the chunks that were asked for. Returns false if the rail is full. */
bool stripe_answer(struct rail *rail);
/* Ends the rail's use of this request's payload; with NULL, of all. */
void stripe_withdraw(struct rail *rail, const struct request *request);

#endif
