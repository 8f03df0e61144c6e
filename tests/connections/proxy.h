/* A transparent TCP proxy, as a service mesh puts beside each program. */
#ifndef TESTS_CONNECTIONS_PROXY_H
#define TESTS_CONNECTIONS_PROXY_H

/* From now on this host's connections to `address` pass through it. It ends with the calling process. */
void proxy_start(const char *address);

#endif
