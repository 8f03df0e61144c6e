/* Requests: their pool, their completion, and persistent ones. */
#include "pml.h"

#include <ompi/mca/pml/base/pml_base_bsend.h>

enum { COMPLETIONS_PER_POLL = 64, POOL_GROWTH = 64 };

opal_free_list_t pml_request_pool;
pml_request *pml_free_requests;
bool pml_fast_paths;

static int free_request(ompi_request_t **handle)
{
    pml_request *request = (pml_request *)*handle;
    *handle = MPI_REQUEST_NULL;
    request_release(request);
    return OMPI_SUCCESS;
}

/* tp_cancel() finds only receives. A send completes as usual, which MPI allows. */
static int cancel_request(ompi_request_t *request, int unused)
{
    (void)unused;
    if (!REQUEST_COMPLETE(request))
        tp_cancel(pml_endpoint, request);
    return OMPI_SUCCESS;
}

static void construct_request(pml_request *request)
{
    OMPI_REQUEST_INIT(&request->base, false);
    request->base.req_type = OMPI_REQUEST_PML;
    request->base.req_state = OMPI_REQUEST_ACTIVE;
    request->base.req_status = ompi_status_empty;
    request->base.req_start = pml_start;
    request->base.req_free = free_request;
    request->base.req_cancel = cancel_request;
    request->held_type = NULL;
    request->buffered = NULL;
    OBJ_CONSTRUCT(&request->packer.convertor.opal, opal_convertor_t);
}

static void destruct_request(pml_request *request)
{
    OMPI_REQUEST_FINI(&request->base);
    OBJ_DESTRUCT(&request->packer.convertor.opal);
}

static OBJ_CLASS_INSTANCE(pml_request, ompi_request_t, construct_request, destruct_request);

int pml_requests_open(bool threads)
{
    pml_fast_paths = !threads && !devices_in_use;
    OBJ_CONSTRUCT(&pml_request_pool, opal_free_list_t);
    return opal_free_list_init(&pml_request_pool, sizeof(pml_request), 64, OBJ_CLASS(pml_request), 0, 0, 0,
                               -1, POOL_GROWTH, NULL, 0, NULL, NULL, NULL);
}

void pml_requests_close(void)
{
    for (pml_request *request; (request = pml_free_requests);) {
        pml_free_requests = request->next_free;
        opal_free_list_return(&pml_request_pool, &request->base.super);
    }
    OBJ_DESTRUCT(&pml_request_pool);
}

void pml_request_reset(pml_request *request)
{
    if (request->held_type)
        OBJ_RELEASE(request->held_type);
    if (request->buffered)
        mca_pml_base_bsend_request_free(request->buffered);
    request->held_type = NULL;
    request->buffered = NULL;
    OMPI_REQUEST_FINI(&request->base);
    OMPI_REQUEST_INIT(&request->base, false);
    request->base.req_state = OMPI_REQUEST_ACTIVE;
}

static void describe_failure(pml_request *request, const tp_completion *completion)
{
    ompi_status_public_t *status = &request->base.req_status;
    if (completion->status == TP_ERR_TRUNCATED) {
        describe_message(status, completion);
        status->_ucount = request->capacity;
        status->MPI_ERROR = MPI_ERR_TRUNCATE;
        return;
    }
    *status = ompi_status_empty;
    if (completion->status == TP_ERR_CANCELLED)
        status->_cancelled = true;
    else
        status->MPI_ERROR = pml_failure(completion->peer, completion->status, completion->error);
}

ALWAYS_INLINE void complete(pml_request *request, bool threads)
{
    ompi_request_t *base = &request->base;
    if (OPAL_LIKELY(!threads && request->references == 2 && !base->req_complete_cb &&
                    base->req_complete == REQUEST_PENDING)) {
        base->req_complete = REQUEST_COMPLETED; /* nobody is waiting for a signal */
        request->references = 1;
        return;
    }
    ompi_request_complete(base, true);
    request_release(request);
}

/* Out of line, so that a poll that finds nothing saves no registers. */
__attribute__((noinline)) static int complete_all(const tp_completion *completions, int count)
{
    bool threads = opal_using_threads();
    for (int i = 0; i < count; i++) {
        pml_request *request = completions[i].context;
        if (OPAL_UNLIKELY((uintptr_t)completions[i].context & 1)) {
            struct callback *callback = (struct callback *)(void *)((char *)completions[i].context - 1);
            callback->run(callback, &completions[i]);
            continue;
        }
        if (OPAL_LIKELY(completions[i].status == TP_OK))
            describe_message(&request->base.req_status, &completions[i]);
        else if (request)
            describe_failure(request, &completions[i]);
        else
            continue; /* the sender of a discarded message has failed */
        complete(request, threads);
    }
    return count;
}

int pml_progress(void)
{
    tp_completion completions[COMPLETIONS_PER_POLL];
    int count = tp_poll(pml_endpoint, completions, COMPLETIONS_PER_POLL);
    return count ? complete_all(completions, count) : 0;
}

int pml_persistent(const struct operation *operation,
                   int (*post)(pml_request *request, const struct operation *operation), ompi_request_t **out)
{
    pml_request *request = request_take();
    if (!request)
        return MPI_ERR_NO_MEM;
    OMPI_REQUEST_INIT(&request->base, true);
    request->base.req_status = ompi_status_empty;
    request->references = 1;
    request->post = post;
    request->operation = *operation;
    request_hold_type(request, operation->type);
    *out = request_publish(request, operation->comm);
    return MPI_SUCCESS;
}

/* MPI_Start calls no error handler, so a failure is left in the request for its wait to raise. */
int pml_start(size_t count, ompi_request_t **requests)
{
    for (size_t i = 0; i < count; i++) {
        if (!requests[i] || requests[i]->req_start != pml_start)
            continue;
        pml_request *request = (pml_request *)requests[i];
        request->base.req_state = OMPI_REQUEST_ACTIVE;
        request->base.req_complete = REQUEST_PENDING;
        request->base.req_status = ompi_status_empty;
        OPAL_THREAD_ADD_FETCH32(&request->references, 1);
        int result = request->post(request, &request->operation);
        if (result != TP_PENDING) {
            request->base.req_status.MPI_ERROR = -result;
            complete(request, opal_using_threads());
        }
    }
    return MPI_SUCCESS;
}
