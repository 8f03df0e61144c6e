/* The part of libscif.so.0 that the provider uses. No distribution ships its header. */
#ifndef SCIF_LIBRARY_H
#define SCIF_LIBRARY_H

#include <sys/types.h>
#include <transport/provider_util.h>

enum {
    SCIF_PROT_READ = 1,
    SCIF_PROT_WRITE = 2,
    SCIF_FENCE_INIT_SELF = 1,
    SCIF_SIGNAL_LOCAL = 16,
};

struct scif_address {
    uint16_t node, port;
};

/* An endpoint is a descriptor. Each call returns -1 and sets errno on failure. */
#define SCIF_FUNCTIONS(X)                                                                                    \
    X(int, open, (void))                                                                                     \
    X(int, close, (int endpoint))                                                                            \
    X(int, get_nodeIDs, (uint16_t * nodes, int room, uint16_t *self))                                        \
    X(int, bind, (int endpoint, uint16_t port))                                                              \
    X(int, listen, (int endpoint, int backlog))                                                              \
    X(int, connect, (int endpoint, struct scif_address *to))                                                 \
    X(int, accept, (int endpoint, struct scif_address *from, int *accepted, int flags))                      \
    X(int, send, (int endpoint, void *bytes, int length, int flags))                                         \
    X(int, recv, (int endpoint, void *bytes, int length, int flags))                                         \
    X(off_t, register, (int endpoint, void *pages, size_t length, off_t offset, int protection, int flags))  \
    X(int, unregister, (int endpoint, off_t offset, size_t length))                                          \
    X(int, vreadfrom, (int endpoint, void *memory, size_t length, off_t remote, int flags))                  \
    X(int, vwriteto, (int endpoint, void *memory, size_t length, off_t remote, int flags))                   \
    X(int, fence_signal,                                                                                     \
      (int endpoint, off_t local, uint64_t local_value, off_t remote, uint64_t remote_value, int flags))

struct scif_library {
#define SCIF_POINTER(result, name, parameters) result(*scif_##name) parameters; /* NOLINT: no expression */
    SCIF_FUNCTIONS(SCIF_POINTER)
#undef SCIF_POINTER
};

/* Loads the library for good. TP_ERR_ABSENT on a host with neither it nor a device. */
int library_load(tp_port *port, struct scif_library *library);

#endif
