/* What all parts of one endpoint share: its settings, event loop, open ports and log. */
#ifndef REGISTRY_CONTEXT_H
#define REGISTRY_CONTEXT_H

#include "base/event_loop.h"
#include "base/log.h"
#include "registry/ports.h"

struct context {
    struct ports ports;
    struct event_loop events;
    struct conf *conf;
    struct conf_values settings;
    tp_host host; /* the connection manager and the engine add the services that are theirs */
    unsigned char identity[TP_IDENTITY_SIZE];
    struct connections *connections; /* for the services that get only a link or a port */
};

/* Declares `port`, and runs the body for each open port, best first. */
// NOLINTBEGIN(bugprone-macro-parentheses): `port` is a name being declared
#define FOR_EACH_PORT(port, context)                                                                         \
    for (struct port *const *cursor = (context)->ports.list, *port; (port = *cursor); cursor++)
// NOLINTEND(bugprone-macro-parentheses)

#define context_log(context, ...) log_line((context)->settings.log_level, __VA_ARGS__)

/* Reads the configuration and opens the event loop, but no port. The visitor is as in tp_survey(), or NULL.
 * Fails through error_set(), with nothing left open. */
int context_open(struct context *context, const char *const *settings, tp_visitor *visit, void *state);
/* Also closes the ports. Every link must be disconnected, and every pin undone. */
void context_close(struct context *context);

/* Polls the ports that ask for it and, with `thorough`, every descriptor and port timer too. Returns 0 if
 * nothing happened. */
int context_poll(struct context *context, bool thorough);
/* TP_OK: the event loop's descriptor will become readable when a port has work, or at `due`. TP_RETRY: a port
 * has work now. */
int context_arm(struct context *context, uint64_t due);

/* Call pin() or unpin() on every port that has them. */
void context_pin(struct context *context, void *memory, size_t length, int fd);
void context_unpin(struct context *context, void *memory, size_t length);

#endif
