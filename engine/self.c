/* The link from an endpoint to itself: a small provider, so that every protocol works on it unchanged. */
#include <stdlib.h>

#include "engine/endpoint.h"

enum { FRAME_SIZE = 16 << 10, BUFFER_SIZE = 8 * FRAME_SIZE };

struct self_link {
    tp_link link;
    tp_port port;
    tp_peer *peer;
    int status;
    size_t used;
    char frames[BUFFER_SIZE]; /* each after its length */
};

static void *reserve(tp_link *link, size_t length)
{
    struct self_link *self = (struct self_link *)link;
    return self->used + sizeof length + length <= BUFFER_SIZE ? self->frames + self->used + sizeof length
                                                              : NULL;
}

static void commit(tp_link *link, size_t length)
{
    struct self_link *self = (struct self_link *)link;
    memcpy(self->frames + self->used, &length, sizeof length);
    self->used += sizeof length + length;
}

/* A remote key is just the address. */
static int expose(tp_link *link, void *memory, size_t length, bool writable, tp_window *key, void **handle)
{
    (void)link, (void)length, (void)writable, (void)handle;
    memcpy(key->bytes, &memory, sizeof memory);
    return TP_OK;
}

static void conceal(tp_link *link, void *handle)
{
    (void)link, (void)handle;
}

static int get(tp_link *link, void *memory, size_t length, const tp_window *key, void *token)
{
    void *exposed;
    (void)link, (void)token;
    memcpy(&exposed, key->bytes, sizeof exposed);
    memmove(memory, exposed, length);
    return TP_OK;
}

static int put(tp_link *link, const void *memory, size_t length, const tp_window *key, void *token)
{
    void *exposed;
    (void)link, (void)token;
    memcpy(&exposed, key->bytes, sizeof exposed);
    memmove(exposed, memory, length);
    return TP_OK;
}

static const tp_provider provider = {.name = "self",
                                     .reserve = reserve,
                                     .commit = commit,
                                     .expose = expose,
                                     .conceal = conceal,
                                     .get = get,
                                     .put = put};

int self_connect(tp_peer *peer)
{
    struct self_link *self = malloc(sizeof *self);
    if (!self)
        return TP_ERR_MEMORY;
    self->port = (tp_port){.flags = TP_PORT_UNBREAKABLE | TP_PORT_IMMEDIATE,
                           .frame_size = FRAME_SIZE,
                           .eager_limit = BUFFER_SIZE / 2};
    self->link = (tp_link){.port = &self->port};
    self->peer = peer;
    self->status = TP_OK;
    self->used = 0;
    peer->endpoint->self = self;
    struct link_parameters parameters;
    peer_callbacks.parameters(&peer->remote, &self->port, &parameters);
    peer_callbacks.link_up(&peer->remote, &self->link, &provider, &parameters);
    return TP_OK;
}

__attribute__((noinline)) int self_progress(tp_endpoint *endpoint)
{
    struct self_link *self = endpoint->self;
    if (self->used == 0 && self->status == TP_OK)
        return 0;
    for (size_t at = 0, length; at < self->used && self->status == TP_OK; at += sizeof length + length) {
        memcpy(&length, self->frames + at, sizeof length);
        self->link.receive(&self->link, self->frames + at + sizeof length, length);
    }
    self->used = 0;
    if (self->status != TP_OK) {
        struct remote *remote = &self->peer->remote;
        int status = self->status;
        self_close(endpoint);
        peer_callbacks.failed(remote, status, error_meaning(status));
    }
    return 1;
}

void self_fail(tp_endpoint *endpoint, int status)
{
    if (endpoint->self)
        endpoint->self->status = status;
}

void self_close(tp_endpoint *endpoint)
{
    if (endpoint->self)
        peer_callbacks.link_down(&endpoint->self->peer->remote);
    free(endpoint->self);
    endpoint->self = NULL;
}
