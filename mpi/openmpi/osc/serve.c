/* The target's side: serves requests. */
#include "osc.h"

struct lock_waiter {
    int rank, reply_tag;
    bool exclusive;
    STAILQ_ENTRY(lock_waiter) link;
};

static void reply(struct window *window, int rank, int reply_tag, struct typed_buffer buffer)
{
    if (reply_tag)
        message_send(message_new(window, &window->serving, 0), buffer, rank, reply_tag);
}

static void acknowledge(struct window *window, int rank, int reply_tag)
{
    reply(window, rank, reply_tag, bytes_at("", 1));
}

static void grant_locks(struct window *window)
{
    struct lock_waiter *first;
    while ((first = STAILQ_FIRST(&window->lock_waiters)) &&
           !(window->lock_holders && (first->exclusive || window->lock_exclusive))) {
        STAILQ_REMOVE_HEAD(&window->lock_waiters, link);
        window->lock_holders++;
        window->lock_exclusive = first->exclusive;
        acknowledge(window, first->rank, first->reply_tag);
        free(first);
    }
}

static void accumulate(struct window *window, const struct request *request, int rank,
                       struct typed_buffer target)
{
    size_t size = packed_size(target);
    struct message *previous =
        request->kind == ACCUMULATE ? NULL : message_new(window, &window->serving, size);
    OPAL_THREAD_LOCK(&window->mutex);
    accumulate_into(target, request->kind, known_ops[request->op], request->body + request->description_size,
                    request->data_size, previous ? previous->space : NULL);
    OPAL_THREAD_UNLOCK(&window->mutex);
    if (previous)
        message_send(previous, bytes_at(previous->space, size), rank, request->reply_tag);
    else
        acknowledge(window, rank, request->reply_tag);
}

static void on_put_data(struct message *message, const ompi_status_public_t *status)
{
    if (status->MPI_SOURCE >= 0)
        reply(message->window, status->MPI_SOURCE, (int)message->number, bytes_at("", !status->MPI_ERROR));
}

static void access_memory(struct window *window, const struct request *request, int rank)
{
    void *description = (void *)request->body;
    ompi_datatype_t *type = ompi_datatype_create_from_packed_description(&description, ompi_proc_local());
    struct typed_buffer target = target_buffer(window->base, request->offset, request->count, type);
    /* The origin has checked the range, except in a dynamic window. */
    bool allowed = target.type && (window->flavor != MPI_WIN_FLAVOR_DYNAMIC || is_attached(window, target));
    if (request->follows == DATA_FOLLOWS) {
        struct message *data = message_new(window, &window->serving, 0);
        data->done = on_put_data;
        data->number = (size_t)request->reply_tag;
        message_receive(data, allowed ? target : bytes_at(NULL, 0), rank, request->reply_tag + 1);
    } else if (!allowed) {
        reply(window, rank, request->reply_tag, bytes_at(NULL, 0));
    } else if (request->kind == PUT) {
        buffer_unpack(target, request->body + request->description_size, request->data_size);
        acknowledge(window, rank, request->reply_tag);
    } else if (request->kind == GET) {
        reply(window, rank, request->reply_tag, target);
    } else {
        accumulate(window, request, rank, target);
    }
    if (target.type && !ompi_datatype_is_predefined(target.type))
        OBJ_RELEASE(target.type);
}

static void on_long_request(struct message *message, const ompi_status_public_t *status)
{
    if (!status->MPI_ERROR)
        access_memory(message->window, (struct request *)message->space, status->MPI_SOURCE);
}

/* Only one thread at a time is in here, because the receive for the next request is posted last. */
static void on_request(struct message *message, const ompi_status_public_t *status)
{
    struct window *window = message->window;
    const struct request *request = (struct request *)message->space;
    int rank = status->MPI_SOURCE;
    if (status->MPI_ERROR) {
        /* Its sender died part of the way through. */
    } else if (request->kind == STOP) {
        acknowledge(window, rank, request->reply_tag);
        return;
    } else if (request->kind == LOCK_SHARED || request->kind == LOCK_EXCLUSIVE) {
        struct lock_waiter *waiter = osc_allocate(sizeof *waiter);
        *waiter =
            (struct lock_waiter){rank, request->reply_tag, .exclusive = request->kind == LOCK_EXCLUSIVE};
        STAILQ_INSERT_TAIL(&window->lock_waiters, waiter, link);
        grant_locks(window);
    } else if (request->kind == FLUSH || request->kind == UNLOCK) {
        window->lock_holders -= request->kind == UNLOCK;
        acknowledge(window, rank, request->reply_tag);
        grant_locks(window);
    } else if (request->follows == WHOLE_REQUEST_FOLLOWS) {
        size_t size = sizeof *request + request->description_size + request->data_size;
        struct message *whole = message_new(window, &window->serving, size);
        whole->done = on_long_request;
        message_receive(whole, bytes_at(whole->space, size), rank, request->reply_tag + 1);
    } else {
        access_memory(window, request, rank);
    }
    serve(window);
}

void serve(struct window *window)
{
    struct message *next = message_new(window, &window->serving, REQUEST_LIMIT);
    next->done = on_request;
    message_receive(next, bytes_at(next->space, REQUEST_LIMIT), MPI_ANY_SOURCE, REQUEST_TAG);
}
