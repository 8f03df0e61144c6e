/* Inside the registry: a liaison is all that is under way with one contact, and a channel is one link of
 * it, or one attempt at a link.
 *
 * Providers call in at any time, and those calls only take notes and stir the liaison. Whatever
 * connects or disconnects happens later, in liaison_advance(). */
#ifndef REGISTRY_LIAISON_H
#define REGISTRY_LIAISON_H

#include "registry/registry.h"

enum { NAME_SIZE = sizeof((tp_peer_info *)0)->name, CHANNELS_MAX = 48 };

enum stage {
    /* Attempts of our dial */
    STAGE_PLANNED,
    STAGE_MEETING, /* waits for the peer to call meet() */
    STAGE_MET,
    STAGE_CONNECTING, /* the link has not taken the HELLO yet */
    STAGE_GREETED,
    STAGE_WELCOMED,
    STAGE_PROPOSED,
    STAGE_FAILED,
    /* Links that the peer dialled */
    STAGE_STRANGER,
    STAGE_ANSWERED,
    STAGE_OFFERED, /* the peer has proposed it */
    /* Either */
    STAGE_WITNESS,
    STAGE_ACTIVE
};

struct channel {
    TAILQ_ENTRY(channel) entry;
    struct liaison *liaison; /* NULL for a stranger */
    struct port *port;
    unsigned rank; /* of the port */
    tp_link *link;
    enum stage stage;
    unsigned char key[GREETING_KEY_SIZE];
    uint64_t time;  /* PLANNED: not before; STRANGER: not after */
    uint64_t epoch; /* the peer's when it welcomed us, or else the one proposed */
    uint64_t dial;
    bool witnessed;
    struct terms terms; /* OFFERED: the peer's */
    uint16_t meet_tag;  /* ANSWERED: a MEET to act on */

    /* Attempts only */
    bool payload;      /* false if it can only be a witness or go-between */
    bool busy;         /* the peer is there, but has turned connect() away */
    bool hung_up;      /* an earlier link to this address was taken, and then closed */
    bool kept_waiting; /* the caller stopped polling between this link's connect() and its HELLO */
    unsigned index, tries;
    size_t route_length;
    unsigned char route[TP_ROUTE_MAX];

    /* Set when the link breaks; kept in STAGE_FAILED. */
    int status;
    uint64_t place;
    char reason[REASON_SIZE];
};

struct liaison {
    struct registry *registry;
    struct contact *contact;
    TAILQ_ENTRY(liaison) in_all, in_stirred, in_dialling;
    bool stirred, news, dialling;
    struct channel *active, *witness;
    struct channels attempts, answers;
    uint64_t epoch; /* of the latest link; 0 before the first */
    struct routes routes;
    bool routes_complete; /* from the peer itself, and not merely from its card */
    char name[NAME_SIZE];

    /* The dial under way */
    uint64_t start, last_step, deadline, next_start, next_round, next_ping, due;
    unsigned planned_ports, pongs, extensions;
    bool awaiting_pong;

    /* The latest link */
    struct port *port;
    uint64_t place, linked_at, progress_mark;
    unsigned fruitless, shunned_ports;
    char lost[REASON_SIZE]; /* how it ended */
    char *passed_over;

    uint64_t reconnects, fallbacks;
    int status;  /* below zero once given up */
    bool buried; /* the client has been told so */
    char *failure;
};

/* The registry's pointers in a link. */
#define LINK_CHANNEL(link) ((link)->host_state[1])
#define LINK_NEXT_CONDEMNED(link) ((link)->host_state[2])

static inline struct port *port_of(tp_port *public)
{
    return CONTAINER_OF(public, struct port, public);
}

/* host.c */
void host_init(tp_host *host, const struct registry_client *client);

/* channel.c */
struct channel *channel_new(struct port *port);
void channel_attach(struct channel *channel, tp_link *link, void (*receive)(tp_link *, const void *, size_t));
/* Notes that its link is of no more use, unless that is known. */
void channel_break(struct channel *channel, int status, const char *format, ...) TP_PRINTF(3);
/* Parts it from its link, which channels_reap() then disconnects. */
void channel_hang_up(struct channel *channel);
/* Hangs up and frees it. `list` holds it, or is NULL. */
void channel_free(struct channel *channel, struct channels *list);
/* Completes and sends a greeting. False if the link has no room. */
bool channel_send(struct channel *channel, struct greeting *greeting);
/* The same, on a link that has worked: having no room breaks it. */
void channel_reply(struct channel *channel, struct greeting *greeting);
/* Pushes on what an earlier send left behind; returns whether more is left. */
bool channel_flush(struct channel *channel);
void link_ignore(tp_link *link, const void *frame, size_t length);
void link_condemn(tp_link *link);
void channels_reap(struct registry *registry);

/* liaison.c */
struct liaison *liaison_of(struct registry *registry, struct contact *contact); /* NULL without memory */
/* Both have the next poll advance it. Only the first keeps the endpoint from sleeping until then. */
void liaison_stir(struct liaison *liaison);
void liaison_await_room(struct liaison *liaison);
void liaison_advance(struct liaison *liaison);
/* Notes the name and the routes in a HELLO or a WELCOME. */
void liaison_learn(struct liaison *liaison, const struct greeting *greeting);
/* Makes a channel the link, and ends the dial. Neither channel is in a list; `witness` may be NULL. */
void liaison_activate(struct liaison *liaison, struct channel *channel, struct channel *witness,
                      const struct terms *theirs);
void liaison_unlink(struct liaison *liaison);
void liaison_free(struct liaison *liaison);

/* dial.c */
void dial_start(struct liaison *liaison, uint64_t delay);
void dial_advance(struct liaison *liaison);
void dial_stop(struct liaison *liaison);
struct channel *dial_find(const struct liaison *liaison, enum stage stage);

/* answer.c */
void answer_accepted(tp_link *link);
void answer_advance(struct liaison *liaison);
void answer_expire_strangers(struct registry *registry, uint64_t now);
void answer_drop_stranger(struct channel *stranger);

/* report.c */
void report_name(const struct contact *contact, const struct greeting *greeting, char name[NAME_SIZE]);
/* Gives the contact up, with every route that the dial tried and why it failed. */
void report_no_route(struct liaison *liaison, int status);
/* Logs the route that `chosen` is about to become, and warns if it is a fallback. */
void report_route(struct liaison *liaison, const struct channel *chosen);

#endif
