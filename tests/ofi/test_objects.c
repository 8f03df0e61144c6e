/* What is advertised, and the objects that move no data. */
#include "sides.h"

#include <dlfcn.h>
#include <malloc.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

/* Frees the hints. NULL if nothing is offered. */
static struct fi_info *offer(uint32_t version, struct fi_info *hints)
{
    struct fi_info *info = NULL;
    int error = fi_getinfo(version, NULL, NULL, 0, hints, &info);
    fi_freeinfo(hints);
    assert_true(error == 0 || error == -FI_ENODATA);
    return error ? NULL : info;
}

#define assert_refused(field, value)                                                                         \
    do {                                                                                                     \
        struct fi_info *hints = our_hints();                                                                 \
        hints->field = (value);                                                                              \
        assert_null(offer(API_VERSION, hints));                                                              \
    } while (0)

#define assert_granted(version, field, wanted, granted)                                                      \
    do {                                                                                                     \
        struct fi_info *info = our_hints();                                                                  \
        info->field = (wanted);                                                                              \
        assert_non_null(info = offer(version, info));                                                        \
        assert_int_equal(info->field, granted);                                                              \
        fi_freeinfo(info);                                                                                   \
    } while (0)

static void offers_what_the_mpis_need(void **state)
{
    const uint64_t caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_MULTI_RECV | FI_DIRECTED_RECV |
                          FI_LOCAL_COMM | FI_REMOTE_COMM;
    struct fi_info *info = offer(API_VERSION, our_hints());
    assert_non_null(info);
    assert_null(info->next);
    assert_int_equal(info->caps & caps, caps);
    assert_int_equal(info->mode, 0);
    assert_int_equal(info->ep_attr->type, FI_EP_RDM);
    assert_true(info->ep_attr->max_msg_size > UINT32_MAX);
    assert_true(info->tx_attr->msg_order & info->rx_attr->msg_order & FI_ORDER_SAS);
    assert_int_equal(info->domain_attr->cq_data_size, 4);
    assert_int_equal(info->domain_attr->resource_mgmt, FI_RM_ENABLED);
    /* Callers hand an answer back as their hints. */
    assert_non_null(info = offer(API_VERSION, info));
    fi_freeinfo(info);
}

static void leaves_room_for_newer_callers(void **state)
{
    struct fi_info *info = offer(API_VERSION, our_hints());
    const uint64_t zeroes[8] = {0};
    assert_true(malloc_usable_size(info->domain_attr) >= sizeof *info->domain_attr + sizeof zeroes);
    assert_memory_equal(info->domain_attr + 1, zeroes, sizeof zeroes);
    fi_freeinfo(info);
}

static void refuses_what_does_not_work(void **state)
{
    const uint64_t caps[] = {FI_HMEM,       FI_TRIGGER,   FI_RMA_EVENT,   FI_FENCE,
                             FI_COLLECTIVE, FI_SHARED_AV, FI_NAMED_RX_CTX};
    for (size_t i = 0; i < sizeof caps / sizeof *caps; i++)
        assert_refused(caps, FI_MSG | caps[i]);
    assert_refused(ep_attr->type, FI_EP_MSG);
    assert_refused(ep_attr->type, FI_EP_DGRAM);
    assert_refused(ep_attr->rx_ctx_cnt, FI_SHARED_CONTEXT);
    assert_refused(addr_format, FI_SOCKADDR_IN);
    assert_refused(tx_attr->inject_size, 257);
    assert_refused(tx_attr->msg_order, FI_ORDER_WAW);
    assert_refused(tx_attr->comp_order, DEPRECATED_ORDER_STRICT);
    assert_refused(tx_attr->op_flags, FI_COMMIT_COMPLETE);
    assert_refused(domain_attr->cq_data_size, 8);
    assert_refused(domain_attr->data_progress, FI_PROGRESS_AUTO);
    assert_refused(domain_attr->name, strdup("eth0"));
}

static void fits_the_answer_to_the_hints(void **state)
{
    for (int level = FI_THREAD_SAFE; level <= FI_THREAD_ENDPOINT; level++)
        assert_granted(API_VERSION, domain_attr->threading, level, level);
    assert_granted(API_VERSION, domain_attr->threading, FI_THREAD_UNSPEC, FI_THREAD_SAFE);
    assert_granted(API_VERSION, domain_attr->av_type, FI_AV_MAP, FI_AV_MAP);
    assert_granted(API_VERSION, caps, FI_TAGGED,
                   FI_TAGGED | FI_SEND | FI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM);
    assert_granted(API_VERSION, tx_attr->inject_size, 256, 256);
    assert_granted(API_VERSION, domain_attr->mr_mode, FI_MR_VIRT_ADDR | FI_MR_ENDPOINT, FI_MR_VIRT_ADDR);
    assert_granted(API_VERSION, domain_attr->mr_mode, DEPRECATED_MR_BASIC, DEPRECATED_MR_BASIC);
    assert_granted(FI_VERSION(1, 4), domain_attr->mr_mode, DEPRECATED_MR_UNSPEC, DEPRECATED_MR_SCALABLE);
}

