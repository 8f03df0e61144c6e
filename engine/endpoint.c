/* Opening an endpoint, and closing it without losing what it has sent. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/copy.h"
#include "base/descriptors.h"
#include "base/error.h"
#include "base/log.h"
#include "engine/internal.h"

/* A peer that misses the goodbye only takes us for dead, so it is not worth a long wait. */
static const uint64_t GOODBYE_PATIENCE = 500 * MILLISECOND;

int endpoint_open(const tp_options *options, tp_visitor *visit, void *state, tp_endpoint **opened)
{
    tp_endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint)
        return error_set(TP_ERR_MEMORY, "no memory for an endpoint");
    int status = registry_open(&endpoint->registry, &conn_client, options->settings, visit, state);
    if (status != TP_OK) {
        free(endpoint);
        return status;
    }
    endpoint->flags = options->flags;
    endpoint->cache_limit = copy_cache_limit();
    endpoint->generation = descriptor_generation();
    endpoint->unexpected_room = endpoint->registry.settings.unexpected_limit;
    if (endpoint->flags & TP_THREAD_SAFE)
        lock_init(&endpoint->lock);
    TAILQ_INIT(&endpoint->ops.finished);
    TAILQ_INIT(&endpoint->busy);
    TAILQ_INIT(&endpoint->conns);
    TAILQ_INIT(&endpoint->claimed);
    for (size_t space = 0; space < COUNT_OF(endpoint->posted); space++) {
        posted_init(&endpoint->posted[space]);
        arrival_init(&endpoint->arrivals[space]);
    }
    progress_init(endpoint);
    *opened = endpoint;
    return TP_OK;
}

static bool is_live(const struct conn *conn)
{
    return conn->epoch > 0 && conn->peer->status == TP_OK && !peer_is_self(conn->peer);
}

static bool has_unsent(struct conn *conn)
{
    return conn->link &&
           (conn->scheduled || (conn->provider->delivered && !conn->provider->delivered(conn->link)));
}

/* Polls until no live connection is `unsettled`, or the time is up. Returns one that still is. */
static struct conn *settle(tp_endpoint *endpoint, bool (*unsettled)(struct conn *), uint64_t patience)
{
    uint64_t deadline = clock_now() + patience;
    for (uint64_t pause = 50 * MICROSECOND;;) {
        int work = progress_once(endpoint, true);
        struct conn *conn;
        TAILQ_FOREACH (conn, &endpoint->conns, in_all) {
            if (is_live(conn) && unsettled(conn))
                break;
        }
        uint64_t now = clock_now();
        if (!conn || now >= deadline)
            return conn;
        events_hush(&endpoint->registry.events);
        /* No event tells when delivered() changes its answer. */
        if (work == 0 && registry_arm(&endpoint->registry) == TP_OK) {
            events_sleep(&endpoint->registry.events, MIN(deadline, now + pause));
            pause = MIN(2 * pause, 20 * MILLISECOND);
        }
    }
}

static int say_goodbye(tp_endpoint *endpoint)
{
    struct conn *conn;
    progress_once(endpoint, false);
    endpoint->closing = true;
    TAILQ_FOREACH (conn, &endpoint->conns, in_all) {
        if (is_live(conn) && replay_owes(conn))
            transmit_schedule(conn);
    }
    int status = TP_OK;
    conn = settle(endpoint, replay_owes, endpoint->registry.settings.timeout_ms * MILLISECOND);
    conn = conn ? conn : endpoint->stranded;
    if (conn) {
        tp_peer_info info = {.size = sizeof info};
        peer_query(conn->peer, &info);
        status =
            error_set(TP_ERR_TIMEOUT,
                      "peer %s did not take what was sent to it over %s within TRANSPORT_TIMEOUT, so some "
                      "of it may be lost; keep the endpoint open until the peer has received everything",
                      info.name, info.provider);
        log_line(endpoint->registry.settings.log_level, TP_LOG_ERROR, "%s", error_last());
    }
    TAILQ_FOREACH (conn, &endpoint->conns, in_all) {
        if (is_live(conn) && conn->link) {
            conn->ack_due |= conn->breakable && conn->received != conn->acknowledged;
            transmit_control(conn, &(struct head){.type = RECORD_GOODBYE});
        }
    }
    settle(endpoint, has_unsent, GOODBYE_PATIENCE);
    return status;
}

static void release_memory(struct registry *registry)
{
    tp_endpoint *endpoint = CONTAINER_OF(registry, tp_endpoint, registry);
    self_close(endpoint);
    memory_close(endpoint);
}

int endpoint_close(tp_endpoint *endpoint)
{
    /* In a forked child the descriptors are closed already, and the rest is the parent's to undo. */
    if (endpoint->generation != descriptor_generation())
        return TP_OK;
    int status = say_goodbye(endpoint);
    peers_log_counters(endpoint);
    registry_close(&endpoint->registry, release_memory);
    struct conn *conn, *next;
    TAILQ_FOREACH_SAFE (conn, &endpoint->conns, in_all, next)
        conn_free(conn);
    receive_free_messages(endpoint);
    peers_free(endpoint);
    for (size_t space = 0; space < COUNT_OF(endpoint->posted); space++)
        posted_free(&endpoint->posted[space]);
    op_table_free(&endpoint->ops);
    pool_empty(&endpoint->pool);
    free(endpoint);
    return status;
}
