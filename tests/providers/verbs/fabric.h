/* Endpoints on the two Soft-RoCE devices of tests/support/vm/rdma-vm. */
#ifndef TESTS_VERBS_FABRIC_H
#define TESTS_VERBS_FABRIC_H

#include "profile.h"
#include "tests/support/endpoint.h"

/* The provider that open_rail() opens. */
extern const char *provider;

/* Opens an endpoint whose one entry is `provider` with these arguments. `settings` may be NULL. */
int open_entry(const char *arguments, const char *const *settings, tp_endpoint **endpoint);
/* The same on rxe0 or rxe1, which must work. */
tp_endpoint *open_rail(int rail, const char *const *settings);

/* One of a rail's hw_counters. */
long rail_counter(int rail, const char *name);
/* How many sends a rail's device has received: one for each work request of its peers. */
#define sends_received(rail) rail_counter(rail, "rdma_recvs")

/* For a test that sets the adapter's profile or room. */
#define profile_test(function) cmocka_unit_test_teardown(function, restore_profile)
int restore_profile(void **state);

/* Puts this process under a memlock limit, which root is otherwise exempt from. */
void limit_memlock(size_t bytes);

/* Asserts that the peer is on its first link, and that it is one of `provider`. */
void assert_first_link(tp_peer *peer);

/* Polls all the endpoints until they have given `expected` completions, which must be good. */
void complete_all(tp_endpoint *const *endpoints, int count, int expected);

/* Closes endpoints of this process that may be each other's peers. */
void close_all(tp_endpoint *const *endpoints, int count);
/* Sets rail 1 up again, and waits for both ports. */
void raise_rail(void);

#endif
