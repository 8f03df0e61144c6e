/* What has gone wrong with an endpoint's links, counted by cause in bounded memory, for the job's report. */
#ifndef CONNECTIONS_INCIDENTS_H
#define CONNECTIONS_INCIDENTS_H

#include <transport.h>

enum incident_kind { INCIDENT_FALLBACK, INCIDENT_RECONNECT, INCIDENT_FAILURE, INCIDENT_KINDS };
enum { CAUSES_MAX = 16 };

struct incident {
    uint64_t count;
    char peer[sizeof((tp_peer_info *)0)->name]; /* the first peer that this happened to */
    char cause[512];
};

/* The last slot of each kind counts all further causes. */
struct incidents {
    struct incident by_kind[INCIDENT_KINDS][CAUSES_MAX];
};

/* Does nothing if `incidents` is NULL. */
void incidents_add(struct incidents *incidents, enum incident_kind kind, const char *peer, const char *cause);

#endif
