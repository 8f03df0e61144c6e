/* Reading the stream, and choosing which links to poll.
 *
 * The few links with recent traffic are active: every poll calls recv() on them, which is quicker than asking
 * epoll first. The others are quiet, and the host is told to ask epoll about them every few polls. */
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>

#include "sockets.h"

enum {
    ACTIVE_POLLS = 2048, /* how long a link stays active after its latest traffic */
    /* After so many reads an active socket leaves epoll, where each packet costs a wake-up call even with
     * nobody asleep. */
    UNWATCH_READS = 16,
    /* Polls between looks at the quiet links. SHORT applies while a link is active, when each poll makes a
     * system call anyway. */
    QUIET_INTERVAL_SHORT = 8,
    QUIET_INTERVAL_LONG = 64,
    READS_MAX = 8,   /* for one link in one poll */
    READ_AHEAD = 256 /* past a payload: enough for the next one's header, so that it lands in place too */
};

static void deliver_direct(struct connection *connection, const void *bytes, size_t length)
{
    connection->direct_in -= length;
    connection->link.receive(&connection->link, bytes, length);
}

/* Acts on an item that is the provider's own. Returns its size with the prefix, or 0 if it is incomplete. */
__attribute__((noinline)) static size_t take_own_item(struct connection *connection, uint32_t prefix,
                                                      const unsigned char *bytes, size_t available)
{
    uint32_t kind = prefix & PREFIX_PADDING ? PREFIX_PADDING : PREFIX_GREETING, length = prefix ^ kind;
    if (length <= FRAME_SIZE) {
        if (available < length)
            return 0;
        if (kind == PREFIX_GREETING)
            greeting_receive(connection, bytes, length);
        return PREFIX_SIZE + length;
    }
    if (prefix == PREFIX_QUERY) {
        connection->answer_owed = true;
        send_answer(connection);
    } else if (prefix == PREFIX_PING) { /* a link with no room has other output to show that we are there */
        send_prefix(connection, PREFIX_PONG);
    } else if (prefix != PREFIX_PONG && !(prefix == PREFIX_ANSWER && zero_copy_answered(connection))) {
        connection_break(connection, TP_ERR_PROTOCOL, "what it sends is not this library's protocol");
    }
    return PREFIX_SIZE;
}

/* Delivers what the buffer holds, and moves an incomplete frame to its start. */
static void deliver_buffered(struct connection *connection)
{
    struct buffer *in = &connection->in;
    unsigned char *next = in->bytes, *end = in->bytes + in->end;
    while (next < end && !connection->ended) {
        size_t available = (size_t)(end - next);
        if (connection->direct_in) {
            size_t length = MIN(available, connection->direct_in);
            deliver_direct(connection, next, length);
            next += length;
            continue;
        }
        if (available < PREFIX_SIZE)
            break;
        uint32_t prefix;
        memcpy(&prefix, next, PREFIX_SIZE);
        prefix = le32toh(prefix);
        if (prefix > PREFIX_DIRECT) {
            connection->direct_in = prefix - PREFIX_DIRECT;
            next += PREFIX_SIZE;
        } else if (TP_UNLIKELY(prefix == 0 || prefix > FRAME_SIZE)) {
            size_t taken = take_own_item(connection, prefix, next + PREFIX_SIZE, available - PREFIX_SIZE);
            if (!taken)
                break;
            next += taken;
        } else if (available - PREFIX_SIZE >= prefix) {
            connection->link.receive(&connection->link, next + PREFIX_SIZE, prefix);
            next += PREFIX_SIZE + prefix;
        } else {
            break;
        }
    }
    in->end = (size_t)(end - next);
    if (in->end)
        memmove(in->bytes, next, in->end);
}

/* After so many short reads with no write between, the reader backs off after each: reading contends
 * for the socket with the arrival of the next packet, which holds up the sender. */
enum { BACKOFF_AFTER_READS = 8, SHORT_READ_MAX = 512, BACKOFF_NS = 8000 };

enum outcome { NOTHING, DRAINED, MORE };

static enum outcome read_once(struct connection *connection)
{
    struct buffer *in = &connection->in;
    size_t room = 0;
    void *place =
        connection->direct_in ? connection->link.port->host->landing(&connection->link, &room, false) : NULL;
    room = place ? MIN(room, connection->direct_in) : 0;

