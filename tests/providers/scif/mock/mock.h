/* A mock of libscif.so.0, for tests only. It works across the processes of one network namespace, and
 * takes every liberty that the real library may: short sends and receives, a connect that waits for the
 * accept, and DMA that is late and out of order. It has the calls that the provider uses, and refuses
 * every flag that the provider does not use.
 *
 *   SCIF_MOCK_NODE         this process's node, 0 (the host, the default) to 2; any other has no device
 *   SCIF_MOCK_TIMEOUT_MS   how long a connect waits for its accept; 30 s, as in the driver
 *   SCIF_MOCK_PIN_LIMIT    the longest window that can be registered, in bytes
 *   SCIF_MOCK_RESET_AFTER  resets each connection once this process has sent so many bytes on it */
#ifndef SCIF_MOCK_H
#define SCIF_MOCK_H

#include <pthread.h>
#include <stdatomic.h>

#include "providers/scif/library.h"

#define SCIF_EXPORT(result, name, parameters)                                                                \
    __attribute__((visibility("default"))) result scif_##name parameters;
SCIF_FUNCTIONS(SCIF_EXPORT)

enum { NODE_COUNT = 3, FIRST_FREE_PORT = 1088, WINDOWS_MAX = 256 };

struct window {
    off_t offset;
    size_t length; /* 0 if unused */
    char *pages;
    int protection;
};

/* Shared by a connection's two processes. */
struct connection {
    pthread_mutex_t lock; /* robust */
    atomic_bool closed;   /* no operation starts */
    atomic_bool failed;   /* none goes on */
    struct side {
        _Atomic pid_t pid;
        atomic_int active; /* operations that it has started and that have not ended */
        off_t next_offset;
        struct window windows[WINDOWS_MAX];
    } sides[2];
};

struct endpoint {
    int fd;
    enum { OPEN, BOUND, LISTENING, CONNECTED, INHERITED } state;
    uint16_t port;
    int side; /* 0 connected, 1 accepted */
    struct connection *connection;
    size_t sent;
    uint32_t hooked_events; /* those that can wake epoll */

    bool connects_in_turn; /* a non-blocking connect has yet to be collected */
    pthread_t connect_thread;
    struct scif_address callee;
    atomic_int connect_error; /* EINPROGRESS until it has ended */
};

/* Sets errno and returns -1. */
int refuse(int error);
/* A number below `bound`, from a sequence that starts alike in every process. */
size_t draw(size_t bound);
/* The number in a variable of the environment. */
size_t knob(const char *name, size_t fallback);
/* NULL if the descriptor is no endpoint. */
struct endpoint *find_endpoint(int fd);
/* Sets errno and returns NULL unless the endpoint is connected, or was. */
struct endpoint *find_connected(int fd);
bool peer_is_gone(const struct endpoint *endpoint);

/* Waits for the operations of both sides, and lets no other start. */
void connection_close(struct endpoint *endpoint);
void dma_forget_in_child(void);

#endif
