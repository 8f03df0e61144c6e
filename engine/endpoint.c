/* Opening and closing an endpoint. */
#include <stdlib.h>

#include "base/descriptors.h"
#include "base/launcher.h"
#include "engine/endpoint.h"

int endpoint_open(const tp_options *options, tp_visitor *visit, void *state, tp_endpoint **opened)
{
    tp_endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint)
        return error_set(TP_ERR_MEMORY, "no memory for an endpoint");
    struct context *context = &endpoint->context;
    int status = context_open(context, options->settings, visit, state);
    context->host.landing = channel_landing;
    context->host.transferred = rendezvous_transferred;
    if (status == TP_OK &&
        (status = connections_open(&endpoint->connections, context, &peer_callbacks, visit, state)) != TP_OK)
        context_close(context);
    if (status != TP_OK) {
        free(endpoint);
        return status;
    }
    endpoint->flags = options->flags;
    endpoint->generation = descriptor_generation();
    bool with_thread = context->settings.progress_thread && !visit;
    lock_init(&endpoint->lock, endpoint->flags & TP_THREAD_SAFE,
              with_thread || *context->settings.report_folder);
    TAILQ_INIT(&endpoint->completions.finished);
    TAILQ_INIT(&endpoint->sending);
    TAILQ_INIT(&endpoint->awaiting_caller);
    TAILQ_INIT(&endpoint->owing_ack);
    TAILQ_INIT(&endpoint->states);
    TAILQ_INIT(&endpoint->allocations.with_descriptor);
    receive_init(endpoint);
    rendezvous_init(endpoint);
    wait_init(endpoint);
    endpoint->rank = launcher_rank();
    ages_stamp(endpoint);
    directory_add(endpoint);
    if (!visit)
        report_start(endpoint);
    if (with_thread)
        progress_thread_start(endpoint);
    *opened = endpoint;
    return TP_OK;
}

int endpoint_close(tp_endpoint *endpoint)
{
    /* In a forked child the descriptors are closed already, and the rest is the parent's to undo. */
    if (endpoint->generation != descriptor_generation())
        return TP_OK;
    /* If the program has closed our descriptors, the thread cannot be woken, and their numbers may now be the
     * program's. So nothing is closed or freed. */
    if (event_loop_check(&endpoint->context.events) != TP_OK)
        return TP_ERR_SYSTEM;
    progress_thread_stop(endpoint);
    report_pause(endpoint);
    int status = goodbye_to_all(endpoint);
    report_finish(endpoint);
    directory_remove(endpoint);
    peers_log_counters(endpoint);
    connections_close(&endpoint->connections);
    self_close(endpoint);
    peers_end_traffic(endpoint);
    while (endpoint->regions)
        region_deregister(endpoint->regions); // NOLINT(clang-analyzer-unix.Malloc): it moves the head on
    allocation_free_all(endpoint);
    context_close(&endpoint->context);
    unexpected_free_all(endpoint);
    peers_free(endpoint);
    request_table_free(&endpoint->requests);
    pool_empty(&endpoint->pool);
    free(endpoint);
    return status;
}
