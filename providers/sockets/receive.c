/* Reading records, and choosing which links to poll. */
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>

#include "sockets.h"

enum {
    HOT_POLLS = 2048,   /* how long a link is polled after its latest traffic */
    UNWATCH_READS = 16, /* each packet for a watched socket costs a wake-up call, even with nobody asleep */
    READS_MAX = 8,      /* for one link in one poll */
    READ_AHEAD = 256    /* past a payload: enough for the next one's header, so that it lands in place too */
};

static void deliver_direct(struct connection *connection, const void *bytes, size_t length)
{
    connection->direct_in -= length;
    connection->link.receive(&connection->link, bytes, length);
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
        } else if (prefix == PREFIX_QUERY) {
            connection->answer_owed = true;
            send_answer(connection);
            next += PREFIX_SIZE;
        } else if (prefix == PREFIX_ANSWER && loan_answered(connection)) {
            next += PREFIX_SIZE;
        } else if (prefix == 0 || prefix > FRAME_SIZE) {
            connection_break(connection, TP_ERR_PROTOCOL, "what it sends is not this library's protocol");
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

/* After so many short reads with no write between, the reader rests a little after each: reading contends
 * for the socket with the arrival of the next packet, which holds up the sender. */
enum { TRICKLE_READS = 8, TRICKLE_BYTES = 512, TRICKLE_REST_NS = 8000 };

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

    connection->trickles = (size_t)result <= TRICKLE_BYTES ? connection->trickles + 1 : 0;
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
        receive_expect(connection);
    return happened;
}

static void watch_again(struct connection *connection)
{
    connection->hot_reads = 0;
    connection_watch(connection, connection->watch.events | EPOLLIN);
}

void receive_watch_all(struct sockets *sockets)
{
    for (unsigned i = 0; i < sockets->hot_count; i++)
        watch_again(sockets->hot[i]);
}

void receive_expect(struct connection *connection)
{
    struct sockets *sockets = sockets_of(connection);
    connection->last_active = sockets->polls;
    if (connection->hot)
        return;
    connection->link.port->polling |= TP_POLL_PROGRESS;
    if (sockets->hot_count < HOT_MAX) {
        connection->hot = true;
        sockets->hot[sockets->hot_count++] = connection;
    } else {
        receive_watch_all(sockets);
        sockets->crowded_until = sockets->polls + HOT_POLLS;
        connection->link.port->polling |= TP_POLL_DESCRIPTORS;
    }
}

void receive_cool(struct connection *connection)
{
    struct sockets *sockets = sockets_of(connection);
    for (unsigned i = 0; connection->hot; i++) {
        if (sockets->hot[i] == connection) {
            sockets->hot[i] = sockets->hot[--sockets->hot_count];
            connection->hot = false;
        }
    }
}

static bool poll_hot(struct sockets *sockets, struct connection *connection)
{
    const tp_host *host = connection->link.port->host;
    if (connection->trickles >= TRICKLE_READS && host->now_ns() < connection->rest_until)
        return false;
    if (receive_some(connection)) {
        if (connection->trickles >= TRICKLE_READS)
            connection->rest_until = host->now_ns() + TRICKLE_REST_NS;
        if (++connection->hot_reads > UNWATCH_READS && connection->watch.events == EPOLLIN &&
            sockets->polls >= sockets->crowded_until)
            connection_watch(connection, 0);
        return true;
    }
    if (sockets->polls - connection->last_active > HOT_POLLS) {
        watch_again(connection);
        receive_cool(connection);
    }
    return false;
}

int receive_progress(tp_port *port)
{
    struct sockets *sockets = port->state;
    sockets->polls++;
    if (sockets->polls < sockets->crowded_until)
        return 0;
    port->polling = sockets->hot_count ? TP_POLL_PROGRESS : 0;
    int happened = 0;
    for (unsigned i = sockets->hot_count; i-- > 0;)
        happened += poll_hot(sockets, sockets->hot[i]);
    return happened;
}
