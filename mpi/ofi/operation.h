/* An operation is the context given to libtransport, and afterwards the entry in a completion queue. They
 * are pooled per domain, so callers need not supply FI_CONTEXT. */
#ifndef OFI_OPERATION_H
#define OFI_OPERATION_H

#include "domain.h"

struct operation {
    struct fi_cq_tagged_entry entry; /* while a receive is pending, `len` is its capacity */
    union {
        STAILQ_ENTRY(operation) link;
        struct operation *next_free;
    };
    int status;
    unsigned short pending_parts;
    unsigned char binding;
    struct endpoint *endpoint; /* NULL while on the free list, and once the endpoint has closed */
    tp_peer *source;
    /* Success gives an entry too. This member is kept away from `status`: the compiler would read both in one
     * load, which stalls. */
    bool reported;
    TAILQ_ENTRY(operation) in_receives;
    size_t overflow; /* with TP_ERR_TRUNCATED */
    char *error;     /* owned; only for failures that the status alone does not explain */
    void *gathered;  /* owned; a copy of the caller's bytes that `copy` is too small for */
    void *convertor; /* while FI_CLAIM is in the entry's flags: for openmpi_unpack() */
    unsigned char copy[TP_INJECT_MAX];
};

/* The flags of a call that its completion repeats. */
#define ENTRY_FLAGS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE)

/* Collects and reports the completions of every endpoint. */
void domain_progress(struct domain *domain);

/* The same for a read that does not block. MPIs read their queues between any two steps on their own shared
 * memory, so an endpoint that is not in use is polled only at each tick of the kernel and every so often. */
void domain_progress_for_read(struct domain *domain);

/* True, and the read is counted, if it needs neither the lock nor domain_progress_for_read(). */
static inline bool domain_skips_read(struct domain *domain)
{
    if (*domain->locks || domain->in_use || !domain->unused.reads_until_check)
        return false;
    domain->unused.reads_until_check--;
    return true;
}

bool operations_grow(struct domain *domain);
void operations_free(struct domain *domain);
/* Drops what an endpoint had pending when it closed. */
void operations_abandon(struct endpoint *endpoint);
void operations_cancel(struct endpoint *endpoint, void *context);

/* A copy of the pieces in one run, which lives as long as the operation. NULL if memory ran out. */
void *operation_gather(struct operation *operation, const struct iovec *iov, size_t count, size_t length);
/* Frees what the operation owns. */
void operation_free_extras(struct operation *operation);
/* Queues the entry if one is due, or else releases the operation. */
void operation_report(struct operation *operation);
/* Counts and reports an operation that has finished. */
void operation_finish(struct operation *operation);
/* Describes a received or probed message in the entry. */
void operation_describe(struct operation *operation, const tp_completion *completion);
/* Takes the result of posting one of several parts. False if the rest should not be posted. */
bool operation_add_part(struct operation *operation, int status);
/* After the last operation_add_part(). Returns what the libfabric call should. */
int operation_parts_posted(struct operation *operation);

/* Returns what a libfabric call should for libtransport's refusal. */
int endpoint_refusal(struct endpoint *endpoint, int status);

static inline size_t iov_length(const struct iovec *iov, size_t count)
{
    size_t length = 0;
    for (size_t i = 0; i < count; i++)
        length += iov[i].iov_len;
    return length;
}

/* The flags that govern a send, read, write or atomic whose caller gave `flags`. */
static inline uint64_t tx_flags(const struct fid_ep *fid, uint64_t flags)
{
    bool selective = ((const struct endpoint *)fid)->bindings[BINDING_SEND].selective;
    return (flags & ~ENTRY_FLAGS) | (selective ? 0 : FI_COMPLETION);
}

/* The same for a call that takes no flags. */
static inline uint64_t tx_default_flags(const struct fid_ep *fid)
{
    return tx_flags(fid, ((const struct endpoint *)fid)->tx_defaults & TX_DEFAULTS);
}

/* NULL if memory ran out. FI_COMPLETION in `flags` asks for an entry on success. */
static inline struct operation *operation_start(struct endpoint *endpoint, unsigned char binding,
                                                uint64_t flags, size_t length, void *context)
{
    struct domain *domain = endpoint->domain;
    if (!domain->free_count && !operations_grow(domain))
        return NULL;
    struct operation *operation = domain->free_operations;
    domain->free_operations = operation->next_free;
    domain->free_count--;
    operation->entry =
        (struct fi_cq_tagged_entry){.op_context = context, .flags = flags & ENTRY_FLAGS, .len = length};
    operation->status = TP_OK;
    operation->pending_parts = 0;
    operation->binding = binding;
    operation->reported = flags & FI_COMPLETION;
    operation->endpoint = endpoint;
    operation->source = NULL;
    return operation;
}

static inline void operation_release(struct domain *domain, struct operation *operation)
{
    if (operation->error || operation->gathered)
        operation_free_extras(operation);
    operation->endpoint = NULL;
    operation->next_free = domain->free_operations;
    domain->free_operations = operation;
    domain->free_count++;
}

/* Takes the result of posting an operation in one part. Returns what the libfabric call should. */
static inline int operation_posted(struct operation *operation, int status)
{
    if (status == TP_PENDING) {
        operation->pending_parts = 1;
        if (operation->binding == BINDING_RECV)
            TAILQ_INSERT_TAIL(&operation->endpoint->receives, operation, in_receives);
        return 0;
    }
    operation->status = status;
    return operation_parts_posted(operation);
}

#endif
