/* Completion queues. Errors wait in line with the other entries, and a queue never overruns. */
#include "operation.h"

#include <stdlib.h>
#include <string.h>

/* A read that finds entries returns them without polling, but not for ever: peers' RMA needs progress. */
enum { MAX_READS_WITHOUT_PROGRESS = 32 };

static inline void drop_first(struct cq *cq)
{
    struct operation *operation = STAILQ_FIRST(&cq->entries);
    STAILQ_REMOVE_HEAD(&cq->entries, link);
    operation_release(cq->watched.domain, operation);
}

static inline ssize_t take(struct cq *cq, void *entries, size_t count, fi_addr_t *sources)
{
    size_t taken = 0;
    struct operation *operation;
    while ((operation = STAILQ_FIRST(&cq->entries)) && operation->status == TP_OK && taken < count) {
        /* Every format is a prefix of the tagged one. */
        if (cq->entry_size == sizeof operation->entry)
            ((struct fi_cq_tagged_entry *)entries)[taken] = operation->entry;
        else
            memcpy((char *)entries + taken * cq->entry_size, &operation->entry, cq->entry_size);
        if (sources)
            sources[taken] =
                operation->source ? av_address_of(operation->endpoint, operation->source) : FI_ADDR_NOTAVAIL;
        drop_first(cq);
        taken++;
    }
    if (taken)
        return (ssize_t)taken;
    if (!operation)
        return -FI_EAGAIN;
    return operation->status == TP_OK ? 0 : -FI_EAVAIL;
}

/* Out of line, so that a read which is skipped saves no registers. */
__attribute__((noinline)) static ssize_t poll_and_take(struct cq *cq, void *entries, size_t count,
                                                       fi_addr_t *sources)
{
    struct domain *domain = cq->watched.domain;
    atomic_store_explicit(&domain->being_read, true, memory_order_relaxed);
    domain_lock(domain);
    if (STAILQ_EMPTY(&cq->entries) || !count || ++cq->reads_without_progress > MAX_READS_WITHOUT_PROGRESS) {
        cq->reads_without_progress = 0;
        domain_progress_for_read(domain);
    }
    ssize_t result = take(cq, entries, count, sources);
    domain_unlock(domain);
    if (result == -FI_EAGAIN && *domain->locks)
        domain_let_waiter_in(domain);
    atomic_store_explicit(&domain->being_read, false, memory_order_relaxed);
    return result;
}

static inline ssize_t cq_readfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources)
{
    struct cq *cq = (struct cq *)fid;
    if (domain_skips_read(cq->watched.domain) && STAILQ_EMPTY(&cq->entries))
        return -FI_EAGAIN;
    return poll_and_take(cq, entries, count, sources);
}

static ssize_t cq_read(struct fid_cq *fid, void *entries, size_t count)
{
    return cq_readfrom(fid, entries, count, NULL);
}

static void give_error_text(struct cq *cq, const struct operation *operation, struct fi_cq_err_entry *entry)
{
    /* Before 1.5 the entry ends at err_data. */
    bool sized = cq->watched.domain->fabric->fid.api_version >= FI_VERSION(1, 5);
    /* An entry that is passed in again still names our buffer, with the length of the earlier text. */
    bool brings_buffer =
        sized && entry->err_data_size && entry->err_data && entry->err_data != cq->error_text;
    size_t copied = 0;
    if (has_sentence(operation->status)) {
        if (!brings_buffer)
            entry->err_data = cq->error_text;
        size_t size = brings_buffer ? entry->err_data_size : sizeof cq->error_text;
        copied = strlen(describe_error(operation->status, operation->error, entry->err_data, size)) + 1;
    } else if (!brings_buffer) {
        entry->err_data = NULL;
    }
    if (sized)
        entry->err_data_size = copied;
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
    struct cq *cq = (struct cq *)fid;
    domain_lock(cq->watched.domain);
    struct operation *operation = STAILQ_FIRST(&cq->entries);
    bool failed = operation && operation->status != TP_OK;
    if (failed) {
        memcpy(entry, &operation->entry, sizeof operation->entry);
        entry->olen = operation->status == TP_ERR_TRUNCATED ? operation->overflow : 0;
        entry->err = error_number(operation->status);
        entry->prov_errno = operation->status;
        give_error_text(cq, operation, entry);
        drop_first(cq);
    }
    domain_unlock(cq->watched.domain);
    return failed ? 1 : -FI_EAGAIN;
}

