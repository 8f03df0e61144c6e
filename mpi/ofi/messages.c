/* Tagged and untagged messages. Every call is turned into an fi_msg_tagged and flags, with FI_MSG or
 * FI_TAGGED among them; inlining then leaves each entry point only the branches that it needs. */
#include "operation.h"

#define SPECIALISED static inline __attribute__((always_inline))
#define SEND_FLAGS (TX_DEFAULTS | FI_REMOTE_CQ_DATA | FI_MORE | FI_MSG | FI_TAGGED | FI_SEND)
#define RECV_FLAGS                                                                                           \
    (FI_COMPLETION | FI_TRANSMIT_COMPLETE | FI_MORE | FI_REMOTE_CQ_DATA | FI_MSG | FI_TAGGED | FI_RECV)

/* A message in one piece. */
#define PIECE(buffer, length, ...)                                                                           \
    (&(struct fi_msg_tagged){                                                                                \
        .msg_iov = &(struct iovec){(void *)(buffer), (length)}, .iov_count = 1, __VA_ARGS__})
#define PIECES(iov, count, ...) (&(struct fi_msg_tagged){.msg_iov = (iov), .iov_count = (count), __VA_ARGS__})

SPECIALISED tp_layout layout_of(const struct fi_msg_tagged *message)
{
    return (tp_layout){.size = sizeof(tp_layout), .iov = message->msg_iov, .iov_count = message->iov_count};
}

SPECIALISED int send_native(tp_peer *peer, const struct fi_msg_tagged *message, uint64_t flags,
                            unsigned native_flags, struct operation *operation)
{
    uint32_t data = flags & FI_REMOTE_CQ_DATA ? (uint32_t)message->data : 0;
    native_flags |= (flags & FI_MSG ? TP_UNTAGGED : 0U) | (flags & FI_REMOTE_CQ_DATA ? TP_DATA : 0U);
    if (message->iov_count == 1)
        return tp_send(peer, message->msg_iov->iov_base, message->msg_iov->iov_len, message->tag, data,
                       native_flags, operation);
    tp_layout layout = layout_of(message);
    return tp_sendv(peer, &layout, message->tag, data, native_flags, operation);
}

SPECIALISED unsigned completion_level(uint64_t flags)
{
    if (flags & FI_MATCH_COMPLETE)
        return TP_SYNC;
    return flags & ACKNOWLEDGED ? TP_DELIVERED : 0;
}

SPECIALISED ssize_t post_send(struct endpoint *endpoint, const struct fi_msg_tagged *message, uint64_t flags)
{
    tp_peer *peer;
    int error = av_peer(endpoint, message->addr, &peer);
    if (error)
        return error;
    size_t length = iov_length(message->msg_iov, message->iov_count);
    if ((flags & FI_INJECT) && length > TP_INJECT_MAX)
        return -FI_EMSGSIZE;

    /* A caller that expects no entry may not poll again, so its message must leave now. */
    if (!(flags & (FI_COMPLETION | ACKNOWLEDGED)) && length <= TP_INJECT_MAX) {
        int status = send_native(peer, message, flags, TP_INJECT, NULL);
        if (status == TP_OK) {
            counter_count(endpoint->bindings[BINDING_SEND].counter, status);
            return 0;
        }
        if (status != TP_RETRY || (flags & FI_INJECT))
            return endpoint_refusal(endpoint, status);
    }

    struct operation *operation =
        operation_start(endpoint, BINDING_SEND, flags | FI_SEND, length, message->context);
    if (!operation)
        return -FI_ENOMEM;
    if (flags & FI_INJECT) {
        void *copy = operation_gather(operation, message->msg_iov, message->iov_count, length);
        const struct fi_msg_tagged *copied = PIECE(copy, length, .tag = message->tag, .data = message->data);
        return operation_posted(operation,
                                send_native(peer, copied, flags, completion_level(flags), operation));
    }
    return operation_posted(operation, send_native(peer, message, flags, completion_level(flags), operation));
}

