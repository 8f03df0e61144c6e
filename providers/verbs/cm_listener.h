/* Where verbs-cm listens: which adapter, address and port number. */
#ifndef VERBS_CM_LISTENER_H
#define VERBS_CM_LISTENER_H

#include <netinet/in.h>
#include <rdma/rdma_cma.h>

#include "datapath.h"

union ip_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct listener {
    struct rdma_event_channel *channel;
    struct rdma_cm_id *id;
    union ip_address address; /* with port number 0 */
};

/* Opens the device that the entry names, by interface, address, host name or its own name, or else the
 * best one, and listens on it. After a failure too, the caller destroys what `listener` holds. */
int listener_open(struct verbs_port *port, struct adapters *adapters, struct listener *listener);

#endif
