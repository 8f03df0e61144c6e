#include "sides.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

struct side a, b;

struct fi_info *our_hints(void)
{
    struct fi_info *hints = fi_allocinfo();
    assert_non_null(hints);
    hints->fabric_attr->prov_name = strdup("transport");
    return hints;
}

struct fid_ep *open_endpoint(struct side *side, uint64_t cq_bind_flags)
{
    struct fid_ep *ep;
    assert_ok(fi_endpoint(side->domain, side->info, &ep, NULL));
    assert_ok(fi_ep_bind(ep, &side->av->fid, 0));
    assert_ok(fi_ep_bind(ep, &side->cq->fid, FI_TRANSMIT | FI_RECV | cq_bind_flags));
    assert_ok(fi_enable(ep));
    return ep;
}

void open_side(struct side *side, struct choices choices)
{
    struct fi_info *hints = our_hints();
    hints->caps = choices.caps;
    hints->tx_attr->op_flags = choices.tx_flags;
    hints->rx_attr->op_flags = choices.rx_flags;
    hints->domain_attr->mr_mode = choices.mr_mode;
    hints->domain_attr->threading = choices.thread_safe ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
    assert_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &side->info));
    fi_freeinfo(hints);
    assert_ok(fi_fabric(side->info->fabric_attr, &side->fabric, NULL));
    assert_ok(fi_domain(side->fabric, side->info, &side->domain, NULL));
    assert_ok(fi_av_open(side->domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &side->av, NULL));
    struct fi_cq_attr attr = {.format = choices.format ? choices.format : FI_CQ_FORMAT_TAGGED,
                              .wait_obj = FI_WAIT_FD};
    assert_ok(fi_cq_open(side->domain, &attr, &side->cq, &side->cq));
    side->ep = open_endpoint(side, choices.cq_bind_flags);
    assert_ok(fi_getname(&side->ep->fid, side->card, &(size_t){CARD_SIZE}));
}

fi_addr_t insert_name(struct side *side, struct fid_ep *ep)
{
    char card[CARD_SIZE];
    fi_addr_t address;
    assert_ok(fi_getname(&ep->fid, card, &(size_t){sizeof card}));
    assert_int_equal(fi_av_insert(side->av, card, 1, &address, 0, NULL), 1);
    return address;
}

void bind_counter(struct side *side, uint64_t flags)
{
    struct fi_cntr_attr attr = {.wait_obj = FI_WAIT_UNSPEC};
    assert_ok(fi_cntr_open(side->domain, &attr, &side->counter, &side->counter));
    assert_ok(fi_ep_bind(side->ep, &side->counter->fid, flags));
}

void open_sides(struct choices choices)
{
    open_side(&a, choices);
    open_side(&b, choices);
    assert_int_equal(insert_name(&a, b.ep), OTHER);
    assert_int_equal(insert_name(&b, a.ep), OTHER);
}

static atomic_bool closing;

static void *poll_while_closing(void *cq)
{
    for (; closing; sleep_ms(1))
        fi_cq_read(cq, NULL, 0);
    return NULL;
}

void close_endpoint(struct fid_ep *ep, struct side *other)
{
    pthread_t poller;
    closing = other->cq;
    assert_ok(pthread_create(&poller, NULL, poll_while_closing, other->cq));
    int error = fi_close(&ep->fid);
    closing = false;
    pthread_join(poller, NULL);
    assert_ok(error);
}

void close_side(struct side *side)
{
    if (side->ep)
        close_endpoint(side->ep, side == &a ? &b : &a);
    struct fid *objects[] = {(struct fid *)side->counter, (struct fid *)side->cq, (struct fid *)side->av,
                             (struct fid *)side->domain, (struct fid *)side->fabric};
    fi_freeinfo(side->info);
    *side = (struct side){0};
    for (size_t i = 0; i < sizeof objects / sizeof(struct fid *); i++) {
        if (objects[i])
            assert_ok(fi_close(objects[i]));
    }
}

int close_sides(void **state)
{
    close_side(&a);
    close_side(&b);
    return support_teardown(state);
}

void advance(void)
{
    if (a.cq)
        fi_cq_read(a.cq, NULL, 0);
    if (b.cq)
        fi_cq_read(b.cq, NULL, 0);
}

void advance_for_ms(unsigned milliseconds)
{
    for (unsigned i = 0; i < milliseconds; i++, sleep_ms(1))
        advance();
}

struct fi_cq_tagged_entry expect_entry(struct side *side, void *context)
{
    struct fi_cq_tagged_entry entry = {0};
    ssize_t count;
    await((count = fi_cq_read(side->cq, &entry, 1)) != -FI_EAGAIN);
    assert_int_equal(count, 1);
    assert_ptr_equal(entry.op_context, context);
    return entry;
}

struct fi_cq_err_entry expect_error(struct side *side, void *context, int error)
{
    struct fi_cq_tagged_entry success;
    struct fi_cq_err_entry entry = {0};
    ssize_t count;
    await((count = fi_cq_read(side->cq, &success, 1)) != -FI_EAGAIN);
    assert_int_equal(count, -FI_EAVAIL);
    assert_int_equal(fi_cq_readerr(side->cq, &entry, 0), 1);
    assert_int_equal(entry.err, error);
    assert_ptr_equal(entry.op_context, context);
    return entry;
}

void expect_silence(struct side *side)
{
    struct fi_cq_tagged_entry entry;
    advance_for_ms(20);
    assert_int_equal(fi_cq_read(side->cq, &entry, 1), -FI_EAGAIN);
}
