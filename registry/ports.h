/* The providers that one endpoint has open, best first. */
#ifndef REGISTRY_PORTS_H
#define REGISTRY_PORTS_H

#include <transport/provider.h>

#include "conf/conf.h"

enum { PORTS_MAX = 16, REASON_SIZE = 256 };

struct registry;

struct port {
    tp_port public;       /* first, so that the host's services find the rest */
    tp_provider provider; /* the module's table; what an older module lacks is NULL */
    struct registry *registry;
    const struct conf *conf;
    bool auxiliary;           /* opened only as a witness or go-between: carries no payload */
    char reason[REASON_SIZE]; /* the latest tp_host.fail() */
};

struct ports {
    struct port *list[PORTS_MAX];
    unsigned count;
    /* "ENTRY: why" for each fabric that is present and failed to open, joined by "; ". */
    char failures[2 * REASON_SIZE];
    /* How many ports rank above the first such failure: a route on a later one is a fallback. */
    unsigned ahead_of_failure;
};

/* What every port of an endpoint is given. */
struct ports_owner {
    struct registry *registry;
    const struct conf *conf;
    const tp_host *host;
    const unsigned char *identity;
};

/* Loads and opens the configured entries in order. If `sockets` is not among them and a port needs a
 * witness or has meet(), it is added last as auxiliary. Fails, through error_set(), if nothing that
 * carries payload opens or the configuration is wrong; `ports` is then empty. With a visitor, also
 * reports every entry and setting as tp_survey() promises. */
int ports_open(struct ports *ports, const struct ports_owner *owner, tp_visitor *visit, void *state);

/* Adds `sockets` as auxiliary, unless it is open. Failure to is logged, and is no error. */
void ports_add_auxiliary(struct ports *ports, const struct ports_owner *owner);

void ports_close(struct ports *ports);

/* As tp_check_file(). It loads the built-in providers, for their settings, and none that the file names. */
int ports_check_file(const char *path, tp_visitor *visit, void *state);

#endif
