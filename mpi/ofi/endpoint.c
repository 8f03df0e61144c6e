/* Endpoints: opening, binding, options and names. Each one is a libtransport endpoint. */
#include "operation.h"

#include <rdma/fi_cm.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_MIN_MULTI_RECV = 64 };

/* The flag by which fi_ep_bind() names each binding's counter, and its completion queue. */
static const struct {
    uint64_t counter, cq;
} bind_flags[BINDING_COUNT] = {[BINDING_SEND] = {FI_SEND, FI_TRANSMIT},
                               [BINDING_RECV] = {FI_RECV, FI_RECV},
                               [BINDING_READ] = {FI_READ, FI_TRANSMIT},
                               [BINDING_WRITE] = {FI_WRITE, FI_TRANSMIT}};

static int bind_cq(struct endpoint *endpoint, struct cq *cq, uint64_t flags)
{
    if (!(flags & (FI_TRANSMIT | FI_RECV)) || (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)))
        return -FI_EBADFLAGS;
    for (int i = 0; i < BINDING_COUNT; i++) {
        if ((flags & bind_flags[i].cq) && endpoint->bindings[i].cq)
            return -FI_EINVAL;
    }
    for (int i = 0; i < BINDING_COUNT; i++) {
        if (flags & bind_flags[i].cq) {
            endpoint->bindings[i].cq = cq;
            endpoint->bindings[i].selective = flags & FI_SELECTIVE_COMPLETION;
            cq->watched.users++;
        }
    }
    return 0;
}

static int bind_counter(struct endpoint *endpoint, struct counter *counter, uint64_t flags)
{
    if (flags & ~(FI_SEND | FI_RECV | FI_READ | FI_WRITE))
        return -FI_EBADFLAGS;
    for (int i = 0; i < BINDING_COUNT; i++) {
        if ((flags & bind_flags[i].counter) && endpoint->bindings[i].counter)
            return -FI_EINVAL;
    }
    for (int i = 0; i < BINDING_COUNT; i++) {
        if (flags & bind_flags[i].counter) {
            endpoint->bindings[i].counter = counter;
            counter->watched.users++;
        }
    }
    return 0;
}

static int bind_av(struct endpoint *endpoint, struct av *av)
{
    if (av->domain != endpoint->domain)
        return -FI_EDOMAIN;
    if (endpoint->av)
        return -FI_EINVAL;
    endpoint->av = av;
    av->users++;
    return 0;
}

static int bind_object(struct endpoint *endpoint, struct fid *other, uint64_t flags)
{
    const struct watched *watched = watched_of(other);
    if (watched && watched->domain != endpoint->domain)
        return -FI_EDOMAIN;
    switch (other->fclass) {
    case FI_CLASS_CQ:
        return bind_cq(endpoint, (struct cq *)other, flags);
    case FI_CLASS_CNTR:
        return bind_counter(endpoint, (struct counter *)other, flags);
    case FI_CLASS_AV:
        return bind_av(endpoint, (struct av *)other);
    case FI_CLASS_EQ: /* without connections there are no events */
        return 0;
    default:
        return -FI_EINVAL;
    }
}

static int endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    domain_lock(endpoint->domain);
    int error = bind_object(endpoint, other, flags);
    domain_unlock(endpoint->domain);
    return error;
}

static int check_bindings(const struct endpoint *endpoint)
{
    if (!endpoint->av)
        return -FI_ENOAV;
    for (int i = 0; i < BINDING_COUNT; i++) {
        if (endpoint->bindings[i].cq || endpoint->bindings[i].counter)
            return 0;
    }
    return -FI_ENOCQ;
}

static int access_defaults(struct endpoint *endpoint, bool sets, uint64_t *flags)
{
    uint64_t side = *flags & (FI_TRANSMIT | FI_RECV);
    if (side != FI_TRANSMIT && side != FI_RECV)
        return -FI_EINVAL;
    uint64_t *defaults = side == FI_RECV ? &endpoint->rx_defaults : &endpoint->tx_defaults;
    if (!sets)
        *flags = *defaults;
    else if (*flags & ~side & ~(side == FI_RECV ? RX_DEFAULTS : TX_DEFAULTS))
        return -FI_EBADFLAGS;
    else
        *defaults = *flags & ~side;
    return 0;
}

static int endpoint_control(struct fid *fid, int command, void *argument)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    if (command == FI_ENABLE)
        return check_bindings(endpoint);
    if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
        return access_defaults(endpoint, command == FI_SETOPSFLAG, argument);
    return -FI_ENOSYS;
}

static ssize_t endpoint_cancel(struct fid *fid, void *context)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    domain_lock(endpoint->domain);
    operations_cancel(endpoint, context);
    domain_unlock(endpoint->domain);
    return 0;
}

static int endpoint_getopt(struct fid *fid, int level, int name, void *value, size_t *size)
{
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
        return -FI_ENOPROTOOPT;
    bool fits = *size >= sizeof(size_t);
    *size = sizeof(size_t);
    if (fits)
        memcpy(value, &((struct endpoint *)fid)->min_multi_recv, sizeof(size_t));
    return fits ? 0 : -FI_ETOOSMALL;
}

