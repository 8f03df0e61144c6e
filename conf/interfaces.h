/* The value of TRANSPORT_INTERFACES: names, patterns, addresses and subnets. */
#ifndef CONF_INTERFACES_H
#define CONF_INTERFACES_H

#include <stdbool.h>
#include <sys/socket.h>

bool interfaces_valid(const char *list);

/* An empty list allows all. `name` and `address` may each be NULL. */
bool interfaces_allow(const char *list, const char *name, const struct sockaddr *address);

#endif
