/* A peer's name, and what tp_peer_query() tells of its connection. */
#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "connections/internal.h"

void describe_name(const struct remote *remote, const struct handshake *message, char name[NAME_SIZE])
{
    char digits[9], rank[20] = "";
    sodium_bin2hex(digits, sizeof digits, remote->identity, sizeof digits / 2);
    if (remote_rank(remote) >= 0)
        snprintf(rank, sizeof rank, "rank %d, ", remote_rank(remote));
    if (message)
        snprintf(name, NAME_SIZE, "%.*s:%u (%s%s)", *rank ? 52 : HANDSHAKE_HOST_SIZE, message->host,
                 message->pid, rank, digits);
    else if (*rank)
        snprintf(name, NAME_SIZE, "%s (rank %d)", digits, remote_rank(remote));
    else
        snprintf(name, NAME_SIZE, "%s", digits);
}

void connection_describe(const struct remote *remote, tp_peer_info *info)
{
    const struct connection *connection = remote->connection;
    info->card = remote->card;
    describe_name(remote, NULL, info->name);
    if (!connection)
        return;
    memcpy(info->name, connection->name, NAME_SIZE);
    if (connection->active.port) {
        snprintf(info->provider, sizeof info->provider, "%s", connection->active.port->provider.name);
        snprintf(info->entry, sizeof info->entry, "%s", connection->active.port->public.entry);
    }
    info->status = connection_link_status(connection);
    snprintf(info->detail, sizeof info->detail, "%s", connection->passed_over ? connection->passed_over : "");
    snprintf(info->cipher, sizeof info->cipher, "%s", cipher_name(connection->cipher));
    info->counters.reconnects = connection->reconnects;
    info->counters.fallbacks = connection->fallbacks;
}
