/* The value of TRANSPORT_INTERFACES: names, patterns, addresses and subnets, best first. */
#ifndef CONF_INTERFACES_H
#define CONF_INTERFACES_H

#include <stdbool.h>
#include <sys/socket.h>

bool interfaces_valid(const char *list);
/* For the value of TRANSPORT_ADVERTISE. */
bool advertised_valid(const char *list);

/* The place of the first word that names the address, from 0; or -1 if the list does not allow it. A word
 * with ^ and all after it exclude. A list with no other word allows the rest. `name` and `address` may each
 * be NULL. */
int interfaces_preference(const char *list, const char *name, const struct sockaddr *address);

#endif