static bool has_entries(const struct fid *fid)
{
    return !STAILQ_EMPTY(&((const struct cq *)fid)->entries);
}

/* Each blocked reader keeps its own count, so that one signal ends them all. */
struct reader {
    const struct cq *cq;
    unsigned signals_spent;
};

static bool ends_read(const void *state)
{
    const struct reader *reader = state;
    return has_entries(&reader->cq->fid.fid) || reader->cq->signals != reader->signals_spent;
}

/* A threshold is only a hint, and is ignored. */
static ssize_t cq_sreadfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources,
                            const void *threshold, int timeout_ms)
{
    struct cq *cq = (struct cq *)fid;
    ssize_t result = cq_readfrom(fid, entries, count, sources);
    if (result != -FI_EAGAIN)
        return result;
    domain_lock(cq->watched.domain);
    result = domain_wait(cq->watched.domain, ends_read, &(struct reader){cq, cq->signals_spent}, timeout_ms);
    if (result == 0 || result == -FI_ETIMEDOUT || result == -FI_EINTR)
        result = take(cq, entries, count, sources);
    if (result == -FI_EAGAIN)
        cq->signals_spent = cq->signals;
    domain_unlock(cq->watched.domain);
    return result;
}

static ssize_t cq_sread(struct fid_cq *fid, void *entries, size_t count, const void *threshold,
                        int timeout_ms)
{
    return cq_sreadfrom(fid, entries, count, NULL, threshold, timeout_ms);
}

static int cq_signal(struct fid_cq *fid)
{
    struct cq *cq = (struct cq *)fid;
    cq->signals++;
    domain_wake(cq->watched.domain);
    return 0;
}

static const char *cq_strerror(struct fid_cq *fid, int status, const void *sentence, char *buffer,
                               size_t size)
{
    return describe_error(status, sentence, buffer, size);
}

static int cq_close(struct fid *fid)
{
    struct cq *cq = (struct cq *)fid;
    struct domain *domain = cq->watched.domain;
    domain_lock(domain);
    int error = watched_close(&cq->watched);
    if (!error) {
        while (!STAILQ_EMPTY(&cq->entries))
            drop_first(cq);
        free(cq);
    }
    domain_unlock(domain);
    return error;
}

int cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **result, void *context)
{
    static struct fi_ops object_ops = OBJECT_OPS(cq_close, UNSUPPORTED, watched_control);
    static struct fi_ops_cq ops = {.size = sizeof ops,
                                   .read = cq_read,
                                   .readfrom = cq_readfrom,
                                   .readerr = cq_readerr,
                                   .sread = cq_sread,
                                   .sreadfrom = cq_sreadfrom,
                                   .signal = cq_signal,
                                   .strerror = cq_strerror};
    static const size_t entry_sizes[] = {[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
                                         [FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
                                         [FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
                                         [FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry)};
    if (!attr || attr->format > FI_CQ_FORMAT_TAGGED || (attr->flags & ~FI_AFFINITY))
        return -FI_EINVAL;
    struct cq *cq = calloc(1, sizeof *cq);
    int error =
        cq ? watched_init(&cq->watched, domain, &cq->fid.fid, attr->wait_obj, has_entries) : -FI_ENOMEM;
    if (error) {
        free(cq);
        return error;
    }
    if (attr->format == FI_CQ_FORMAT_UNSPEC)
        attr->format = FI_CQ_FORMAT_CONTEXT;
    cq->fid = (struct fid_cq){{FI_CLASS_CQ, context, &object_ops}, &ops};
    cq->entry_size = entry_sizes[attr->format];
    STAILQ_INIT(&cq->entries);
    *result = &cq->fid;
    return 0;
}
