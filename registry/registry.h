/* An endpoint's providers and card, and one working link to each peer that needs it.
 *
 * The registry dials, answers, authenticates, chooses among routes and replaces broken links. Its
 * client, the engine, only hears that a link came, that it went, or that the peer is lost for good. */
#ifndef REGISTRY_REGISTRY_H
#define REGISTRY_REGISTRY_H

#include "base/util.h"
#include "registry/events.h"
#include "registry/greeting.h"

/* Another endpoint. The client owns it, and keeps it until registry_close(). */
struct contact {
    tp_card card;
    unsigned char identity[TP_IDENTITY_SIZE];
    struct liaison *liaison; /* NULL until either side first dials */
};

struct registry_client {
    /* The contact with this sound card, made if need be; NULL if memory is short. */
    struct contact *(*find)(struct registry *registry, const tp_card *card);
    /* What to tell the peer, were the link on this port. Asked only while there is no link. */
    void (*terms)(struct contact *contact, const tp_port *port, struct terms *terms);
    /* The client sets link->receive and LINK_CLIENT(link). May come from within a provider's call. */
    void (*linked)(struct contact *contact, tp_link *link, const tp_provider *provider,
                   const struct terms *theirs);
    /* The link is about to be disconnected. Never from within a provider's call, like the next. */
    void (*unlinked)(struct contact *contact);
    /* There will never be a link again. `reason` lasts until registry_close(). */
    void (*failed)(struct contact *contact, int status, const char *reason);
    /* As tp_host's. */
    void *(*landing)(tp_link *link, size_t *room, bool hold);
    void (*transferred)(void *token, int status);
};

/* The client's own pointer in a link; NULL once the link is condemned. */
#define LINK_CLIENT(link) ((link)->host_state[0])

TAILQ_HEAD(channels, channel);
TAILQ_HEAD(liaisons, liaison);

struct registry {
    struct ports ports;
    struct liaisons stirred; /* have news to act on */
    tp_link *condemned;      /* to disconnect, once no provider's call is under way */
    uint64_t due;            /* the earliest time that a dial or a stranger needs a look */
    struct liaisons dialling, all;
    struct channels strangers; /* accepted, and not yet proven; oldest first */
    unsigned stranger_count;
    struct events events;
    const struct registry_client *client;
    struct conf *conf;
    struct conf_values settings;
    tp_host host;
    tp_card card;
    unsigned char identity[TP_IDENTITY_SIZE];
    struct routes routes;
};

/* Fails through error_set(), with nothing left open. The visitor is as in tp_survey(), or NULL. */
int registry_open(struct registry *registry, const struct registry_client *client,
                  const char *const *settings, tp_visitor *visit, void *state);

/* Disconnects every link, telling the client. `then` runs before the ports close. */
void registry_close(struct registry *registry, void (*then)(struct registry *registry));

/* Polls the ports that ask for it. With `thorough`, also every descriptor and timer. Returns 0 if
 * nothing happened. */
int registry_poll(struct registry *registry, bool thorough);

/* TP_OK: the events' descriptor will become readable when there is work. TP_RETRY: there is some now. */
int registry_arm(struct registry *registry);

/* Sees to it that a dial starts within `delay`, unless there is a link. TP_OK or TP_ERR_MEMORY. */
int registry_reach(struct registry *registry, struct contact *contact, uint64_t delay);

/* Gives up a contact that has been reached or linked: no more frames come, and failed() follows from a
 * poll. Allowed anywhere. The format continues the sentence "peer NAME ". */
void registry_abandon(struct contact *contact, int status, const char *format, ...) TP_PRINTF(3);

/* Fills in card, name, provider, entry and detail, and the counts of reconnects and fallbacks. */
void registry_describe(const struct contact *contact, tp_peer_info *info);

#endif
