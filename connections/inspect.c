/* Describing a connection of another process. */
#include "base/process_memory.h"
#include "connections/internal.h"

size_t connection_size(void)
{
    return sizeof(struct connection);
}

void connection_describe_in(int memory, const struct remote *remote, tp_peer_info *info)
{
    struct connection connection;
    const char *provider;
    describe_name(remote, NULL, info->name);
    if (!PROCESS_READ(memory, remote->connection, &connection))
        return;
    snprintf(info->name, sizeof info->name, "%.*s", NAME_SIZE - 1, connection.name);
    if (connection.active.port && PROCESS_READ(memory, &connection.active.port->provider.name, &provider))
        process_read_string(memory, provider, info->provider, sizeof info->provider);
    process_read_string(memory, connection.passed_over, info->detail, sizeof info->detail);
    info->status = connection_link_status(&connection);
    info->counters.reconnects = connection.reconnects;
    info->counters.fallbacks = connection.fallbacks;
}