SPECIALISED ssize_t send_as_flagged(struct fid_ep *fid, const struct fi_msg_tagged *message, uint64_t flags)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    if (message->iov_count > IOV_LIMIT)
        return -FI_EINVAL;
    domain_lock(endpoint->domain);
    ssize_t result = post_send(endpoint, message, flags);
    domain_unlock(endpoint->domain);
    return result;
}

SPECIALISED ssize_t send_with_defaults(struct fid_ep *fid, const struct fi_msg_tagged *message,
                                       uint64_t flags)
{
    return send_as_flagged(fid, message, flags | tx_default_flags(fid));
}

static ssize_t send_message(struct fid_ep *fid, const struct fi_msg_tagged *message, uint64_t flags,
                            uint64_t kind)
{
    if (flags & ~SEND_FLAGS)
        return -FI_EBADFLAGS;
    return send_as_flagged(fid, message, tx_flags(fid, flags) | kind);
}

/* FI_PEEK and FI_CLAIM. A claimed message is kept in the caller's fi_context. */
static int peek_or_claim(struct operation *operation, tp_peer *peer, const struct fi_msg_tagged *message,
                         uint64_t flags)
{
    struct fi_context *context = message->context;
    tp_message *claimed = NULL;
    if (flags & FI_PEEK) {
        struct endpoint *endpoint = operation->endpoint;
        tp_completion found;
        bool delayed = !peer && mpich_delays_peek(&endpoint->domain->mpich, message->tag, message->ignore);
        int status = delayed ? TP_NONE
                             : tp_probe(endpoint->native, peer, message->tag, message->ignore,
                                        flags & (FI_CLAIM | FI_DISCARD) ? TP_CLAIM : 0, &found, &claimed);
        if (status < 0)
            return operation_posted(operation, status);
        operation->reported = true;
        if (status == TP_NONE || !(flags & FI_DISCARD)) {
            operation->status = status;
            if (status == TP_OK)
                operation_describe(operation, &found);
            if (status == TP_OK && (flags & FI_CLAIM))
                context->internal[0] = claimed;
            operation_report(operation);
            return 0;
        }
    } else {
        claimed = context->internal[0];
        if ((operation->convertor = openmpi_call.convertor))
            operation->entry.flags |= FI_CLAIM;
    }
    tp_layout layout = layout_of(message);
    return operation_posted(operation,
                            tp_recv_claimed(claimed, flags & FI_DISCARD ? NULL : &layout, 0, operation));
}

SPECIALISED ssize_t post_recv(struct endpoint *endpoint, const struct fi_msg_tagged *message, uint64_t flags)
{
    tp_peer *peer = NULL;
    bool already_claimed = (flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM;
    if (endpoint->directs_receives && message->addr != FI_ADDR_UNSPEC && !already_claimed) {
        int error = av_peer(endpoint, message->addr, &peer);
        if (error)
            return error;
    }
    const struct iovec *iov = message->msg_iov;
    size_t length = flags & (FI_PEEK | FI_DISCARD) ? 0 : iov_length(iov, message->iov_count);
    if (!endpoint->bindings[BINDING_RECV].selective)
        flags |= FI_COMPLETION;
    struct operation *operation =
        operation_start(endpoint, BINDING_RECV, flags | FI_RECV, length, message->context);
    if (!operation)
        return -FI_ENOMEM;
    if (flags & (FI_PEEK | FI_CLAIM))
        return peek_or_claim(operation, peer, message, flags);

    unsigned space = flags & FI_MSG ? TP_UNTAGGED : 0;
    int status;
    if (flags & FI_MULTI_RECV) {
        operation->entry.flags |= FI_MULTI_RECV;
        status =
            tp_recv_multi(endpoint->native, peer, iov->iov_base, length, endpoint->min_multi_recv, operation);
    } else if (message->iov_count == 1) {
        status = tp_recv(endpoint->native, peer, iov->iov_base, length, message->tag, message->ignore, space,
                         operation);
    } else {
        tp_layout layout = layout_of(message);
        status = tp_recvv(endpoint->native, peer, &layout, message->tag, message->ignore, space, operation);
    }
    return operation_posted(operation, status);
}

SPECIALISED ssize_t recv_as_flagged(struct fid_ep *fid, const struct fi_msg_tagged *message, uint64_t flags)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    if (message->iov_count > IOV_LIMIT || ((flags & FI_MULTI_RECV) && message->iov_count != 1))
        return -FI_EINVAL;
    domain_lock(endpoint->domain);
    ssize_t result = post_recv(endpoint, message, flags);
    domain_unlock(endpoint->domain);
    return result;
}

