/* The provider as libfabric sees it, and what all its objects share. */
#ifndef OFI_FABRIC_H
#define OFI_FABRIC_H

#include <rdma/fabric.h>
#include <rdma/fi_eq.h>
#include <rdma/providers/fi_prov.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <transport.h>

#define PROVIDER_NAME "transport"

enum {
    IOV_LIMIT = 64,
    ATOMIC_LIMIT = 64, /* elements in one atomic call */
    ERROR_TEXT_SIZE = 1024
};

/* How much a sender asks to know before its operation completes. */
#define ACKNOWLEDGED (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
/* What may be the default flags of an endpoint's operations. */
#define TX_DEFAULTS (FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | ACKNOWLEDGED)
#define RX_DEFAULTS (FI_COMPLETION | FI_MULTI_RECV)

extern struct fi_provider provider;

struct fabric {
    struct fid_fabric fid;
    atomic_size_t users;
};

/* libfabric calls table slots without looking, so each one that we do not offer holds UNSUPPORTED. It
 * ignores its arguments, whatever they are, and returns -FI_ENOSYS. */
ssize_t unsupported(void);
#define UNSUPPORTED ((void *)unsupported)

/* The table that every object has. */
#define OBJECT_OPS(close_function, bind_function, control_function)                                          \
    {                                                                                                        \
        .size = sizeof(struct fi_ops), .close = (close_function), .bind = (bind_function),                   \
        .control = (control_function), .ops_open = UNSUPPORTED                                               \
    }

/* The positive libfabric error for a status below zero. */
int error_number(int status);

/* Whether an error entry with this status carries a sentence. The others are everyday results. */
static inline bool has_sentence(int status)
{
    return status != TP_NONE && status != TP_ERR_TRUNCATED && status != TP_ERR_CANCELLED;
}

/* Prints a sentence on stderr. MPIs show only the error number, which names neither cause nor remedy. */
void explain(const char *sentence);

/* fi_cq_strerror() and fi_eq_strerror(): `sentence` is an error entry's err_data, and may be NULL. */
const char *describe_error(int status, const char *sentence, char *buffer, size_t size);

void info_define_settings(void);
/* MPICH and Intel MPI make FI_DELIVERY_COMPLETE the default for the sake of RMA, which always has it. If this
 * is false, their messages do not wait a round trip for it. */
bool info_awaits_delivery(void);
bool info_allows_mpich_rma(void);
int info_get(uint32_t version, const char *node, const char *service, uint64_t flags,
             const struct fi_info *hints, struct fi_info **result);

int eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **result, void *context);
/* 0 if the caller may sleep on the queue's descriptor, or else -FI_EAGAIN. */
int eq_trywait(struct fid *fid);

#endif
