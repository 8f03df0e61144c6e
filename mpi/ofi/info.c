/* fi_getinfo(): what the provider offers, fitted to the caller's hints. */
#include "domain.h"

#include <limits.h>
#include <rdma/providers/fi_log.h>
#include <stdlib.h>
#include <string.h>

/* The top bit marks a provider's own protocol. libfabric 2 has no name for it. */
#define OWN_PROTOCOL (1U << 31)

#define MESSAGE_KINDS (FI_MSG | FI_TAGGED)
#define MESSAGE_WAYS (FI_SEND | FI_RECV)
#define MEMORY_KINDS (FI_RMA | FI_ATOMIC)
#define MEMORY_WAYS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define KINDS (MESSAGE_KINDS | MEMORY_KINDS)
#define TX_CAPS (KINDS | FI_SEND | FI_READ | FI_WRITE)
#define RECV_FEATURES (FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE)
#define RX_CAPS (KINDS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | RECV_FEATURES)
#define DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define CAPS (KINDS | MESSAGE_WAYS | MEMORY_WAYS | RECV_FEATURES | DOMAIN_CAPS)
#define ORDER                                                                                                \
    (FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)
#define ANY_TAG_FORMAT 0xaaaaaaaaaaaaaaaaULL

enum {
    DEFAULT_INJECT_SIZE = TP_INJECT_MAX,
    QUEUE_SIZE = 16384, /* only advice: queues grow as needed */
    OBJECT_COUNT = 1024,
    REGION_COUNT = 1 << 20,
    ORDERED_SIZE = ATOMIC_LIMIT * sizeof(uint64_t),
    /* fi_info and its parts grow with libfabric, and the fi_dupinfo() that we link to allocates their
     * old sizes. Newer callers read past those, so we allocate for ourselves, with zeroes to spare. */
    PART_SIZE = 1024
};

/* A caller's hints, with zeroes for the parts that it left out. */
struct hints {
    struct fi_info info;
    struct fi_tx_attr tx;
    struct fi_rx_attr rx;
    struct fi_ep_attr ep;
    struct fi_domain_attr domain;
    struct fi_fabric_attr fabric;
};

static struct hints gather(const struct fi_info *hints)
{
    struct hints wanted = {0};
    if (!hints)
        return wanted;
    wanted.info = *hints;
    if (hints->tx_attr)
        wanted.tx = *hints->tx_attr;
    if (hints->rx_attr)
        wanted.rx = *hints->rx_attr;
    if (hints->ep_attr)
        wanted.ep = *hints->ep_attr;
    if (hints->domain_attr)
        wanted.domain = *hints->domain_attr;
    if (hints->fabric_attr)
        wanted.fabric = *hints->fabric_attr;
    return wanted;
}

static bool names_another(const char *name)
{
    return name && strcmp(name, PROVIDER_NAME) != 0;
}

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

/* The first hint that cannot be met, or NULL. */
static const char *unmet(const struct hints *w)
{
    const struct {
        bool refused;
        const char *hint;
    } checks[] = {
        {w->ep.type != FI_EP_UNSPEC && w->ep.type != FI_EP_RDM, "endpoint type"},
        {names_another(w->fabric.name) || names_another(w->domain.name), "fabric or domain name"},
        {(w->info.caps | w->tx.caps | w->rx.caps | w->domain.caps) & ~(CAPS | FI_REMOTE_CQ_DATA), "caps"},
        {w->info.addr_format != FI_FORMAT_UNSPEC, "addr_format"},
        {w->info.src_addr && w->info.src_addrlen, "src_addr"},
        {w->info.dest_addr && w->info.dest_addrlen != TP_CARD_SIZE, "dest_addr"},
        {w->ep.protocol != FI_PROTO_UNSPEC && w->ep.protocol != OWN_PROTOCOL, "protocol"},
        {w->ep.max_msg_size > SSIZE_MAX, "max_msg_size"},
        {(w->tx.op_flags & ~TX_DEFAULTS) || (w->rx.op_flags & ~RX_DEFAULTS), "op_flags"},
        {(w->tx.msg_order | w->rx.msg_order) & ~ORDER, "msg_order"},
        {w->tx.comp_order || w->rx.comp_order, "comp_order"},
        {larger(w->ep.max_order_raw_size, larger(w->ep.max_order_war_size, w->ep.max_order_waw_size)) >
             ORDERED_SIZE,
         "ordered size"},
        {w->tx.inject_size > TP_INJECT_MAX, "inject_size"},
        {larger(w->tx.iov_limit, w->rx.iov_limit) > IOV_LIMIT, "iov_limit"},
        {w->tx.rma_iov_limit > 1 || w->domain.mr_iov_limit > 1, "rma_iov_limit or mr_iov_limit"},
        {w->ep.tx_ctx_cnt > 1 || w->ep.rx_ctx_cnt > 1 || w->domain.max_ep_tx_ctx > 1 ||
             w->domain.max_ep_rx_ctx > 1 || w->domain.max_ep_stx_ctx || w->domain.max_ep_srx_ctx,
         "scalable or shared contexts"},
        {w->ep.auth_key_size || w->domain.auth_key_size, "auth_key"},
        {w->domain.data_progress == FI_PROGRESS_AUTO, "automatic data_progress"},
        {w->domain.cq_data_size > sizeof(uint32_t), "cq_data_size"},
        {w->domain.mr_key_size > sizeof(uint64_t), "mr_key_size"},
    };
    for (size_t i = 0; i < sizeof checks / sizeof *checks; i++) {
        if (checks[i].refused)
            return checks[i].hint;
    }
    return NULL;
}

