/* The entry point, the fabric object, and errors in libfabric's terms. */
#include "domain.h"

#include <stdio.h>
#include <stdlib.h>

ssize_t unsupported(void)
{
    return -FI_ENOSYS;
}

int error_number(int status)
{
    switch (status) {
    case TP_NONE:
        return FI_ENOMSG;
    case TP_ERR_ARGUMENT:
    case TP_ERR_CONFIG:
    case TP_ERR_CARD:
        return FI_EINVAL;
    case TP_ERR_MEMORY:
        return FI_ENOMEM;
    case TP_ERR_ABSENT:
        return FI_ENODEV;
    case TP_ERR_UNREACHABLE:
        return FI_EHOSTUNREACH;
    case TP_ERR_PEER_DEAD:
        return FI_ECONNRESET;
    case TP_ERR_PEER_CLOSED:
        return FI_ESHUTDOWN;
    case TP_ERR_TRUNCATED:
        return FI_ETRUNC;
    case TP_ERR_CANCELLED:
        return FI_ECANCELED;
    case TP_ERR_ACCESS:
        return FI_EACCES;
    case TP_ERR_TIMEOUT:
        return FI_ETIMEDOUT;
    case TP_ERR_UNSUPPORTED:
        return FI_EOPNOTSUPP;
    case TP_ERR_KEY_IN_USE:
        return FI_ENOKEY;
    default:
        return FI_EIO;
    }
}

void explain(const char *sentence)
{
    fprintf(stderr, "libtransport: %s\n", sentence);
}

const char *describe_error(int status, const char *sentence, char *buffer, size_t size)
{
    const char *text = has_sentence(status) && sentence && *sentence ? sentence : tp_status_text(status);
    if (!buffer || !size)
        return text;
    snprintf(buffer, size, "%s", text);
    return buffer;
}

static int fabric_trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
    int error = 0;
    for (int i = 0; i < count && !error; i++) {
        struct watched *watched = watched_of(fids[i]);
        if (watched)
            error = watched_trywait(watched);
        else
            error = fids[i]->fclass == FI_CLASS_EQ ? eq_trywait(fids[i]) : -FI_EINVAL;
    }
    return error;
}

static int fabric_close(struct fid *fid)
{
    struct fabric *fabric = (struct fabric *)fid;
    if (fabric->users)
        return -FI_EBUSY;
    free(fabric);
    return 0;
}

static int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **result, void *context)
{
    static struct fi_ops object_ops = OBJECT_OPS(fabric_close, UNSUPPORTED, UNSUPPORTED);
    static struct fi_ops_fabric ops = {.size = sizeof ops,
                                       .domain = domain_open,
                                       .passive_ep = UNSUPPORTED,
                                       .eq_open = eq_open,
                                       .wait_open = UNSUPPORTED,
                                       .trywait = fabric_trywait};
    struct fabric *fabric = calloc(1, sizeof *fabric);
    if (!fabric)
        return -FI_ENOMEM;
    fabric->fid = (struct fid_fabric){.fid = {FI_CLASS_FABRIC, context, &object_ops}, .ops = &ops};
    *result = &fabric->fid;
    return 0;
}

struct fi_provider provider = {
    .name = PROVIDER_NAME,
    .version = FI_VERSION(TP_VERSION_MAJOR, TP_VERSION_MINOR),
    /* libfabric passes over a provider that is older than its caller. Minor versions only add, and our
     * tables carry their size. fi_version() would be wrong where an MPI embeds a newer libfabric. */
    .fi_version = FI_VERSION(2, 0xffff),
    .getinfo = info_get,
    .fabric = fabric_open,
};

FI_EXT_INI
{
    info_define_settings();
    return &provider;
}
