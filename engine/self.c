/* The link from an endpoint to itself: a small provider, so that every protocol works on it unchanged. */
#include <stdlib.h>

#include "base/error.h"
#include "engine/internal.h"

enum { FRAME_SIZE = 16 << 10, BUFFER_SIZE = 8 * FRAME_SIZE };

struct self_link {
    tp_link link;
    tp_port port;
    struct conn *conn;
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

static int expose(tp_link *link, void *memory, size_t length, bool writable, tp_window *window, void **handle)
{
    (void)link, (void)length, (void)writable, (void)handle;
    memcpy(window->bytes, &memory, sizeof memory);
    return TP_OK;
}

static void conceal(tp_link *link, void *handle)
{
    (void)link, (void)handle;
}

static void *exposed(const tp_window *window)
{
    void *memory;
    memcpy(&memory, window->bytes, sizeof memory);
    return memory;
}

static int get(tp_link *link, void *memory, size_t length, const tp_window *window, void *token)
{
    (void)link, (void)token;
    memmove(memory, exposed(window), length);
    return TP_OK;
}

static int put(tp_link *link, const void *memory, size_t length, const tp_window *window, void *token)
{
    (void)link, (void)token;
    memmove(exposed(window), memory, length);
    return TP_OK;
}

static const tp_provider provider = {.name = "self",
                                     .reserve = reserve,
                                     .commit = commit,
                                     .expose = expose,
                                     .conceal = conceal,
                                     .get = get,
                                     .put = put};

int self_connect(struct conn *conn)
{
    struct self_link *self = malloc(sizeof *self);
    if (!self)
        return TP_ERR_MEMORY;
    self->port = (tp_port){.flags = TP_PORT_UNBREAKABLE | TP_PORT_IMMEDIATE,
                           .frame_size = FRAME_SIZE,
                           .eager_limit = BUFFER_SIZE / 2};
    self->link = (tp_link){.port = &self->port};
    self->conn = conn;
    self->status = TP_OK;
    self->used = 0;
    conn->endpoint->self = self;
    struct terms terms;
    conn_client.terms(&conn->peer->contact, &self->port, &terms);
    conn_client.linked(&conn->peer->contact, &self->link, &provider, &terms);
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
        struct contact *contact = &self->conn->peer->contact;
        int status = self->status;
        self_close(endpoint);
        conn_client.failed(contact, status, error_meaning(status));
    }
    return 1;
}

void self_abandon(tp_endpoint *endpoint, int status)
{
    if (endpoint->self)
        endpoint->self->status = status;
}

void self_close(tp_endpoint *endpoint)
{
    if (endpoint->self)
        conn_client.unlinked(&endpoint->self->conn->peer->contact);
    free(endpoint->self);
    endpoint->self = NULL;
}
