/* Open MPI's point-to-point layer on libtransport.
 *
 * A message's 64-bit tag is its communicator's context and its MPI tag; its `data` is the sender's
 * rank. Functions that return an int return an MPI error code. */
#ifndef PML_PML_H
#define PML_PML_H

#include "../common/inline.h"
#include "../common/packer.h"

#include <ompi/communicator/communicator.h>
#include <ompi/mca/pml/pml.h>
#include <ompi/message/message.h>
#include <stdatomic.h>

#define COMPONENT_NAME_AND_VERSION                                                                           \
    .mca_component_name = "transport",                                                                       \
    MCA_BASE_MAKE_VERSION(component, TP_VERSION_MAJOR, TP_VERSION_MINOR, TP_VERSION_PATCH)

OMPI_DECLSPEC extern mca_pml_base_component_t mca_pml_transport_component;

/* fit.c: NULL if the components fit the Open MPI in this process, or else a sentence that says how to build
 * some that do. It needs no MPI_Init, and `transportctl run` calls it too. */
OMPI_DECLSPEC const char *mca_pml_transport_misfit(void);

#pragma GCC visibility push(hidden)

/* cuda.c: false if Open MPI's loader of the CUDA driver cannot be found. */
bool pml_load_cuda(void);

/* idup.c: lets MPI_Comm_idup overlap other collectives. */
void pml_separate_idups(void);

/* yama.c: settings for tp_options that let local peers attach to this process. NULL if Yama does not require
 * them, or the user or the site has decided. */
const char *const *pml_ptracer_settings(void);

/* ---- component.c ---- */

/* NULL unless this PML is the job's. */
extern tp_endpoint *pml_endpoint;

/* Prints the sentence, with this rank and its host. */
void pml_report(const char *sentence);

/* Prints the sentence, once for each peer (which may be NULL), and returns the MPI error. */
int pml_failure(tp_peer *peer, int status, const char *sentence);

/* As malloc(), but ends the job if there is no memory. For work that cannot be refused: a collective, whose
 * other ranks would wait for this one, or an access that is half done. */
void *allocate_or_abort(size_t size);

/* ---- memory.c ---- */

void pml_memory_close(void);

/* As tp_alloc(), but false for more than the host has. */
bool pml_allocate(size_t size, void **memory);

/* ---- communicator.c ---- */

/* The bits that MPI_ANY_TAG ignores. Open MPI's own messages have negative tags, so the sign must match. */
enum { ANY_USER_TAG = INT32_MAX };

struct comm_state {
    uint64_t context; /* in its place in a wire tag; idup.c adds bits that flip those of MPI's tag */
    tp_peer *peers[]; /* by rank; NULL until first used */
};

int pml_communicators_open(void);
void pml_communicators_close(void);
int pml_add_communicator(ompi_communicator_t *comm);
int pml_remove_communicator(ompi_communicator_t *comm);

/* Fetches a rank's card and remembers its peer. NULL, with the cause printed, if that fails. */
tp_peer *pml_find_peer(ompi_communicator_t *comm, int rank);

static inline struct comm_state *state_of(const ompi_communicator_t *comm)
{
    return (struct comm_state *)comm->c_pml_comm;
}

static inline size_t state_size(const ompi_communicator_t *comm)
{
    return sizeof(struct comm_state) + (size_t)comm->c_remote_group->grp_proc_count * sizeof(tp_peer *);
}

static inline tp_peer *known_peer(const ompi_communicator_t *comm, int rank)
{
    return __atomic_load_n(&state_of(comm)->peers[rank], __ATOMIC_ACQUIRE);
}

static inline tp_peer *peer_of(ompi_communicator_t *comm, int rank)
{
    tp_peer *peer = known_peer(comm, rank);
    return OPAL_LIKELY(peer) ? peer : pml_find_peer(comm, rank);
}

static inline uint64_t wire_tag(const ompi_communicator_t *comm, int tag)
{
    return state_of(comm)->context ^ (uint32_t)tag;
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
    struct pml_request *next_free;
    int32_t references;         /* the caller's, and the library's while an operation is pending */
    size_t capacity;            /* of a receive's buffer */
    ompi_datatype_t *held_type; /* NULL, or retained */
    void *buffered;             /* NULL, or a copy in the MPI_Buffer_attach space, freed with the request */
    int (*post)(struct pml_request *request, const struct operation *operation); /* if persistent */
    struct operation operation;                                                  /* if persistent */
    struct packer packer;
} pml_request;

extern opal_free_list_t pml_request_pool;

