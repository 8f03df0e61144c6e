/* Opening, closing and locking a domain. */
#include "operation.h"

#include <sched.h>
#include <stdlib.h>

void domain_allow_threading(struct domain *domain, enum fi_threading threading)
{
    static const bool always = true;
    if (threading != FI_THREAD_DOMAIN && !*domain->locks)
        domain->locks = &always;
}

void domain_lock_contended(struct domain *domain)
{
    domain->waits_begun++;
    pthread_mutex_lock(&domain->lock);
    domain->waits_ended++;
}

void domain_let_waiter_in(struct domain *domain)
{
    unsigned ended = domain->waits_ended;
    while (domain->waits_begun != ended && domain->waits_ended == ended)
        sched_yield();
}

static int domain_close(struct fid *fid)
{
    struct domain *domain = (struct domain *)fid;
    if (domain->users)
        return -FI_EBUSY;
    openmpi_forget_domain(domain);
    operations_free(domain);
    pthread_mutex_destroy(&domain->lock);
    pthread_mutex_destroy(&domain->sleepers_lock);
    domain->fabric->users--;
    free(domain);
    return 0;
}

/* No domain operation is asynchronous, so an event queue has nothing to hear. */
static int domain_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
    if (other->fclass != FI_CLASS_EQ)
        return -FI_EINVAL;
    return flags & DEPRECATED_REG_MR ? -FI_EOPNOTSUPP : 0;
}

int domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result, void *context)
{
    static struct fi_ops object_ops = OBJECT_OPS(domain_close, domain_bind, UNSUPPORTED);
    static struct fi_ops_domain ops = {.size = sizeof ops,
                                       .av_open = av_open,
                                       .cq_open = cq_open,
                                       .endpoint = endpoint_open,
                                       .scalable_ep = UNSUPPORTED,
                                       .cntr_open = counter_open,
                                       .poll_open = pollset_open,
                                       .stx_ctx = UNSUPPORTED,
                                       .srx_ctx = UNSUPPORTED,
                                       .query_atomic = atomic_query,
                                       .query_collective = UNSUPPORTED};
    if (!info || !info->domain_attr)
        return -FI_EINVAL;
    struct domain *domain = calloc(1, sizeof *domain);
    if (!domain)
        return -FI_ENOMEM;
    domain->fid = (struct fid_domain){{FI_CLASS_DOMAIN, context, &object_ops}, &ops, &region_ops};
    static const bool never = false;
    domain->locks = &never;
    domain_allow_threading(domain, info->domain_attr->threading);
    domain->mr_mode = info->domain_attr->mr_mode;
    domain->mpich = mpich_identify(__builtin_return_address(0));
    pthread_mutex_init(&domain->lock, NULL);
    pthread_mutex_init(&domain->sleepers_lock, NULL);
    domain->fabric = (struct fabric *)fabric;
    domain->fabric->users++;
    *result = &domain->fid;
    return 0;
}
