/* The services that providers get through tp_host. */
#include <stdio.h>

#include "base/clock.h"
#include "base/copy.h"
#include "base/descriptors.h"
#include "base/log.h"
#include "registry/liaison.h"

TP_PRINTF(3) static int fail(tp_port *port, int status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(port_of(port)->reason, REASON_SIZE, format, arguments);
    va_end(arguments);
    return status;
}

TP_PRINTF(3) static void log_for_port(tp_port *port, tp_log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_line_v(conf_values(port_of(port)->conf)->log_level, level, format, arguments);
    va_end(arguments);
}

static const char *setting(tp_port *port, const char *name)
{
    return conf_text(port_of(port)->conf, port_of(port)->provider.settings, name);
}

static uint64_t number(tp_port *port, const char *name)
{
    return conf_number(port_of(port)->conf, port_of(port)->provider.settings, name);
}

static bool interface_allowed(tp_port *port, const char *name, const struct sockaddr *address)
{
    return conf_interface_allowed(port_of(port)->conf, name, address);
}

static int watch(tp_port *port, tp_watch *watched, uint32_t events)
{
    return events_watch(&port_of(port)->registry->events, watched, events);
}

TP_PRINTF(3) static void broken(tp_link *link, int status, const char *format, ...)
{
    struct channel *channel = LINK_CHANNEL(link);
    if (!channel)
        return;
    char reason[REASON_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    channel_break(channel, status < 0 ? status : TP_ERR_UNREACHABLE, "%s", reason);
}

void host_init(tp_host *host, const struct registry_client *client)
{
    *host = (tp_host){.size = sizeof *host,
                      .fail = fail,
                      .log = log_for_port,
                      .setting = setting,
                      .number = number,
                      .interface_allowed = interface_allowed,
                      .now_ns = clock_now,
                      .adopt = descriptor_adopt,
                      .release = descriptor_release,
                      .watch = watch,
                      .accepted = answer_accepted,
                      .broken = broken,
                      .landing = client->landing,
                      .transferred = client->transferred,
                      .copy_past_cache = copy_past_cache};
}
