/* The messages of the handshake (docs/protocol.md). Each is sealed with a key that comes from the
 * acceptor's secret and, after the first message, from the nonces of both sides. */
#ifndef CONNECTIONS_HANDSHAKE_H
#define CONNECTIONS_HANDSHAKE_H

#include "connections/card.h"

enum { PROTOCOL_VERSION = 2, HANDSHAKE_KEY_SIZE = 32, HANDSHAKE_HOST_SIZE = 64 };

enum handshake_type {
    HANDSHAKE_HELLO = 1, /* connector: my card, name and routes */
    HANDSHAKE_REFUSE,    /* acceptor, unsealed: I cannot read that, or speak other versions */
    HANDSHAKE_WELCOME,   /* acceptor: my card, name, routes and epoch */
    HANDSHAKE_PROPOSE,   /* connector: use this link, with these parameters */
    HANDSHAKE_ACCEPT,    /* acceptor: agreed, and here are my parameters */
    HANDSHAKE_LIVENESS,  /* connector: keep this link open, to detect a death for the link that I propose */
    HANDSHAKE_PING,      /* connector: are you polling? */
    HANDSHAKE_PONG,
    HANDSHAKE_MEET, /* connector: call meet() on the provider with this tag */
    HANDSHAKE_MEETING,
    /* These come before the HELLO. A Noise message takes the place of the routes. */
    HANDSHAKE_KEY_OFFER,  /* connector: let us encrypt; this is my best cipher */
    HANDSHAKE_KEY_ANSWER, /* acceptor: agreed, with this cipher */
    HANDSHAKE_KEY_DEMAND  /* acceptor: I take a HELLO only when encrypted */
};

enum {
    HANDSHAKE_GIVEN_UP = 1 << 0,      /* WELCOME: the acceptor has marked the connector as failed */
    HANDSHAKE_WITH_LIVENESS = 1 << 1, /* PROPOSE: a LIVENESS message with the same `pairing` belongs to it */
    HANDSHAKE_NO_LIVENESS = 1 << 2,   /* WELCOME: the acceptor would rather probe this link */
    HANDSHAKE_RAIL = 1 << 3,          /* PROPOSE: as a rail beside the link of this `epoch` */
    HANDSHAKE_RESUMES = 1 << 4        /* PROPOSE: the connector has had a link to the acceptor before */
};

/* What one side needs to know of the other to start or resume on a link. */
struct link_parameters {
    uint64_t records; /* received whole */
    uint64_t partial; /* of the next record: 0, or 1 plus the payload bytes received */
    uint64_t eager_limit, frame_size;
    uint64_t window; /* how many more records the peer may send before an ACK allows more */
};

struct handshake {
    enum handshake_type type;
    unsigned oldest_version, newest_version, flags;
    uint16_t tag;
    uint32_t pid;
    uint32_t rank_plus_1; /* 0 without a launcher */
    uint64_t epoch;       /* numbers the links between two endpoints, so that a late proposal is recognised */
    uint64_t pairing;     /* a random number that ties a liveness link to its proposal */
    struct link_parameters parameters;
    tp_card card;
    char host[HANDSHAKE_HOST_SIZE];
    struct routes routes;
};

enum handshake_result { HANDSHAKE_GOOD, HANDSHAKE_GARBAGE, HANDSHAKE_OTHER_VERSION, HANDSHAKE_FORGED };

/* The key of a link's first message. Writing or reading a HELLO or a WELCOME advances it. */
void handshake_first_key(const tp_card *acceptor, unsigned char key[HANDSHAKE_KEY_SIZE]);

size_t handshake_size(const struct handshake *message);
/* Writes exactly handshake_size() bytes. */
void handshake_write(const struct handshake *message, unsigned char key[HANDSHAKE_KEY_SIZE],
                     unsigned char *frame);
/* The versions are set unless the frame is garbage. */
enum handshake_result handshake_read(const unsigned char *frame, size_t length,
                                     unsigned char key[HANDSHAKE_KEY_SIZE], struct handshake *message);
/* Whether a REFUSE came from this card's own endpoint, which means that our message was damaged
 * on the way. */
bool handshake_refused_by(const unsigned char *frame, const tp_card *acceptor);

#endif
