/* One link in the manager's hands: sending handshake messages on it, and ending it safely. */
#include "connections/internal.h"

void link_attach(struct managed_link *managed, tp_link *link,
                 void (*receive)(tp_link *, const void *, size_t))
{
    managed->link = link;
    managed->port->context->connections->link_count++;
    managed->status = TP_OK;
    link->receive = receive;
    LINK_MANAGED(link) = managed;
}

static void ignore_frame(tp_link *link, const void *frame, size_t length)
{
    (void)link, (void)frame, (void)length;
}

static void stop_receiving(tp_link *link)
{
    link->receive = ignore_frame;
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
    else
        accept_drop(managed);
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
    if (status == TP_OK && managed->connection && managed == &managed->connection->active)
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
        port_of(link->port)->provider.disconnect(link);
    }
}

void link_flush(struct managed_link *managed)
{
    struct connection *connection = managed->connection;
    if (managed->link && managed->status == TP_OK && !(managed->port->public.flags & TP_PORT_IMMEDIATE) &&
        managed->port->provider.flush(managed->link) == TP_PENDING && connection)
        connection_schedule(connection, false);
}

bool link_try_send(struct managed_link *managed, struct handshake *message)
{
    const struct connections *manager = managed->port->context->connections;
    if (message->type == HANDSHAKE_HELLO || message->type == HANDSHAKE_WELCOME) {
        message->card = manager->card;
        message->routes = manager->routes;
    }
    size_t size = handshake_size(message);
    unsigned char *frame = managed->port->provider.reserve(managed->link, size);
    if (!frame)
        return false;
    message->pid = (uint32_t)getpid();
    gethostname(message->host, sizeof message->host - 1);
    handshake_write(message, managed->key, frame);
    managed->port->provider.commit(managed->link, size);
    link_flush(managed);
    return true;
}

void link_send(struct managed_link *managed, struct handshake *message)
{
    if (!link_try_send(managed, message))
        link_fail(managed, TP_ERR_PEER_CLOSED, "the link had no room for the handshake");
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
