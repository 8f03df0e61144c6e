/* The frames of the handshake (docs/protocol.md). Each is sealed with a key that comes from the
 * answering side's secret and, after the first, from the random numbers of both sides. */
#ifndef REGISTRY_GREETING_H
#define REGISTRY_GREETING_H

#include "registry/card.h"

enum { PROTOCOL_VERSION = 1, GREETING_KEY_SIZE = 32, GREETING_HOST_SIZE = 64 };

enum greeting_type {
    GREETING_HELLO = 1, /* dialler: who I am, and my routes */
    GREETING_REFUSE,    /* answerer, unsealed: I am not who you want, or speak other versions */
    GREETING_WELCOME,   /* answerer: the same in return, or that I have given you up */
    GREETING_PROPOSE,   /* dialler: let this be our link, on these terms */
    GREETING_ACCEPT,    /* answerer: so be it, on these */
    GREETING_WITNESS,   /* dialler: keep this link open beside the one that I propose */
    GREETING_PING,      /* dialler: are you polling? */
    GREETING_PONG,
    GREETING_MEET, /* dialler: call meet() on the provider with this tag */
    GREETING_MEETING
};

enum { GREETING_GIVEN_UP = 1 << 0, GREETING_WITNESSED = 1 << 1 };

/* What one side needs to know of the other to start or resume on a link. */
struct terms {
    uint64_t records; /* received whole */
    uint64_t partial; /* of the next record: 0, or 1 plus the payload bytes received */
    uint64_t eager_limit;
    uint64_t frame_size;
};

struct greeting {
    enum greeting_type type;
    unsigned oldest_version, newest_version;
    unsigned char identity[TP_IDENTITY_SIZE]; /* the answering side's */

    unsigned flags;
    uint16_t tag;
    uint32_t pid;
    uint64_t epoch;
    uint64_t dial; /* a random number that ties a witness to its link */
    struct terms terms;
    tp_card card;
    char host[GREETING_HOST_SIZE];
    struct routes routes;
};

enum greeting_verdict { GREETING_GOOD, GREETING_GARBAGE, GREETING_OTHER_VERSION, GREETING_FORGED };

/* The key of a link's first frame. */
void greeting_first_key(const tp_card *answerer, unsigned char key[GREETING_KEY_SIZE]);

/* Both of these advance `key` at a HELLO and at a WELCOME. */

/* Writes exactly greeting_size() bytes. */
size_t greeting_size(const struct greeting *greeting);
void greeting_write(const struct greeting *greeting, unsigned char key[GREETING_KEY_SIZE],
                    unsigned char *frame);

/* The versions are set unless the frame is garbage. */
enum greeting_verdict greeting_read(const unsigned char *frame, size_t length,
                                    unsigned char key[GREETING_KEY_SIZE], struct greeting *greeting);

#endif
