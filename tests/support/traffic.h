/* Checked traffic of every kind between two processes, both ways at once. */
#ifndef TESTS_SUPPORT_TRAFFIC_H
#define TESTS_SUPPORT_TRAFFIC_H

#include "endpoint.h"

/* Both endpoints need this setting, or a provider with a lower limit, so that the longer messages take
 * the rendezvous. traffic_end() checks that they did. */
#define TRAFFIC_EAGER_LIMIT "TRANSPORT_EAGER_LIMIT=16K"

struct traffic;

/* Both sides give the same seed, and the parent leads. */
struct traffic *traffic_start(tp_endpoint *endpoint, tp_peer *peer, uint64_t seed, struct child *other);

/* Has each round call `disturb` while many operations are under way. */
void traffic_disturb(struct traffic *traffic, void (*disturb)(void));

/* One round of eager and long messages, puts, gets and atomics. Nothing may be lost, doubled, reordered
 * or changed. Returns the leader's `go_on` to both sides. */
bool traffic_round(struct traffic *traffic, bool go_on);

/* Waits until the other side has ended too, and closes the endpoint. */
void traffic_end(struct traffic *traffic, struct child *other);

#endif
