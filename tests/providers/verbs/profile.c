#include "profile.h"

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL_IN(library, name) ((__typeof__(&name))dlsym(dlopen(library, RTLD_LAZY), #name))
#define REAL(name) REAL_IN("libibverbs.so.1", name)

/* What each driver does when it is asked for too much inline data. */
enum excess { REFUSES, REFUSES_WITHOUT_ERRNO, GIVES_LESS };

/* From rdma-core 44 and Linux 6.1. Soft-RoCE has less inline room than mlx5. */
static const struct profile {
    const char *name;
    uint32_t vendor, inline_size;
    enum excess excess;
    int queue_pairs;
    bool lacks_shared_queues, lacks_resize, ignores_access_flags;
} profiles[] = {
    {"mlx5", 0x02c9, 512, REFUSES, .queue_pairs = 131072},
    {"bnxt_re", 0x14e4, 96, REFUSES_WITHOUT_ERRNO, 65536, .lacks_resize = true, .ignores_access_flags = true},
    {"irdma", 0x8086, 101, REFUSES, 131072, .lacks_shared_queues = true},
    {"hns", 0x19e5, 32, GIVES_LESS, 1048576, .lacks_resize = true},
    {"hfi1", 0x1175, 0, GIVES_LESS, .queue_pairs = 32768},
};

static const struct profile soft_roce = {"rxe", 0xffffff, 512, .queue_pairs = 1048560}, *profile = &soft_roce;
static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
static struct {
    struct ibv_pd *pd;
    unsigned queue_pairs;
} domains[1024];

struct adapter_counts adapter_counts;
unsigned adapter_room;

void adapter_profile(const char *name)
{
    profile = name ? NULL : &soft_roce;
    for (size_t i = 0; name && i < sizeof profiles / sizeof *profiles; i++)
        profile = strcmp(profiles[i].name, name) == 0 ? &profiles[i] : profile;
    if (!profile)
        abort();
}

__attribute__((constructor)) static void read_profile(void)
{
    adapter_profile(getenv("ADAPTER_PROFILE"));
}

__attribute__((destructor)) static void print_counts(void)
{
    if (getenv("ADAPTER_COUNTS") && adapter_counts.queue_pairs)
        fprintf(stderr, "%s: %ld registrations, %ld for a peer to read\n", profile->name,
                adapter_counts.registrations, adapter_counts.readable_registrations);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *requests, struct ibv_send_wr **refused)
{
    for (struct ibv_send_wr *request = requests; request; request = request->next) {
        if (request->send_flags & IBV_SEND_INLINE && request->num_sge &&
            request->sg_list->length > profile->inline_size) {
            *refused = requests;
            return ENOMEM;
        }
        adapter_counts.requests += qp->qp_type == IBV_QPT_RC;
    }
    return real_post_send(qp, requests, refused);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct ibv_context *context = REAL(ibv_open_device)(device);
    if (context) {
        real_post_send = context->ops.post_send;
        context->ops.post_send = post_send;
    }
    return context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device)
{
    int error = REAL(ibv_query_device)(context, device);
    device->vendor_id = profile->vendor;
    device->max_qp = profile->queue_pairs;
    if (profile->lacks_shared_queues)
        device->max_srq = device->max_srq_wr = device->max_srq_sge = 0;
    return error;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *wish)
{
    errno = EOPNOTSUPP;
    return profile->lacks_shared_queues ? NULL : REAL(ibv_create_srq)(pd, wish);
}

int ibv_resize_cq(struct ibv_cq *cq, int size)
{
    return profile->lacks_resize ? EOPNOTSUPP : REAL(ibv_resize_cq)(cq, size);
}

static unsigned *queue_pairs_of(struct ibv_pd *pd)
{
    size_t i = 0;
    while (domains[i].pd && domains[i].pd != pd)
        i++;
    domains[i].pd = pd;
    return &domains[i].queue_pairs;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *wish)
{
    bool connected = wish->qp_type == IBV_QPT_RC;
    if (wish->cap.max_inline_data > profile->inline_size && profile->excess != GIVES_LESS) {
        errno = profile->excess == REFUSES ? EINVAL : errno;
        return NULL;
    }
    if (connected && adapter_room && *queue_pairs_of(pd) >= adapter_room) {
        adapter_counts.refused_queue_pairs++;
        errno = ENOMEM;
        return NULL;
    }
    struct ibv_qp *qp = REAL(ibv_create_qp)(pd, wish);
    if (wish->cap.max_inline_data > profile->inline_size)
        wish->cap.max_inline_data = profile->inline_size;
    *queue_pairs_of(pd) += qp && connected;
    adapter_counts.queue_pairs += qp && connected;
    return qp;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    *queue_pairs_of(qp->pd) -= qp->qp_type == IBV_QPT_RC;
    return REAL(ibv_destroy_qp)(qp);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *change, int mask)
{
    struct ibv_qp_attr taken = *change;
    if (profile->ignores_access_flags)
        taken.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    return REAL(ibv_modify_qp)(qp, &taken, mask);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *memory, size_t length, uint64_t address,
                                unsigned access)
{
    adapter_counts.registrations++;
    adapter_counts.readable_registrations += (access & IBV_ACCESS_REMOTE_READ) != 0;
    adapter_counts.relaxed_registrations += (access & IBV_ACCESS_RELAXED_ORDERING) != 0;
    return REAL(ibv_reg_mr_iova2)(pd, memory, length, address, access);
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
    adapter_counts.path_queries++;
    return REAL_IN("librdmacm.so.1", rdma_resolve_route)(id, timeout_ms);
}
