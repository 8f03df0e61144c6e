/* The pool of operations, and the way from libtransport's completions to queues and counters. */
#include "operation.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SLAB_OPERATIONS = 128, POLL_BATCH = 64 };
/* For endpoints that are not in use. */
enum { READS_PER_CHECK = 16, CHECKS_PER_POLL = 8 };

struct slab {
    struct operation operations[SLAB_OPERATIONS];
    struct slab *next;
};

bool operations_grow(struct domain *domain)
{
    struct slab *slab = calloc(1, sizeof *slab);
    if (!slab)
        return false;
    slab->next = domain->slabs;
    domain->slabs = slab;
    for (size_t i = SLAB_OPERATIONS; i-- > 0;)
        operation_release(domain, &slab->operations[i]);
    return true;
}

void operations_free(struct domain *domain)
{
    while (domain->slabs) {
        struct slab *slab = domain->slabs;
        domain->slabs = slab->next;
        free(slab);
    }
}

void operations_abandon(struct endpoint *endpoint)
{
    for (struct slab *slab = endpoint->domain->slabs; slab; slab = slab->next) {
        for (size_t i = 0; i < SLAB_OPERATIONS; i++) {
            struct operation *operation = &slab->operations[i];
            if (operation->endpoint != endpoint)
                continue;
            operation->endpoint = NULL;
            operation->source = NULL;
            if (operation->pending_parts)
                operation_release(endpoint->domain, operation);
        }
    }
}

void operations_cancel(struct endpoint *endpoint, void *context)
{
    struct operation *operation;
    TAILQ_FOREACH (operation, &endpoint->receives, in_receives) {
        if (operation->entry.op_context == context && tp_cancel(endpoint->native, operation) == TP_OK) {
            /* Takes the cancelled receive off the list, so that the next search need not pass it. */
            domain_progress(endpoint->domain);
            return;
        }
    }
}

void *operation_gather(struct operation *operation, const struct iovec *iov, size_t count, size_t length)
{
    void *start = length <= sizeof operation->copy ? operation->copy : (operation->gathered = malloc(length));
    void *end = start;
    for (size_t i = 0; start && i < count; i++) {
        if (iov[i].iov_len)
            end = mempcpy(end, iov[i].iov_base, iov[i].iov_len);
    }
    return start;
}

void operation_free_extras(struct operation *operation)
{
    free(operation->error);
    free(operation->gathered);
    operation->error = NULL;
    operation->gathered = NULL;
}

/* A job that loses a node loses many peers at once, so only the first is explained. */
static void explain_peer_failure(struct endpoint *endpoint, int status, const char *sentence)
{
    bool peer_failed =
        status == TP_ERR_UNREACHABLE || status == TP_ERR_PEER_DEAD || status == TP_ERR_PROTOCOL;
    if (peer_failed && !endpoint->explained_failure) {
        endpoint->explained_failure = true;
        explain(sentence);
    }
}

int endpoint_refusal(struct endpoint *endpoint, int status)
{
    if (status == TP_RETRY) {
        domain_progress(endpoint->domain);
        return -FI_EAGAIN;
    }
    explain_peer_failure(endpoint, status, tp_last_error());
    return -error_number(status);
}

/* Keeps the first failure among an operation's parts. */
static void fail(struct operation *operation, int status, const char *sentence)
{
    if (operation->status != TP_OK)
        return;
    operation->status = status;
    if (sentence && has_sentence(status)) {
        operation->error = strdup(sentence);
        explain_peer_failure(operation->endpoint, status, sentence);
    }
}

void operation_report(struct operation *operation)
{
    struct cq *cq = operation->endpoint->bindings[operation->binding].cq;
    if (cq && (operation->reported || operation->status != TP_OK))
        STAILQ_INSERT_TAIL(&cq->entries, operation, link);
    else
        operation_release(operation->endpoint->domain, operation);
}

void operation_finish(struct operation *operation)
{
    counter_count(operation->endpoint->bindings[operation->binding].counter, operation->status);
    operation_report(operation);
}

bool operation_add_part(struct operation *operation, int status)
{
    if (status == TP_PENDING)
        operation->pending_parts++;
    else if (status != TP_OK)
        fail(operation, status, tp_last_error());
    return operation->status == TP_OK;
}

int operation_parts_posted(struct operation *operation)
{
    if (operation->pending_parts)
        return 0;
    int status = operation->status;
    if (status == TP_OK) {
        operation_finish(operation);
        return 0;
    }
    struct endpoint *endpoint = operation->endpoint;
    operation_release(endpoint->domain, operation);
    return endpoint_refusal(endpoint, status);
}

