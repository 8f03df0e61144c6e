/* Output that is still in the kernel when the process exits without tp_close().
 *
 * Its sends have completed, but once the socket is closed, any input makes the kernel reset the connection
 * and drop that output. So exit() waits here for as long as peers keep taking it. Other threads may still be
 * using their ports, so this file only looks at sockets, and has a list and a lock of its own. */
#include <linux/sockios.h>
#include <poll.h>
#include <pthread.h>
#include <sys/ioctl.h>

#include "sockets.h"

enum { LOOK_INTERVAL_MS = 2, FRUITLESS_LOOKS_MAX = 1000 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, connection) open_connections;

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

static void forget_all_in_child(void)
{
    LIST_INIT(&open_connections);
    unlock();
}

__attribute__((constructor)) static void follow_forks(void)
{
    pthread_atfork(lock, unlock, forget_all_in_child);
}

void exit_track(struct connection *connection)
{
    lock();
    LIST_INSERT_HEAD(&open_connections, connection, in_process);
    unlock();
}

void exit_untrack(struct connection *connection)
{
    lock();
    LIST_REMOVE(connection, in_process);
    unlock();
}

/* The sum over all working connections. SIZE_MAX if the lock is taken: exit() may have been called by a
 * signal handler that interrupted the holder. */
static size_t unacknowledged_bytes(void)
{
    size_t total = 0;
    const struct connection *connection;
    if (pthread_mutex_trylock(&mutex) != 0)
        return SIZE_MAX;
    LIST_FOREACH (connection, &open_connections, in_process) {
        int queued;
        struct pollfd errors = {.fd = connection->watch.fd};
        if (ioctl(errors.fd, SIOCOUTQ, &queued) == 0 && queued > 0 && poll(&errors, 1, 0) == 0)
            total += (size_t)queued;
    }
    unlock();
    return total;
}

__attribute__((destructor)) static void drain_output(void)
{
    size_t least = SIZE_MAX;
    for (unsigned fruitless = 0; fruitless < FRUITLESS_LOOKS_MAX; poll(NULL, 0, LOOK_INTERVAL_MS)) {
        size_t left = unacknowledged_bytes();
        if (left == 0)
            return;
        fruitless = left < least ? 0 : fruitless + 1;
        if (left < least)
            least = left;
    }
}