    size_t ahead = room ? READ_AHEAD : BUFFER_SIZE - in->end;
    struct iovec pieces[] = {{place, room}, {in->bytes + in->end, ahead}};
    int fd = connection->watch.fd;
    ssize_t result = room ? recvmsg(fd, &(struct msghdr){.msg_iov = pieces, .msg_iovlen = 2}, MSG_DONTWAIT)
                          : recv(fd, pieces[1].iov_base, ahead, MSG_DONTWAIT);
    if (result < 0 && (errno == EAGAIN || errno == EINTR))
        return NOTHING;
    if (result <= 0) {
        connection_fail(connection, connection->error || result == 0 ? connection->error : errno);
        return DRAINED;
    }

    connection->short_reads = (size_t)result <= SHORT_READ_MAX ? connection->short_reads + 1 : 0;
    size_t landed = MIN((size_t)result, room);
    if (landed)
        deliver_direct(connection, place, landed);
    in->end += (size_t)result - landed;
    deliver_buffered(connection);
    return (size_t)result == room + ahead ? MORE : DRAINED;
}

bool receive_some(struct connection *connection)
{
    struct buffer *in = &connection->in;
    if (connection->ended || (!in->bytes && !buffer_acquire(connection, in)))
        return false;
    enum outcome outcome = read_once(connection);
    bool happened = outcome != NOTHING;
    for (int reads = 1; outcome == MORE && reads < READS_MAX && !connection->ended; reads++)
        outcome = read_once(connection);
    if (!in->end)
        buffer_release(sockets_of(connection), in);
    if (happened)
        receive_activate(connection);
    return happened;
}

static void watch_again(struct connection *connection)
{
    connection->active_reads = 0;
    connection_watch(connection, connection->watch.events | EPOLLIN);
}

void receive_watch_all(struct sockets *sockets)
{
    for (unsigned i = 0; i < sockets->active_count; i++)
        watch_again(sockets->active[i]);
}

void receive_activate(struct connection *connection)
{
    struct sockets *sockets = sockets_of(connection);
    connection->last_active = sockets->polls;
    if (connection->active)
        return;
    connection->link.port->polling |= TP_POLL_PROGRESS;
    if (sockets->active_count < ACTIVE_MAX) {
        connection->active = true;
        sockets->active[sockets->active_count++] = connection;
    } else {
        receive_watch_all(sockets);
        sockets->epoll_until = sockets->polls + ACTIVE_POLLS;
        connection->link.port->polling |= TP_POLL_DESCRIPTORS;
    }
}

void receive_deactivate(struct connection *connection)
{
    struct sockets *sockets = sockets_of(connection);
    for (unsigned i = 0; connection->active; i++) {
        if (sockets->active[i] == connection) {
            sockets->active[i] = sockets->active[--sockets->active_count];
            connection->active = false;
        }
    }
}

static bool poll_active(struct sockets *sockets, struct connection *connection)
{
    const tp_host *host = connection->link.port->host;
    if (connection->short_reads >= BACKOFF_AFTER_READS && host->now_ns() < connection->backoff_until)
        return false;
    if (receive_some(connection)) {
        if (connection->short_reads >= BACKOFF_AFTER_READS)
            connection->backoff_until = host->now_ns() + BACKOFF_NS;
        if (++connection->active_reads > UNWATCH_READS && connection->watch.events == EPOLLIN &&
            sockets->polls >= sockets->epoll_until)
            connection_watch(connection, 0);
        return true;
    }
    if (sockets->polls - connection->last_active > ACTIVE_POLLS) {
        watch_again(connection);
        receive_deactivate(connection);
    }
    return false;
}

int receive_progress(tp_port *port)
{
    struct sockets *sockets = port->state;
    sockets->polls++;
    if (sockets->polls < sockets->epoll_until)
        return 0;
    port->polling = sockets->link_count ? TP_POLL_PROGRESS : 0;
    unsigned interval = sockets->active_count ? QUIET_INTERVAL_SHORT : QUIET_INTERVAL_LONG;
    if (sockets->link_count > sockets->active_count && (sockets->polls & (interval - 1)) == 0)
        port->polling |= TP_POLL_DESCRIPTORS;
    int happened = 0;
    for (unsigned i = sockets->active_count; i-- > 0;)
        happened += poll_active(sockets, sockets->active[i]);
    return happened;
}
