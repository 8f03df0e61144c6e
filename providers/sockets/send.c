/* Coalescing frames in a buffer, and writing them with the payload that follows. */
#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>

#include "sockets.h"

enum { DIRECT_ITEM_MAX = 1 << 30, ZERO_COPY_MINIMUM = 512 << 10 };

static bool writable(const struct connection *connection)
{
    return connection->connected && !connection->error && !connection->ended;
}

void send_after_write(struct connection *connection, bool socket_full)
{
    if (!connection->awaits_ack)
        silence_watch(connection);
    connection->short_reads = 0;
    receive_activate(connection);
    if (socket_full)
        connection_watch(connection, EPOLLIN | EPOLLOUT);
}

/* Writes what is buffered and then the payload, and returns how much of the payload went. */
static size_t write_out(struct connection *connection, const void *payload, size_t length)
{
    struct buffer *out = &connection->out;
    size_t buffered = out->end - out->start;
    struct iovec pieces[] = {{buffered ? out->bytes + out->start : NULL, buffered},
                             {(void *)payload, length}};
    /* In a burst of payloads with no poll between them, MSG_MORE lets the end of each payload share a packet
     * with the start of the next. */
    uint64_t polls = sockets_of(connection)->polls;
    connection->corked = length && connection->last_payload_poll == polls;
    if (length)
        connection->last_payload_poll = polls;
    int fd = connection->watch.fd, flags = MSG_NOSIGNAL | MSG_DONTWAIT | (connection->corked ? MSG_MORE : 0);
    ssize_t result = length ? sendmsg(fd, &(struct msghdr){.msg_iov = pieces, .msg_iovlen = 2}, flags)
                            : send(fd, pieces[0].iov_base, buffered, flags);
    if (result < 0 && errno != EAGAIN && errno != EINTR && errno != ENOBUFS && errno != ENOMEM) {
        /* Frames that have arrived may still be unread. So the error is only noted here, and read_once()
         * reports it after those frames. */
        connection->error = errno;
        shutdown(fd, SHUT_RDWR);
        return 0;
    }
    size_t written = result < 0 ? 0 : (size_t)result;
    send_after_write(connection, written < buffered + length);
    if (written < buffered) {
        out->start += written;
        return 0;
    }
    buffer_release(sockets_of(connection), out);
    return written - buffered;
}

static void append_prefix(struct buffer *out, uint32_t prefix)
{
    prefix = htole32(prefix);
    memcpy(out->bytes + out->end, &prefix, PREFIX_SIZE);
    out->end += PREFIX_SIZE;
}

int send_flush(tp_link *link)
{
    struct connection *connection = connection_of(link);
    struct buffer *out = &connection->out;
    if (out->bytes && writable(connection))
        write_out(connection, NULL, 0);
    if (connection->corked) /* setting TCP_NODELAY again sends what MSG_MORE held back */
        socket_set(connection->watch.fd, IPPROTO_TCP, TCP_NODELAY, 1);
    connection->corked = false;
    if (TP_UNLIKELY(connection->greeting_due) && connection->awaits_ack && !out->bytes)
        greeting_send(connection);
    return out->bytes ? TP_PENDING : TP_OK;
}

void *send_reserve(tp_link *link, size_t length)
{
    struct connection *connection = connection_of(link);
    struct buffer *out = &connection->out;
    if (!writable(connection) || connection->direct_out)
        return NULL;
    if (out->end + PREFIX_SIZE + length > BUFFER_SIZE && send_flush(link) != TP_OK)
        return NULL;
    if (!out->bytes && !buffer_acquire(connection, out))
        return NULL;
    return out->bytes + out->end + PREFIX_SIZE;
}

void send_commit(tp_link *link, size_t length)
{
    struct buffer *out = &connection_of(link)->out;
    append_prefix(out, (uint32_t)length);
    out->end += length;
}

bool send_own_item(struct connection *connection, uint32_t prefix, const void *bytes, size_t length,
                   size_t size)
{
    unsigned char *room = send_reserve(&connection->link, size);
    if (!room)
        return false;
    memset(room, 0, size);
    if (length)
        memcpy(room, bytes, length);
    append_prefix(&connection->out, prefix | (uint32_t)size);
    connection->out.end += size;
    return true;
}

bool send_prefix(struct connection *connection, uint32_t prefix)
{
    if (!send_own_item(connection, prefix, NULL, 0, 0))
        return false;
    send_flush(&connection->link);
    return true;
}

void send_answer(struct connection *connection)
{
    if (connection->answer_owed && send_prefix(connection, PREFIX_ANSWER))
        connection->answer_owed = false;
}

bool send_begin_direct(struct connection *connection, size_t length)
{
    if (!send_reserve(&connection->link, 0))
        return false;
    connection->direct_out = MIN(length, DIRECT_ITEM_MAX);
    append_prefix(&connection->out, (uint32_t)connection->direct_out | PREFIX_DIRECT);
    return true;
}

size_t send_direct_bytes(struct connection *connection, const void *bytes, size_t length)
{
    size_t written =
        writable(connection) ? write_out(connection, bytes, MIN(length, connection->direct_out)) : 0;
    connection->direct_out -= written;
    return written;
}

/* Returns whether a direct item is under way. */
static bool begin_payload(struct connection *connection, size_t length)
{
    tp_port *port = connection->link.port;
    if (connection->direct_out || sockets_of(connection)->zero_copy.sender == connection)
        return true;
    if (length < ZERO_COPY_MINIMUM)
        return send_begin_direct(connection, length);
    if (!send_reserve(&connection->link, 0)) /* so that a payload that has to wait is not counted twice */
        return false;
    enum send_method method = tp_choose(&sockets_of(connection)->send_choice, &connection->chooser, length);
    connection->timing = (struct timing){method, port->host->now_ns(), length};
    if (method == SEND_ZERO_COPY && zero_copy_begin(connection, length))
        return true;
    connection->timing.method = SEND_COPY;
    return send_begin_direct(connection, length);
}

size_t send_direct(tp_link *link, const void *bytes, size_t length)
{
    struct connection *connection = connection_of(link);
    size_t done = 0;
    while (done < length && begin_payload(connection, length - done)) {
        const char *next = (const char *)bytes + done;
        size_t taken = sockets_of(connection)->zero_copy.sender == connection
                           ? zero_copy_advance(connection, next)
                           : send_direct_bytes(connection, next, length - done);
        done += taken;
        if (!taken || connection->direct_out)
            break;
    }
    struct timing *timing = &connection->timing;
    if (done == length && timing->length) {
        tp_cost_update(&connection->chooser.cost[timing->method],
                       link->port->host->now_ns() - timing->started_ns, timing->length);
        timing->length = 0;
    }
    send_answer(connection);
    return done;
}
