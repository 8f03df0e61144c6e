/* Under MPI_THREAD_MULTIPLE, the MTL holds a lock while it reads its queue, and threads that find it taken
 * spin. A read that gives up a shared CPU would so hand it to one of them for a whole time slice.
 * If it is a session that asks for threads, the MTL takes no lock, and asks the provider for none. */
#include "openmpi.h"

#include "../domain.h"

#include <sched.h>

#define SEND_PARAMETERS const void *bytes, size_t count, void *type, int rank, int tag, int mode, void *comm

/* mca_pml_base_module_t, version 2.1. */
struct pml {
    void *add_procs, *del_procs, *enable, *progress, *add_comm, *del_comm, *revoke_comm;
    void *irecv_init, *irecv, *recv, *isend_init;
    int (*isend)(SEND_PARAMETERS, void **request);
    int (*send)(SEND_PARAMETERS);
};

static struct domain *mtl_domain;
static atomic_bool has_threads;
static bool replaces_send;

/* The MTL's blocking send spins by itself, whereas a thread that waits for a request sleeps
 * while another polls. */
static int isend_and_wait(SEND_PARAMETERS)
{
    const struct pml *pml = openmpi.mca_pml;
    void *request;
    int error = pml->isend(bytes, count, type, rank, tag, mode, comm, &request);
    return error ? error : openmpi.ompi_request_default_wait(&request, NULL);
}

/* For threads that loop on MPI_Test or a probe. Returns how many events it handled. */
static int yield_to_reader(void)
{
    if (atomic_load_explicit(&mtl_domain->being_read, memory_order_relaxed))
        sched_yield();
    return 0;
}

static void notice_threads(void)
{
    if (!mtl_domain || !*(const bool *)openmpi.opal_uses_threads || atomic_exchange(&has_threads, true))
        return;
    if (replaces_send)
        ((struct pml *)openmpi.mca_pml)->send = isend_and_wait;
    openmpi.opal_progress_register(yield_to_reader);
}

/* Making a communicator is the first thing that we see of a new session. */
static int notice_threads_and_add_comm(struct mtl *mtl, void *comm)
{
    notice_threads();
    return stock_mtl.add_comm(mtl, comm);
}

void threads_prepare(struct mtl *mtl, struct domain *domain, bool known_pml)
{
    WRAP_MTL(mtl, add_comm, notice_threads_and_add_comm);
    if (!*domain->locks)
        domain->locks = openmpi.opal_uses_threads;
    mtl_domain = domain;
    replaces_send = known_pml;
    notice_threads();
}

void openmpi_forget_domain(const struct domain *domain)
{
    if (domain != mtl_domain)
        return;
    if (has_threads)
        openmpi.opal_progress_unregister(yield_to_reader);
    has_threads = false;
    mtl_domain = NULL;
}
