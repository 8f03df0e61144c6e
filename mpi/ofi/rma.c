/* Reads and writes of remote regions. They complete on delivery, whatever level the caller asked for. */
#include "operation.h"

#define RMA_FLAGS (TX_DEFAULTS | FI_REMOTE_CQ_DATA | FI_MORE | FI_RMA | FI_READ | FI_WRITE)

/* A transfer between local pieces and one remote run of the same length. */
#define TRANSFER(iov, count, peer, address, remote_key, ...)                                                 \
    (&(struct fi_msg_rma){.msg_iov = (iov),                                                                  \
                          .iov_count = (count),                                                              \
                          .addr = (peer),                                                                    \
                          .rma_iov = &(struct fi_rma_iov){(address), SIZE_MAX, (remote_key)},                \
                          .rma_iov_count = 1,                                                                \
                          __VA_ARGS__})
#define PIECE(buffer, length) (&(struct iovec){(void *)(buffer), (length)})

static int post_parts(struct operation *operation, tp_peer *peer, const struct iovec *iov, size_t count,
                      const struct fi_msg_rma *transfer, uint64_t flags)
{
    uint64_t key = transfer->rma_iov->key, address = transfer->rma_iov->addr;
    unsigned data_flag = flags & FI_REMOTE_CQ_DATA ? TP_DATA : 0;
    for (size_t i = 0; i < count; address += iov[i++].iov_len) {
        int status = flags & FI_READ
                         ? tp_get(peer, iov[i].iov_base, iov[i].iov_len, key, address, 0, operation)
                         : tp_put(peer, iov[i].iov_base, iov[i].iov_len, key, address,
                                  (uint32_t)transfer->data, data_flag, operation);
        if (!operation_add_part(operation, status))
            break;
    }
    return operation_parts_posted(operation);
}

static ssize_t post_transfer(struct endpoint *endpoint, const struct fi_msg_rma *transfer, uint64_t flags)
{
    const struct iovec *iov = transfer->msg_iov;
    size_t count = transfer->iov_count, length = iov_length(iov, count);
    bool writes = flags & FI_WRITE, injects = writes && (flags & FI_INJECT);
    if (count > IOV_LIMIT || transfer->rma_iov_count != 1 || length > transfer->rma_iov->len)
        return -FI_EINVAL;
    if (injects && length > TP_INJECT_MAX)
        return -FI_EMSGSIZE;
    tp_peer *peer;
    int error = av_peer(endpoint, transfer->addr, &peer);
    if (error)
        return error;

    /* Nothing will tell this caller when the write is done, so it must leave now. */
    if (injects && count == 1 && !(flags & FI_COMPLETION) && !endpoint->bindings[BINDING_WRITE].counter) {
        int status =
            tp_put(peer, iov->iov_base, length, transfer->rma_iov->key, transfer->rma_iov->addr,
                   (uint32_t)transfer->data, TP_INJECT | (flags & FI_REMOTE_CQ_DATA ? TP_DATA : 0U), NULL);
        return status == TP_OK ? 0 : endpoint_refusal(endpoint, status);
    }

    struct operation *operation = operation_start(endpoint, writes ? BINDING_WRITE : BINDING_READ,
                                                  flags | FI_RMA, length, transfer->context);
    if (!operation)
        return -FI_ENOMEM;
    /* Puts are not ordered, so the one that carries CQ data has to be the whole write. */
    if (injects || (writes && (flags & FI_REMOTE_CQ_DATA) && count != 1)) {
        void *copy = operation_gather(operation, iov, count, length);
        if (!copy)
            return operation_posted(operation, TP_ERR_MEMORY);
        return post_parts(operation, peer, PIECE(copy, length), 1, transfer, flags);
    }
    return post_parts(operation, peer, iov, count, transfer, flags);
}

static ssize_t transfer_as_flagged(struct fid_ep *fid, const struct fi_msg_rma *transfer, uint64_t flags)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    domain_lock(endpoint->domain);
    ssize_t result = post_transfer(endpoint, transfer, flags);
    domain_unlock(endpoint->domain);
    return result;
}

static ssize_t transfer_message(struct fid_ep *ep, const struct fi_msg_rma *transfer, uint64_t flags,
                                uint64_t way)
{
    if (flags & ~RMA_FLAGS)
        return -FI_EBADFLAGS;
    return transfer_as_flagged(ep, transfer, tx_flags(ep, flags) | way);
}

static ssize_t rma_readmsg(struct fid_ep *ep, const struct fi_msg_rma *transfer, uint64_t flags)
{
    return transfer_message(ep, transfer, flags, FI_READ);
}

static ssize_t rma_readv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
    return transfer_as_flagged(ep, TRANSFER(iov, count, peer, address, key, .context = context),
                               tx_default_flags(ep) | FI_READ);
}

static ssize_t rma_read(struct fid_ep *ep, void *buffer, size_t length, void *desc, fi_addr_t peer,
                        uint64_t address, uint64_t key, void *context)
{
    return rma_readv(ep, PIECE(buffer, length), NULL, 1, peer, address, key, context);
}

static ssize_t rma_writemsg(struct fid_ep *ep, const struct fi_msg_rma *transfer, uint64_t flags)
{
    return transfer_message(ep, transfer, flags, FI_WRITE);
}

static ssize_t rma_writev(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                          fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
    return transfer_as_flagged(ep, TRANSFER(iov, count, peer, address, key, .context = context),
                               tx_default_flags(ep) | FI_WRITE);
}

static ssize_t rma_write(struct fid_ep *ep, const void *buffer, size_t length, void *desc, fi_addr_t peer,
                         uint64_t address, uint64_t key, void *context)
{
    return rma_writev(ep, PIECE(buffer, length), NULL, 1, peer, address, key, context);
}

static ssize_t rma_inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t peer,
                          uint64_t address, uint64_t key)
{
    return transfer_as_flagged(ep, TRANSFER(PIECE(buffer, length), 1, peer, address, key, .context = NULL),
                               FI_WRITE | FI_INJECT);
}

static ssize_t rma_writedata(struct fid_ep *ep, const void *buffer, size_t length, void *desc, uint64_t data,
                             fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
    return transfer_as_flagged(
        ep, TRANSFER(PIECE(buffer, length), 1, peer, address, key, .context = context, .data = data),
        tx_default_flags(ep) | FI_WRITE | FI_REMOTE_CQ_DATA);
}

static ssize_t rma_injectdata(struct fid_ep *ep, const void *buffer, size_t length, uint64_t data,
                              fi_addr_t peer, uint64_t address, uint64_t key)
{
    return transfer_as_flagged(ep, TRANSFER(PIECE(buffer, length), 1, peer, address, key, .data = data),
                               FI_WRITE | FI_INJECT | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma rma_ops = {sizeof rma_ops, rma_read,     rma_readv,  rma_readmsg,   rma_write,
                             rma_writev,     rma_writemsg, rma_inject, rma_writedata, rma_injectdata};
