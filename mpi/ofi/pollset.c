/* Poll sets: which of several completion queues and counters have something to read. */
#include "operation.h"

#include <stdlib.h>

struct member {
    struct watched *watched;
    LIST_ENTRY(member) link;
};

struct pollset {
    struct fid_poll fid;
    struct domain *domain;
    LIST_HEAD(, member) members;
};

static int pollset_poll(struct fid_poll *fid, void **contexts, int capacity)
{
    struct pollset *set = (struct pollset *)fid;
    int count = 0;
    domain_lock(set->domain);
    domain_progress(set->domain);
    for (struct member *member = LIST_FIRST(&set->members); member && count < capacity;
         member = LIST_NEXT(member, link)) {
        struct fid *object = member->watched->fid;
        if (!member->watched->is_ready(object))
            continue;
        contexts[count++] = object->context;
        if (object->fclass == FI_CLASS_CNTR)
            ((struct counter *)object)->changed = false;
    }
    domain_unlock(set->domain);
    return count;
}

static int pollset_add(struct fid_poll *fid, struct fid *object, uint64_t flags)
{
    struct pollset *set = (struct pollset *)fid;
    struct watched *watched = watched_of(object);
    if (!watched || watched->domain != set->domain)
        return -FI_EINVAL;
    struct member *member = malloc(sizeof *member);
    if (!member)
        return -FI_ENOMEM;
    domain_lock(set->domain);
    member->watched = watched;
    watched->users++;
    LIST_INSERT_HEAD(&set->members, member, link);
    domain_unlock(set->domain);
    return 0;
}

static int pollset_remove(struct fid_poll *fid, struct fid *object, uint64_t flags)
{
    struct pollset *set = (struct pollset *)fid;
    domain_lock(set->domain);
    struct member *member = LIST_FIRST(&set->members);
    while (member && member->watched->fid != object)
        member = LIST_NEXT(member, link);
    int error = member ? 0 : -FI_EINVAL;
    if (member) {
        member->watched->users--;
        LIST_REMOVE(member, link);
        free(member);
    }
    domain_unlock(set->domain);
    return error;
}

static int pollset_close(struct fid *fid)
{
    struct pollset *set = (struct pollset *)fid;
    domain_lock(set->domain);
    for (struct member *member = LIST_FIRST(&set->members), *next; member; member = next) {
        next = LIST_NEXT(member, link);
        member->watched->users--;
        free(member);
    }
    domain_unlock(set->domain);
    set->domain->users--;
    free(set);
    return 0;
}

int pollset_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **result)
{
    static struct fi_ops object_ops = OBJECT_OPS(pollset_close, UNSUPPORTED, UNSUPPORTED);
    static struct fi_ops_poll ops = {sizeof ops, pollset_poll, pollset_add, pollset_remove};
    struct pollset *set = calloc(1, sizeof *set);
    if (!set)
        return -FI_ENOMEM;
    set->fid = (struct fid_poll){{FI_CLASS_POLL, NULL, &object_ops}, &ops};
    set->domain = (struct domain *)domain;
    set->domain->users++;
    *result = &set->fid;
    return 0;
}
