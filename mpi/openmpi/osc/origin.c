/* The origin's side: turns accesses into requests, and takes their replies. */
#include "osc.h"

#include <string.h>
#include <sys/param.h>

enum { MESSAGE_LIMIT = 256 }; /* per target; it bounds the memory that a long epoch takes */

static int free_user_request(ompi_request_t **request)
{
    OMPI_REQUEST_FINI(*request);
    OBJ_RELEASE(*request);
    *request = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

/* One reference is the caller's, and one the reply's. */
static ompi_request_t *new_user_request(ompi_win_t *win)
{
    ompi_request_t *request = osc_allocate(sizeof *request);
    OBJ_CONSTRUCT(request, ompi_request_t);
    OBJ_RETAIN(request);
    OMPI_REQUEST_INIT(request, false);
    request->req_type = OMPI_REQUEST_WIN;
    request->req_state = OMPI_REQUEST_ACTIVE;
    request->req_status = ompi_status_empty;
    request->req_mpi_object.win = win;
    request->req_free = free_user_request;
    return request;
}

static void on_reply(struct message *message, const ompi_status_public_t *status)
{
    int error = status->MPI_ERROR;
    if (!error && !status->_ucount)
        error = MPI_ERR_RMA_RANGE;
    if (message->user_request) {
        message->user_request->req_status.MPI_ERROR = error;
        ompi_request_complete(message->user_request, true);
        OBJ_RELEASE(message->user_request);
    } else if (error) {
        message->window->error = error;
    }
    if (message->number && !error)
        message->window->targets[status->MPI_SOURCE].flushed = message->number;
}

/* Returns the reply's tag. The target serves in sequence, so the reply also acknowledges the earlier requests
 * that asked for none. */
static int expect_reply(struct window *window, int rank, struct typed_buffer result,
                        ompi_request_t *user_request)
{
    struct target *target = &window->targets[rank];
    int reply_tag = FIRST_REPLY_TAG + 2 * (int)(window->replies_expected++ % (1U << 29));
    struct message *reply = message_new(window, &target->messages, 1);
    reply->done = on_reply;
    reply->user_request = user_request;
    reply->number = target->unacknowledged;
    message_receive(reply, result.type ? result : bytes_at(reply->space, 1), rank, reply_tag);
    return reply_tag;
}

static void send_header(struct window *window, int rank, const struct request *header)
{
    struct message *message = message_new(window, &window->targets[rank].messages, sizeof *header);
    memcpy(message->space, header, sizeof *header);
    message_send(message, bytes_at(message->space, sizeof *header), rank, REQUEST_TAG);
}

void send_control(struct window *window, int rank, enum request_kind kind)
{
    send_header(
        window, rank,
        &(struct request){kind, .reply_tag = expect_reply(window, rank, (struct typed_buffer){0}, NULL)});
}

int send_access(ompi_win_t *win, const struct access *access, ptrdiff_t offset, ompi_request_t **user_request)
{
    struct window *window = window_of(win);
    struct target *target = &window->targets[access->rank];
    struct request header = {access->kind, .count = access->count, .offset = offset};
    while (access->op && known_ops[header.op] != access->op)
        header.op++;
    const void *description;
    if (ompi_datatype_get_pack_description(access->type, &description) != OMPI_SUCCESS)
        return MPI_ERR_TYPE;
    await_at_most(&target->messages, MESSAGE_LIMIT);

    size_t description_size = ompi_datatype_pack_description_length(access->type);
    header.description_size = roundup(description_size, _Alignof(max_align_t));
    header.data_size = access->origin.type ? packed_size(access->origin) : 0;
    size_t size = sizeof header + header.description_size;
    if (access->kind == PUT && size <= REQUEST_LIMIT && size + header.data_size > REQUEST_LIMIT)
        header.follows = DATA_FOLLOWS;
    else
        size += header.data_size;
    if (access->result.type || header.follows || size > REQUEST_LIMIT ||
        window->flavor == MPI_WIN_FLAVOR_DYNAMIC)
        header.reply_tag = expect_reply(window, access->rank, access->result,
                                        user_request ? *user_request = new_user_request(win) : NULL);

    struct message *message = message_new(window, &target->messages, size);
    struct request *request = memcpy(message->space, &header, sizeof header);
    memcpy(request->body, description, description_size);
    if (header.data_size && !header.follows)
        buffer_pack(access->origin, request->body + header.description_size);
    if (size > REQUEST_LIMIT) {
        header.follows = WHOLE_REQUEST_FOLLOWS;
        send_header(window, access->rank, &header);
    }
    message_send(message, bytes_at(request, size), access->rank,
                 size > REQUEST_LIMIT ? header.reply_tag + 1 : REQUEST_TAG);
    if (header.follows == DATA_FOLLOWS)
        message_send(message_new(window, &target->messages, 0), access->origin, access->rank,
                     header.reply_tag + 1);

    if (!header.reply_tag)
        target->unacknowledged++;
    if (size > REQUEST_LIMIT && access->op) /* or the next accumulation could overtake it */
        await_at_most(&target->messages, 0);
    return MPI_SUCCESS;
}