void operation_describe(struct operation *operation, const tp_completion *completion)
{
    operation->source = completion->peer;
    operation->entry.buf = completion->buffer;
    operation->entry.tag = completion->tag;
    operation->entry.data = completion->data;
    if (completion->flags & TP_DATA)
        operation->entry.flags |= FI_REMOTE_CQ_DATA;
    if (completion->status == TP_ERR_TRUNCATED)
        operation->overflow = completion->length - operation->entry.len;
    else
        operation->entry.len = completion->length;
}

static void deliver_remote_put(struct endpoint *endpoint, const tp_completion *completion)
{
    struct operation *event = operation_start(endpoint, BINDING_RECV, FI_RMA | FI_COMPLETION, 0, NULL);
    event->entry.flags |= FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA;
    operation_describe(event, completion);
    operation_report(event);
}

/* The buffer's own operation stays pending until its last completion; earlier ones report through copies. */
static void deliver_into_multi(struct operation *buffer, const tp_completion *completion)
{
    struct operation *event = buffer;
    if (completion->flags & TP_RELEASED) {
        TAILQ_REMOVE(&buffer->endpoint->receives, buffer, in_receives);
        buffer->pending_parts = 0;
        buffer->reported = true;
    } else {
        event = operation_start(buffer->endpoint, BINDING_RECV, FI_MSG | FI_RECV, buffer->entry.len,
                                buffer->entry.op_context);
        event->reported = buffer->reported;
    }
    operation_describe(event, completion);
    if (completion->status != TP_OK) {
        fail(event, completion->status, completion->error);
    } else if (!(completion->flags & TP_RECEIVED)) {
        event->entry =
            (struct fi_cq_tagged_entry){.op_context = event->entry.op_context, .flags = FI_MULTI_RECV};
        operation_report(event);
        return;
    }
    operation_finish(event);
}

static void unpack_for_openmpi(struct operation *operation, int status)
{
    operation->entry.flags &= ~FI_CLAIM;
    if (status == TP_OK || status == TP_ERR_TRUNCATED)
        openmpi_unpack(operation->convertor, operation->entry.buf, operation->entry.len);
}

static inline void deliver(struct endpoint *endpoint, const tp_completion *completion)
{
    struct operation *operation = completion->context;
    if (!operation) { /* a peer's write, or the failed receive of a discarded message */
        if (completion->flags & TP_REMOTE_PUT)
            deliver_remote_put(endpoint, completion);
        return;
    }
    if (operation->entry.flags & FI_MULTI_RECV) {
        deliver_into_multi(operation, completion);
        return;
    }
    if (operation->binding == BINDING_RECV) {
        TAILQ_REMOVE(&endpoint->receives, operation, in_receives);
        operation_describe(operation, completion);
        if (operation->entry.flags & FI_CLAIM)
            unpack_for_openmpi(operation, completion->status);
    }
    if (completion->status != TP_OK)
        fail(operation, completion->status, completion->error);
    if (--operation->pending_parts == 0)
        operation_finish(operation);
}

static inline void poll_endpoints(struct domain *domain, bool unused_too)
{
    struct endpoint *endpoint;
    LIST_FOREACH (endpoint, &domain->endpoints, link) {
        if (!endpoint->in_use && !unused_too)
            continue;
        /* Each completion may need an operation. Without memory they wait in the library. */
        int room = domain->free_count >= POLL_BATCH || operations_grow(domain) ? POLL_BATCH
                                                                               : (int)domain->free_count;
        tp_completion completions[POLL_BATCH];
        int count = tp_poll(endpoint->native, completions, room);
        for (int i = 0; i < count; i++) {
            if (!endpoint->in_use && completions[i].peer)
                endpoint_mark_in_use(endpoint);
            deliver(endpoint, &completions[i]);
        }
        if (count > 0 && atomic_load_explicit(&domain->sleepers, memory_order_relaxed))
            domain_wake(domain);
    }
}

void domain_progress(struct domain *domain)
{
    poll_endpoints(domain, true);
}

/* Whether this read is to poll the endpoints that are not in use. While the kernel's tick moves between
 * checks, the caller reads seldom, so every read polls them. */
static bool unused_endpoints_are_due(struct domain *domain)
{
    if (domain->unused.reads_until_check) {
        domain->unused.reads_until_check--;
        return false;
    }
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    bool tick_moved = now.tv_nsec != domain->unused.tick;
    domain->unused.tick = now.tv_nsec;
    domain->unused.reads_until_check = tick_moved ? 0 : READS_PER_CHECK - 1;
    return tick_moved || ++domain->unused.checks % CHECKS_PER_POLL == 0;
}

void domain_progress_for_read(struct domain *domain)
{
    poll_endpoints(domain, unused_endpoints_are_due(domain));
}