static void an_open_domain_keeps_its_addressing_mode(void **state)
{
    open_side(&a, (struct choices){0});
    struct fi_info *info = our_hints();
    info->domain_attr->domain = a.domain;
    info->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
    assert_non_null(info = offer(API_VERSION, info));
    assert_ptr_equal(info->domain_attr->domain, a.domain);
    assert_int_equal(info->domain_attr->mr_mode, 0);
    fi_freeinfo(info);
}

static void inject_size_is_a_setting(void **state)
{
    setenv("FI_TRANSPORT_INJECT_SIZE", "100", 1);
    assert_granted(API_VERSION, tx_attr->inject_size, 0, 100);
    setenv("FI_TRANSPORT_INJECT_SIZE", "100000", 1);
    assert_granted(API_VERSION, tx_attr->inject_size, 0, 256);
    unsetenv("FI_TRANSPORT_INJECT_SIZE");
}

static void names_are_cards(void **state)
{
    open_sides((struct choices){0});
    char card[CARD_SIZE], text[200];
    size_t size = 0;
    assert_int_equal(fi_getname(&a.ep->fid, NULL, &size), -FI_ETOOSMALL);
    assert_int_equal(size, CARD_SIZE);
    assert_ok(fi_av_lookup(a.av, OTHER, card, &size));
    assert_memory_equal(card, b.card, CARD_SIZE);

    size = sizeof text;
    assert_ptr_equal(fi_av_straddr(a.av, a.card, text, &size), text);
    assert_int_equal(size, strlen(text) + 1);
    fi_addr_t address;
    assert_int_equal(fi_av_insertsvc(a.av, text, NULL, &address, 0, NULL), 1);
    assert_ok(fi_av_lookup(a.av, address, card, &(size_t){sizeof card}));
    assert_memory_equal(card, a.card, CARD_SIZE);

    struct fi_info *info;
    assert_ok(fi_getinfo(API_VERSION, text, NULL, 0, a.info, &info));
    assert_memory_equal(info->dest_addr, a.card, CARD_SIZE);
    fi_freeinfo(info);
}

static void a_damaged_card_fails_alone(void **state)
{
    open_sides((struct choices){0});
    char cards[2][CARD_SIZE];
    memcpy(cards[0], a.card, CARD_SIZE);
    memcpy(cards[1], a.card, CARD_SIZE);
    cards[0][20] ^= 1;
    fi_addr_t addresses[2];
    int errors[2];
    capture_begin();
    assert_int_equal(fi_av_insert(a.av, cards, 2, addresses, FI_SYNC_ERR, errors), 1);
    assert_contains(capture_end(), "card");
    assert_int_equal(addresses[0], FI_ADDR_NOTAVAIL);
    assert_int_equal(errors[0], FI_EINVAL);
    assert_int_equal(addresses[1], 1);
    assert_ok(errors[1]);
}

static void a_removed_address_is_refused_until_it_is_reused(void **state)
{
    open_sides((struct choices){0});
    for (fi_addr_t address = 1; address < 100; address++)
        assert_int_equal(insert_name(&a, b.ep), address);
    post(fi_tinject(a.ep, NULL, 0, 7, 0));
    assert_ok(fi_av_remove(a.av, &(fi_addr_t){7}, 1, 0));
    assert_int_equal(fi_tinject(a.ep, NULL, 0, 7, 0), -FI_EINVAL);
    assert_int_equal(fi_tinject(a.ep, NULL, 0, FI_ADDR_UNSPEC, 0), -FI_EINVAL);
    assert_int_equal(fi_av_remove(a.av, &(fi_addr_t){7}, 1, 0), -FI_EINVAL);

    assert_int_equal(insert_name(&a, a.ep), 7);
    assert_int_equal(insert_name(&a, a.ep), 100);
    post(fi_trecv(a.ep, NULL, 0, NULL, 7, 1, 0, &a));
    post(fi_tinject(a.ep, NULL, 0, 7, 1));
    expect_entry(&a, &a);
}

static void objects_in_use_stay_open(void **state)
{
    open_side(&a, (struct choices){0});
    bind_counter(&a, FI_SEND);
    assert_int_equal(fi_close(&a.cq->fid), -FI_EBUSY);
    assert_int_equal(fi_close(&a.counter->fid), -FI_EBUSY);
    assert_int_equal(fi_close(&a.av->fid), -FI_EBUSY);
    assert_int_equal(fi_close(&a.domain->fid), -FI_EBUSY);
    assert_int_equal(fi_close(&a.fabric->fid), -FI_EBUSY);
}