SPECIALISED ssize_t recv_with_defaults(struct fid_ep *fid, const struct fi_msg_tagged *message, uint64_t kind)
{
    uint64_t applicable = kind == FI_MSG ? RX_DEFAULTS : FI_COMPLETION;
    return recv_as_flagged(fid, message, kind | (((struct endpoint *)fid)->rx_defaults & applicable));
}

/* ---- Untagged ---- */

static ssize_t msg_recv(struct fid_ep *ep, void *buffer, size_t length, void *desc, fi_addr_t from,
                        void *context)
{
    return recv_with_defaults(ep, PIECE(buffer, length, .addr = from, .context = context), FI_MSG);
}

static ssize_t msg_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t from, void *context)
{
    return recv_with_defaults(ep, PIECES(iov, count, .addr = from, .context = context), FI_MSG);
}

static struct fi_msg_tagged without_tag(const struct fi_msg *message)
{
    return *PIECES(message->msg_iov, message->iov_count, .addr = message->addr, .context = message->context,
                   .data = message->data);
}

static ssize_t msg_recvmsg(struct fid_ep *ep, const struct fi_msg *untagged, uint64_t flags)
{
    if (flags & ~(RECV_FLAGS | FI_MULTI_RECV))
        return -FI_EBADFLAGS;
    struct fi_msg_tagged message = without_tag(untagged);
    return recv_as_flagged(ep, &message, FI_MSG | (flags & RX_DEFAULTS));
}

static ssize_t msg_send(struct fid_ep *ep, const void *buffer, size_t length, void *desc, fi_addr_t to,
                        void *context)
{
    return send_with_defaults(ep, PIECE(buffer, length, .addr = to, .context = context), FI_MSG);
}

static ssize_t msg_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count, fi_addr_t to,
                         void *context)
{
    return send_with_defaults(ep, PIECES(iov, count, .addr = to, .context = context), FI_MSG);
}

static ssize_t msg_sendmsg(struct fid_ep *ep, const struct fi_msg *untagged, uint64_t flags)
{
    struct fi_msg_tagged message = without_tag(untagged);
    return send_message(ep, &message, flags, FI_MSG);
}

static ssize_t msg_inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t to)
{
    return send_as_flagged(ep, PIECE(buffer, length, .addr = to), FI_MSG | FI_INJECT);
}

static ssize_t msg_senddata(struct fid_ep *ep, const void *buffer, size_t length, void *desc, uint64_t data,
                            fi_addr_t to, void *context)
{
    return send_with_defaults(ep, PIECE(buffer, length, .addr = to, .context = context, .data = data),
                              FI_MSG | FI_REMOTE_CQ_DATA);
}

static ssize_t msg_injectdata(struct fid_ep *ep, const void *buffer, size_t length, uint64_t data,
                              fi_addr_t to)
{
    return send_as_flagged(ep, PIECE(buffer, length, .addr = to, .data = data),
                           FI_MSG | FI_INJECT | FI_REMOTE_CQ_DATA);
}

