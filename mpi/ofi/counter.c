/* Counters of finished and of failed operations. */
#include "operation.h"

#include <stdlib.h>

static bool has_changed(const struct fid *fid)
{
    return ((const struct counter *)fid)->changed;
}

static uint64_t read_field(struct counter *counter, const uint64_t *field)
{
    domain_lock(counter->watched.domain);
    if (!domain_skips_read(counter->watched.domain))
        domain_progress_for_read(counter->watched.domain);
    uint64_t value = *field;
    counter->changed = false;
    domain_unlock(counter->watched.domain);
    return value;
}

static int change_field(struct fid_cntr *fid, bool errors, bool adds, uint64_t value)
{
    struct counter *counter = (struct counter *)fid;
    uint64_t *field = errors ? &counter->errors : &counter->value;
    domain_lock(counter->watched.domain);
    uint64_t updated = adds ? *field + value : value;
    counter->changed |= updated != *field;
    *field = updated;
    domain_unlock(counter->watched.domain);
    return 0;
}

static uint64_t counter_read(struct fid_cntr *fid)
{
    struct counter *counter = (struct counter *)fid;
    return read_field(counter, &counter->value);
}

static uint64_t counter_readerr(struct fid_cntr *fid)
{
    struct counter *counter = (struct counter *)fid;
    return read_field(counter, &counter->errors);
}

static int counter_add(struct fid_cntr *fid, uint64_t value)
{
    return change_field(fid, false, true, value);
}

static int counter_set(struct fid_cntr *fid, uint64_t value)
{
    return change_field(fid, false, false, value);
}

static int counter_adderr(struct fid_cntr *fid, uint64_t value)
{
    return change_field(fid, true, true, value);
}

static int counter_seterr(struct fid_cntr *fid, uint64_t value)
{
    return change_field(fid, true, false, value);
}

struct goal {
    const struct counter *counter;
    uint64_t threshold, errors_before;
};

static bool ends_wait(const void *state)
{
    const struct goal *goal = state;
    return goal->counter->value >= goal->threshold || goal->counter->errors != goal->errors_before;
}

static int counter_wait(struct fid_cntr *fid, uint64_t threshold, int timeout_ms)
{
    struct counter *counter = (struct counter *)fid;
    domain_lock(counter->watched.domain);
    struct goal goal = {counter, threshold, counter->errors};
    int64_t deadline = deadline_after(timeout_ms);
    int error = -FI_EINTR; /* unlike a queue's, this wait outlasts signals */
    while (error == -FI_EINTR)
        error = domain_wait(counter->watched.domain, ends_wait, &goal, deadline_remaining_ms(deadline));
    if (!error && counter->value < threshold)
        error = -FI_EAVAIL;
    counter->changed = false;
    domain_unlock(counter->watched.domain);
    return error;
}

static int counter_close(struct fid *fid)
{
    struct counter *counter = (struct counter *)fid;
    domain_lock(counter->watched.domain);
    int error = watched_close(&counter->watched);
    domain_unlock(counter->watched.domain);
    if (!error)
        free(counter);
    return error;
}

int counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **result,
                 void *context)
{
    static struct fi_ops object_ops = OBJECT_OPS(counter_close, UNSUPPORTED, watched_control);
    static struct fi_ops_cntr ops = {.size = sizeof ops,
                                     .read = counter_read,
                                     .readerr = counter_readerr,
                                     .add = counter_add,
                                     .set = counter_set,
                                     .wait = counter_wait,
                                     .adderr = counter_adderr,
                                     .seterr = counter_seterr};
    if (!attr || attr->flags || attr->events != FI_CNTR_EVENTS_COMP)
        return -FI_EINVAL;
    struct counter *counter = calloc(1, sizeof *counter);
    if (!counter)
        return -FI_ENOMEM;
    int error = watched_init(&counter->watched, domain, &counter->fid.fid, attr->wait_obj, has_changed);
    if (error) {
        free(counter);
        return error;
    }
    counter->fid = (struct fid_cntr){{FI_CLASS_CNTR, context, &object_ops}, &ops};
    *result = &counter->fid;
    return 0;
}
