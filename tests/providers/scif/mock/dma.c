/* Windows, and a DMA engine: a thread that starts late, takes operations in any order, and copies the second
 * part of each first. Like the real one, it goes on into a window that has been unregistered meanwhile. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/uio.h>
#include <unistd.h>

#include "mock.h"

enum { DELAY_MAX_US = 200, CLOSE_WAIT_MS = 1000, COPY_MAX = 1 << 30 };

struct operation {
    struct endpoint *endpoint;
    enum { READ, WRITE, SIGNAL } kind;
    char *local, *remote;
    size_t length; /* still to copy */
    uint64_t value;
    TAILQ_ENTRY(operation) order;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
static TAILQ_HEAD(, operation) operations = TAILQ_HEAD_INITIALIZER(operations);
static bool engine_runs;

void dma_forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&work, NULL);
    TAILQ_INIT(&operations);
    engine_runs = false;
}

static void connection_lock(struct connection *connection)
{
    if (pthread_mutex_lock(&connection->lock) == EOWNERDEAD)
        pthread_mutex_consistent(&connection->lock);
}

static struct side *own_side(const struct endpoint *endpoint)
{
    return &endpoint->connection->sides[endpoint->side];
}

static struct side *far_side(const struct endpoint *endpoint)
{
    return &endpoint->connection->sides[!endpoint->side];
}

void connection_close(struct endpoint *endpoint)
{
    connection_lock(endpoint->connection);
    endpoint->connection->closed = true;
    pthread_mutex_unlock(&endpoint->connection->lock);
    while (own_side(endpoint)->active)
        usleep(100);
    /* The far engine is a thread, which unlike hardware dies or stops with its process. */
    for (int waited = 0; waited < CLOSE_WAIT_MS && far_side(endpoint)->active && !peer_is_gone(endpoint);
         waited++)
        usleep(1000);
    endpoint->connection->failed = true;
}

/* Any operation, except a signal that has an earlier operation of its endpoint to wait for. */
static struct operation *choose(void)
{
    struct operation *chosen = TAILQ_FIRST(&operations), *other;
    for (size_t steps = draw(8); steps && TAILQ_NEXT(chosen, order); steps--)
        chosen = TAILQ_NEXT(chosen, order);
    if (chosen->kind != SIGNAL)
        return chosen;
    for (other = TAILQ_FIRST(&operations); other != chosen; other = TAILQ_NEXT(other, order))
        if (other->endpoint == chosen->endpoint && other->kind != SIGNAL)
            return other;
    return chosen;
}

/* Real pages outlive a process while DMA needs them. Here the copy fails, so no later fence may signal. */
static void advance(struct operation *operation)
{
    struct connection *connection = operation->endpoint->connection;
    if (connection->failed) {
        operation->length = 0;
    } else if (operation->kind == SIGNAL) {
        atomic_store((_Atomic uint64_t *)operation->local, operation->value);
    } else {
        size_t start = draw(2) ? draw(operation->length) : 0;
        if (operation->length - start > COPY_MAX)
            start = operation->length - COPY_MAX;
        struct iovec local = {operation->local + start, operation->length - start};
        struct iovec remote = {operation->remote + start, local.iov_len};
        pid_t pid = far_side(operation->endpoint)->pid;
        ssize_t count = operation->kind == READ ? process_vm_readv(pid, &local, 1, &remote, 1, 0)
                                                : process_vm_writev(pid, &local, 1, &remote, 1, 0);
        if (count != (ssize_t)local.iov_len) {
            connection->failed = true;
            shutdown(operation->endpoint->fd, SHUT_RDWR);
        }
        operation->length = start;
    }
}

static void *run_engine(void *unused)
{
    for (;;) {
        pthread_mutex_lock(&lock);
        while (TAILQ_EMPTY(&operations))
            pthread_cond_wait(&work, &lock);
        struct operation *operation = choose();
        pthread_mutex_unlock(&lock);
        if (operation->kind != SIGNAL)
            usleep((useconds_t)draw(DELAY_MAX_US));
        advance(operation);
        if (operation->length)
            continue;
        pthread_mutex_lock(&lock);
        TAILQ_REMOVE(&operations, operation, order);
        pthread_mutex_unlock(&lock);
        own_side(operation->endpoint)->active--;
        free(operation);
    }
    return unused;
}

