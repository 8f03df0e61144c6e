/* RDMA reads and writes: for one rendezvous, or on a region that has been granted. */
#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "datapath.h"

enum {
    PIECE_SIZE = 1 << 20,
    FIRST_REGISTERED_PIECE = 256 << 10,
    READABLE = IBV_ACCESS_REMOTE_READ,
    WRITABLE = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE
};

struct remote_key {
    uint64_t address, length, key;
};
_Static_assert(sizeof(struct remote_key) == sizeof(tp_window), "a window is copied whole");

static bool is_possible(const struct verbs_link *link)
{
    return link->state == LINK_READY && link->port->fork_safe;
}

/* ---- The side that owns the memory ---- */

/* Writes the remote key by which the peer reaches a registration. Takes that over, and fails if it is NULL.
 */
static int export_registration(struct verbs_link *link, struct registration *registration, tp_window *window,
                               void **handle)
{
    if (!registration || link_allow_access(link, true) != 0) {
        registration_release(registration);
        return TP_ERR_SYSTEM;
    }
    struct remote_key wire = {htole64((uintptr_t)registration->range.start),
                              htole64(registration->range.length), htole64(registration->region->rkey)};
    memcpy(window, &wire, sizeof wire);
    *handle = registration;
    return TP_OK;
}

int bulk_expose(tp_link *outer, void *memory, size_t length, bool writable, tp_window *window, void **handle)
{
    struct verbs_link *link = (struct verbs_link *)outer;
    if (!is_possible(link) || length == 0)
        return TP_ERR_SYSTEM;
    unsigned access = writable ? WRITABLE : READABLE;
    bool worthwhile = length >= link->port->register_minimum;
    struct registration *registration = cache_find(link->port, memory, length, access, worthwhile);
    if (!registration && worthwhile)
        registration = registration_for_once(link->port, memory, length, access);
    return export_registration(link, registration, window, handle);
}

void bulk_conceal(tp_link *outer, void *handle)
{
    (void)outer;
    registration_release(handle);
}

/* A region's links share one registration, because each would count against the memlock limit. Its ordering
 * is strict, since its owner may be watching the memory. */
int bulk_grant(tp_link *outer, void *memory, size_t length, unsigned access, tp_window *window, void **handle)
{
    struct verbs_link *link = (struct verbs_link *)outer;
    struct verbs_port *port = link->port;
    struct registration *registration = *handle;
    if (!is_possible(link) || (!registration && length > port->memlock_share - port->granted_size))
        return TP_ERR_SYSTEM;
    if (registration)
        registration->users++;
    else
        registration = registration_create(port, memory, length,
                                           (access & TP_REMOTE_READ ? READABLE : 0U) |
                                               (access & TP_REMOTE_WRITE ? WRITABLE : 0U));
    int status = export_registration(link, registration, window, handle);
    if (status == TP_OK && registration->users == 1)
        port->granted_size += length;
    return status;
}

void bulk_revoke(tp_link *outer, void *handle)
{
    struct registration *registration = handle;
    if (registration->users == 1)
        ((struct verbs_link *)outer)->port->granted_size -= registration->range.length;
    registration_release(registration);
}

/* ---- The side that copies ---- */

void bulk_release(struct verbs_link *link, const struct work *work)
{
    registration_release(work->registration);
    if (work->bounce)
        buffers_give(&link->port->buffers, work->bounce);
}

/* Takes over the plan's registration or buffer. NULL if it has neither, or without memory. */
static struct work *submit(struct verbs_link *link, struct work plan)
{
    struct work *work = plan.registration || plan.bounce ? malloc(sizeof *work) : NULL;
    if (!work) {
        bulk_release(link, &plan);
        return NULL;
    }
    *work = plan;
    work->local_key = plan.bounce ? plan.bounce->local_key : plan.registration->region->lkey;
    link_submit(link, work);
    return work;
}

/* Each piece is on its way while the next is registered. The last that could be started reports for all. */
static struct work *submit_in_pieces(struct verbs_link *link, struct work whole, unsigned access)
{
    struct work *last = NULL;
    for (size_t done = 0, size = FIRST_REGISTERED_PIECE; done < whole.length; done += size, size *= 2) {
        struct work plan = whole;
        plan.bytes += done;
        plan.remote_address += done;
        plan.length = MIN(size, whole.length - done);
        plan.registration = registration_for_once(link->port, plan.bytes, plan.length, access);
        struct work *work = submit(link, plan);
        if (!work && last)
            last->status = TP_ERR_MEMORY;
        if (!work)
            break;
        if (last)
            last->token = NULL;
        last = work;
    }
    return last;
}

/* `memory` lies within `buffer`, which is what is registered if that can be kept. */
static int start_transfer(tp_link *outer, struct iovec buffer, void *memory, size_t length,
                          const tp_window *window, size_t offset, bool writes, void *token)
{
    struct verbs_link *link = (struct verbs_link *)outer;
    struct verbs_port *port = link->port;
    struct remote_key wire;
    memcpy(&wire, window, sizeof wire);
    if (offset + length > le64toh(wire.length))
        return TP_ERR_ACCESS;
    if (!is_possible(link))
        return TP_ERR_SYSTEM;
    struct work plan = {.kind = writes ? WORK_PUT : WORK_GET,
                        .bytes = memory,
                        .length = length,
                        .piece = MIN(PIECE_SIZE, port->attributes.max_msg_sz),
                        .remote_address = le64toh(wire.address) + offset,
                        .remote_key = (uint32_t)le64toh(wire.key),
                        .token = token};
    unsigned access = writes ? 0 : IBV_ACCESS_LOCAL_WRITE;
    /* Copying one packet's worth is cheaper than registering it. */
    if (length <= port->buffers.packet_size && link_may_take_buffer(link) &&
        (plan.bounce = buffers_take(port))) {
        plan.bytes = writes ? memcpy(plan.bounce->bytes, memory, length) : plan.bounce->bytes;
        plan.destination = writes ? NULL : memory;
    } else {
        plan.registration = cache_find(port, buffer.iov_base, buffer.iov_len, access, true);
    }
    return (plan.bounce || plan.registration ? submit(link, plan) : submit_in_pieces(link, plan, access))
               ? TP_PENDING
               : TP_ERR_SYSTEM;
}

int bulk_transfer(tp_link *outer, void *memory, size_t length, const tp_window *window, size_t offset,
                  bool writes, void *token)
{
    return start_transfer(outer, (struct iovec){memory, length}, memory, length, window, offset, writes,
                          token);
}

/* Waiting bounds how much is registered at once. */
static bool is_busy(const tp_link *outer)
{
    const struct verbs_link *link = (const struct verbs_link *)outer;
    return link->planned - link->completed >= SEND_DEPTH;
}

int bulk_get_part(tp_link *outer, void *memory, size_t length, const tp_window *window, size_t offset,
                  size_t count, void *token)
{
    return is_busy(outer) ? TP_RETRY
                          : start_transfer(outer, (struct iovec){memory, length}, (char *)memory + offset,
                                           count, window, offset, false, token);
}

int bulk_get(tp_link *outer, void *memory, size_t length, const tp_window *window, void *token)
{
    return bulk_get_part(outer, memory, length, window, 0, length, token);
}

int bulk_put(tp_link *outer, const void *memory, size_t length, const tp_window *window, void *token)
{
    return is_busy(outer) ? TP_RETRY : bulk_transfer(outer, (void *)memory, length, window, 0, true, token);
}
