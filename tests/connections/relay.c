#include "relay.h"

#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "providers/sockets/sockets.h"

enum { FIRST_PORT = 7000, PORT_COUNT = 2, RELAY_OFFSET = 100 };

static struct relay *relay;

static struct sockaddr_in loopback(int port)
{
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
}

/* The port has the same place in an IPv6 address, and the relay listens on both kinds. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"))) int connect(int fd, __CONST_SOCKADDR_ARG to, socklen_t length)
{
    struct sockaddr_storage address;
    struct sockaddr_in *inet = memcpy(&address, to.__sockaddr__, length);
    int port = ntohs(inet->sin_port);
    if (inet->sin_family != AF_UNIX && port >= FIRST_PORT && port < FIRST_PORT + PORT_COUNT)
        inet->sin_port = htons(port + RELAY_OFFSET);
    return (int)syscall(SYS_connect, fd, &address, length);
}

static void forward(int to, const unsigned char *bytes, size_t length)
{
    size_t at = atomic_fetch_add(&relay->captured, length);
    if (at + length <= sizeof relay->capture)
        memcpy(relay->capture + at, bytes, length);
    send(to, bytes, length, MSG_NOSIGNAL);
}

static enum damage choose_damage(int frame_number)
{
    if (relay->lasting)
        return frame_number >= relay->skip ? relay->damage : DAMAGE_NONE;
    return relay->damage && relay->skip-- <= 0 ? atomic_exchange(&relay->damage, DAMAGE_NONE) : DAMAGE_NONE;
}

static void forward_frame(int to, unsigned char *item, size_t length, int number)
{
    enum damage damage = choose_damage(number);
    if (damage == DAMAGE_FLIP)
        item[PREFIX_SIZE + length * 2 / 3] ^= 4;
    if (damage == DAMAGE_LENGTH)
        memcpy(item, &(uint32_t){htole32(length < FRAME_SIZE ? FRAME_SIZE : FRAME_SIZE + 1)}, PREFIX_SIZE);
    for (int copies = damage == DAMAGE_DROP ? 0 : damage == DAMAGE_REPEAT ? 2 : 1; copies > 0; copies--)
        forward(to, item, PREFIX_SIZE + length);
}

/* Passes on the next item. Returns false at the end of the stream. */
static bool forward_item(int from, int to, int *frames)
{
    unsigned char item[PREFIX_SIZE + FRAME_SIZE];
    uint32_t prefix;
    if (recv(from, &prefix, PREFIX_SIZE, MSG_WAITALL) != PREFIX_SIZE)
        return false;
    memcpy(item, &prefix, PREFIX_SIZE);
    prefix = le32toh(prefix);
    if (prefix <= FRAME_SIZE) {
        if (recv(from, item + PREFIX_SIZE, prefix, MSG_WAITALL) != prefix)
            return false;
        forward_frame(to, item, prefix, (*frames)++);
        return true;
    }
    forward(to, item, PREFIX_SIZE);
    size_t left = prefix & PREFIX_DIRECT   ? prefix - PREFIX_DIRECT
                  : prefix >= PREFIX_QUERY ? 0
                                           : prefix & ~(PREFIX_PADDING | PREFIX_GREETING);
    for (ssize_t got; left > 0; left -= got) {
        if ((got = recv(from, item, left < sizeof item ? left : sizeof item, 0)) <= 0)
            return false;
        forward(to, item, got);
    }
    return true;
}

static void *pump(void *argument)
{
    const int *ends = argument;
    setsockopt(ends[1], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    for (int frames = 0; forward_item(ends[0], ends[1], &frames);) {
    }
    shutdown(ends[1], SHUT_RDWR);
    return NULL;
}

static void *serve(void *argument)
{
    int ends[3] = {(int)(intptr_t)argument, socket(AF_INET, SOCK_STREAM, 0), (int)(intptr_t)argument};
    struct sockaddr_in6 own = {0};
    getsockname(ends[0], (struct sockaddr *)&own, &(socklen_t){sizeof own});
    struct sockaddr_in target = loopback(ntohs(own.sin6_port) - RELAY_OFFSET);
    pthread_t back;
    if (syscall(SYS_connect, ends[1], &target, sizeof target) == 0 &&
        pthread_create(&back, NULL, pump, ends + 1) == 0) {
        pump(ends);
        pthread_join(back, NULL);
    }
    close(ends[0]);
    close(ends[1]);
    return NULL;
}

static void *take_connections(void *listener)
{
    for (pthread_t thread;; pthread_detach(thread))
        assert_int_equal(
            pthread_create(&thread, NULL, serve, (void *)(intptr_t)accept(*(int *)listener, NULL, NULL)),
            0); // NOLINT(performance-no-int-to-ptr)
    return NULL;
}

static void run_relay(struct child *parent, void *unused)
{
    int listeners[PORT_COUNT];
    (void)unused;
    for (int i = 0; i < PORT_COUNT; i++) {
        struct sockaddr_in6 any = {.sin6_family = AF_INET6,
                                   .sin6_port = htons(FIRST_PORT + RELAY_OFFSET + i)};
        pthread_t thread;
        listeners[i] = socket(AF_INET6, SOCK_STREAM, 0);
        setsockopt(listeners[i], SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
        assert_int_equal(bind(listeners[i], (struct sockaddr *)&any, sizeof any), 0);
        assert_int_equal(listen(listeners[i], 64), 0);
        assert_int_equal(pthread_create(&thread, NULL, take_connections, &listeners[i]), 0);
    }
    signal_step(parent);
    pause();
}

struct relay *relay_start(void)
{
    relay = map_shared(sizeof *relay);
    await_step(child_start(NULL, run_relay, NULL));
    return relay;
}