static void wrong_bindings_are_refused(void **state)
{
    open_sides((struct choices){0});
    struct fid_ep *ep;
    assert_int_equal(fi_scalable_ep(a.domain, a.info, &ep, NULL), -FI_ENOSYS);
    assert_ok(fi_endpoint(a.domain, a.info, &ep, NULL));
    assert_int_equal(fi_enable(ep), -FI_ENOAV);
    assert_int_equal(fi_inject(ep, NULL, 0, OTHER), -FI_ENOAV);
    assert_int_equal(fi_ep_bind(ep, &b.av->fid, 0), -FI_EDOMAIN);
    assert_ok(fi_ep_bind(ep, &a.av->fid, 0));
    assert_int_equal(fi_enable(ep), -FI_ENOCQ);
    assert_int_equal(fi_ep_bind(ep, &b.cq->fid, FI_RECV), -FI_EDOMAIN);
    assert_int_equal(fi_ep_bind(a.ep, &a.cq->fid, FI_RECV), -FI_EINVAL);
    assert_ok(fi_close(&ep->fid));
}

static void a_wrong_setting_is_explained(void **state)
{
    open_side(&a, (struct choices){0});
    struct fid_ep *ep;
    setenv("TRANSPORT_PORT_RANGE", "many", 1);
    capture_begin();
    int error = fi_endpoint(a.domain, a.info, &ep, NULL);
    unsetenv("TRANSPORT_PORT_RANGE");
    assert_contains(capture_end(), "TRANSPORT_PORT_RANGE");
    assert_int_equal(error, -FI_EINVAL);
}

static void an_event_queue_returns_what_was_written(void **state)
{
    open_side(&a, (struct choices){0});
    struct fid_eq *eq;
    assert_ok(
        fi_eq_open(a.fabric, &(struct fi_eq_attr){.flags = FI_WRITE, .wait_obj = FI_WAIT_FD}, &eq, NULL));
    struct pollfd readable = {.events = POLLIN};
    assert_ok(fi_control(&eq->fid, FI_GETWAIT, &readable.fd));
    struct fi_eq_entry entry;
    uint32_t kind;
    assert_int_equal(fi_eq_sread(eq, &kind, &entry, sizeof entry, 10, 0), -FI_EAGAIN);
    assert_ok(fi_trywait(a.fabric, &(struct fid *){&eq->fid}, 1));

    for (uint64_t data = 0; data < 3; data++)
        assert_int_equal(fi_eq_write(eq, FI_NOTIFY, &(struct fi_eq_entry){.data = data}, sizeof entry, 0),
                         sizeof entry);
    assert_int_equal(fi_trywait(a.fabric, &(struct fid *){&eq->fid}, 1), -FI_EAGAIN);
    assert_int_equal(fi_eq_read(eq, &kind, &entry, 1, 0), -FI_ETOOSMALL);
    assert_int_equal(fi_eq_read(eq, &kind, &entry, sizeof entry, FI_PEEK), sizeof entry);
    for (uint64_t data = 0; data < 3; data++) {
        assert_int_equal(poll(&readable, 1, 0), 1);
        assert_int_equal(fi_eq_sread(eq, &kind, &entry, sizeof entry, -1, 0), sizeof entry);
        assert_int_equal(kind, FI_NOTIFY);
        assert_int_equal(entry.data, data);
    }
    assert_int_equal(poll(&readable, 1, 0), 0);
    assert_ok(fi_close(&eq->fid));
}

/* Runs before libfabric has loaded the provider. */
static void the_provider_stays_loaded(void **state)
{
    void *module = dlopen(PROVIDER_FILE, RTLD_NOW);
    assert_non_null(module);
    assert_ok(dlclose(module));
    assert_non_null(dlopen(PROVIDER_FILE, RTLD_NOW | RTLD_NOLOAD));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_provider_stays_loaded),
        cmocka_unit_test(offers_what_the_mpis_need),
        cmocka_unit_test(leaves_room_for_newer_callers),
        cmocka_unit_test(refuses_what_does_not_work),
        cmocka_unit_test(fits_the_answer_to_the_hints),
        cmocka_unit_test(inject_size_is_a_setting),
        sides_test(an_open_domain_keeps_its_addressing_mode),
        sides_test(names_are_cards),
        sides_test(a_damaged_card_fails_alone),
        sides_test(a_removed_address_is_refused_until_it_is_reused),
        sides_test(objects_in_use_stay_open),
        sides_test(wrong_bindings_are_refused),
        sides_test(a_wrong_setting_is_explained),
        sides_test(an_event_queue_returns_what_was_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
