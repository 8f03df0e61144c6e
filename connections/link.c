/* One link in the manager's hands: sending handshake messages on it, and ending it safely. */
#include "base/launcher.h"
#include "connections/internal.h"

void link_attach(struct managed_link *managed, tp_link *link,
                 void (*receive)(tp_link *, const void *, size_t))
{
    managed->link = link;
    managed->port->context->connections->link_count++;
    managed->status = TP_OK;
    link_set_receive(link, receive);
    LINK_MANAGED(link) = managed;
}

static void ignore_frame(tp_link *link, const void *frame, size_t length)
{
    (void)link, (void)frame, (void)length;
}

static void stop_receiving(tp_link *link)
{
    link_set_receive(link, ignore_frame);
    LINK_CLIENT(link) = NULL;
}

void link_move(struct managed_link *to, struct managed_link *from)
{
    *to = *from;
    from->link = NULL;
    LINK_MANAGED(to->link) = to;
    stop_receiving(to->link);
}

void link_fail(struct managed_link *managed, int status, const char *format, ...)
{
    if (!managed->link || managed->status != TP_OK)
        return;
    managed->status = status;
    stop_receiving(managed->link);
    FORMAT_INTO(managed->reason, format);
    if (managed->connection)
        connection_schedule(managed->connection, true);
    else if (!managed->held)
        accept_drop(managed);
}

void link_damaged(struct managed_link *managed, const char *symptom)
{
    enum { DAMAGED_LINKS_MAX = 100 };
    if (!managed || managed->status != TP_OK)
        return;
    struct connection *connection = managed->connection;
    const char *entry = managed->port->public.entry;
    char reason[REASON_SIZE];
    snprintf(reason, sizeof reason, "%s, so something on the network changes, drops or repeats what is sent",
             symptom);
    if (connection)
        context_log(managed->port->context, TP_LOG_WARN, "peer %s: %s: %s; connecting again",
                    connection->name, entry, reason);
    link_fail(managed, TP_ERR_PEER_CLOSED, "%s", reason);
    if (connection && managed == &connection->active && ++connection->damaged_links >= DAMAGED_LINKS_MAX)
        connection_fail(connection->remote, TP_ERR_UNREACHABLE,
                        "is unreachable, as %d links in a row delivered nothing: %s: %s", DAMAGED_LINKS_MAX,
                        entry, reason);
}

static bool is_connecting(const struct managed_link *managed)
{
    return managed->connection && managed != &managed->connection->active;
}

void link_broken(tp_link *link, int status, const char *format, ...)
{
    char reason[REASON_SIZE];
    FORMAT_INTO(reason, format);
    struct managed_link *managed = LINK_MANAGED(link);
    if (!managed || managed->status != TP_OK)
        return;
    /* A provider's own goodbye or framing is not authenticated, so on an encrypted link it fails only the
     * link, and not the peer. */
    if ((status == TP_OK || status == TP_ERR_PROTOCOL) && (link_cipher(link) || encryption_exchange(link)))
        link_damaged(managed, reason);
    else if (status == TP_OK && managed->connection && managed == &managed->connection->active)
        connection_fail(managed->connection->remote, TP_ERR_PEER_CLOSED, "has closed its endpoint");
    else
        link_fail(managed,
                  status < 0 || (status == TP_RETRY && is_connecting(managed)) ? status : TP_ERR_UNREACHABLE,
                  "%s", reason);
}

void link_close(struct managed_link *managed)
{
    tp_link *link = managed->link;
    if (!link)
        return;
    struct connections *manager = managed->port->context->connections;
    manager->link_count -= LINK_MANAGED(link) != NULL;
    stop_receiving(link);
    LINK_MANAGED(link) = managed->link = NULL;
    LINK_NEXT_TO_DISCONNECT(link) = manager->to_disconnect;
    manager->to_disconnect = link;
}

void links_disconnect(struct connections *manager)
{
    for (tp_link *link; (link = manager->to_disconnect);) {
        manager->to_disconnect = LINK_NEXT_TO_DISCONNECT(link);
        encryption_end(link);
        port_of(link->port)->provider.disconnect(link);
    }
}

void link_flush(struct managed_link *managed)
{
    if (!managed->link || managed->status != TP_OK || (managed->port->public.flags & TP_PORT_IMMEDIATE))
        return;
    tp_link *link = managed->link;
    struct connection *connection = managed->connection;
    struct port *port = managed->port;
    bool pending = port->provider.flush(link) == TP_PENDING;
    if (LINK_MANAGED(link)) /* a failed flush frees an unauthenticated `managed` */
        managed->unflushed = pending;
    if (pending && connection)
        connection_schedule(connection, false);
    else if (pending)
        port->context->connections->due = 1; /* for accept_expire() */
}

bool link_try_send(struct managed_link *managed, struct handshake *message)
{
    if (message->type == HANDSHAKE_HELLO && key_exchange_is_owed(managed))
        return key_exchange_offer(managed);
    const struct connections *manager = managed->port->context->connections;
    const tp_provider *provider = link_provider(managed->link);
    bool introduces = message->type == HANDSHAKE_HELLO || message->type == HANDSHAKE_WELCOME;
    if (introduces || message->type == HANDSHAKE_REFUSE)
        message->card = manager->card;
    if (introduces)
        message->routes = manager->routes;
    size_t size = handshake_size(message);
    unsigned char *frame = provider->reserve(managed->link, size);
    if (!frame)
        return false;
    if (introduces) {
        message->pid = (uint32_t)getpid();
        message->rank_plus_1 = (uint32_t)(launcher_rank() + 1);
        gethostname(message->host, sizeof message->host - 1);
    }
    handshake_write(message, managed->key, frame);
    provider->commit(managed->link, size);
    link_flush(managed);
    return true;
}

void link_send(struct managed_link *managed, struct handshake *message)
{
    if (!link_try_send(managed, message))
        link_fail(managed, TP_ERR_PEER_CLOSED, "the link had no room for the handshake");
}

bool link_read_reply(struct managed_link *managed, const void *frame, size_t length,
                     struct handshake *message, enum handshake_result *result)
{
    *result = handshake_read(frame, length, managed->key, message);
    bool good = *result == HANDSHAKE_GOOD;
    if (good && message->type == HANDSHAKE_REFUSE &&
        handshake_refused_by(frame, &managed->connection->remote->card))
        link_damaged(managed, "the peer could not read our handshake");
    else if (good && message->type == HANDSHAKE_REFUSE && encryption_exchange(managed->link))
        link_fail(
            managed, TP_ERR_PEER_DEAD,
            "another endpoint answers at that address, or something on the network changes the handshake");
    else if (*result == HANDSHAKE_FORGED && encryption_exchange(managed->link))
        link_damaged(managed, "the key exchange failed authentication");
    else
        return good && key_exchange_continue(managed, message);
    return true;
}

static int poll_port(struct port *port)
{
    return port->provider.progress(&port->public) + event_loop_dispatch(&port->context->events);
}

void link_poll(struct managed_link *managed)
{
    poll_port(managed->port);
}

void link_drain(struct managed_link *managed)
{
    enum { ROUNDS_MAX = 1024 };
    struct port *port = managed->port; /* the frames may activate the link, which frees `managed` */
    for (int round = 0; round < ROUNDS_MAX && poll_port(port) > 0; round++) {
    }
}