static void enqueue(struct operation wanted)
{
    struct operation *operation = malloc(sizeof *operation);
    if (!operation)
        abort();
    *operation = wanted;
    own_side(wanted.endpoint)->active++;
    pthread_mutex_lock(&lock);
    if (!engine_runs) {
        sigset_t all, before;
        pthread_t engine;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        if (pthread_create(&engine, NULL, run_engine, NULL) != 0)
            abort();
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        pthread_detach(engine);
        engine_runs = true;
    }
    TAILQ_INSERT_TAIL(&operations, operation, order);
    pthread_cond_signal(&work);
    pthread_mutex_unlock(&lock);
}

/* Returns a live endpoint with its connection locked, or sets errno. */
static struct endpoint *enter(int fd)
{
    struct endpoint *endpoint = find_connected(fd);
    if (!endpoint)
        return NULL;
    connection_lock(endpoint->connection);
    if (!endpoint->connection->closed && !peer_is_gone(endpoint))
        return endpoint;
    pthread_mutex_unlock(&endpoint->connection->lock);
    errno = ECONNRESET;
    return NULL;
}

static int leave(struct endpoint *endpoint, int error)
{
    pthread_mutex_unlock(&endpoint->connection->lock);
    return error ? refuse(error) : 0;
}

static struct window *window_at(struct side *side, off_t offset, size_t length)
{
    for (struct window *window = side->windows; window < side->windows + WINDOWS_MAX; window++)
        if (length && offset >= window->offset && length <= window->length &&
            (size_t)(offset - window->offset) <= window->length - length)
            return window;
    return NULL;
}

off_t scif_register(int fd, void *pages, size_t length, off_t offset, int protection, int flags)
{
    size_t page = (size_t)getpagesize();
    if (!length || (uintptr_t)pages % page || length % page || offset < 0 || flags || !protection ||
        protection & ~(SCIF_PROT_READ | SCIF_PROT_WRITE))
        return refuse(EINVAL);
    struct endpoint *endpoint = enter(fd);
    if (!endpoint)
        return -1;
    struct side *side = own_side(endpoint);
    struct window *window = side->windows;
    while (window < side->windows + WINDOWS_MAX && window->length)
        window++;
    if (window == side->windows + WINDOWS_MAX || length > knob("SCIF_MOCK_PIN_LIMIT", SIZE_MAX))
        return leave(endpoint, ENOMEM);
    /* High, like the driver's, and never used twice, so that a stale offset is always caught. */
    offset = ((off_t)1 << 62) + side->next_offset;
    side->next_offset += (off_t)(length + page);
    *window = (struct window){offset, length, pages, protection};
    leave(endpoint, 0);
    return offset;
}

int scif_unregister(int fd, off_t offset, size_t length)
{
    struct endpoint *endpoint = enter(fd);
    if (!endpoint)
        return -1;
    struct window *window = window_at(own_side(endpoint), offset, length);
    if (!window || window->length != length)
        return leave(endpoint, window ? EINVAL : ENXIO);
    window->length = 0;
    return leave(endpoint, 0);
}

/* Starts an operation that names `length` bytes at `offset` of a window. */
static int start(int fd, struct operation operation, off_t offset, size_t length)
{
    struct endpoint *endpoint = operation.endpoint = enter(fd);
    if (!endpoint)
        return -1;
    bool is_signal = operation.kind == SIGNAL;
    struct window *window = window_at(is_signal ? own_side(endpoint) : far_side(endpoint), offset, length);
    if (!window)
        return leave(endpoint, ENXIO);
    if (!(window->protection & (operation.kind == READ ? SCIF_PROT_READ : SCIF_PROT_WRITE)))
        return leave(endpoint, EACCES);
    *(is_signal ? &operation.local : &operation.remote) = window->pages + (offset - window->offset);
    enqueue(operation);
    return leave(endpoint, 0);
}

int scif_vreadfrom(int fd, void *memory, size_t length, off_t remote, int flags)
{
    struct operation operation = {.kind = READ, .local = memory, .length = length};
    return flags || !length ? refuse(EINVAL) : start(fd, operation, remote, length);
}

int scif_vwriteto(int fd, void *memory, size_t length, off_t remote, int flags)
{
    struct operation operation = {.kind = WRITE, .local = memory, .length = length};
    return flags || !length ? refuse(EINVAL) : start(fd, operation, remote, length);
}

int scif_fence_signal(int fd, off_t local, uint64_t local_value, off_t remote, uint64_t remote_value,
                      int flags)
{
    (void)remote, (void)remote_value;
    if (flags != (SCIF_FENCE_INIT_SELF | SCIF_SIGNAL_LOCAL) || local % 8)
        return refuse(EINVAL);
    return start(fd, (struct operation){.kind = SIGNAL, .value = local_value}, local, sizeof local_value);
}
