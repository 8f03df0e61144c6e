/* Two libfabric endpoints in one process, each with a domain of its own and the other in its vector. */
#ifndef TESTS_OFI_SIDES_H
#define TESTS_OFI_SIDES_H

#include "mpi/ofi/deprecated.h"
#include "tests/support/support.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#define API_VERSION FI_VERSION(1, 17)
#define assert_ok(call) assert_int_equal((call), 0)

enum { CARD_SIZE = 64, OTHER = 0 /* the other side's address */ };

/* Zeroes give every capability, FI_THREAD_DOMAIN and a tagged queue with an entry for everything. */
struct choices {
    uint64_t caps, tx_flags, rx_flags, cq_bind_flags;
    int mr_mode;
    bool thread_safe;
    enum fi_cq_format format;
};

struct side {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_cntr *counter;
    struct fid_ep *ep;
    char card[CARD_SIZE];
};

extern struct side a, b;

/* Hints that name our provider and nothing else. */
struct fi_info *our_hints(void);

void open_side(struct side *side, struct choices choices);
/* Another endpoint on the side's vector and queue. */
struct fid_ep *open_endpoint(struct side *side, uint64_t cq_bind_flags);
/* Returns the new address. */
fi_addr_t insert_name(struct side *side, struct fid_ep *ep);
void bind_counter(struct side *side, uint64_t flags);
/* Opens `a` and `b`. */
void open_sides(struct choices choices);
/* Closes an endpoint while the other side, which may owe it acknowledgements, goes on polling. */
void close_endpoint(struct fid_ep *ep, struct side *other);
void close_side(struct side *side);
int close_sides(void **state);
#define sides_test(function) cmocka_unit_test_teardown(function, close_sides)

/* Advances the open sides without taking entries. */
void advance(void);
void advance_for_ms(unsigned milliseconds);

/* Advances until the condition holds. */
#define await(condition)                                                                                     \
    for (double give_up = seconds_now() + PATIENCE_MS / 1e3; !(condition); advance())                        \
    assert_true(seconds_now() < give_up)

/* Repeats a call while it says -FI_EAGAIN. It must then succeed. */
#define post(call)                                                                                           \
    do {                                                                                                     \
        ssize_t posted;                                                                                      \
        await((posted = (call)) != -FI_EAGAIN);                                                              \
        assert_ok(posted);                                                                                   \
    } while (0)

/* The next entry, which must be a success with this context. */
struct fi_cq_tagged_entry expect_entry(struct side *side, void *context);
/* The next entry, which must be this error. */
struct fi_cq_err_entry expect_error(struct side *side, void *context, int error);
void expect_silence(struct side *side);

#endif
