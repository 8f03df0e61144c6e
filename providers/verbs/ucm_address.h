/* Addresses of verbs-ucm: which of the port's to use, and how to reach another's. */
#ifndef VERBS_UCM_ADDRESS_H
#define VERBS_UCM_ADDRESS_H

#include "datapath.h"

/* The length tells the form: a LID (2), an IPv4 address (4), a GID (16), or a LID and a GID (18). */
struct __attribute__((packed)) address {
    uint8_t length;
    uint8_t bytes[18]; /* zero past the length */
};

struct local_address {
    struct address address;
    uint16_t pkey_index;
    struct ibv_ah_attr path; /* all but the destination */
};

/* Chooses the address of the open device. TP_NONE if it has none that may be used. */
int address_choose(struct verbs_port *port, struct local_address *local);

/* False if `far` is malformed or on another kind of network. */
bool address_path(const struct local_address *local, const struct address *far, struct ibv_ah_attr *path);

#endif
