/* Open MPI's point-to-point layer on libtransport.
 *
 * A message's 64-bit tag is its communicator's context and its MPI tag; its `data` is the sender's
 * rank. Functions that return an int return an MPI error code. */
#ifndef PML_PML_H
#define PML_PML_H

#include "packer.h"

#include <ompi/communicator/communicator.h>
#include <ompi/mca/pml/pml.h>
#include <ompi/message/message.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

#pragma GCC visibility push(hidden)

/* ---- component.c ---- */

extern tp_endpoint *pml_endpoint;

/* Fetches a rank's card and remembers its peer. NULL, with the cause printed, if that fails. */
tp_peer *pml_find_peer(ompi_communicator_t *comm, int rank);

/* Prints the sentence, once for each peer (which may be NULL), and returns the MPI error. */
int pml_failure(tp_peer *peer, int status, const char *sentence);

static inline tp_peer **peers_of(ompi_communicator_t *comm)
{
    return (tp_peer **)comm->c_pml_comm;
}

static inline tp_peer *peer_of(ompi_communicator_t *comm, int rank)
{
    tp_peer *peer = __atomic_load_n(&peers_of(comm)[rank], __ATOMIC_ACQUIRE);
    return OPAL_LIKELY(peer) ? peer : pml_find_peer(comm, rank);
}

static inline uint64_t wire_tag(const ompi_communicator_t *comm, int tag)
{
    return (uint64_t)comm->c_contextid << 32 | (uint32_t)tag;
}

/* ---- request.c ---- */

/* The arguments of a send or receive. */
struct operation {
    void *buffer;
    size_t count;
    ompi_datatype_t *type;
    int rank, tag;
    mca_pml_base_send_mode_t mode;
    ompi_communicator_t *comm;
};

/* In the pool a request is active, pending and not persistent, so that taking one costs little. */
typedef struct pml_request {
    ompi_request_t base;
    struct pml_request *next_spare;
    int32_t holders;            /* the caller, and the library while an operation is pending */
    size_t capacity;            /* of a receive's buffer */
    ompi_datatype_t *held_type; /* NULL, or retained */
    void *buffered;             /* NULL, or a copy in the MPI_Buffer_attach space, freed with the request */
    int (*post)(struct pml_request *request, const struct operation *operation); /* if persistent */
    struct operation operation;                                                  /* if persistent */
    struct packer packer;
} pml_request;

extern opal_free_list_t pml_request_pool;
extern pml_request *pml_spares; /* a cheaper list before the pool, always empty with threads */

int pml_requests_open(void);
void pml_requests_close(void);

/* Polls the endpoint and completes requests. Returns how many. */
int pml_progress(void);

/* A persistent request that calls `post`, which returns as posted() does. */
int pml_persistent(const struct operation *operation,
                   int (*post)(pml_request *request, const struct operation *operation),
                   ompi_request_t **out);
int pml_start(size_t count, ompi_request_t **requests);

/* Undoes what only some requests need. */
void pml_request_tidy(pml_request *request);

/* A request with both its holders, or NULL. */
static inline pml_request *request_take(void)
{
    pml_request *request = pml_spares;
    if (OPAL_LIKELY(request))
        pml_spares = request->next_spare;
    else if (!(request = (pml_request *)opal_free_list_get(&pml_request_pool)))
        return NULL;
    request->holders = 2;
    return request;
}

/* For one that the library never held, or holds no longer. */
static inline void request_put_back(pml_request *request)
{
    if (OPAL_UNLIKELY(request->held_type || request->buffered ||
                      request->base.req_f_to_c_index != MPI_UNDEFINED))
        pml_request_tidy(request);
    if (opal_using_threads()) {
        opal_free_list_return(&pml_request_pool, &request->base.super);
    } else {
        request->next_spare = pml_spares;
        pml_spares = request;
    }
}

/* Makes a pending request fit for the caller. */
static inline ompi_request_t *request_publish(pml_request *request, ompi_communicator_t *comm)
{
    OBJ_RETAIN(comm);
    request->base.req_mpi_object.comm = comm;
    return &request->base;
}

/* Gives the caller what goes with the result of posting. Sends that finish at once share one request. */
ALWAYS_INLINE int request_hand_over(pml_request *request, int result, ompi_communicator_t *comm,
                                    ompi_request_t **out)
{
    if (OPAL_LIKELY(result == TP_PENDING)) {
        *out = request_publish(request, comm);
        return MPI_SUCCESS;
    }
    request_put_back(request);
    *out = result == TP_OK ? &ompi_request_empty : MPI_REQUEST_NULL;
    return -result;
}

static inline void request_hold_type(pml_request *request, ompi_datatype_t *type)
{
    if (!request->held_type) {
        OBJ_RETAIN(type);
        request->held_type = type;
    }
}

/* Lets go of a published request. */
static inline void request_drop(pml_request *request)
{
    if (OPAL_THREAD_ADD_FETCH32(&request->holders, -1))
        return;
    OBJ_RELEASE(request->base.req_mpi_object.comm);
    request->base.req_status.MPI_ERROR = MPI_SUCCESS;
    request->base.req_complete = REQUEST_PENDING;
    request_put_back(request);
}

static inline void describe_message(ompi_status_public_t *status, const tp_completion *message)
{
    status->MPI_SOURCE = (int)message->data;
    status->MPI_TAG = (int)(uint32_t)message->tag;
    status->_ucount = message->length;
    status->_cancelled = false;
}

/* Posting returns TP_OK, TP_PENDING, or else an MPI error, negated. This converts the library's result. */
static inline int posted(tp_peer *peer, int status)
{
    return OPAL_LIKELY(status >= 0) ? status : -pml_failure(peer, status, tp_last_error());
}

/* ---- wait.c ---- */

/* Puts our MPI_Wait and MPI_Waitall in place of Open MPI's, and back. */
void pml_waits_install(void);
void pml_waits_remove(void);

/* One round of a blocking call. */
void pml_spin(void);

/* Waits for a published request, and lets go of it. */
int pml_finish(ompi_request_t *request, ompi_status_public_t *status);

/* ---- send.c and receive.c: as in ompi/mca/pml/pml.h ---- */

int pml_send(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
             mca_pml_base_send_mode_t mode, ompi_communicator_t *comm);
int pml_isend(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
              mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **out);
int pml_isend_init(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                   mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **out);
int pml_recv(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag, ompi_communicator_t *comm,
             ompi_status_public_t *status);
int pml_irecv(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag, ompi_communicator_t *comm,
              ompi_request_t **out);
int pml_irecv_init(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                   ompi_communicator_t *comm, ompi_request_t **out);
int pml_probe(int rank, int tag, ompi_communicator_t *comm, ompi_status_public_t *status);
int pml_iprobe(int rank, int tag, ompi_communicator_t *comm, int *matched, ompi_status_public_t *status);
int pml_mprobe(int rank, int tag, ompi_communicator_t *comm, ompi_message_t **message,
               ompi_status_public_t *status);
int pml_improbe(int rank, int tag, ompi_communicator_t *comm, int *matched, ompi_message_t **message,
                ompi_status_public_t *status);
int pml_mrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
              ompi_status_public_t *status);
int pml_imrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
               ompi_request_t **out);

#pragma GCC visibility pop
#endif
