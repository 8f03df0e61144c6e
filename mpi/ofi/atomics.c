/* Atomics: every operation on integers of up to 64 bits, floats and doubles, posted one element at a time. */
#include "operation.h"

#include <string.h>

#define ATOMIC_FLAGS (TX_DEFAULTS | FI_MORE | FI_ATOMIC | FI_READ | FI_WRITE)

/* A list of runs of elements, consumed from the front. */
struct elements {
    const struct fi_ioc *runs;
    size_t run_count, used;
};

#define RUNS(list, count) ((struct elements){(list), (count), 0})
#define RUN(buffer, count) (&(struct fi_ioc){(void *)(buffer), (count)})
#define NO_ELEMENTS RUNS(NULL, 0)

/* A call whose target is as long as its local runs. */
#define CALL(iov, count, peer, address, key, type, operator, caller_context)                                 \
    (&(struct fi_msg_atomic){.msg_iov = (iov),                                                               \
                             .iov_count = (count),                                                           \
                             .addr = (peer),                                                                 \
                             .rma_iov = &(struct fi_rma_ioc){(address), SIZE_MAX, (key)},                    \
                             .rma_iov_count = 1,                                                             \
                             .datatype = (type),                                                             \
                             .op = (operator),                                                               \
                             .context = (caller_context)})

static const struct {
    unsigned width, modifier;
} types[] = {
    [FI_INT8] = {1, TP_ATOMIC_SIGNED},  [FI_UINT8] = {1, 0},
    [FI_INT16] = {2, TP_ATOMIC_SIGNED}, [FI_UINT16] = {2, 0},
    [FI_INT32] = {4, TP_ATOMIC_SIGNED}, [FI_UINT32] = {4, 0},
    [FI_INT64] = {8, TP_ATOMIC_SIGNED}, [FI_UINT64] = {8, 0},
    [FI_FLOAT] = {4, TP_ATOMIC_FLOAT},  [FI_DOUBLE] = {8, TP_ATOMIC_FLOAT},
};

static const struct {
    tp_atomic_kind kind;
    bool compares, bitwise;
} operations[] = {
    [FI_MIN] = {.kind = TP_ATOMIC_MIN},
    [FI_MAX] = {.kind = TP_ATOMIC_MAX},
    [FI_SUM] = {.kind = TP_ATOMIC_ADD},
    [FI_PROD] = {.kind = TP_ATOMIC_MULTIPLY},
    [FI_LOR] = {.kind = TP_ATOMIC_LOGICAL_OR},
    [FI_LAND] = {.kind = TP_ATOMIC_LOGICAL_AND},
    [FI_LXOR] = {.kind = TP_ATOMIC_LOGICAL_XOR},
    [FI_BOR] = {TP_ATOMIC_OR, .bitwise = true},
    [FI_BAND] = {TP_ATOMIC_AND, .bitwise = true},
    [FI_BXOR] = {TP_ATOMIC_XOR, .bitwise = true},
    [FI_ATOMIC_READ] = {.kind = TP_ATOMIC_READ},
    [FI_ATOMIC_WRITE] = {.kind = TP_ATOMIC_SWAP},
    [FI_CSWAP] = {TP_ATOMIC_COMPARE_SWAP, .compares = true},
    [FI_CSWAP_NE] = {TP_ATOMIC_COMPARE_SWAP_NE, .compares = true},
    [FI_CSWAP_LE] = {TP_ATOMIC_COMPARE_SWAP_LE, .compares = true},
    [FI_CSWAP_LT] = {TP_ATOMIC_COMPARE_SWAP_LT, .compares = true},
    [FI_CSWAP_GE] = {TP_ATOMIC_COMPARE_SWAP_GE, .compares = true},
    [FI_CSWAP_GT] = {TP_ATOMIC_COMPARE_SWAP_GT, .compares = true},
    [FI_MSWAP] = {TP_ATOMIC_MASKED_SWAP, .compares = true, .bitwise = true},
};

/* Sets the kind and width. `family` is 0, FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC. */
static bool translate(enum fi_datatype type, enum fi_op op, uint64_t family, tp_atomic_spec *spec)
{
    if (type >= sizeof types / sizeof *types || op >= sizeof operations / sizeof *operations)
        return false;
    spec->kind = operations[op].kind | types[type].modifier;
    spec->width = types[type].width;
    return operations[op].compares == (family == FI_COMPARE_ATOMIC) &&
           (op != FI_ATOMIC_READ || family == FI_FETCH_ATOMIC) &&
           !(operations[op].bitwise && types[type].modifier == TP_ATOMIC_FLOAT);
}

