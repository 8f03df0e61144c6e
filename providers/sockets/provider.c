/* The provider's table, and what belongs to a whole port. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "sockets.h"

enum { EAGER_LIMIT = 512 << 10, DIRECT_MINIMUM = 8 << 10 };

void timer_request(tp_port *port, unsigned delay_ms)
{
    uint64_t due_ns = port->host->now_ns() + delay_ms * UINT64_C(1000000);
    if (!port->due_ns || due_ns < port->due_ns)
        port->due_ns = due_ns;
}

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
    struct rlimit limit;
    if (error == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0)
        snprintf(text, REASON_SIZE,
                 "the limit of %llu open files is reached, and each peer needs one; raise `ulimit -n`",
                 (unsigned long long)limit.rlim_cur);
    else if (error == ENFILE)
        snprintf(text, REASON_SIZE, "the host's limit on open files is reached; raise fs.file-max");
    else if (error == EADDRNOTAVAIL)
        snprintf(text, REASON_SIZE,
                 "this host has no address of that kind, or no free port in net.ipv4.ip_local_port_range");
    else
        snprintf(text, REASON_SIZE, "%s", strerror(error));
    return text;
}

static void close_port(tp_port *port)
{
    struct sockets *sockets = port->state;
    listeners_close(port);
    connections_close(port);
    loan_close_pipe(port);
    while (sockets->spare_count)
        free(sockets->spare_buffers[--sockets->spare_count]);
    free(sockets);
    port->state = NULL;
}

static void describe(tp_port *port, const struct addresses *addresses)
{
    union address best = addresses->list[0];
    char text[ADDRESS_TEXT_SIZE];
    address_set_port(&best, addresses->port_number);
    int length = snprintf(port->description, sizeof port->description, "%s", address_text(&best, text));
    if (addresses->count > 1)
        snprintf(port->description + length, sizeof port->description - (size_t)length, ", of %u addresses",
                 addresses->count);
}

static int open_port(tp_port *port)
{
    struct sockets *sockets = port->state = calloc(1, sizeof *sockets);
    if (!sockets)
        return port->host->fail(port, TP_ERR_MEMORY, "out of memory");
    TAILQ_INIT(&sockets->unacknowledged);
    TAILQ_INIT(&sockets->closing);
    int status = addresses_find(port, &sockets->addresses);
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
    describe(port, &sockets->addresses);
    return TP_OK;
}

static int write_route(tp_port *port, unsigned char *route, size_t room)
{
    const struct sockets *sockets = port->state;
    return route_write(&sockets->addresses, route, room);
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
    if (!sockets->loan.lender)
        loan_close_pipe(port);
    connections_check(port);
    listeners_resume(port);
}

const tp_provider tp_provider_entry = {
    .size = sizeof(tp_provider),
    .abi_major = TP_PROVIDER_ABI_MAJOR,
    .abi_minor = TP_PROVIDER_ABI_MINOR,
    .name = "sockets",
    .open = open_port,
    .close = close_port,
    .route = write_route,
    .connect = connection_dial,
    .disconnect = connection_disconnect,
    .reserve = send_reserve,
    .commit = send_commit,
    .flush = send_flush,
    .progress = receive_progress,
    .arm = arm,
    .timer = timer,
    .delivered = connection_delivered,
    .send_direct = send_direct,
};
