/* Gathering frames, and writing them with the payload that follows. */
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>

#include "sockets.h"

enum { DIRECT_RECORD_MAX = 1 << 30 };

static bool writable(const struct connection *connection)
{
    return connection->link.reached && !connection->error && !connection->ended;
}

/* Writes what is gathered and then the payload, and returns how much of the payload went. */
static size_t write_out(struct connection *connection, const void *payload, size_t length)
{
    struct buffer *out = &connection->out;
    size_t gathered = out->end - out->start;
    struct iovec pieces[] = {{gathered ? out->bytes + out->start : NULL, gathered},
                             {(void *)payload, length}};
    int fd = connection->watch.fd, flags = MSG_NOSIGNAL | MSG_DONTWAIT;
    ssize_t result = length ? sendmsg(fd, &(struct msghdr){.msg_iov = pieces, .msg_iovlen = 2}, flags)
                            : send(fd, pieces[0].iov_base, gathered, flags);
    if (result < 0 && errno != EAGAIN && errno != EINTR && errno != ENOBUFS && errno != ENOMEM) {
        /* Frames may still wait to be read, so the reader reports this when it comes to their end. */
        connection->error = errno;
        shutdown(fd, SHUT_RDWR);
        return 0;
    }
    size_t written = result < 0 ? 0 : (size_t)result;
    if (!connection->listed)
        connection_expect_acknowledgement(connection);
    receive_expect(connection);
    if (written < gathered + length)
        connection_watch(connection, EPOLLIN | EPOLLOUT);
    if (written < gathered) {
        out->start += written;
        return 0;
    }
    buffer_release(sockets_of(connection), out);
    return written - gathered;
}

int send_flush(tp_link *link)
{
    struct connection *connection = connection_of(link);
    if (connection->out.bytes && writable(connection))
        write_out(connection, NULL, 0);
    return connection->out.bytes ? TP_PENDING : TP_OK;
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

static void append_prefix(struct buffer *out, uint32_t prefix)
{
    prefix = htole32(prefix);
    memcpy(out->bytes + out->end, &prefix, PREFIX_SIZE);
    out->end += PREFIX_SIZE;
}

void send_commit(tp_link *link, size_t length)
{
    struct buffer *out = &connection_of(link)->out;
    append_prefix(out, (uint32_t)length);
    out->end += length;
}

size_t send_direct(tp_link *link, const void *bytes, size_t length)
{
    struct connection *connection = connection_of(link);
    size_t done = 0;
    do {
        if (!connection->direct_out) {
            if (done == length || !send_reserve(link, 0))
                break;
            connection->direct_out = MIN(length - done, DIRECT_RECORD_MAX);
            append_prefix(&connection->out, (uint32_t)connection->direct_out | PREFIX_DIRECT);
        }
        if (!writable(connection))
            break;
        size_t written =
            write_out(connection, (const char *)bytes + done, MIN(length - done, connection->direct_out));
        connection->direct_out -= written;
        done += written;
    } while (!connection->direct_out);
    return done;
}