static size_t count_of_elements(struct elements elements)
{
    size_t count = 0;
    for (size_t i = 0; i < elements.run_count; i++)
        count += elements.runs[i].count;
    return count;
}

static void *next_element(struct elements *elements, unsigned width)
{
    for (; elements->used == elements->runs->count; elements->used = 0)
        elements->runs++;
    return (char *)elements->runs->addr + width * elements->used++;
}

static uint64_t next_value(struct elements *elements, unsigned width)
{
    union {
        uint8_t u8;
        uint16_t u16;
        uint32_t u32;
        uint64_t u64;
    } value = {.u64 = 0};
    memcpy(&value, next_element(elements, width), width);
    return width == 8 ? value.u64 : width == 4 ? value.u32 : width == 2 ? value.u16 : value.u8;
}

static ssize_t post_atomic(struct endpoint *endpoint, const struct fi_msg_atomic *call,
                           struct elements compares, struct elements results, uint64_t family, uint64_t flags)
{
    tp_atomic_spec spec = {.size = sizeof spec};
    if (!translate(call->datatype, call->op, family, &spec))
        return -FI_EOPNOTSUPP;
    if ((call->op == FI_MIN || call->op == FI_MAX) && openmpi_call.signed_extrema)
        spec.kind |= TP_ATOMIC_SIGNED;
    bool reads_only = call->op == FI_ATOMIC_READ, compares_first = family == FI_COMPARE_ATOMIC;
    struct elements operands = RUNS(call->msg_iov, call->iov_count);
    size_t count = count_of_elements(reads_only ? results : operands);
    if (count > ATOMIC_LIMIT)
        return -FI_EMSGSIZE;
    if (call->rma_iov_count != 1 || call->rma_iov->count < count ||
        (family && count_of_elements(results) < count) ||
        (compares_first && count_of_elements(compares) < count))
        return -FI_EINVAL;
    tp_peer *peer;
    int error = av_peer(endpoint, call->addr, &peer);
    if (error)
        return error;
    struct operation *operation =
        operation_start(endpoint, family ? BINDING_READ : BINDING_WRITE,
                        flags | FI_ATOMIC | (family ? FI_READ : FI_WRITE), count * spec.width, call->context);
    if (!operation)
        return -FI_ENOMEM;

    spec.key = call->rma_iov->key;
    for (size_t i = 0; i < count; i++) {
        spec.address = call->rma_iov->addr + i * spec.width;
        spec.operand = reads_only ? 0 : next_value(&operands, spec.width);
        spec.expected = compares_first ? next_value(&compares, spec.width) : 0;
        spec.previous = family ? next_element(&results, spec.width) : NULL;
        if (!operation_add_part(operation, tp_atomic(peer, &spec, 0, operation)))
            break;
    }
    error = operation_parts_posted(operation);
    if (flags & FI_INJECT) /* the caller may take it as sent */
        domain_progress(endpoint->domain);
    return error;
}

static ssize_t atomic_as_flagged(struct fid_ep *fid, const struct fi_msg_atomic *call,
                                 struct elements compares, struct elements results, uint64_t family,
                                 uint64_t flags)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    if (flags & ~ATOMIC_FLAGS)
        return -FI_EBADFLAGS;
    domain_lock(endpoint->domain);
    ssize_t result = post_atomic(endpoint, call, compares, results, family, flags);
    domain_unlock(endpoint->domain);
    return result;
}

static ssize_t atomic_writemsg(struct fid_ep *ep, const struct fi_msg_atomic *call, uint64_t flags)
{
    return atomic_as_flagged(ep, call, NO_ELEMENTS, NO_ELEMENTS, 0, tx_flags(ep, flags));
}

static ssize_t atomic_writev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
                             fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype type,
                             enum fi_op op, void *context)
{
    return atomic_writemsg(ep, CALL(iov, count, peer, address, key, type, op, context), tx_default_flags(ep));
}

static ssize_t atomic_write(struct fid_ep *ep, const void *buffer, size_t count, void *desc, fi_addr_t peer,
                            uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op op,
                            void *context)
{
    return atomic_writev(ep, RUN(buffer, count), NULL, 1, peer, address, key, type, op, context);
}

