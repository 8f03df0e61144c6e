/* Scenarios between this process and a child, for any provider. Each checks that `provider` carried them. */
#ifndef TESTS_SUPPORT_PROVIDER_CHECKS_H
#define TESTS_SUPPORT_PROVIDER_CHECKS_H

#include "endpoint.h"

struct provider_setup {
    const char *provider;
    const char *const *settings;
    void (*prepare_child)(void); /* may be NULL */
};

/* The status of the entries that use a provider, as tp_survey() gives it. */
int entry_status(const char *provider);

/* Echoes checked messages of sizes on both sides of each power of two, up to 2 MiB. */
void echo_sizes(const struct provider_setup *setup);

/* Kills the child while it is idle, flooded, receiving a long message, and sending one. Each time the
 * operations fail within 2 s. */
void kill_peer_at_each_stage(const struct provider_setup *setup);

/* Runs the checked traffic of traffic.h, calling `disturb` (may be NULL) in each round with many operations
 * under way. The link must have been replaced by the end. */
void traffic_across_breaks(const struct provider_setup *setup, void (*disturb)(void));

#endif
