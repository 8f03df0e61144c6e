/* Sending a large payload without copying it: vmsplice() hands the caller's pages to a pipe, and splice()
 * hands them on to the socket.
 *
 * The pages must stay as they are until the far side has read them, which no TCP acknowledgement proves.
 * So PREFIX_QUERY follows them, and the payload's last byte is kept back until PREFIX_ANSWER comes: a sender
 * that gives up and reuses its buffer leaves the far side an incomplete message, never a wrong one. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "sockets.h"

enum { PIPE_SIZE = 1 << 20 };

void zero_copy_close_pipe(tp_port *port)
{
    struct zero_copy *zero_copy = &((struct sockets *)port->state)->zero_copy;
    for (int end = 0; end < 2 && zero_copy->pipe_open; end++)
        port->host->release(zero_copy->pipe[end]);
    zero_copy->pipe_open = false;
    zero_copy->in_pipe = 0;
}

static bool open_pipe(tp_port *port, struct zero_copy *zero_copy)
{
    if (zero_copy->pipe_open || pipe2(zero_copy->pipe, O_CLOEXEC | O_NONBLOCK) != 0)
        return zero_copy->pipe_open;
    zero_copy->pipe_open = true;
    /* If the write end got the number of stdout or stderr, another thread may have printed into the pipe. */
    bool exposed = zero_copy->pipe[1] <= STDERR_FILENO;
    for (int end = 0; end < 2; end++)
        zero_copy->pipe[end] = tp_adopt(port, zero_copy->pipe[end]);
    if (zero_copy->pipe[0] < 0 || zero_copy->pipe[1] < 0 ||
        (exposed && read(zero_copy->pipe[0], &(char){0}, 1) > 0) ||
        fcntl(zero_copy->pipe[1], F_SETPIPE_SZ, PIPE_SIZE) < 0)
        zero_copy_close_pipe(port);
    return zero_copy->pipe_open;
}

bool zero_copy_begin(struct connection *connection, size_t length)
{
    tp_port *port = connection->link.port;
    struct zero_copy *zero_copy = &sockets_of(connection)->zero_copy;
    if (zero_copy->sender || !tp_may_call(port, SYS_vmsplice) || !tp_may_call(port, SYS_splice) ||
        !open_pipe(port, zero_copy) || !send_begin_direct(connection, length - 1))
        return false;
    zero_copy->sender = connection;
    zero_copy->length = connection->direct_out;
    zero_copy->stage = ZERO_COPY_SENDING;
    return true;
}

/* splice() has no MSG_NOSIGNAL. */
static ssize_t splice_without_sigpipe(int pipe_end, int fd, size_t length)
{
    sigset_t sigpipe, before, pending;
    sigemptyset(&sigpipe);
    sigaddset(&sigpipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe, &before);
    bool callers_own =
        sigismember(&before, SIGPIPE) && sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE);
    ssize_t result = splice(pipe_end, NULL, fd, NULL, length, SPLICE_F_NONBLOCK | SPLICE_F_MORE);
    if (result < 0 && errno == EAGAIN)
        result = 0;
    else if (result != (ssize_t)length && !callers_own)
        sigtimedwait(&sigpipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return result;
}

/* Returns whether the socket took anything. After any failure the rest is copied, which also finds out
 * whether the socket is at fault. */
static bool splice_some(struct connection *connection, struct zero_copy *zero_copy, const char *next)
{
    if (!zero_copy->pipe_open)
        return send_direct_bytes(connection, next, connection->direct_out) > 0;
    ssize_t result = (ssize_t)zero_copy->in_pipe;
    if (!zero_copy->in_pipe)
        result = vmsplice(zero_copy->pipe[1], &(struct iovec){(void *)next, connection->direct_out}, 1,
                          SPLICE_F_NONBLOCK);
    if (result > 0) {
        zero_copy->in_pipe = (size_t)result;
        result = splice_without_sigpipe(zero_copy->pipe[0], connection->watch.fd, zero_copy->in_pipe);
    }
    if (result < 0) {
        zero_copy_close_pipe(connection->link.port);
        return true;
    }
    zero_copy->in_pipe -= (size_t)result;
    connection->direct_out -= (size_t)result;
    send_after_write(connection, zero_copy->in_pipe > 0);
    return !zero_copy->in_pipe;
}

size_t zero_copy_advance(struct connection *connection, const char *bytes)
{
    struct zero_copy *zero_copy = &sockets_of(connection)->zero_copy;
    if (send_flush(&connection->link) != TP_OK)
        return 0;
    while (connection->direct_out)
        if (!splice_some(connection, zero_copy, bytes + zero_copy->length - connection->direct_out))
            return 0;
    if (zero_copy->stage == ZERO_COPY_SENDING && send_prefix(connection, PREFIX_QUERY))
        zero_copy->stage = ZERO_COPY_QUERIED;
    if (zero_copy->stage != ZERO_COPY_ANSWERED)
        return 0;
    zero_copy->sender = NULL;
    return zero_copy->length;
}

bool zero_copy_answered(struct connection *connection)
{
    struct sockets *sockets = sockets_of(connection);
    if (sockets->zero_copy.sender != connection || sockets->zero_copy.stage != ZERO_COPY_QUERIED)
        return false;
    sockets->zero_copy.stage = ZERO_COPY_ANSWERED;
    sockets->room_appeared = true;
    return true;
}

void zero_copy_abandon(struct connection *connection)
{
    struct zero_copy *zero_copy = &sockets_of(connection)->zero_copy;
    if (zero_copy->sender != connection)
        return;
    zero_copy->sender = NULL;
    zero_copy_close_pipe(connection->link.port);
}
