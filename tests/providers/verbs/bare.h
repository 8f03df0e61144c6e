/* Drives a verbs module with no library above it, and so with no handshake, liveness socket or
 * retransmission. */
#ifndef TESTS_VERBS_BARE_H
#define TESTS_VERBS_BARE_H

#include <transport/provider.h>

struct bare_port {
    tp_port port;
    unsigned char identity[TP_IDENTITY_SIZE];
    tp_watch *watches[4];
    tp_link *accepted; /* the latest */
    unsigned accepted_count, frames, transfers;
    int broken; /* the latest status that one of its links broke with */
};

/* What connecting to a port takes. */
struct bare_address {
    unsigned char identity[TP_IDENTITY_SIZE], route[TP_ROUTE_MAX];
    size_t length;
};

extern const tp_provider *module;
/* TRANSPORT_VERBS_MEMORY; the other settings have their defaults. */
extern uint64_t bare_memory;

void bare_load(const char *name);
struct bare_address bare_open(struct bare_port *bare, const char *device);
tp_link *bare_connect(struct bare_port *bare, const struct bare_address *address);
/* Runs its watches, timer and progress once. Every frame must hold the count of those before it. */
void bare_poll(struct bare_port *bare);
/* Whether the link had room for a frame that holds `number`. */
bool bare_send(tp_link *link, unsigned number);

#endif
