/* A run of small writes, each of which must leave without a further call, as blocking sends must.
 *
 * A packet costs several times as much as a write that joins one. So during a burst Nagle's algorithm is on:
 * the kernel gathers writes while a packet is unacknowledged. Each ends in PREFIX_HURRY, at which the reader
 * acknowledges at once, so a peer that polls waits a round trip at most. The burst is over when the
 * writer polls on without writing, or is about to sleep. */
#include <netinet/tcp.h>

#include "sockets.h"

enum { BURST_WRITES = 6, BURST_GAP_NS = 20000, BURST_IDLE_POLLS = 2 };

void burst_end(struct sockets *sockets)
{
    struct burst *burst = &sockets->burst;
    if (burst->writes > BURST_WRITES)
        socket_set(burst->writer->watch.fd, IPPROTO_TCP, TCP_NODELAY, 1);
    *burst = (struct burst){0};
}

bool burst_note_write(struct connection *connection)
{
    struct sockets *sockets = sockets_of(connection);
    struct burst *burst = &sockets->burst;
    uint64_t now_ns = burst->writer == connection ? connection->link.port->host->now_ns() : 0;
    if (burst->writer != connection || (burst->writes > 1 && now_ns - burst->written_ns > BURST_GAP_NS))
        burst_end(sockets);
    burst->writer = connection;
    burst->written_ns = now_ns;
    burst->written_poll = sockets->polls;
    /* The write before the first that is held has asked the reader to hurry. */
    if (++burst->writes == BURST_WRITES + 1)
        socket_set(connection->watch.fd, IPPROTO_TCP, TCP_NODELAY, 0);
    return burst->writes >= BURST_WRITES;
}

void burst_note_poll(struct sockets *sockets)
{
    if (sockets->burst.writer && sockets->polls - sockets->burst.written_poll > BURST_IDLE_POLLS)
        burst_end(sockets);
}

void burst_acknowledge(const struct connection *connection)
{
    socket_set(connection->watch.fd, IPPROTO_TCP, TCP_QUICKACK, 2); /* even: this once only */
}
