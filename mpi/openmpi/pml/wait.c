/* Waiting for requests, and testing them. A wait polls the endpoint directly, and the rest of Open MPI only
 * now and then. */
#include "pml.h"

enum { POLLS_PER_FULL_PROGRESS = 128 };

static ompi_request_fns_t stock;

/* The count is kept between calls, so that many short waits cannot starve a nonblocking collective. It does
 * no harm if threads lose an increment. */
ALWAYS_INLINE void spin(void)
{
    static unsigned polls;
    unsigned count = __atomic_load_n(&polls, __ATOMIC_RELAXED) + 1;
    __atomic_store_n(&polls, count, __ATOMIC_RELAXED);
    if (OPAL_LIKELY(count % POLLS_PER_FULL_PROGRESS))
        pml_progress();
    else
        opal_progress();
}

void pml_spin(void)
{
    spin();
}

static void note_status(struct callback *callback, const tp_completion *completion)
{
    ((struct waiter *)callback)->status = completion->status;
}

void *waiter_context(struct waiter *waiter)
{
    *waiter = (struct waiter){{note_status}, TP_PENDING};
    return callback_context(&waiter->callback);
}

int pml_await(struct waiter *waiter, int posted)
{
    while (posted == TP_PENDING && waiter->status == TP_PENDING)
        spin();
    return posted == TP_PENDING ? waiter->status : posted;
}

ALWAYS_INLINE bool is_complete(ompi_request_t *request)
{
    return __atomic_load_n(&request->req_complete, __ATOMIC_ACQUIRE) == REQUEST_COMPLETED;
}

ALWAYS_INLINE bool is_ours(const ompi_request_t *request)
{
    return request->req_start == pml_start;
}

int pml_finish(ompi_request_t *request, ompi_status_public_t *status)
{
    while (!is_complete(request))
        spin();
    if (status != MPI_STATUS_IGNORE) {
        int callers_error = status->MPI_ERROR; /* only calls on several requests may change it */
        *status = request->req_status;
        status->MPI_ERROR = callers_error;
    }
    int error = request->req_status.MPI_ERROR;
    request_release((pml_request *)request);
    return error;
}

static int wait_one(ompi_request_t **handle, ompi_status_public_t *status)
{
    while (is_ours(*handle) && !is_complete(*handle))
        spin();
    return stock.req_wait(handle, status);
}

static bool any_failed(size_t count, ompi_request_t **requests)
{
    for (size_t i = 0; i < count; i++) {
        ompi_request_t *request = requests[i];
        if (request->req_state != OMPI_REQUEST_INACTIVE && is_complete(request) &&
            request->req_status.MPI_ERROR != MPI_SUCCESS)
            return true;
    }
    return false;
}

/* Waits for one of the requests. Returns false if any of them has failed, since this one may then never
 * complete. They are scanned only once in `count` polls, so that the scan costs no more than the polling. */
static bool await(ompi_request_t *request, bool failed, size_t count, ompi_request_t **requests)
{
    for (size_t rounds = 1; !is_complete(request); rounds++) {
        if (is_ours(request))
            spin();
        else
            opal_progress();
        if (rounds > count + POLLS_PER_FULL_PROGRESS) {
            if (failed || any_failed(count, requests))
                return is_complete(request);
            rounds = 0;
        }
    }
    return true;
}

/* The fast path: finishes requests up to the first that is not ours, is persistent or has failed. Returns how
 * many it finished. */
static size_t finish_simple_requests(size_t count, ompi_request_t **requests)
{
    size_t i = 0;
    for (; i < count; i++) {
        ompi_request_t *request = requests[i];
        if (request != &ompi_request_empty) {
            if (!is_ours(request) || request->req_persistent ||
                (!is_complete(request) && !await(request, false, count, requests)) ||
                request->req_status.MPI_ERROR)
                break;
            request_release((pml_request *)request);
        }
        requests[i] = MPI_REQUEST_NULL;
    }
    return i;
}

static int wait_all(size_t count, ompi_request_t **requests, ompi_status_public_t *statuses)
{
    bool failed = false, given_up = false;
    for (size_t i = statuses == MPI_STATUSES_IGNORE ? finish_simple_requests(count, requests) : 0; i < count;
         i++) {
        ompi_request_t *request = requests[i];
        ompi_status_public_t *status = statuses == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : &statuses[i];
        int error = MPI_SUCCESS;
        if (!is_complete(request) && request->req_state != OMPI_REQUEST_INACTIVE &&
            (given_up || !await(request, failed, count, requests))) {
            given_up = true;
            error = MPI_ERR_PENDING;
        } else {
            error = stock.req_wait(&requests[i], status);
        }
        if (status)
            status->MPI_ERROR = error;
        failed |= error != MPI_SUCCESS;
    }
    return failed ? MPI_ERR_IN_STATUS : MPI_SUCCESS;
}

/* Open MPI's tests begin with a memory fence, which costs as much as the poll. These two leave it out when
 * there is nothing to finish. */

ALWAYS_INLINE bool is_pending(ompi_request_t *request)
{
    return is_ours(request) && !is_complete(request) && request->req_state != OMPI_REQUEST_INACTIVE;
}

static int test_one(ompi_request_t **handle, int *completed, ompi_status_public_t *status)
{
    if (is_pending(*handle)) {
        opal_progress();
        *completed = false;
        if (!is_complete(*handle))
            return MPI_SUCCESS;
    }
    return stock.req_test(handle, completed, status);
}

static int test_any(size_t count, ompi_request_t **requests, int *index, int *completed,
                    ompi_status_public_t *status)
{
    size_t pending = 0, i = 0;
    for (; i < count; i++) {
        if (is_pending(requests[i]))
            pending++;
        else if (requests[i]->req_state != OMPI_REQUEST_INACTIVE)
            break;
    }
    if (i < count || pending == 0)
        return stock.req_test_any(count, requests, index, completed, status);
    opal_progress();
    *index = MPI_UNDEFINED;
    *completed = false;
    return MPI_SUCCESS;
}

void pml_waits_install(void)
{
    stock = ompi_request_functions;
    ompi_request_functions.req_wait = wait_one;
    ompi_request_functions.req_wait_all = wait_all;
    ompi_request_functions.req_test = test_one;
    ompi_request_functions.req_test_any = test_any;
}

void pml_waits_remove(void)
{
    if (ompi_request_functions.req_wait == wait_one)
        ompi_request_functions = stock;
}
