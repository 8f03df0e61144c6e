/* A peer's name, and what tp_peer_query() tells of its connection. */
#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "connections/internal.h"

void describe_name(const struct remote *remote, const struct peer_process *process, char name[NAME_SIZE])
{
    char digits[9], rank[20] = "";
    sodium_bin2hex(digits, sizeof digits, remote->identity, sizeof digits / 2);
    if (remote_rank(remote) >= 0)
        snprintf(rank, sizeof rank, "rank %d, ", remote_rank(remote));
    if (process && process->pid)
        snprintf(name, NAME_SIZE, "%.*s:%u (%s%s)", *rank ? 52 : HANDSHAKE_HOST_SIZE, process->host,
                 process->pid, rank, digits);
    else if (*rank)
        snprintf(name, NAME_SIZE, "%s (rank %d)", digits, remote_rank(remote));
    else
        snprintf(name, NAME_SIZE, "%s", digits);
}

void connection_set_rank(struct remote *remote, int rank)
{
    remote->rank_plus_1 = rank < 0 ? 0 : (uint32_t)rank + 1;
    if (remote->connection)
        describe_name(remote, &remote->connection->process, remote->connection->name);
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