/* An unlocked list in front of the pool. It stays empty if the job starts with threads or device buffers. */
extern pml_request *pml_free_requests;
extern bool pml_fast_paths;

/* A session can bring threads at any time. */
static inline bool sessions_use_threads(void)
{
    return HAS_SESSIONS && opal_using_threads();
}

/* The fast paths of send and receive run only while this is true, and need no other check for threads or
 * devices. */
static inline bool has_free_request(void)
{
    return !sessions_use_threads() && pml_free_requests;
}

int pml_requests_open(bool threads);
void pml_requests_close(void);

/* For an operation of the library's that is no MPI request. `run` is called from pml_progress(), in any
 * thread, and must not block. */
struct callback {
    void (*run)(struct callback *callback, const tp_completion *completion);
};

/* The context for an operation that is to end in `callback`. Its low bit tells it from a request. */
static inline void *callback_context(struct callback *callback)
{
    return (char *)callback + 1;
}

/* Polls the endpoint and completes requests. Returns how many it completed. */
int pml_progress(void);

/* A persistent request that calls `post`, which returns as posted() does. */
int pml_persistent(const struct operation *operation,
                   int (*post)(pml_request *request, const struct operation *operation),
                   ompi_request_t **out);
int pml_start(size_t count, ompi_request_t **requests);

/* Releases a request's datatype, buffered copy and Fortran handle, and makes it not persistent. */
void pml_request_reset(pml_request *request);

/* A request with both its references, or NULL. */
static inline pml_request *request_take(void)
{
    pml_request *request = pml_free_requests;
    if (OPAL_LIKELY(has_free_request()))
        pml_free_requests = request->next_free;
    else if (!(request = (pml_request *)opal_free_list_get(&pml_request_pool)))
        return NULL;
    request->references = 2;
    return request;
}

/* Frees a request that the library never held, or holds no longer. */
static inline void request_recycle(pml_request *request)
{
    if (OPAL_UNLIKELY(request->held_type || request->buffered ||
                      request->base.req_f_to_c_index != MPI_UNDEFINED))
        pml_request_reset(request);
    if (!pml_fast_paths || sessions_use_threads()) {
        opal_free_list_return(&pml_request_pool, &request->base.super);
    } else {
        request->next_free = pml_free_requests;
        pml_free_requests = request;
    }
}

/* Readies a pending request to be returned to the caller. */
static inline ompi_request_t *request_publish(pml_request *request, ompi_communicator_t *comm)
{
    OBJ_RETAIN(comm);
    request->base.req_mpi_object.comm = comm;
    return &request->base;
}

/* Turns the result of posting into the caller's request and error code. Sends that finished at once get Open
 * MPI's shared, completed request. */
ALWAYS_INLINE int request_return(pml_request *request, int result, ompi_communicator_t *comm,
                                 ompi_request_t **out)
{
    if (OPAL_LIKELY(result == TP_PENDING)) {
        *out = request_publish(request, comm);
        return MPI_SUCCESS;
    }
    request_recycle(request);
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

/* Drops one reference to a published request. */
static inline void request_release(pml_request *request)
{
    if (OPAL_THREAD_ADD_FETCH32(&request->references, -1))
        return;
    OBJ_RELEASE(request->base.req_mpi_object.comm);
    request->base.req_status.MPI_ERROR = MPI_SUCCESS;
    request->base.req_complete = REQUEST_PENDING;
    request_recycle(request);
}

static inline void describe_message(ompi_status_public_t *status, const tp_completion *message)
{
    status->MPI_SOURCE = (int)message->data;
    status->MPI_TAG = (int)(uint32_t)message->tag;
    status->_ucount = message->length;
    status->_cancelled = false;
}

/* Posting returns TP_OK, TP_PENDING, or else an MPI error, negated. posted() converts the library's status
 * to that form. */
static inline int posted(tp_peer *peer, int status)
{
    return OPAL_LIKELY(status >= 0) ? status : -pml_failure(peer, status, tp_last_error());
}

/* ---- wait.c ---- */

/* Put our MPI_Wait, MPI_Waitall, MPI_Test and MPI_Testany in place of Open MPI's, and restore those. */
void pml_waits_install(void);
void pml_waits_remove(void);

/* One round of a blocking call. */
void pml_spin(void);

/* For waiting for one operation of the library's. */
struct waiter {
    struct callback callback;
    atomic_int status;
};

void *waiter_context(struct waiter *waiter);
/* Waits for the operation that was posted with waiter_context(), and returns its status. `posted` is what the
 * posting call returned. */
int pml_await(struct waiter *waiter, int posted);

/* Waits for a published request, and drops the caller's reference. */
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