struct fi_ops_msg message_ops = {sizeof message_ops, msg_recv,    msg_recvv,  msg_recvmsg,  msg_send,
                                 msg_sendv,          msg_sendmsg, msg_inject, msg_senddata, msg_injectdata};

/* ---- Tagged ---- */

static ssize_t tagged_recv(struct fid_ep *ep, void *buffer, size_t length, void *desc, fi_addr_t from,
                           uint64_t tag, uint64_t ignore, void *context)
{
    return recv_with_defaults(
        ep, PIECE(buffer, length, .addr = from, .tag = tag, .ignore = ignore, .context = context), FI_TAGGED);
}

static ssize_t tagged_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                            fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
    return recv_with_defaults(
        ep, PIECES(iov, count, .addr = from, .tag = tag, .ignore = ignore, .context = context), FI_TAGGED);
}

static ssize_t discard_matches(struct endpoint *endpoint, const struct fi_msg_tagged *pattern)
{
    tp_completion found;
    tp_message *claimed;
    domain_lock(endpoint->domain);
    while (tp_probe(endpoint->native, NULL, pattern->tag, pattern->ignore, TP_CLAIM, &found, &claimed) ==
           TP_OK)
        tp_recv_claimed(claimed, NULL, TP_SILENT, NULL);
    domain_unlock(endpoint->domain);
    return -FI_ENOMSG;
}

static ssize_t tagged_recvmsg(struct fid_ep *ep, const struct fi_msg_tagged *message, uint64_t flags)
{
    const uint64_t probing = FI_PEEK | FI_CLAIM | FI_DISCARD;
    if ((flags & ~(RECV_FLAGS | probing)) || (flags & probing) == FI_DISCARD)
        return -FI_EBADFLAGS;
    if ((flags & FI_CLAIM) && !message->context)
        return -FI_EINVAL;
    if ((flags & FI_PEEK) && openmpi_call.discards)
        return discard_matches((struct endpoint *)ep, message);
    return recv_as_flagged(ep, message, FI_TAGGED | (flags & (FI_COMPLETION | probing)));
}

static ssize_t tagged_send(struct fid_ep *ep, const void *buffer, size_t length, void *desc, fi_addr_t to,
                           uint64_t tag, void *context)
{
    return send_with_defaults(ep, PIECE(buffer, length, .addr = to, .tag = tag, .context = context),
                              FI_TAGGED);
}

static ssize_t tagged_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                            fi_addr_t to, uint64_t tag, void *context)
{
    return send_with_defaults(ep, PIECES(iov, count, .addr = to, .tag = tag, .context = context), FI_TAGGED);
}

static ssize_t tagged_sendmsg(struct fid_ep *ep, const struct fi_msg_tagged *message, uint64_t flags)
{
    return send_message(ep, message, flags, FI_TAGGED);
}

static ssize_t tagged_inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t to, uint64_t tag)
{
    return send_as_flagged(ep, PIECE(buffer, length, .addr = to, .tag = tag), FI_TAGGED | FI_INJECT);
}

static ssize_t tagged_senddata(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
                               uint64_t data, fi_addr_t to, uint64_t tag, void *context)
{
    return send_with_defaults(ep,
                              PIECE(buffer, length, .addr = to, .tag = tag, .context = context, .data = data),
                              FI_TAGGED | FI_REMOTE_CQ_DATA);
}

static ssize_t tagged_injectdata(struct fid_ep *ep, const void *buffer, size_t length, uint64_t data,
                                 fi_addr_t to, uint64_t tag)
{
    return send_as_flagged(ep, PIECE(buffer, length, .addr = to, .tag = tag, .data = data),
                           FI_TAGGED | FI_INJECT | FI_REMOTE_CQ_DATA);
}

struct fi_ops_tagged tagged_ops = {sizeof tagged_ops, tagged_recv,      tagged_recvv,   tagged_recvmsg,
                                   tagged_send,       tagged_sendv,     tagged_sendmsg, tagged_inject,
                                   tagged_senddata,   tagged_injectdata};
