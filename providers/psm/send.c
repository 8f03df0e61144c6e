/* Handing packets to libpsm2 without ever waiting inside it.
 *
 * Between hosts each packet takes one of the context's send descriptors, until the far process acknowledges
 * it. With none free, libpsm2 spins. A stopped or dead peer never acknowledges, and no call takes its
 * descriptors back. So they are counted here, and a packet that may not have one waits in its link's backlog.
 * Half of them are kept for peers that hold none, which lets those go on beside many silent ones. */
#include <stdlib.h>
#include <string.h>

#include "psm.h"

/* libpsm2's thread acknowledges for a busy peer within 0.1 s. */
static const uint64_t EXHAUSTION_LIMIT_NS = 2 * TP_SECOND;

struct queued_packet {
    STAILQ_ENTRY(queued_packet) entry;
    struct header header;
    size_t length;
    unsigned char payload[];
};

static bool take_descriptor(struct context *context, int kept_for_others)
{
    if (context->free_descriptors-- > kept_for_others)
        return true;
    context->free_descriptors++;
    return false;
}

static void return_descriptor(void *context)
{
    ((struct context *)context)->free_descriptors++;
}

static void on_acknowledged(void *argument)
{
    struct connection *connection = argument;
    connection->unacknowledged--;
    return_descriptor(connection->context);
}

/* libpsm2 calls `acknowledged`, on any thread, once the far process has the packet. */
static psm2_error_t request(struct context *context, psm2_epaddr_t address, struct header header,
                            const void *payload, size_t length, psm2_am_completion_fn_t acknowledged,
                            void *argument)
{
    psm2_amarg_t packed = {.u64 = header_pack(header)};
    psm2_error_t error =
        context->psm.am_request_short(address, (psm2_handler_t)context->handler, &packed, 1, (void *)payload,
                                      length, PSM2_AM_FLAG_NOREPLY, acknowledged, argument);
    if (error && acknowledged)
        acknowledged(argument);
    return error;
}

/* PSM2_OK_NO_PROGRESS if the packet has to wait. */
static psm2_error_t try_send(struct psm_link *link, struct header header, const void *payload, size_t length)
{
    struct context *context = link->port->context;
    struct connection *connection = link->connection;
    if (link->local)
        return request(context, link->address, header, payload, length, NULL, NULL);
    if (!take_descriptor(context, connection->unacknowledged ? context->descriptors / 2 : 0))
        return PSM2_OK_NO_PROGRESS;
    connection->unacknowledged++;
    return request(context, link->address, header, payload, length, on_acknowledged, connection);
}

psm2_error_t send_packet(struct psm_link *link, struct header header, const void *payload, size_t length)
{
    psm2_error_t error = link->backlog_length ? PSM2_OK_NO_PROGRESS : try_send(link, header, payload, length);
    if (error != PSM2_OK_NO_PROGRESS)
        return error;
    struct queued_packet *packet = malloc(sizeof *packet + length);
    if (!packet)
        return PSM2_NO_MEMORY;
    packet->header = header;
    packet->length = length;
    if (length)
        memcpy(packet->payload, payload, length);
    STAILQ_INSERT_TAIL(&link->backlog, packet, entry);
    link->backlog_length++;
    port_add_pending(link);
    return PSM2_OK;
}

/* The far side may be dead and keep the descriptor for ever, so this draws on only a quarter of them. */
void send_close(struct context *context, psm2_epaddr_t address, unsigned slot, uint32_t far_number)
{
    struct header header = {.kind = KIND_CLOSE, .slot = slot % SLOTS_MAX, .link = far_number};
    if (take_descriptor(context, context->descriptors * 3 / 4))
        request(context, address, header, NULL, 0, return_descriptor, context);
}

static void drop_first(struct psm_link *link)
{
    struct queued_packet *packet = STAILQ_FIRST(&link->backlog);
    STAILQ_REMOVE_HEAD(&link->backlog, entry);
    link->backlog_length--;
    free(packet);
}

void send_discard_backlog(struct psm_link *link)
{
    while (link->backlog_length)
        drop_first(link);
}

int send_backlog(struct psm_link *link)
{
    int sent = 0;
    for (; link->backlog_length; sent++) {
        const struct queued_packet *packet = STAILQ_FIRST(&link->backlog);
        psm2_error_t error = try_send(link, packet->header, packet->payload, packet->length);
        if (error == PSM2_OK_NO_PROGRESS)
            break;
        drop_first(link);
        if (error)
            link_end(link, TP_ERR_UNREACHABLE, link->port->context->psm.error_get_string(error));
    }
    if (link->backlog_length && link->port->exhausted && !link->connection->unacknowledged)
        link_end(link, TP_ERR_UNREACHABLE, DESCRIPTORS_EXHAUSTED);
    return sent;
}

void send_check_exhaustion(struct psm_port *port)
{
    uint64_t now = port->context->free_descriptors > 0 ? 0 : port->base->host->now_ns();
    if (!now || !port->none_free_since_ns)
        port->none_free_since_ns = now;
    port->exhausted = now - port->none_free_since_ns > EXHAUSTION_LIMIT_NS;
}
