/* Memory regions. A libfabric region belongs to a domain and may be older than any endpoint, whereas a
 * libtransport region belongs to one endpoint. So each endpoint has a registration for each region. */
#include "domain.h"

#include <stdlib.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

struct region {
    struct fid_mr fid;
    struct domain *domain;
    tp_region_spec spec;
    UT_hash_handle hh;
};

struct registration {
    uint64_t key;
    tp_region *native;
    UT_hash_handle hh;
};

/* Local buffers need no registration. */
static bool is_remote(const struct region *region)
{
    return region->spec.flags & (TP_REMOTE_READ | TP_REMOTE_WRITE);
}

static int register_with(struct endpoint *endpoint, struct region *region)
{
    struct registration *registration = calloc(1, sizeof *registration);
    if (!registration)
        return -FI_ENOMEM;
    registration->key = region->spec.key;
    endpoint_mark_in_use(endpoint);
    int status = tp_register(endpoint->native, &region->spec, &registration->native);
    if (status == TP_OK) {
        HASH_ADD(hh, endpoint->registrations, key, sizeof registration->key, registration);
        if (registration->hh.tbl)
            return 0;
        tp_deregister(registration->native);
        status = TP_ERR_MEMORY;
    }
    free(registration);
    return -error_number(status);
}

int regions_register_with(struct endpoint *endpoint)
{
    int error = 0;
    for (struct region *region = endpoint->domain->regions; region && !error; region = region->hh.next)
        error = register_with(endpoint, region);
    return error;
}

void regions_forget(struct endpoint *endpoint)
{
    struct registration *registration = endpoint->registrations;
    HASH_CLEAR(hh, endpoint->registrations);
    for (struct registration *next; registration; registration = next) {
        next = registration->hh.next;
        free(registration);
    }
}

static void withdraw(struct region *region)
{
    struct endpoint *endpoint;
    LIST_FOREACH (endpoint, &region->domain->endpoints, link) {
        struct registration *registration;
        HASH_FIND(hh, endpoint->registrations, &region->spec.key, sizeof region->spec.key, registration);
        if (!registration)
            continue;
        tp_deregister(registration->native);
        HASH_DELETE(hh, endpoint->registrations, registration);
        free(registration);
    }
    HASH_DELETE(hh, region->domain->regions, region);
}

static int publish(struct region *region)
{
    struct domain *domain = region->domain;
    struct region *other;
    HASH_FIND(hh, domain->regions, &region->spec.key, sizeof region->spec.key, other);
    if (other)
        return -FI_ENOKEY;
    HASH_ADD(hh, domain->regions, spec.key, sizeof region->spec.key, region);
    if (!region->hh.tbl)
        return -FI_ENOMEM;
    struct endpoint *endpoint;
    LIST_FOREACH (endpoint, &domain->endpoints, link) {
        int error = register_with(endpoint, region);
        if (error) {
            withdraw(region);
            return error;
        }
    }
    return 0;
}

static int region_close(struct fid *fid)
{
    struct region *region = (struct region *)fid;
    domain_lock(region->domain);
    if (is_remote(region))
        withdraw(region);
    domain_unlock(region->domain);
    region->domain->users--;
    free(region);
    return 0;
}

/* A region is open through every endpoint from the start, so binding one and enabling change nothing. */
static int region_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
    return other->fclass == FI_CLASS_EP ? 0 : -FI_ENOSYS;
}

static int region_control(struct fid *fid, int command, void *argument)
{
    return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

static int region_reg(struct fid *fid, const void *base, size_t length, uint64_t access, uint64_t offset,
                      uint64_t key, uint64_t flags, struct fid_mr **result, void *context)
{
    static struct fi_ops object_ops = OBJECT_OPS(region_close, region_bind, region_control);
    struct domain *domain = (struct domain *)fid;
    if (flags)
        return -FI_EBADFLAGS;
    if (offset || (!base && length) || length > UINTPTR_MAX - (uintptr_t)base)
        return -FI_EINVAL;
    if (mpich_refuses_region(&domain->mpich, access))
        return -FI_EOPNOTSUPP;
    struct region *region = calloc(1, sizeof *region);
    if (!region)
        return -FI_ENOMEM;
    bool by_address = domain->mr_mode & (DEPRECATED_MR_BASIC | FI_MR_VIRT_ADDR);
    bool makes_key = domain->mr_mode & (DEPRECATED_MR_BASIC | FI_MR_PROV_KEY);
    domain_lock(domain);
    region->domain = domain;
    region->spec =
        (tp_region_spec){.size = sizeof region->spec,
                         .base = (void *)base,
                         .length = length,
                         .flags = TP_CHOSEN_KEY | TP_DIRECT_ACCESS | (by_address ? TP_VIRTUAL : 0U) |
                                  (access & FI_REMOTE_READ ? TP_REMOTE_READ : 0U) |
                                  (access & FI_REMOTE_WRITE ? TP_REMOTE_WRITE : 0U),
                         .key = makes_key ? ++domain->last_key : key};
    int error = is_remote(region) ? publish(region) : 0;
    domain_unlock(domain);
    if (error) {
        free(region);
        return error;
    }
    region->fid = (struct fid_mr){{FI_CLASS_MR, context, &object_ops}, region, region->spec.key};
    domain->users++;
    *result = &region->fid;
    return 0;
}

static int region_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
                       uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **result, void *context)
{
    if (count != 1)
        return -FI_EINVAL;
    return region_reg(fid, iov->iov_base, iov->iov_len, access, offset, key, flags, result, context);
}

/* Without FI_HMEM, `iface` is to be ignored; older callers do not even have it. */
static int region_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
                          struct fid_mr **result)
{
    return region_regv(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset, attr->requested_key,
                       flags, result, attr->context);
}

struct fi_ops_mr region_ops = {sizeof region_ops, region_reg, region_regv, region_regattr};
