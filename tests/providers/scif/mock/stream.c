/* Endpoints and their byte streams, on abstract UNIX sockets. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <unistd.h>

#include "mock.h"

enum { DESCRIPTORS_MAX = 65536, RING_SIZE = 4096 };
enum { TURN_PORT = 1 }; /* whoever has bound it is being served by the node's one connecting thread */

/* The first bytes of a connection. Unread, they are enough to keep the socket from being writable. */
struct hello {
    struct scif_address from;
    char ballast[RING_SIZE / 2];
};

static _Atomic(struct endpoint *) endpoints[DESCRIPTORS_MAX];
static atomic_int highest_fd;

int refuse(int error)
{
    errno = error;
    return -1;
}

size_t draw(size_t bound)
{
    static atomic_uint draws;
    unsigned seed = ++draws * 2654435761U;
    return (size_t)rand_r(&seed) % bound;
}

size_t knob(const char *name, size_t fallback)
{
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 0) : fallback;
}

static uint16_t own_node(void)
{
    return (uint16_t)knob("SCIF_MOCK_NODE", 0);
}

/* The driver ties an endpoint to the process that opened it: a child's copy keeps nothing alive. */
static void detach_child(void)
{
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    for (int fd = 0; fd <= highest_fd; fd++)
        if (endpoints[fd]) {
            dup3(nothing, fd, O_CLOEXEC);
            endpoints[fd]->state = INHERITED;
            endpoints[fd]->connects_in_turn = false;
        }
    close(nothing);
    dma_forget_in_child();
}

__attribute__((constructor)) static void start(void)
{
    pthread_atfork(NULL, NULL, detach_child);
}

struct endpoint *find_endpoint(int fd)
{
    return fd >= 0 && fd < DESCRIPTORS_MAX ? endpoints[fd] : NULL;
}

static struct endpoint *find(int fd)
{
    struct endpoint *endpoint = find_endpoint(fd);
    if (!endpoint)
        errno = EBADF;
    return endpoint;
}

struct endpoint *find_connected(int fd)
{
    struct endpoint *endpoint = find(fd);
    if (!endpoint || endpoint->state == CONNECTED)
        return endpoint;
    errno = ENOTCONN;
    return NULL;
}

static short events_of(const struct endpoint *endpoint)
{
    struct pollfd look = {.fd = endpoint->fd, .events = POLLOUT};
    poll(&look, 1, 0);
    return look.revents;
}

bool peer_is_gone(const struct endpoint *endpoint)
{
    return events_of(endpoint) & POLLHUP;
}

static struct endpoint *keep(int fd)
{
    if (fd < 0)
        return NULL;
    struct endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint || fd >= DESCRIPTORS_MAX)
        abort();
    int size = RING_SIZE / 2; /* the kernel doubles it */
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    endpoint->fd = fd;
    endpoints[fd] = endpoint;
    for (int seen = highest_fd; seen < fd && !atomic_compare_exchange_weak(&highest_fd, &seen, fd);)
        continue;
    return endpoint;
}

static struct sockaddr_un name_of(struct scif_address address)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "scif-mock/%u/%u", address.node, address.port);
    return name;
}

int scif_open(void)
{
    if (own_node() >= NODE_COUNT)
        return refuse(ENOENT);
    struct endpoint *endpoint = keep(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    return endpoint ? endpoint->fd : -1;
}

int scif_close(int fd)
{
    struct endpoint *endpoint = find(fd);
    if (!endpoint)
        return -1;
    if (endpoint->connects_in_turn)
        pthread_join(endpoint->connect_thread, NULL);
    if (endpoint->state == CONNECTED)
        connection_close(endpoint);
    if (endpoint->connection)
        munmap(endpoint->connection, sizeof *endpoint->connection);
    endpoints[fd] = NULL;
    free(endpoint);
    return close(fd);
}

int scif_get_nodeIDs(uint16_t *nodes, int room, uint16_t *self)
{
    for (int node = 0; node < NODE_COUNT && node < room; node++)
        nodes[node] = (uint16_t)node;
    *self = own_node();
    return NODE_COUNT;
}

int scif_bind(int fd, uint16_t port)
{
    struct endpoint *endpoint = find(fd);
    if (!endpoint)
        return -1;
    if (endpoint->state != OPEN)
        return refuse(EINVAL);
    for (int number = port ? port : FIRST_FREE_PORT; number <= (port ? port : UINT16_MAX); number++) {
        struct sockaddr_un name = name_of((struct scif_address){own_node(), (uint16_t)number});
        if (bind(fd, (struct sockaddr *)&name, sizeof name) == 0) {
            endpoint->state = BOUND;
            return endpoint->port = (uint16_t)number;
        }
    }
    return refuse(port ? EINVAL : ENOSPC);
}

int scif_listen(int fd, int backlog)
{
    struct endpoint *endpoint = find(fd);
    if (!endpoint)
        return -1;
    if (endpoint->state != BOUND)
        return refuse(EINVAL);
    endpoint->state = LISTENING;
    fcntl(fd, F_SETFL, O_NONBLOCK);
    return listen(fd, backlog);
}

static void map_connection(struct endpoint *endpoint, int memory, int side)
{
    endpoint->connection =
        mmap(NULL, sizeof(struct connection), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (endpoint->connection == MAP_FAILED)
        abort();
    endpoint->side = side;
    endpoint->connection->sides[side].pid = getpid();
}

/* Sends or receives a hello, and with it the descriptor of the connection's shared memory. */
static bool pass_hello(int fd, struct hello *hello, int *memory, bool sending)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    struct iovec piece = {hello, sizeof *hello};
    struct msghdr message = {
        .msg_iov = &piece, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    *rights = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), memory, sizeof *memory);
    ssize_t count =
        sending ? sendmsg(fd, &message, MSG_NOSIGNAL) : recvmsg(fd, &message, MSG_WAITALL | MSG_CMSG_CLOEXEC);
    memcpy(memory, CMSG_DATA(rights), sizeof *memory);
    return count == sizeof *hello && *memory >= 0;
}

