/* The providers that one endpoint has open, best first. */
#ifndef REGISTRY_PORTS_H
#define REGISTRY_PORTS_H

#include <transport/provider.h>

#include "conf/conf.h"

enum { PORTS_MAX = 16, REASON_SIZE = 256 };

struct context;

struct port {
    tp_port public;         /* first, so that the host's services find the rest */
    tp_provider provider;   /* the module's table; what an older module lacks is NULL */
    tp_provider encrypting; /* the table for its encrypted links, which the connection manager fills */
    struct context *context;
    unsigned order; /* its place in the list: lower is better */
    bool auxiliary; /* carries no payload: it only introduces peers and detects their death */
    bool rail_only; /* a sibling of an entry's port, which carries only rails */
    char entry[ENTRY_NAME_MAX + 1], device[DEVICE_SIZE];
    char reason[REASON_SIZE]; /* the latest tp_host.fail() */
};

struct ports {
    struct port *list[PORTS_MAX + 1]; /* ends with NULL */
    unsigned count;
    /* "ENTRY: why" for each fabric that is present and failed to open, joined by "; ". */
    char failures[2 * REASON_SIZE];
    /* How many ports come before the first such failure: a route on a later one is a fallback. */
    unsigned ahead_of_failure;
};

static inline struct port *port_of(tp_port *public)
{
    return (struct port *)public;
}

/* Whether TRANSPORT_ENCRYPT covers the port's links. */
bool port_must_encrypt(const struct port *port);

/* Loads and opens the configured entries in order. If `sockets` is not among them and a port has
 * TP_PORT_NEEDS_WITNESS or meet(), it is added last as auxiliary. Fails, through error_set(), if nothing that
 * carries payload opens or the configuration is wrong; no port is then open. With a visitor, also
 * reports every entry and setting as tp_survey() promises. */
int ports_open(struct context *context, tp_visitor *visit, void *state);

/* Adds `sockets` as auxiliary, unless it is open. A failure is logged, and is no error. */
void ports_add_auxiliary(struct context *context);

void ports_close(struct ports *ports);

/* As tp_check_file(). It loads the built-in providers, for their settings, and none that the file names. */
int ports_check_file(const char *path, tp_visitor *visit, void *state);

#endif
