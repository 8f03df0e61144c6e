/* Sending a large payload without copying it: the kernel borrows the caller's pages, through a pipe.
 *
 * The pages must stay as they are until the far side has read them, which no TCP acknowledgement proves.
 * So a query follows them, and the payload's last byte is kept back until the answer comes: a sender that
 * gives up and reuses its buffer leaves the far side an incomplete message, never a wrong one. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/uio.h>

#include "sockets.h"

enum { PIPE_SIZE = 1 << 20 };

void loan_close_pipe(tp_port *port)
{
    struct loan *loan = &((struct sockets *)port->state)->loan;
    for (int end = 0; end < 2 && loan->pipe_open; end++)
        port->host->release(loan->pipe[end]);
    loan->pipe_open = false;
    loan->in_pipe = 0;
}

static bool open_pipe(tp_port *port, struct loan *loan)
{
    if (loan->pipe_open || pipe2(loan->pipe, O_CLOEXEC | O_NONBLOCK) != 0)
        return loan->pipe_open;
    loan->pipe_open = true;
    for (int end = 0; end < 2; end++)
        loan->pipe[end] = port->host->adopt(loan->pipe[end]);
    if (loan->pipe[0] < 0 || loan->pipe[1] < 0 || fcntl(loan->pipe[1], F_SETPIPE_SZ, PIPE_SIZE) < 0)
        loan_close_pipe(port);
    return loan->pipe_open;
}

bool loan_begin(struct connection *connection, size_t length)
{
    struct loan *loan = &sockets_of(connection)->loan;
    if (loan->lender || !open_pipe(connection->link.port, loan) || !send_begin_direct(connection, length - 1))
        return false;
    loan->lender = connection;
    loan->length = connection->direct_out;
    loan->stage = LOAN_SENDING;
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
static bool lend_some(struct connection *connection, struct loan *loan, const char *next)
{
    if (!loan->pipe_open)
        return send_direct_bytes(connection, next, connection->direct_out) > 0;
    ssize_t result = (ssize_t)loan->in_pipe;
    if (!loan->in_pipe)
        result = vmsplice(loan->pipe[1], &(struct iovec){(void *)next, connection->direct_out}, 1,
                          SPLICE_F_NONBLOCK);
    if (result > 0) {
        loan->in_pipe = (size_t)result;
        result = splice_without_sigpipe(loan->pipe[0], connection->watch.fd, loan->in_pipe);
    }
    if (result < 0) {
        loan_close_pipe(connection->link.port);
        return true;
    }
    loan->in_pipe -= (size_t)result;
    connection->direct_out -= (size_t)result;
    send_note_write(connection, loan->in_pipe > 0);
    return !loan->in_pipe;
}

size_t loan_advance(struct connection *connection, const char *bytes)
{
    struct loan *loan = &sockets_of(connection)->loan;
    if (send_flush(&connection->link) != TP_OK)
        return 0;
    while (connection->direct_out)
        if (!lend_some(connection, loan, bytes + loan->length - connection->direct_out))
            return 0;
    if (loan->stage == LOAN_SENDING && send_signal(connection, PREFIX_QUERY))
        loan->stage = LOAN_QUERIED;
    if (loan->stage != LOAN_RETURNED)
        return 0;
    loan->lender = NULL;
    return loan->length;
}

bool loan_answered(struct connection *connection)
{
    struct sockets *sockets = sockets_of(connection);
    if (sockets->loan.lender != connection || sockets->loan.stage != LOAN_QUERIED)
        return false;
    sockets->loan.stage = LOAN_RETURNED;
    sockets->room_appeared = true;
    return true;
}

void loan_abandon(struct connection *connection)
{
    struct loan *loan = &sockets_of(connection)->loan;
    if (loan->lender != connection)
        return;
    loan->lender = NULL;
    loan_close_pipe(connection->link.port);
}