static uint64_t offer_caps(uint64_t wanted)
{
    if (!wanted)
        return CAPS;
    uint64_t caps = wanted | DOMAIN_CAPS;
    if (!(caps & KINDS))
        caps |= KINDS;
    if ((caps & MESSAGE_KINDS) && !(caps & MESSAGE_WAYS))
        caps |= MESSAGE_WAYS;
    if ((caps & MEMORY_KINDS) && !(caps & MEMORY_WAYS))
        caps |= MEMORY_WAYS;
    return caps;
}

/* Every mode works. Virtual addresses are taken where offered, because without them Intel MPI registers
 * its whole address space. An open domain's mode is settled: Open MPI 5 shares one between two users. */
static int offer_mr_mode(uint32_t version, const struct fi_domain_attr *wanted)
{
    if (wanted->domain && wanted->domain->mr == &region_ops)
        return ((const struct domain *)wanted->domain)->mr_mode;
    if (wanted->mr_mode == DEPRECATED_MR_BASIC || wanted->mr_mode == DEPRECATED_MR_SCALABLE)
        return wanted->mr_mode;
    if (version < FI_VERSION(1, 5))
        return DEPRECATED_MR_SCALABLE;
    return wanted->mr_mode & (FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_ALLOCATED);
}

void info_define_settings(void)
{
    fi_param_define(&provider, "inject_size", FI_PARAM_SIZE_T,
                    "The inject_size to advertise, at most %d (default: %d)", TP_INJECT_MAX,
                    DEFAULT_INJECT_SIZE);
    fi_param_define(&provider, "await_delivery", FI_PARAM_BOOL,
                    "Whether an endpoint's default completion level applies to messages (default: yes)");
    fi_param_define(&provider, "mpich_rma", FI_PARAM_BOOL,
                    "Whether MPICH may run windows on RMA (default: no)");
}

bool info_allows_mpich_rma(void)
{
    int allows = false;
    fi_param_get_bool(&provider, "mpich_rma", &allows);
    return allows;
}

bool info_awaits_delivery(void)
{
    int awaits = true;
    fi_param_get_bool(&provider, "await_delivery", &awaits);
    return awaits;
}

static size_t offer_inject_size(size_t wanted)
{
    size_t size = DEFAULT_INJECT_SIZE;
    fi_param_get_size_t(&provider, "inject_size", &size);
    return larger(wanted, size < TP_INJECT_MAX ? size : TP_INJECT_MAX);
}

static void offer_endpoint(struct fi_info *info, const struct hints *w)
{
    *info->tx_attr = (struct fi_tx_attr){.caps = info->caps & TX_CAPS,
                                         .op_flags = w->tx.op_flags,
                                         .msg_order = ORDER,
                                         .inject_size = offer_inject_size(w->tx.inject_size),
                                         .size = larger(w->tx.size, QUEUE_SIZE),
                                         .iov_limit = IOV_LIMIT,
                                         .rma_iov_limit = 1};
    *info->rx_attr = (struct fi_rx_attr){.caps = info->caps & RX_CAPS,
                                         .op_flags = w->rx.op_flags,
                                         .msg_order = ORDER,
                                         .size = larger(w->rx.size, QUEUE_SIZE),
                                         .iov_limit = IOV_LIMIT};
    *info->ep_attr =
        (struct fi_ep_attr){.type = FI_EP_RDM,
                            .protocol = OWN_PROTOCOL,
                            .protocol_version = TP_VERSION_MAJOR,
                            .max_msg_size = SSIZE_MAX,
                            .max_order_raw_size = ORDERED_SIZE,
                            .max_order_war_size = ORDERED_SIZE,
                            .max_order_waw_size = ORDERED_SIZE,
                            .mem_tag_format = w->ep.mem_tag_format ? w->ep.mem_tag_format : ANY_TAG_FORMAT,
                            .tx_ctx_cnt = 1,
                            .rx_ctx_cnt = 1};
}

