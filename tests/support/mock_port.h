/* An endpoint whose one port leads nowhere: the test holds the far end of every link. */
#ifndef TESTS_SUPPORT_MOCK_PORT_H
#define TESTS_SUPPORT_MOCK_PORT_H

#include <stdlib.h>

#include "connections/internal.h"
#include "engine/endpoint.h"

#define CHECK(condition) ((condition) ? (void)0 : mock_complain(#condition, __FILE__, __LINE__))
_Noreturn void mock_complain(const char *condition, const char *file, int line);

enum { MOCK_LINKS = 4, MOCK_FRAME_SIZE = TP_FRAME_MIN, MOCK_EAGER_LIMIT = 2000, MOCK_CAP = 64 << 10 };

struct mock_link {
    tp_link link;
    bool outgoing, broken;
    unsigned char key[HANDSHAKE_KEY_SIZE]; /* the far end's */
    unsigned char *frame;                  /* reserved, at its exact length */
};

extern struct mock {
    tp_endpoint *endpoint;
    struct port *port;
    tp_card far_card;
    tp_peer *peer;
    struct mock_link *links[MOCK_LINKS];
    bool full;           /* links take nothing */
    int transfer_status; /* what get() and put() return */
    void *transfer;      /* the token of one that is pending */
    /* Hears each frame that the endpoint commits; may be NULL. */
    void (*on_commit)(struct mock_link *link, const unsigned char *frame, size_t length);
} mock;

void mock_open(unsigned port_flags);
/* Gives every peer up, and polls until that has taken effect. */
void mock_fail_peers(void (*completed)(const tp_completion *completion));
void mock_close(void);

/* A new link, or NULL if there are too many. */
struct mock_link *mock_link(void);
/* Replaces the peer's link without a handshake. A window of 0 stands for the least. */
struct mock_link *mock_activate(const struct link_parameters *theirs);
/* Hands the endpoint a frame, in memory of its exact length. */
void mock_deliver(struct mock_link *link, const void *frame, size_t length);
void mock_break(struct mock_link *link, int status);

#endif
