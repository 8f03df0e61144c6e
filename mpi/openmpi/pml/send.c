/* Sends of every mode. */
#include "pml.h"

#include <ompi/mca/pml/base/pml_base_bsend.h>

/* Open MPI's own PML takes no attached space for a short MPI_Bsend, so programs get away with attaching too
 * little. Here one that finds no room goes as a standard send, which at this length is within every
 * provider's eager limit, and so does not wait for its receive. */
enum { SHORT_BSEND_MAX = 8 << 10 };

static int post_buffered(tp_peer *peer, const struct operation *send)
{
    size_t length = send->count * send->type->super.size;
    pml_request *copy = request_take();
    if (!copy)
        return -MPI_ERR_NO_MEM;
    copy->buffered = mca_pml_base_bsend_request_alloc_buf(length);
    if (!copy->buffered) /* a failed allocation polls, which may have made room */
        copy->buffered = mca_pml_base_bsend_request_alloc_buf(length);
    int result = -MPI_ERR_BUFFER;
    if (copy->buffered) {
        tp_layout layout = packer_for_send(&copy->packer, send->buffer, send->count, send->type);
        layout.copy(layout.state, 0, copy->buffered, length);
        result = posted(peer, tp_send(peer, copy->buffered, length, wire_tag(send->comm, send->tag),
                                      (uint32_t)send->comm->c_my_rank, 0, copy));
    }
    if (result != TP_PENDING) {
        request_recycle(copy);
        return result;
    }
    request_publish(copy, send->comm);
    request_release(copy);
    pml_progress(); /* the caller takes the message for sent, and may not poll again soon */
    return TP_OK;
}

static int post_any(pml_request *request, const struct operation *send)
{
    tp_peer *peer = peer_of(send->comm, send->rank);
    if (!peer)
        return -MPI_ERR_OTHER;
    size_t length = send->count * send->type->super.size;
    if (send->mode == MCA_PML_BASE_SEND_BUFFERED && length) {
        int result = post_buffered(peer, send);
        if (result != -MPI_ERR_BUFFER || length > SHORT_BSEND_MAX)
            return result;
    }

    uint64_t tag = wire_tag(send->comm, send->tag);
    uint32_t source = (uint32_t)send->comm->c_my_rank;
    unsigned flags = send->mode == MCA_PML_BASE_SEND_SYNCHRONOUS ? TP_SYNC : 0;
    if (is_plain_memory(send->buffer, send->count, send->type))
        return posted(
            peer, tp_send(peer, first_byte(send->buffer, send->type), length, tag, source, flags, request));
    request_hold_type(request, send->type);
    tp_layout layout = packer_for_send(&request->packer, send->buffer, send->count, send->type);
    return posted(peer, tp_sendv(peer, &layout, tag, source, flags, request));
}

__attribute__((noinline)) static int start_any(const struct operation *send, ompi_request_t **out)
{
    pml_request *request = request_take();
    return request ? request_return(request, post_any(request, send), send->comm, out) : MPI_ERR_NO_MEM;
}

/* The fast path gives the first free request as the context, and takes it only if the send stays pending. */
ALWAYS_INLINE int start_send(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                             mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **out)
{
    tp_peer *peer = known_peer(comm, rank);
    if (OPAL_UNLIKELY(!has_free_request() || !peer || mode != MCA_PML_BASE_SEND_STANDARD ||
                      !is_contiguous(type, count)))
        return start_any(&(struct operation){(void *)buffer, count, type, rank, tag, mode, comm}, out);
    int status = tp_send(peer, first_byte(buffer, type), count * type->super.size, wire_tag(comm, tag),
                         (uint32_t)comm->c_my_rank, 0, pml_free_requests);
    if (OPAL_UNLIKELY(status != TP_OK))
        return request_return(request_take(), posted(peer, status), comm, out);
    *out = &ompi_request_empty;
    return MPI_SUCCESS;
}

int pml_isend(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
              mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **out)
{
    return start_send(buffer, count, type, rank, tag, mode, comm, out);
}

int pml_send(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
             mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
    ompi_request_t *request;
    int error = start_send(buffer, count, type, rank, tag, mode, comm, &request);
    return error || request == &ompi_request_empty ? error : pml_finish(request, MPI_STATUS_IGNORE);
}

int pml_isend_init(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                   mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **out)
{
    return pml_persistent(&(struct operation){(void *)buffer, count, type, rank, tag, mode, comm}, post_any,
                          out);
}
