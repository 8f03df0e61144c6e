/* The 64-byte card, and lists of routes as cards and handshakes carry them (docs/protocol.md). */
#ifndef CONNECTIONS_CARD_H
#define CONNECTIONS_CARD_H

#include "registry/ports.h"

enum { CARD_SECRET_SIZE = 16, CARD_ROUTES_SIZE = 43, ROUTES_SIZE = 512 };

struct routes {
    size_t length;
    unsigned char bytes[ROUTES_SIZE];
};

/* One route of a list. */
struct route {
    uint16_t tag;
    bool auxiliary; /* its owner takes no payload there */
    size_t length;
    const unsigned char *bytes;
};

/* Gives a card its version and a fresh secret. card_finish() completes it. */
void card_begin(tp_card *card);

/* Adds the routes that fit and the checksum. Returns false if a route had to be left out. */
bool card_finish(tp_card *card, const struct ports *ports);

/* TP_OK, or TP_ERR_CARD through error_set(). */
int card_check(const tp_card *card);

const unsigned char *card_secret(const tp_card *card);
void card_identity(const tp_card *card, unsigned char identity[TP_IDENTITY_SIZE]);
void card_routes(const tp_card *card, struct routes *routes);

/* Whether both cards offer sockets, and at different addresses. */
bool cards_are_of_two_hosts(const tp_card *ours, const tp_card *theirs);

/* As tp_card_format() and tp_card_parse(). */
void card_format(const tp_card *card, char text[TP_CARD_TEXT_SIZE]);
int card_parse(const char *text, tp_card *card);

/* The tag of a provider's routes. Never 0, which ends a list. */
uint16_t route_tag(const char *provider);
/* The tag of a route to a port that carries only rails. Those routes are not in the card. */
uint16_t route_tag_of_rail(const char *provider);

/* Every port's route at full length. */
void routes_of_ports(const struct ports *ports, struct routes *routes);

/* Reads the route at `*cursor`, which starts as 0, and steps past it. False at the end or at damage. */
bool routes_next(const struct routes *routes, size_t *cursor, struct route *route);

#endif
