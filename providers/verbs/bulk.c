/* RDMA reads and writes. Memory is registered for one transfer, unless the host has pinned it and so promised
 * to keep it mapped. No registration can therefore go stale. */
#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "datapath.h"

enum {
    PIECE_SIZE = 1 << 20,
    READABLE = IBV_ACCESS_REMOTE_READ,
    WRITABLE = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE
};

struct remote_key {
    uint64_t address, length, key;
};
_Static_assert(sizeof(struct remote_key) == sizeof(tp_window), "a window is copied whole");

static struct registration *describe_range(void *memory, size_t length)
{
    struct registration *registration = malloc(sizeof *registration);
    if (registration)
        *registration = (struct registration){.start = memory, .length = length, .users = 1};
    return registration;
}

static bool lock_range(struct verbs_port *port, struct registration *registration, unsigned access)
{
    registration->region = ibv_reg_mr(port->pd, registration->start, registration->length, access);
    registration->access = access;
    return registration->region != NULL;
}

struct registration *registration_create(struct verbs_port *port, void *memory, size_t length,
                                         unsigned access)
{
    struct registration *registration = describe_range(memory, length);
    if (registration && lock_range(port, registration, access))
        return registration;
    free(registration);
    return NULL;
}

void registration_release(struct registration *registration)
{
    if (!registration || --registration->users > 0)
        return;
    if (registration->region)
        ibv_dereg_mr(registration->region);
    free(registration);
}

/* A pin is registered at its first use, so that it takes none of the memlock limit on a port that
 * carries nothing. */
static struct registration *use_pin(struct verbs_port *port, const void *memory, size_t length, bool writable)
{
    struct registration *pin;
    TAILQ_FOREACH (pin, &port->pins, next) {
        size_t offset = (uintptr_t)memory - (uintptr_t)pin->start;
        if (pin->refused || offset > pin->length || length > pin->length - offset)
            continue;
        pin->refused =
            !pin->region && !lock_range(port, pin, READABLE | WRITABLE) && !lock_range(port, pin, READABLE);
        if (!pin->refused && ((pin->access & IBV_ACCESS_LOCAL_WRITE) || !writable)) {
            TAILQ_REMOVE(&port->pins, pin, next);
            TAILQ_INSERT_HEAD(&port->pins, pin, next);
            pin->users++;
            return pin;
        }
    }
    return NULL;
}

bool bulk_is_possible(const struct verbs_link *link)
{
    return link->state == LINK_READY && link->port->fork_safe;
}

struct registration *bulk_register(struct verbs_link *link, void *memory, size_t length, unsigned access,
                                   size_t minimum)
{
    if (!bulk_is_possible(link) || length == 0)
        return NULL;
    struct registration *pin = use_pin(link->port, memory, length, access & IBV_ACCESS_LOCAL_WRITE);
    return pin || length < minimum ? pin : registration_create(link->port, memory, length, access);
}

void bulk_write_window(tp_window *window, const struct registration *registration, void *memory,
                       size_t length)
{
    struct remote_key wire = {htole64((uintptr_t)memory), htole64(length),
                              htole64(registration->region->rkey)};
    memcpy(window, &wire, sizeof wire);
}

int bulk_expose(tp_link *outer, void *memory, size_t length, bool writable, tp_window *window, void **handle)
{
    struct verbs_link *link = (struct verbs_link *)outer;
    struct registration *registration = bulk_register(
        link, memory, length, writable ? READABLE | WRITABLE : READABLE, link->port->register_minimum);
    if (!registration || link_allow_access(link, true) != 0) {
        registration_release(registration);
        return TP_ERR_SYSTEM;
    }
    bulk_write_window(window, registration, memory, length);
    *handle = registration;
    return TP_OK;
}

void bulk_conceal(tp_link *outer, void *handle)
{
    (void)outer;
    registration_release(handle);
}

void bulk_release(struct verbs_link *link, const struct work *work)
{
    registration_release(work->registration);
    if (work->bounce)
        buffers_give(&link->port->buffers, work->bounce);
}

int bulk_submit(struct verbs_link *link, struct work plan, const tp_window *window, size_t offset)
{
    struct remote_key wire;
    memcpy(&wire, window, sizeof wire);
    plan.piece = MIN(PIECE_SIZE, link->port->attributes.max_msg_sz);
    plan.remote_address = le64toh(wire.address) + offset;
    plan.remote_key = (uint32_t)le64toh(wire.key);
    bool within = offset + plan.length <= le64toh(wire.length);
    struct work *work = within ? malloc(sizeof *work) : NULL;
    if (!work) {
        bulk_release(link, &plan);
        return within ? TP_ERR_MEMORY : TP_ERR_ACCESS;
    }
    *work = plan;
    link_submit(link, work);
    return TP_PENDING;
}

static int transfer(struct verbs_link *link, struct work plan, const tp_window *window)
{
    if (link->planned - link->completed >= SEND_DEPTH)
        return TP_RETRY;
    plan.registration =
        bulk_register(link, plan.bytes, plan.length, plan.kind == WORK_GET ? IBV_ACCESS_LOCAL_WRITE : 0,
                      link->port->register_minimum);
    return plan.registration ? bulk_submit(link, plan, window, 0) : TP_ERR_SYSTEM;
}

int bulk_get(tp_link *outer, void *memory, size_t length, const tp_window *window, void *token)
{
    struct work plan = {.kind = WORK_GET, .bytes = memory, .length = length, .token = token};
    return transfer((struct verbs_link *)outer, plan, window);
}

int bulk_put(tp_link *outer, const void *memory, size_t length, const tp_window *window, void *token)
{
    struct work plan = {.kind = WORK_PUT, .bytes = (void *)memory, .length = length, .token = token};
    return transfer((struct verbs_link *)outer, plan, window);
}

void bulk_pin(tp_port *outer, void *memory, size_t length, int fd)
{
    struct verbs_port *port = outer->state;
    struct registration *pin = length >= BULK_MINIMUM ? describe_range(memory, length) : NULL;
    (void)fd;
    if (pin)
        TAILQ_INSERT_HEAD(&port->pins, pin, next);
}

void bulk_unpin(tp_port *outer, void *memory, size_t length)
{
    struct verbs_port *port = outer->state;
    struct registration *pin;
    if (length < BULK_MINIMUM)
        return;
    TAILQ_FOREACH (pin, &port->pins, next) {
        if (pin->start == memory && pin->length == length) {
            TAILQ_REMOVE(&port->pins, pin, next);
            registration_release(pin);
            return;
        }
    }
}