static struct fi_domain_attr offer_domain(uint32_t version, const struct fi_domain_attr *wanted)
{
    return (struct fi_domain_attr){.domain = wanted->domain,
                                   .threading = wanted->threading ? wanted->threading : FI_THREAD_SAFE,
                                   .control_progress =
                                       wanted->control_progress ? wanted->control_progress : FI_PROGRESS_AUTO,
                                   .data_progress = FI_PROGRESS_MANUAL,
                                   .resource_mgmt = FI_RM_ENABLED,
                                   .av_type = wanted->av_type ? wanted->av_type : FI_AV_TABLE,
                                   .mr_mode = offer_mr_mode(version, wanted),
                                   .mr_key_size = sizeof(uint64_t),
                                   .cq_data_size = sizeof(uint32_t),
                                   .cq_cnt = larger(wanted->cq_cnt, OBJECT_COUNT),
                                   .ep_cnt = larger(wanted->ep_cnt, OBJECT_COUNT),
                                   .tx_ctx_cnt = larger(wanted->tx_ctx_cnt, OBJECT_COUNT),
                                   .rx_ctx_cnt = larger(wanted->rx_ctx_cnt, OBJECT_COUNT),
                                   .cntr_cnt = larger(wanted->cntr_cnt, OBJECT_COUNT),
                                   .mr_cnt = larger(wanted->mr_cnt, REGION_COUNT),
                                   .max_ep_tx_ctx = 1,
                                   .max_ep_rx_ctx = 1,
                                   .mr_iov_limit = 1,
                                   .caps = DOMAIN_CAPS,
                                   .max_err_data = ERROR_TEXT_SIZE};
}

/* False if memory ran out; fi_freeinfo() then frees what there is. */
static bool fill_info(struct fi_info *info, uint32_t version, const struct hints *w)
{
    info->tx_attr = calloc(1, PART_SIZE);
    info->rx_attr = calloc(1, PART_SIZE);
    info->ep_attr = calloc(1, PART_SIZE);
    info->domain_attr = calloc(1, PART_SIZE);
    info->fabric_attr = calloc(1, PART_SIZE);
    if (!info->tx_attr || !info->rx_attr || !info->ep_attr || !info->domain_attr || !info->fabric_attr)
        return false;
    info->caps = offer_caps(w->info.caps);
    offer_endpoint(info, w);
    *info->domain_attr = offer_domain(version, &w->domain);
    info->domain_attr->name = strdup(PROVIDER_NAME);
    info->fabric_attr->name = strdup(PROVIDER_NAME);
    info->fabric_attr->fabric = w->fabric.fabric;
    if (w->info.dest_addr) {
        if (!(info->dest_addr = malloc(TP_CARD_SIZE)))
            return false;
        memcpy(info->dest_addr, w->info.dest_addr, TP_CARD_SIZE);
        info->dest_addrlen = TP_CARD_SIZE;
    }
    return info->domain_attr->name && info->fabric_attr->name;
}

int info_get(uint32_t version, const char *node, const char *service, uint64_t flags,
             const struct fi_info *hints, struct fi_info **result)
{
    struct hints wanted = gather(hints);
    const char *hint = unmet(&wanted);
    tp_card destination;
    /* A host name is no obstacle, but only a card's text gives a dest_addr. */
    if (node && !(flags & FI_SOURCE) && tp_card_parse(node, &destination) == TP_OK)
        wanted.info.dest_addr = &destination;
    if (hint) {
        FI_INFO(&provider, FI_LOG_CORE, "cannot offer the requested %s\n", hint);
        return -FI_ENODATA;
    }
    struct fi_info *info = calloc(1, PART_SIZE);
    if (!info || !fill_info(info, version, &wanted)) {
        fi_freeinfo(info);
        return -FI_ENOMEM; // NOLINT(clang-analyzer-unix.Malloc): fi_freeinfo() has freed it
    }
    *result = info;
    return 0;
}
