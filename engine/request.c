/* Where requests come from, and how they finish. */
#include <stdlib.h>

#include "engine/endpoint.h"

enum { SLAB_REQUESTS = 64 };
static const uint64_t ID_REUSE = UINT64_C(1) << 32;

__attribute__((noinline)) static bool add_slab(struct request_table *table)
{
    size_t count = table->slab_count;
    struct request **slabs = reallocarray(table->slabs, count + 1, sizeof(struct request *));
    if (!slabs)
        return false;
    table->slabs = slabs;
    struct request *slab =
        (count + 1) * SLAB_REQUESTS <= ID_REUSE ? calloc(SLAB_REQUESTS, sizeof *slab) : NULL;
    if (!slab)
        return false;
    table->slabs[table->slab_count++] = slab;
    for (size_t i = SLAB_REQUESTS; i-- > 0;) {
        slab[i].id = count * SLAB_REQUESTS + i;
        TAILQ_NEXT(&slab[i], entry) = table->free_list;
        table->free_list = &slab[i];
    }
    return true;
}

void request_table_free(struct request_table *table)
{
    for (size_t i = 0; i < table->slab_count; i++) {
        for (size_t j = 0; j < SLAB_REQUESTS; j++)
            payload_free(&table->slabs[i][j].payload);
        free(table->slabs[i]);
    }
    free(table->slabs);
}

struct request *request_new(tp_endpoint *endpoint, enum request_kind kind, unsigned flags, void *context)
{
    struct request_table *table = &endpoint->requests;
    if (UNLIKELY(!table->free_list) && !add_slab(table))
        return NULL;
    struct request *request = table->free_list;
    table->free_list = TAILQ_NEXT(request, entry);
    request->result.context = context;
    request->payload.bytes = NULL;
    request->payload.length = 0;
    request->kind = kind;
    request->flags = flags;
    request->references = 1;
    request->since = 0;
    return request;
}

int request_no_memory(struct payload *payload)
{
    if (payload)
        payload_free(payload);
    return error_set(TP_ERR_MEMORY, "no memory for another operation");
}

void request_recycle(tp_endpoint *endpoint, struct request *request)
{
    TAILQ_NEXT(request, entry) = endpoint->requests.free_list;
    endpoint->requests.free_list = request;
}

void request_free(tp_endpoint *endpoint, struct request *request)
{
    payload_free(&request->payload);
    request->result = (tp_completion){0};
    request_recycle(endpoint, request);
}

bool request_needs_caller(const struct request *request)
{
    return payload_needs_caller(&request->payload) ||
           (request->region && !(request->region->spec.flags & TP_ASYNC_ACCESS));
}

static struct request_list *list_of(const struct request *request)
{
    return request->kind >= REQUEST_PUT ? &request->state->one_sided : &request->state->requests;
}

void request_attach(struct request *request, struct peer_state *state)
{
    request->state = state;
    request->since = request->since ? request->since : age_stamp_now();
    request->id =
        MAX(request->id + ID_REUSE, request->id % ID_REUSE + ID_REUSE); /* never 0, which means none */
    request->result.peer = state->channel.peer;
    TAILQ_INSERT_TAIL(list_of(request), request, entry);
}

/* Unties the request from its peer, and clears the members that request_new() expects to be zero. */
static void detach(struct request *request)
{
    if (!request->state)
        return;
    rendezvous_withdraw_key(request);
    TAILQ_REMOVE(list_of(request), request, entry);
    if (request->awaits_reply)
        protocol_reply_arrived(request->state);
    request->state->direct.served -= request->is_served;
    request->is_served = false;
    request->state = NULL;
    request->expects = 0;
    request->awaits_flush = request->awaits_earlier = request->awaits_reply = request->held_back = false;
    request->rendezvous = (struct rendezvous){0};
}

struct request *request_find(struct peer_state *state, uint64_t id, unsigned expected)
{
    const struct request_table *table = &state->channel.endpoint->requests;
    uint64_t place = id % ID_REUSE;
    if (place / SLAB_REQUESTS >= table->slab_count)
        return NULL;
    struct request *request = &table->slabs[place / SLAB_REQUESTS][place % SLAB_REQUESTS];
    return request->id == id && request->state == state && (request->expects & expected) ? request : NULL;
}

void request_expect(struct request *request, unsigned records)
{
    unsigned before = request->expects;
    request->expects = records;
    if (records && !before)
        request->references++;
    else if (before && !records)
        request_release(request->state->channel.endpoint, request);
}

__attribute__((noinline)) static void finish(tp_endpoint *endpoint, struct request *request)
{
    bool served = request->kind >= REQUEST_SERVE_PUT && request->kind <= REQUEST_SERVE_GET;
    bool reported = !served || target_finish(request);
    detach(request);
    if (request->parent)
        multi_receive_finish_piece(endpoint, request);
    else if (request->kind == REQUEST_BUFFER)
        unexpected_buffered(endpoint, request);
    else if (reported)
        completion_report(endpoint, request);
    else
        request_free(endpoint, request);
}

void request_release(tp_endpoint *endpoint, struct request *request)
{
    if (--request->references > 0)
        return;
    struct peer_state *state = request->kind >= REQUEST_PUT ? request->state : NULL;
    finish(endpoint, request);
    /* A flush may finish once it is the oldest one-sided request. */
    while (state && (request = TAILQ_FIRST(&state->one_sided)) && request->awaits_earlier) {
        request->awaits_earlier = false;
        if (--request->references == 0)
            finish(endpoint, request);
    }
}

int request_posted(tp_endpoint *endpoint, struct request *request)
{
    bool done = request->references == 1 && request->result.status == TP_OK;
    if (done)
        request->flags |= TP_SILENT;
    request_release(endpoint, request);
    return done ? TP_OK : TP_PENDING;
}

void request_abort(tp_endpoint *endpoint, struct request *request, int status, const char *error)
{
    request->result.status = status;
    request->result.error = error;
    finish(endpoint, request);
}
