#include "tests/support/mock_port.h"

#include <stdio.h>

struct mock mock;

void mock_complain(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: %s is false; the last error was: %s\n", file, line, condition, tp_last_error());
    abort();
}

static struct mock_link *own(tp_link *link)
{
    return (struct mock_link *)link;
}

struct mock_link *mock_link(void)
{
    for (size_t i = 0; i < MOCK_LINKS; i++) {
        if (mock.links[i])
            continue;
        mock.links[i] = calloc(1, sizeof(struct mock_link));
        mock.links[i]->link = (tp_link){.port = &mock.port->public, .place = 1, .reached = true};
        return mock.links[i];
    }
    return NULL;
}

static int connect_link(tp_port *port, const unsigned char *identity, const unsigned char *route,
                        size_t length, unsigned index, tp_link **made)
{
    unsigned char copy[TP_ROUTE_MAX];
    (void)identity;
    memcpy(copy, route, length);
    if (index > 0)
        return TP_NONE;
    struct mock_link *link = mock_link();
    if (!link)
        return port->host->fail(port, TP_ERR_SYSTEM, "no link is free");
    link->outgoing = true;
    *made = &link->link;
    return TP_OK;
}

static void disconnect(tp_link *link)
{
    for (size_t i = 0; i < MOCK_LINKS; i++) {
        if (mock.links[i] == own(link))
            mock.links[i] = NULL;
    }
    if (mock.transfer && !((struct request *)mock.transfer)->rendezvous.transferring)
        mock.transfer = NULL;
    free(link);
}

static void *reserve(tp_link *link, size_t length)
{
    CHECK(length > 0 && length <= MOCK_FRAME_SIZE && !own(link)->frame);
    return own(link)->frame = mock.full ? NULL : malloc(length);
}

static void commit(tp_link *link, size_t length)
{
    if (mock.on_commit)
        mock.on_commit(own(link), own(link)->frame, length);
    free(own(link)->frame);
    own(link)->frame = NULL;
}

static int flush(tp_link *link)
{
    (void)link;
    return mock.full ? TP_PENDING : TP_OK;
}

/* Has a sanitizer check that the memory is still the operation's. */
static void touch(const void *memory, size_t length)
{
    const volatile char *bytes = memory;
    (void)bytes[0], (void)bytes[length - 1];
}

static size_t send_direct(tp_link *link, const void *bytes, size_t length)
{
    (void)link;
    touch(bytes, length);
    return mock.full ? 0 : MIN(length, 1500);
}

static int expose(tp_link *link, void *memory, size_t length, bool writable, tp_window *window, void **handle)
{
    (void)link, (void)writable;
    touch(memory, length);
    memset(window->bytes, 'w', sizeof window->bytes);
    *handle = malloc(1); /* so that a missing or second conceal() is found */
    return TP_OK;
}

static void conceal(tp_link *link, void *handle)
{
    (void)link;
    free(handle);
}

static int put(tp_link *link, const void *memory, size_t length, const tp_window *window, void *token)
{
    (void)link, (void)window;
    touch(memory, length);
    if (mock.transfer)
        return TP_RETRY;
    if (mock.transfer_status == TP_PENDING)
        mock.transfer = token;
    return mock.transfer_status;
}

static int get(tp_link *link, void *memory, size_t length, const tp_window *window, void *token)
{
    return put(link, memory, length, window, token);
}

static int grant(tp_link *link, void *memory, size_t length, unsigned access, tp_window *window,
                 void **handle)
{
    return expose(link, memory, length, access & TP_REMOTE_WRITE, window, handle);
}

static int transfer_directly(tp_link *link, void *memory, size_t length, const tp_window *window,
                             size_t offset, bool writes, void *token)
{
    (void)offset, (void)writes;
    return put(link, memory, length, window, token);
}

/* shm's port is opened for its sake, and then loses all that would reach another process. */
void mock_open(unsigned port_flags)
{
    static const char providers[] = "TRANSPORT_PROVIDERS=" SHM_MODULE;
    static const char *const settings[] = {providers,
                                           "TRANSPORT_CONF=/dev/null",
                                           "TRANSPORT_UNEXPECTED_LIMIT=64K",
                                           "TRANSPORT_LOG=error",
                                           "TRANSPORT_PROGRESS=off",
                                           NULL};
    mock = (struct mock){0};
    CHECK(tp_open(&(tp_options){sizeof(tp_options), 0, settings}, &mock.endpoint) == TP_OK);
    const struct ports *ports = &mock.endpoint->context.ports;
    CHECK(ports->count == 1);
    mock.port = ports->list[0];
    tp_provider *provider = &mock.port->provider;
    *provider = (tp_provider){.name = provider->name,
                              .close = provider->close,
                              .route = provider->route,
                              .progress = provider->progress,
                              .arm = provider->arm,
                              .connect = connect_link,
                              .disconnect = disconnect,
                              .reserve = reserve,
                              .commit = commit,
                              .flush = flush,
                              .send_direct = send_direct,
                              .grant = grant,
                              .revoke = conceal,
                              .transfer = transfer_directly,
                              .expose = expose,
                              .conceal = conceal,
                              .get = get,
                              .put = put};
    tp_port *port = &mock.port->public;
    port->flags = port_flags;
    port->frame_size = MOCK_FRAME_SIZE;
    port->eager_limit = MOCK_EAGER_LIMIT;
    port->direct_minimum = port->bulk_minimum = 3000;
    card_begin(&mock.far_card);
    card_finish(&mock.far_card, ports);
    CHECK(tp_peer_add(mock.endpoint, &mock.far_card, &mock.peer) == TP_OK);
}

void mock_fail_peers(void (*completed)(const tp_completion *completion))
{
    tp_completion completion;
    for (tp_peer *peer = NULL; (peer = tp_peer_next(mock.endpoint, peer));) {
        if (peer->remote.connection)
            connection_fail(&peer->remote, TP_ERR_PEER_DEAD, "has played its part");
    }
    while (tp_poll(mock.endpoint, &completion, 1) == 1)
        completed(&completion);
}

void mock_close(void)
{
    int status = tp_close(mock.endpoint);
    CHECK(status == TP_OK || status == TP_ERR_TIMEOUT); /* a peer that was given up may lack a send */
    for (size_t i = 0; i < MOCK_LINKS; i++)
        CHECK(!mock.links[i]);
}

struct mock_link *mock_activate(const struct link_parameters *theirs)
{
    struct connections *manager = &mock.endpoint->connections;
    struct connection *connection = connection_of(manager, manager->callbacks->find(manager, &mock.far_card));
    connection_close_link(connection);
    struct mock_link *link = mock_link();
    struct managed_link managed = {&link->link, mock.port, connection, .epoch = connection->active.epoch + 1};
    struct link_parameters parameters = *theirs;
    parameters.window = parameters.window ? parameters.window : WINDOW_MIN;
    link_attach(&managed, &link->link, NULL);
    connection_activate(connection, &managed, NULL, &parameters);
    return link;
}

void mock_deliver(struct mock_link *link, const void *frame, size_t length)
{
    if (link->broken || length == 0)
        return;
    void *copy = memcpy(malloc(length), frame, length);
    link->link.receive(&link->link, copy, length);
    free(copy);
}

void mock_break(struct mock_link *link, int status)
{
    link->broken = true;
    mock.port->public.host->broken(&link->link, status, "the script broke it");
}
