/* Opening, polling, arming and closing all of an endpoint's ports together. */
#include <sodium.h>

#include "base/clock.h"
#include "base/error.h"
#include "registry/liaison.h"

static int open_ports(struct registry *registry, tp_visitor *visit, void *state)
{
    struct ports_owner owner = {registry, registry->conf, &registry->host, registry->identity};
    card_begin(&registry->card);
    card_identity(&registry->card, registry->identity);
    int status = ports_open(&registry->ports, &owner, visit, state);
    if (status != TP_OK)
        return status;
    if (!card_finish(&registry->card, &registry->ports)) {
        ports_add_auxiliary(&registry->ports, &owner);
        card_finish(&registry->card, &registry->ports);
    }
    routes_of_ports(&registry->ports, &registry->routes);
    return TP_OK;
}

int registry_open(struct registry *registry, const struct registry_client *client,
                  const char *const *settings, tp_visitor *visit, void *state)
{
    *registry = (struct registry){.client = client, .due = NEVER};
    TAILQ_INIT(&registry->stirred);
    TAILQ_INIT(&registry->dialling);
    TAILQ_INIT(&registry->all);
    TAILQ_INIT(&registry->strangers);
    host_init(&registry->host, client);
    if (sodium_init() < 0)
        return error_set(TP_ERR_SYSTEM, "libsodium cannot start");
    int status = conf_load(settings, visit, state, &registry->conf);
    if (status != TP_OK)
        return status;
    registry->settings = *conf_values(registry->conf);
    status = events_open(&registry->events);
    if (status == TP_OK)
        status = open_ports(registry, visit, state);
    if (status != TP_OK) {
        events_close(&registry->events);
        conf_free(registry->conf);
    }
    return status;
}

void registry_close(struct registry *registry, void (*then)(struct registry *registry))
{
    struct liaison *liaison, *next;
    answer_expire_strangers(registry, NEVER);
    TAILQ_FOREACH_SAFE (liaison, &registry->all, in_all, next)
        liaison_free(liaison);
    channels_reap(registry);
    if (then)
        then(registry);
    ports_close(&registry->ports);
    events_close(&registry->events);
    conf_free(registry->conf);
}

__attribute__((noinline)) static void run_timers(struct registry *registry)
{
    uint64_t now = clock_now();
    for (unsigned i = 0; i < registry->ports.count; i++) {
        struct port *port = registry->ports.list[i];
        if (!port->public.due_ns || port->public.due_ns > now)
            continue;
        port->public.due_ns = 0;
        if (port->provider.timer)
            port->provider.timer(&port->public);
    }
    if (registry->due > now)
        return;
    registry->due = NEVER;
    answer_expire_strangers(registry, now);
    struct liaison *liaison;
    TAILQ_FOREACH (liaison, &registry->dialling, in_dialling) {
        if (liaison->due <= now)
            liaison_stir(liaison);
        else
            registry->due = MIN(registry->due, liaison->due);
    }
    /* One walk then serves many dials that are due at nearly the same time. */
    if (registry->due != NEVER)
        registry->due = MAX(registry->due, now + MILLISECOND);
}

/* Those that are stirred again meanwhile wait for the next poll. */
__attribute__((noinline)) static int settle(struct registry *registry)
{
    int work = 0;
    struct liaison *last = TAILQ_LAST(&registry->stirred, liaisons), *liaison = NULL;
    while (liaison != last) {
        liaison = TAILQ_FIRST(&registry->stirred);
        TAILQ_REMOVE(&registry->stirred, liaison, in_stirred);
        work += liaison->news;
        liaison->stirred = liaison->news = false;
        liaison_advance(liaison);
    }
    channels_reap(registry);
    return work;
}

int registry_poll(struct registry *registry, bool thorough)
{
    int work = 0;
    unsigned polling = 0;
    for (unsigned i = 0; i < registry->ports.count; i++) {
        struct port *port = registry->ports.list[i];
        polling |= port->public.polling;
        if (port->public.polling & TP_POLL_PROGRESS)
            work += port->provider.progress(&port->public);
    }
    if (UNLIKELY(thorough || (polling & TP_POLL_DESCRIPTORS)))
        work += events_dispatch(&registry->events);
    if (UNLIKELY(thorough))
        run_timers(registry);
    if (UNLIKELY(!TAILQ_EMPTY(&registry->stirred) || registry->condemned))
        work += settle(registry);
    return work;
}

int registry_arm(struct registry *registry)
{
    uint64_t due = registry->due;
    for (unsigned i = 0; i < registry->ports.count; i++) {
        struct port *port = registry->ports.list[i];
        if (port->provider.arm(&port->public) != TP_OK)
            return TP_RETRY;
        if (port->public.due_ns)
            due = MIN(due, port->public.due_ns);
    }
    const struct liaison *liaison;
    TAILQ_FOREACH (liaison, &registry->stirred, in_stirred) {
        if (liaison->news)
            return TP_RETRY;
    }
    if (registry->condemned)
        return TP_RETRY;
    events_set_alarm(&registry->events, due);
    return TP_OK;
}

int registry_reach(struct registry *registry, struct contact *contact, uint64_t delay)
{
    struct liaison *liaison = liaison_of(registry, contact);
    if (!liaison)
        return TP_ERR_MEMORY;
    if (!liaison->active && liaison->status == TP_OK)
        dial_start(liaison, delay);
    return TP_OK;
}
