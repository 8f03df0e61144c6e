/* Receives and probes. */
#include "pml.h"

struct pattern {
    tp_peer *peer;
    uint64_t tag, ignore;
};

ALWAYS_INLINE bool make_pattern(struct pattern *pattern, int rank, int tag, ompi_communicator_t *comm)
{
    pattern->tag = wire_tag(comm, tag == MPI_ANY_TAG ? 0 : tag);
    pattern->ignore = tag == MPI_ANY_TAG ? ANY_USER_TAG : 0;
    pattern->peer = rank == MPI_ANY_SOURCE ? NULL : peer_of(comm, rank);
    return pattern->peer || rank == MPI_ANY_SOURCE;
}

static tp_layout unpacking_layout(pml_request *request, void *buffer, size_t count, ompi_datatype_t *type)
{
    request_hold_type(request, type);
    return packer_for_receive(&request->packer, buffer, count, type);
}

ALWAYS_INLINE int post(pml_request *request, const struct operation *receive)
{
    struct pattern from;
    if (OPAL_UNLIKELY(!make_pattern(&from, receive->rank, receive->tag, receive->comm)))
        return -MPI_ERR_OTHER;
    request->capacity = receive->count * receive->type->super.size;
    if (OPAL_LIKELY(is_plain_memory(receive->buffer, receive->count, receive->type)))
        return posted(from.peer, tp_recv(pml_endpoint, from.peer, first_byte(receive->buffer, receive->type),
                                         request->capacity, from.tag, from.ignore, 0, request));
    tp_layout layout = unpacking_layout(request, receive->buffer, receive->count, receive->type);
    return posted(from.peer, tp_recvv(pml_endpoint, from.peer, &layout, from.tag, from.ignore, 0, request));
}

__attribute__((noinline)) static int start_any(const struct operation *receive, ompi_request_t **out)
{
    pml_request *request = request_take();
    return request ? request_return(request, post(request, receive), receive->comm, out) : MPI_ERR_NO_MEM;
}

__attribute__((noinline, cold)) static int undo_publish(ompi_request_t **out, tp_peer *peer, int status)
{
    pml_request *request = (pml_request *)*out;
    *out = MPI_REQUEST_NULL;
    request->references = 1;
    request_release(request);
    return pml_failure(peer, status, tp_last_error());
}

/* The fast path publishes the request before it posts it, so that few registers are saved across the call. */
int pml_irecv(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag, ompi_communicator_t *comm,
              ompi_request_t **out)
{
    tp_peer *peer = rank >= 0 ? known_peer(comm, rank) : NULL;
    if (OPAL_UNLIKELY(!has_free_request() || !peer || tag == MPI_ANY_TAG ||
                      !(type->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS)))
        return start_any(&(struct operation){buffer, count, type, rank, tag, .comm = comm}, out);
    pml_request *request = request_take();
    request->capacity = count * type->super.size;
    *out = request_publish(request, comm);
    int status = tp_recv(pml_endpoint, peer, first_byte(buffer, type), request->capacity, wire_tag(comm, tag),
                         0, 0, request);
    return OPAL_LIKELY(status == TP_PENDING) ? MPI_SUCCESS : undo_publish(out, peer, status);
}

int pml_recv(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag, ompi_communicator_t *comm,
             ompi_status_public_t *status)
{
    ompi_request_t *request;
    int error = pml_irecv(buffer, count, type, rank, tag, comm, &request);
    return error ? error : pml_finish(request, status);
}

int pml_irecv_init(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                   ompi_communicator_t *comm, ompi_request_t **out)
{
    return pml_persistent(&(struct operation){buffer, count, type, rank, tag, .comm = comm}, post, out);
}

/* Claims the message that it finds, unless `out` is NULL, as for MPI_Iprobe and MPI_Probe. */
int pml_improbe(int rank, int tag, ompi_communicator_t *comm, int *matched, ompi_message_t **out,
                ompi_status_public_t *status)
{
    struct pattern from;
    *matched = false;
    if (!make_pattern(&from, rank, tag, comm))
        return MPI_ERR_OTHER;
    ompi_message_t *message = out ? ompi_message_alloc() : NULL;
    if (out && !message)
        return MPI_ERR_NO_MEM;

    tp_completion found;
    tp_message *claimed = NULL;
    unsigned flags = TP_NO_POLL | (out ? TP_CLAIM : 0U);
    int result = tp_probe(pml_endpoint, from.peer, from.tag, from.ignore, flags, &found, &claimed);
    if (result == TP_NONE) {
        opal_progress(); /* all of Open MPI, since programs probe to drive their nonblocking collectives */
        result = tp_probe(pml_endpoint, from.peer, from.tag, from.ignore, flags, &found, &claimed);
    }
    result = posted(from.peer, result);
    *matched = result == TP_OK;
    if (*matched && status != MPI_STATUS_IGNORE)
        describe_message(status, &found);
    if (*matched && out) {
        OBJ_RETAIN(comm);
        message->comm = comm;
        message->req_ptr = claimed;
        message->peer = (int)found.data;
        message->count = found.length;
        *out = message;
    } else if (out) {
        ompi_message_return(message);
        *out = MPI_MESSAGE_NULL;
    }
    return result < 0 ? -result : MPI_SUCCESS;
}

int pml_iprobe(int rank, int tag, ompi_communicator_t *comm, int *matched, ompi_status_public_t *status)
{
    return pml_improbe(rank, tag, comm, matched, NULL, status);
}

int pml_mprobe(int rank, int tag, ompi_communicator_t *comm, ompi_message_t **message,
               ompi_status_public_t *status)
{
    int matched = false, error = MPI_SUCCESS;
    while (!matched && !error)
        error = pml_improbe(rank, tag, comm, &matched, message, status);
    return error;
}

int pml_probe(int rank, int tag, ompi_communicator_t *comm, ompi_status_public_t *status)
{
    return pml_mprobe(rank, tag, comm, NULL, status);
}

int pml_imrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
               ompi_request_t **out)
{
    pml_request *request = request_take();
    if (!request)
        return MPI_ERR_NO_MEM;
    request->capacity = count * type->super.size;
    struct iovec piece = {first_byte(buffer, type), request->capacity};
    tp_layout layout = {.size = sizeof layout, .iov = &piece, .iov_count = 1};
    if (!is_plain_memory(buffer, count, type))
        layout = unpacking_layout(request, buffer, count, type);
    ompi_communicator_t *comm = (*message)->comm;
    int error = request_return(
        request, posted(NULL, tp_recv_claimed((*message)->req_ptr, &layout, 0, request)), comm, out);
    if (error)
        return error;
    OBJ_RELEASE(comm);
    ompi_message_return(*message);
    *message = MPI_MESSAGE_NULL;
    return MPI_SUCCESS;
}

int pml_mrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
              ompi_status_public_t *status)
{
    ompi_request_t *request;
    int error = pml_imrecv(buffer, count, type, message, &request);
    return error ? error : pml_finish(request, status);
}
