/* Scenarios between this process and a child, for any provider. Each checks that `provider` carried them. */
#ifndef TESTS_KIT_TRAFFIC_H
#define TESTS_KIT_TRAFFIC_H

#include "tests/support/endpoint.h"

struct traffic {
    const char *provider;
    const char *const *settings;
    void (*prepare_child)(void); /* may be NULL */
};

/* The status of the entries that use a provider, as tp_survey() gives it. */
int entry_status(const char *provider);

/* Echoes checked messages of sizes on both sides of each power of two, up to 2 MiB. */
void echo_sizes(const struct traffic *traffic);

/* Kills the child while it is idle, flooded, receiving a long message, and sending one. Each time the
 * operations fail within 2 s. */
void kill_peer_at_each_stage(const struct traffic *traffic);

/* Streams checked messages of mixed sizes to the child, calling `disturb` (may be NULL) now and then with
 * many under way. The link must have been replaced by the end. */
void stream_across_breaks(const struct traffic *traffic, void (*disturb)(void));

#endif
