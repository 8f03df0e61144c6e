/* An endpoint whose one port leads nowhere: the test holds the far end of every link. */
#ifndef TESTS_FUZZ_PUPPET_H
#define TESTS_FUZZ_PUPPET_H

#include <stdlib.h>

#include "engine/engine.h"
#include "registry/liaison.h"

#define CHECK(condition) ((condition) ? (void)0 : puppet_complain(#condition, __FILE__, __LINE__))
_Noreturn void puppet_complain(const char *condition, const char *file, int line);

enum { PUPPET_LINKS = 4, PUPPET_FRAME_SIZE = TP_FRAME_MIN, PUPPET_EAGER_LIMIT = 2000, PUPPET_CAP = 16 << 10 };

struct puppet_link {
    tp_link link;
    bool dialled, broken;
    unsigned char key[GREETING_KEY_SIZE]; /* the far end's */
    unsigned char *frame;                 /* reserved, at its exact length */
};

extern struct puppet {
    tp_endpoint *endpoint;
    struct port *port;
    tp_card far_card;
    tp_peer *peer;
    struct puppet_link *links[PUPPET_LINKS];
    bool full;           /* links take nothing */
    int transfer_status; /* what get() and put() return */
    void *transfer;      /* the token of one that is pending */
    /* Hears each frame that the endpoint commits; may be NULL. */
    void (*overhear)(struct puppet_link *link, const unsigned char *frame, size_t length);
} puppet;

void puppet_open(unsigned port_flags);
/* Gives every peer up, and polls until that has taken effect. */
void puppet_abandon(void (*completed)(const tp_completion *completion));
void puppet_close(void);

/* A new link, or NULL if there are too many. */
struct puppet_link *puppet_link(void);
/* Replaces the peer's link without a handshake. */
struct puppet_link *puppet_activate(const struct terms *theirs);
/* Hands the endpoint a frame, in memory of its exact length. */
void puppet_say(struct puppet_link *link, const void *frame, size_t length);
void puppet_break(struct puppet_link *link, int status);

/* ---- A fuzzer's input, which reads as zeros past its end ---- */

struct script {
    const uint8_t *bytes;
    size_t left;
};

void script_read(struct script *script, void *bytes, size_t count);
uint8_t script_byte(struct script *script);
/* Mostly small, but any value can come. */
uint64_t script_number(struct script *script);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

#endif
