/* One link in the registry's hands: sending greetings on it, and ending it safely. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "registry/liaison.h"

struct channel *channel_new(struct port *port)
{
    struct channel *channel = calloc(1, sizeof *channel);
    if (!channel)
        return NULL;
    channel->port = port;
    while (port->registry->ports.list[channel->rank] != port)
        channel->rank++;
    return channel;
}

void channel_attach(struct channel *channel, tp_link *link, void (*receive)(tp_link *, const void *, size_t))
{
    channel->link = link;
    channel->status = TP_OK;
    link->receive = receive;
    LINK_CHANNEL(link) = channel;
}

void link_ignore(tp_link *link, const void *frame, size_t length)
{
    (void)link, (void)frame, (void)length;
}

void channel_break(struct channel *channel, int status, const char *format, ...)
{
    if (channel->status != TP_OK)
        return;
    channel->status = status;
    if (channel->link) {
        channel->place = channel->link->place;
        channel->link->receive = link_ignore;
        LINK_CLIENT(channel->link) = NULL;
    }
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(channel->reason, sizeof channel->reason, format, arguments);
    va_end(arguments);
    if (channel->liaison)
        liaison_stir(channel->liaison);
    else
        answer_drop_stranger(channel);
}

void link_condemn(tp_link *link)
{
    struct registry *registry = port_of(link->port)->registry;
    link->receive = link_ignore;
    LINK_CLIENT(link) = LINK_CHANNEL(link) = NULL;
    LINK_NEXT_CONDEMNED(link) = registry->condemned;
    registry->condemned = link;
}

void channels_reap(struct registry *registry)
{
    for (tp_link *link; (link = registry->condemned);) {
        registry->condemned = LINK_NEXT_CONDEMNED(link);
        port_of(link->port)->provider.disconnect(link);
    }
}

void channel_hang_up(struct channel *channel)
{
    if (channel->link)
        link_condemn(channel->link);
    channel->link = NULL;
}

void channel_free(struct channel *channel, struct channels *list)
{
    if (list)
        TAILQ_REMOVE(list, channel, entry);
    channel_hang_up(channel);
    free(channel);
}

bool channel_flush(struct channel *channel)
{
    return channel->link && channel->status == TP_OK && !(channel->port->public.flags & TP_PORT_IMMEDIATE) &&
           channel->port->provider.flush(channel->link) == TP_PENDING;
}

bool channel_send(struct channel *channel, struct greeting *greeting)
{
    const struct registry *registry = channel->port->registry;
    if (greeting->type == GREETING_HELLO || greeting->type == GREETING_WELCOME) {
        greeting->card = registry->card;
        greeting->routes = registry->routes;
    }
    size_t size = greeting_size(greeting);
    unsigned char *frame = channel->port->provider.reserve(channel->link, size);
    if (!frame)
        return false;
    greeting->pid = (uint32_t)getpid();
    gethostname(greeting->host, sizeof greeting->host - 1);
    greeting_write(greeting, channel->key, frame);
    channel->port->provider.commit(channel->link, size);
    if (channel_flush(channel))
        liaison_await_room(channel->liaison);
    return true;
}

void channel_reply(struct channel *channel, struct greeting *greeting)
{
    if (!channel_send(channel, greeting))
        channel_break(channel, TP_ERR_PEER_CLOSED, "the link had no room for the handshake");
}