static int endpoint_setopt(struct fid *fid, int level, int name, const void *value, size_t size)
{
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
        return -FI_ENOPROTOOPT;
    if (size != sizeof(size_t))
        return -FI_EINVAL;
    memcpy(&((struct endpoint *)fid)->min_multi_recv, value, size);
    return 0;
}

static int endpoint_getname(struct fid *fid, void *buffer, size_t *size)
{
    bool fits = buffer && *size >= TP_CARD_SIZE;
    card_copy_out(tp_endpoint_card(((struct endpoint *)fid)->native), buffer, size);
    return fits ? 0 : -FI_ETOOSMALL;
}

static void unbind(struct endpoint *endpoint)
{
    for (int i = 0; i < BINDING_COUNT; i++) {
        if (endpoint->bindings[i].cq)
            endpoint->bindings[i].cq->watched.users--;
        if (endpoint->bindings[i].counter)
            endpoint->bindings[i].counter->watched.users--;
    }
    if (endpoint->av)
        endpoint->av->users--;
}

/* The endpoint is gone whatever tp_close() says, and a caller that saw an error would close it again. */
static int endpoint_close(struct fid *fid)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    struct domain *domain = endpoint->domain;
    domain_lock(domain);
    LIST_REMOVE(endpoint, link);
    if (tp_close(endpoint->native) != TP_OK)
        explain(tp_last_error());
    regions_forget(endpoint);
    operations_abandon(endpoint);
    unbind(endpoint);
    domain_unlock(domain);
    domain->users--;
    free(endpoint->peers);
    free(endpoint);
    return 0;
}

static struct fid_ep endpoint_handle(void *context)
{
    static struct fi_ops object_ops = OBJECT_OPS(endpoint_close, endpoint_bind, endpoint_control);
    static struct fi_ops_ep ops = {.size = sizeof ops,
                                   .cancel = endpoint_cancel,
                                   .getopt = endpoint_getopt,
                                   .setopt = endpoint_setopt,
                                   .tx_ctx = UNSUPPORTED,
                                   .rx_ctx = UNSUPPORTED,
                                   .rx_size_left = UNSUPPORTED,
                                   .tx_size_left = UNSUPPORTED};
    static struct fi_ops_cm name_ops = {.size = sizeof name_ops,
                                        .setname = UNSUPPORTED,
                                        .getname = endpoint_getname,
                                        .getpeer = UNSUPPORTED,
                                        .connect = UNSUPPORTED,
                                        .listen = UNSUPPORTED,
                                        .accept = UNSUPPORTED,
                                        .reject = UNSUPPORTED,
                                        .shutdown = UNSUPPORTED,
                                        .join = UNSUPPORTED};
    return (struct fid_ep){.fid = {FI_CLASS_EP, context, &object_ops},
                           .ops = &ops,
                           .cm = &name_ops,
                           .msg = &message_ops,
                           .rma = &rma_ops,
                           .tagged = &tagged_ops,
                           .atomic = &atomic_ops};
}

int endpoint_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **result, void *context)
{
    if (!info || (info->ep_attr && info->ep_attr->type != FI_EP_RDM))
        return -FI_EINVAL;
    openmpi_start_btls(__builtin_return_address(0));
    struct endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint)
        return -FI_ENOMEM;
    /* MPICH finalizes without a barrier, so other ranks may still probe for one that has closed. */
    int status =
        tp_open(&(tp_options){.size = sizeof(tp_options), .flags = TP_IGNORE_CLOSED}, &endpoint->native);
    if (status != TP_OK) {
        explain(tp_last_error());
        free(endpoint);
        return -error_number(status);
    }
    struct domain *domain = endpoint->domain = (struct domain *)fid;
    tp_set_tag_format(endpoint->native, domain->mpich.tag_bits
                                            ? mpich_tag_format(&domain->mpich)
                                            : openmpi_tag_format(__builtin_return_address(0)));
    endpoint->fid = endpoint_handle(context);
    endpoint->tx_defaults = info->tx_attr ? info->tx_attr->op_flags & TX_DEFAULTS : 0;
    if (!info_awaits_delivery())
        endpoint->tx_defaults &= ~(FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE);
    endpoint->rx_defaults = info->rx_attr ? info->rx_attr->op_flags & RX_DEFAULTS : 0;
    endpoint->directs_receives = info->caps & FI_DIRECTED_RECV;
    TAILQ_INIT(&endpoint->receives);
    endpoint->min_multi_recv = DEFAULT_MIN_MULTI_RECV;
    domain->users++;
    /* Open MPI 5 opens endpoints of unlike threading levels in one domain. */
    if (info->domain_attr)
        domain_allow_threading(domain, info->domain_attr->threading);

    domain_lock(domain);
    LIST_INSERT_HEAD(&domain->endpoints, endpoint, link);
    int error = regions_register_with(endpoint);
    domain_unlock(domain);
    if (error)
        endpoint_close(&endpoint->fid.fid);
    else
        *result = &endpoint->fid;
    return error;
}
