/* Direct access to regions: RDMA by a remote key that opens exactly what was granted. */
#include <stdlib.h>
#include <string.h>

#include "datapath.h"

static unsigned verbs_access(unsigned access)
{
    return (access & TP_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0U) |
           (access & TP_REMOTE_WRITE ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0U);
}

/* A region's links share one registration, because each would count against the memlock limit. */
int direct_grant(tp_link *outer, void *memory, size_t length, unsigned access, tp_window *window,
                 void **handle)
{
    struct verbs_link *link = (struct verbs_link *)outer;
    struct registration *registration = *handle;
    if (!bulk_is_possible(link) || link_allow_access(link, true) != 0)
        return TP_ERR_SYSTEM;
    if (registration)
        registration->users++;
    else if (!(*handle = registration =
                   registration_create(link->port, memory, length, verbs_access(access))))
        return TP_ERR_SYSTEM;
    bulk_write_window(window, registration, memory, length);
    return TP_OK;
}

void direct_revoke(tp_link *outer, void *handle)
{
    (void)outer;
    registration_release(handle);
}

/* A short transfer goes through one of the port's buffers, which is cheaper than registering. */
int direct_transfer(tp_link *outer, void *memory, size_t length, const tp_window *window, size_t offset,
                    bool writes, void *token)
{
    struct verbs_link *link = (struct verbs_link *)outer;
    struct buffers *buffers = &link->port->buffers;
    if (!bulk_is_possible(link))
        return TP_ERR_SYSTEM;
    struct work plan = {
        .kind = writes ? WORK_PUT : WORK_GET, .bytes = memory, .length = length, .token = token};
    if (length <= buffers->packet_size && buffers->free_count > buffers->send_count / 2) {
        plan.bounce = buffers_take(buffers);
        plan.bytes = plan.bounce->bytes;
        plan.destination = writes ? NULL : memory;
        if (writes)
            memcpy(plan.bytes, memory, length);
    } else if (!(plan.registration =
                     bulk_register(link, memory, length, writes ? 0 : IBV_ACCESS_LOCAL_WRITE, 0))) {
        return TP_ERR_SYSTEM;
    }
    return bulk_submit(link, plan, window, offset);
}
