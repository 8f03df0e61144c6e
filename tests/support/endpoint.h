/* The harness's helpers for the public API. */
#ifndef TESTS_SUPPORT_ENDPOINT_H
#define TESTS_SUPPORT_ENDPOINT_H

#include <transport.h>

#include "support.h"

enum { KIB = 1024, MIB = KIB * KIB };

/* A list for tp_options: SETTINGS("TRANSPORT_PROVIDERS=shm", "TRANSPORT_LOG=info"). */
#define SETTINGS(...) ((const char *const[]){__VA_ARGS__, NULL})

#define ONLY_SHM "TRANSPORT_PROVIDERS=shm"
#define ONLY_SOCKETS "TRANSPORT_PROVIDERS=sockets"
/* For an endpoint that must do nothing between the calls that the test makes. */
#define NO_THREAD "TRANSPORT_PROGRESS=off"

/* Compares statuses, and shows tp_last_error() if they differ. */
#define assert_status(actual, expected) assert_status_at(actual, expected, NULL, __FILE__, __LINE__)
void assert_status_at(int actual, int expected, const char *error, const char *file, int line);

/* `settings` may be NULL. */
tp_endpoint *open_endpoint(const char *const *settings);
tp_endpoint *open_endpoint_with(unsigned flags, const char *const *settings);
tp_peer *add_peer(tp_endpoint *endpoint, const tp_card *card);
void tell_card(struct child *other, tp_endpoint *endpoint);
tp_peer *hear_card(struct child *other, tp_endpoint *endpoint);
/* Both of those; the other process does the same. */
tp_peer *swap_cards(struct child *other, tp_endpoint *endpoint);
tp_peer_info query_peer(tp_peer *peer);

/* The next completion, good or bad. */
tp_completion await_completion(tp_endpoint *endpoint);
/* Given what posting an operation returned, waits for its end, with nothing else pending. A refusal
 * comes back as a completion too. */
tp_completion await_outcome(tp_endpoint *endpoint, int posted);
/* The same, for an operation that must succeed. */
#define finish(endpoint, posted) finish_at(endpoint, posted, __FILE__, __LINE__)
tp_completion finish_at(tp_endpoint *endpoint, int posted, const char *file, int line);

/* Sends, or receives and checks, one message whose pattern is seeded by its tag. A receive's `peer`
 * may be NULL; it returns the sender. */
void send_pattern(tp_endpoint *endpoint, tp_peer *peer, size_t length, uint64_t tag);
tp_peer *receive_pattern(tp_endpoint *endpoint, tp_peer *peer, size_t length, uint64_t tag);

/* As await_step(), but keeps the endpoint working. Nothing may complete meanwhile. */
void serve_until_step(struct child *other, tp_endpoint *endpoint);

#endif
