#include "registry/context.h"

#include "base/clock.h"
#include "base/copy.h"
#include "base/descriptors.h"
#include "base/error.h"
#include "base/launcher.h"
#include "base/memory_watch.h"
#include "base/sandbox.h"
#include "base/util.h"

/* ---- The services that providers get through tp_host ---- */

TP_PRINTF(3) static int fail(tp_port *port, int status, const char *format, ...)
{
    FORMAT_INTO(port_of(port)->reason, format);
    return status;
}

TP_PRINTF(3) static void log_for_port(tp_port *port, tp_log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_line_v(port_of(port)->context->settings.log_level, level, format, arguments);
    va_end(arguments);
}

static const char *setting(tp_port *port, const char *name)
{
    return conf_text(port_of(port)->context->conf, port_of(port)->provider.settings, name);
}

static uint64_t number(tp_port *port, const char *name)
{
    return conf_number(port_of(port)->context->conf, port_of(port)->provider.settings, name);
}

static bool interface_allowed(tp_port *port, const char *name, const struct sockaddr *address)
{
    return conf_interface_preference(port_of(port)->context->conf, name, address) >= 0;
}

static unsigned interface_preference(tp_port *port, const char *name, const struct sockaddr *address)
{
    return (unsigned)conf_interface_preference(port_of(port)->context->conf, name, address);
}

static int watch(tp_port *port, tp_watch *watched, uint32_t events)
{
    return event_loop_watch(&port_of(port)->context->events, watched, events);
}

/* Watching memory needs a thread, so TRANSPORT_PROGRESS=off disables it. */
static uint64_t watch_memory(tp_port *port, const void *memory, size_t length)
{
    return port_of(port)->context->settings.progress_thread ? memory_watch(memory, length) : 0;
}

int context_open(struct context *context, const char *const *settings, tp_visitor *visit, void *state)
{
    *context = (struct context){.host = {.size = sizeof(tp_host),
                                         .fail = fail,
                                         .log = log_for_port,
                                         .setting = setting,
                                         .number = number,
                                         .interface_allowed = interface_allowed,
                                         .interface_preference = interface_preference,
                                         .now_ns = clock_now,
                                         .adopt = descriptor_adopt_in_place,
                                         .may_call = sandbox_allows,
                                         .release = descriptor_release,
                                         .watch = watch,
                                         .copy_past_cache = copy_past_cache,
                                         .copy = copy_long,
                                         .watch_memory = watch_memory,
                                         .memory_unchanged = memory_unchanged}};
    launcher_read_rank();
    int status = conf_load(settings, visit, state, &context->conf);
    if (status != TP_OK)
        return status;
    context->settings = *conf_values(context->conf);
    sandbox_examine(context->settings.progress_thread);
    memory_watch_join();
    status = event_loop_open(&context->events);
    if (status != TP_OK)
        context_close(context);
    return status;
}

void context_close(struct context *context)
{
    ports_close(&context->ports);
    memory_watch_leave();
    event_loop_close(&context->events);
    conf_free(context->conf);
}

/* ---- Calls on every port ---- */

__attribute__((noinline)) static void run_timers(struct context *context)
{
    uint64_t now = clock_now();
    FOR_EACH_PORT (port, context) {
        if (!port->public.due_ns || port->public.due_ns > now)
            continue;
        port->public.due_ns = 0;
        if (port->provider.timer)
            port->provider.timer(&port->public);
    }
}

int context_poll(struct context *context, bool thorough)
{
    int work = 0;
    unsigned polling = 0;
    FOR_EACH_PORT (port, context) {
        polling |= port->public.polling;
        if (port->public.polling & TP_POLL_PROGRESS)
            work += port->provider.progress(&port->public);
    }
    if (UNLIKELY(thorough || (polling & TP_POLL_DESCRIPTORS)))
        work += event_loop_dispatch(&context->events);
    if (UNLIKELY(thorough))
        run_timers(context);
    return work;
}

int context_arm(struct context *context, uint64_t due)
{
    FOR_EACH_PORT (port, context) {
        if (port->provider.arm(&port->public) != TP_OK)
            return TP_RETRY;
        if (port->public.due_ns)
            due = MIN(due, port->public.due_ns);
    }
    event_loop_set_timer(&context->events, due);
    return TP_OK;
}

void context_pin(struct context *context, void *memory, size_t length, int fd)
{
    FOR_EACH_PORT (port, context) {
        if (port->provider.pin)
            port->provider.pin(&port->public, memory, length, fd);
    }
}

void context_unpin(struct context *context, void *memory, size_t length)
{
    FOR_EACH_PORT (port, context) {
        if (port->provider.unpin)
            port->provider.unpin(&port->public, memory, length);
    }
}
