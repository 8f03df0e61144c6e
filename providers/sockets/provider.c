/* The provider's table, and what belongs to a whole port. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sockets.h"

enum { EAGER_LIMIT = 512 << 10, DIRECT_MINIMUM = 8 << 10 };

static const tp_setting settings[] = {
    {"TRANSPORT_SOCKETS_SEND", TP_SETTING_WORD, "auto", 0, 0,
     "auto, copy or zero-copy: how payloads of 512 KiB or more enter the kernel; auto times both"},
    {0}};

static const tp_choice SEND_CHOICE = {.names = {[SEND_COPY] = "copy", [SEND_ZERO_COPY] = "zero-copy"},
                                      .trial = 8 << 20,
                                      .shortest_run = 128 << 20,
                                      .longest_run = 512 << 20};

bool buffer_acquire(struct connection *connection, struct buffer *buffer)
{
    struct sockets *sockets = sockets_of(connection);
    buffer->bytes =
        sockets->spare_count ? sockets->spare_buffers[--sockets->spare_count] : malloc(BUFFER_SIZE);
    if (!buffer->bytes)
        connection_break(connection, TP_ERR_MEMORY, "out of memory for a buffer");
    return buffer->bytes;
}

void buffer_release(struct sockets *sockets, struct buffer *buffer)
{
    if (buffer->bytes && sockets->spare_count < SPARE_BUFFERS_MAX)
        sockets->spare_buffers[sockets->spare_count++] = buffer->bytes;
    else
        free(buffer->bytes);
    *buffer = (struct buffer){0};
}

const char *explain_errno(int error, char text[REASON_SIZE])
{
    if (error == EADDRNOTAVAIL)
        snprintf(text, REASON_SIZE,
                 "this host has no address of that kind, or no free port in net.ipv4.ip_local_port_range");
    else
        snprintf(text, REASON_SIZE, "%s%s", strerror(error), tp_limit_remedy(error));
    return text;
}

static void close_port(tp_port *port)
{
    struct sockets *sockets = port->state;
    char counts[REASON_SIZE];
    if (tp_choice_describe(&sockets->send_choice, counts, sizeof counts))
        port->host->log(port, TP_LOG_INFO, "sockets: large payloads sent by %s", counts);
    listeners_close(port);
    connections_close(port);
    zero_copy_close_pipe(port);
    while (sockets->spare_count)
        free(sockets->spare_buffers[--sockets->spare_count]);
    interfaces_free(&sockets->interfaces);
    free(sockets);
    port->state = NULL;
}

static void describe(tp_port *port, const struct interfaces *interfaces)
{
    union address best =
        interfaces->advertised_count ? interfaces->advertised[0] : interfaces->offered[0]->address;
    unsigned count = interfaces->advertised_count;
    for (unsigned i = 0; i < interfaces->offered_count; i++)
        count += !address_is_link_local(&interfaces->offered[i]->address);
    char text[ADDRESS_TEXT_SIZE];
    address_set_port(&best, interfaces->port_number);
    int length = snprintf(port->description, sizeof port->description, "%s", address_text(&best, text));
    if (count > 1)
        snprintf(port->description + length, sizeof port->description - (size_t)length, ", of %s%u addresses",
                 interfaces->more_than_offered ? "over " : "", count);
}

static int open_port(tp_port *port)
{
    struct sockets *sockets = port->state = calloc(1, sizeof *sockets);
    if (!sockets)
        return port->host->fail(port, TP_ERR_MEMORY, "out of memory");
    TAILQ_INIT(&sockets->unanswered);
    TAILQ_INIT(&sockets->unacknowledged);
    TAILQ_INIT(&sockets->closing);
    sockets->send_choice = SEND_CHOICE;
    tp_choice_fix(&sockets->send_choice, port->host->setting(port, "TRANSPORT_SOCKETS_SEND"));
    int status = interfaces_find(port, &sockets->interfaces);
    if (status == TP_OK)
        status = listeners_open(port);
    if (status != TP_OK) {
        close_port(port);
        return status;
    }
    port->flags = TP_PORT_WITNESS;
    port->frame_size = FRAME_SIZE;
    port->eager_limit = EAGER_LIMIT;
    port->direct_minimum = DIRECT_MINIMUM;
    describe(port, &sockets->interfaces);
    return TP_OK;
}

static int write_route(tp_port *port, unsigned char *route, size_t room)
{
    const struct sockets *sockets = port->state;
    return route_write(&sockets->interfaces, route, room);
}

static int arm(tp_port *port)
{
    struct sockets *sockets = port->state;
    receive_watch_all(sockets);
    bool work = sockets->room_appeared;
    sockets->room_appeared = false;
    return work ? TP_RETRY : TP_OK;
}

static void timer(tp_port *port)
{
    const struct sockets *sockets = port->state;
    if (!sockets->zero_copy.sender)
        zero_copy_close_pipe(port);
    greeting_timer(port);
    silence_timer(port);
    proxy_timer(port);
    connections_timer(port);
    backlog_timer(port);
    listeners_resume(port);
}

const tp_provider tp_provider_entry = {
    .size = sizeof(tp_provider),
    .abi_major = TP_PROVIDER_ABI_MAJOR,
    .abi_minor = TP_PROVIDER_ABI_MINOR,
    .name = "sockets",
    .settings = settings,
    .open = open_port,
    .close = close_port,
    .route = write_route,
    .connect = connect_link,
    .disconnect = connection_disconnect,
    .reserve = send_reserve,
    .commit = send_commit,
    .flush = send_flush,
    .progress = receive_progress,
    .arm = arm,
    .timer = timer,
    .delivered = connection_delivered,
    .send_direct = send_direct,
    .race = race_links,
    .describe = connection_describe,
};