/* Returns 0 once the callee has accepted, or an errno. */
static int connect_and_wait(struct endpoint *endpoint)
{
    int memory = memfd_create("scif-mock", MFD_CLOEXEC);
    if (memory < 0 || ftruncate(memory, sizeof(struct connection)) != 0)
        return ENOMEM;
    map_connection(endpoint, memory, 0);
    pthread_mutexattr_t shared;
    pthread_mutexattr_init(&shared);
    pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&shared, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&endpoint->connection->lock, &shared);

    struct sockaddr_un name = name_of(endpoint->callee);
    struct hello hello = {.from = {own_node(), endpoint->port}};
    bool queued = connect(endpoint->fd, (struct sockaddr *)&name, sizeof name) == 0 &&
                  pass_hello(endpoint->fd, &hello, &memory, true);
    close(memory);
    if (!queued)
        return ECONNREFUSED;
    int timeout_ms = (int)knob("SCIF_MOCK_TIMEOUT_MS", 30000);
    for (bool gone = false; !endpoint->connection->sides[1].pid; gone = peer_is_gone(endpoint)) {
        if (gone)
            return ECONNREFUSED;
        if (poll(&(struct pollfd){endpoint->fd, POLLOUT, 0}, 1, timeout_ms) == 0)
            return ENODEV;
    }
    endpoint->state = CONNECTED;
    return 0;
}

/* Waits for the node's connecting thread. Closing the result frees it. */
static int take_turn(void)
{
    int turn = scif_open();
    while (scif_bind(turn, TURN_PORT) < 0)
        usleep(1000);
    return turn;
}

static void *connect_in_turn(void *argument)
{
    struct endpoint *endpoint = argument;
    int turn = take_turn();
    endpoint->connect_error = connect_and_wait(endpoint);
    scif_close(turn);
    return NULL;
}

/* Like the driver's, this waits for other processes' connects too. */
static int collect_connect(struct endpoint *endpoint)
{
    if (endpoint->connect_error == EINPROGRESS)
        return EINPROGRESS;
    pthread_join(endpoint->connect_thread, NULL);
    scif_close(take_turn());
    endpoint->connects_in_turn = false;
    return endpoint->connect_error;
}

static int start_connect(struct endpoint *endpoint, struct scif_address to)
{
    if (endpoint->state != BOUND || endpoint->connection)
        return endpoint->state == CONNECTED ? EISCONN : EOPNOTSUPP;
    endpoint->callee = to;
    if (!(fcntl(endpoint->fd, F_GETFL) & O_NONBLOCK))
        return connect_and_wait(endpoint);
    endpoint->connects_in_turn = true;
    endpoint->connect_error = EINPROGRESS;
    if (pthread_create(&endpoint->connect_thread, NULL, connect_in_turn, endpoint) != 0)
        abort();
    return EINPROGRESS;
}

int scif_connect(int fd, struct scif_address *to)
{
    struct endpoint *endpoint = find(fd);
    if (!endpoint)
        return -1;
    if (to->node >= NODE_COUNT)
        return refuse(ENODEV);
    if (!endpoint->connects_in_turn && endpoint->state == OPEN && scif_bind(fd, 0) < 0)
        return -1;
    int error = endpoint->connects_in_turn ? collect_connect(endpoint) : start_connect(endpoint, *to);
    return error ? refuse(error) : endpoint->port;
}

int scif_accept(int fd, struct scif_address *from, int *accepted, int flags)
{
    struct endpoint *listener = find(fd);
    if (!listener)
        return -1;
    if (flags || listener->state != LISTENING)
        return refuse(EINVAL);
    struct endpoint *endpoint = keep(accept4(fd, NULL, NULL, SOCK_CLOEXEC));
    if (!endpoint)
        return -1;
    struct hello hello;
    int memory = -1;
    if (!pass_hello(endpoint->fd, &hello, &memory, false)) {
        scif_close(endpoint->fd);
        return refuse(ECONNRESET);
    }
    map_connection(endpoint, memory, 1);
    close(memory);
    endpoint->state = CONNECTED;
    *from = hello.from;
    *accepted = endpoint->fd;
    return 0;
}

/* One call in four moves less than it could. */
static size_t shorten(int length)
{
    size_t most = length < RING_SIZE ? (size_t)length : RING_SIZE - 1;
    return draw(4) ? most : 1 + draw(most);
}

static int stream_result(ssize_t count)
{
    return count > 0 ? (int)count : count < 0 && errno == EAGAIN ? 0 : refuse(ECONNRESET);
}

int scif_send(int fd, void *bytes, int length, int flags)
{
    struct endpoint *endpoint = find_connected(fd);
    if (!endpoint)
        return -1;
    if (flags || length <= 0)
        return length || flags ? refuse(EINVAL) : 0;
    if (endpoint->sent >= knob("SCIF_MOCK_RESET_AFTER", SIZE_MAX))
        shutdown(fd, SHUT_RDWR);
    int count = stream_result(send(fd, bytes, shorten(length), MSG_DONTWAIT | MSG_NOSIGNAL));
    endpoint->sent += count > 0 ? (size_t)count : 0;
    return count;
}

int scif_recv(int fd, void *bytes, int length, int flags)
{
    if (!find_connected(fd))
        return -1;
    if (flags || length <= 0)
        return length || flags ? refuse(EINVAL) : 0;
    return stream_result(recv(fd, bytes, shorten(length), MSG_DONTWAIT));
}