static ssize_t atomic_inject(struct fid_ep *ep, const void *buffer, size_t count, fi_addr_t peer,
                             uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op op)
{
    return atomic_as_flagged(ep, CALL(RUN(buffer, count), 1, peer, address, key, type, op, NULL), NO_ELEMENTS,
                             NO_ELEMENTS, 0, FI_INJECT);
}

static ssize_t atomic_fetchmsg(struct fid_ep *ep, const struct fi_msg_atomic *call, struct fi_ioc *results,
                               void **result_desc, size_t result_count, uint64_t flags)
{
    return atomic_as_flagged(ep, call, NO_ELEMENTS, RUNS(results, result_count), FI_FETCH_ATOMIC,
                             tx_flags(ep, flags));
}

static ssize_t atomic_fetchv(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
                             struct fi_ioc *results, void **result_desc, size_t result_count, fi_addr_t peer,
                             uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op op,
                             void *context)
{
    return atomic_fetchmsg(ep, CALL(iov, count, peer, address, key, type, op, context), results, NULL,
                           result_count, tx_default_flags(ep));
}

static ssize_t atomic_fetch(struct fid_ep *ep, const void *buffer, size_t count, void *desc, void *result,
                            void *result_desc, fi_addr_t peer, uint64_t address, uint64_t key,
                            enum fi_datatype type, enum fi_op op, void *context)
{
    return atomic_fetchv(ep, RUN(buffer, count), NULL, 1, RUN(result, count), NULL, 1, peer, address, key,
                         type, op, context);
}

static ssize_t atomic_comparemsg(struct fid_ep *ep, const struct fi_msg_atomic *call,
                                 const struct fi_ioc *compares, void **compare_desc, size_t compare_count,
                                 struct fi_ioc *results, void **result_desc, size_t result_count,
                                 uint64_t flags)
{
    return atomic_as_flagged(ep, call, RUNS(compares, compare_count), RUNS(results, result_count),
                             FI_COMPARE_ATOMIC, tx_flags(ep, flags));
}

static ssize_t atomic_comparev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
                               const struct fi_ioc *compares, void **compare_desc, size_t compare_count,
                               struct fi_ioc *results, void **result_desc, size_t result_count,
                               fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype type,
                               enum fi_op op, void *context)
{
    return atomic_comparemsg(ep, CALL(iov, count, peer, address, key, type, op, context), compares, NULL,
                             compare_count, results, NULL, result_count, tx_default_flags(ep));
}

static ssize_t atomic_compare(struct fid_ep *ep, const void *buffer, size_t count, void *desc,
                              const void *compare, void *compare_desc, void *result, void *result_desc,
                              fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype type,
                              enum fi_op op, void *context)
{
    return atomic_comparev(ep, RUN(buffer, count), NULL, 1, RUN(compare, count), NULL, 1, RUN(result, count),
                           NULL, 1, peer, address, key, type, op, context);
}

int atomic_query(struct fid_domain *domain, enum fi_datatype type, enum fi_op op, struct fi_atomic_attr *attr,
                 uint64_t flags)
{
    if (flags && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
        return flags & FI_TAGGED ? -FI_EOPNOTSUPP : -FI_EBADFLAGS;
    tp_atomic_spec spec;
    if (!translate(type, op, flags, &spec))
        return -FI_EOPNOTSUPP;
    if (attr)
        *attr = (struct fi_atomic_attr){.count = ATOMIC_LIMIT, .size = spec.width};
    return 0;
}

static int valid(enum fi_datatype type, enum fi_op op, uint64_t family, size_t *count)
{
    int error = atomic_query(NULL, type, op, NULL, family);
    if (count)
        *count = error ? 0 : ATOMIC_LIMIT;
    return error;
}

static int write_valid(struct fid_ep *ep, enum fi_datatype type, enum fi_op op, size_t *count)
{
    return valid(type, op, 0, count);
}

static int fetch_valid(struct fid_ep *ep, enum fi_datatype type, enum fi_op op, size_t *count)
{
    return valid(type, op, FI_FETCH_ATOMIC, count);
}

static int compare_valid(struct fid_ep *ep, enum fi_datatype type, enum fi_op op, size_t *count)
{
    return valid(type, op, FI_COMPARE_ATOMIC, count);
}

struct fi_ops_atomic atomic_ops = {sizeof atomic_ops, atomic_write,    atomic_writev,     atomic_writemsg,
                                   atomic_inject,     atomic_fetch,    atomic_fetchv,     atomic_fetchmsg,
                                   atomic_compare,    atomic_comparev, atomic_comparemsg, write_valid,
                                   fetch_valid,       compare_valid};
