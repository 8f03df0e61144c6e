/* The rounds' calls on libfabric's tagged interface. FI_PROVIDER chooses the provider. */
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>

#include "../bench.h"

enum { COMPLETIONS_MAX = 64, QUEUE_SIZE = 8192 };

static struct fid_av *addresses;
static struct fid_cq *completions;
static fi_addr_t peer;
static size_t inject_size;

static void checked(ssize_t status)
{
    if (status < 0)
        require(false, fi_strerror((int)-status));
}

const char *library_version(void)
{
    static char text[32];
    snprintf(text, sizeof text, "%u.%u", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
    return text;
}

void library_open(struct rank *rank)
{
    struct fi_info *hints = fi_allocinfo(), *info;
    require(hints, "out of memory");
    hints->caps = FI_TAGGED;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    checked(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
    inject_size = info->tx_attr->inject_size;

    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_ep *endpoint;
    checked(fi_fabric(info->fabric_attr, &fabric, NULL));
    checked(fi_domain(fabric, info, &domain, NULL));
    checked(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &addresses, NULL));
    checked(fi_cq_open(domain, &(struct fi_cq_attr){.size = QUEUE_SIZE, .format = FI_CQ_FORMAT_CONTEXT},
                       &completions, NULL));
    checked(fi_endpoint(domain, info, &endpoint, NULL));
    checked(fi_ep_bind(endpoint, &addresses->fid, 0));
    checked(fi_ep_bind(endpoint, &completions->fid, FI_SEND | FI_RECV));
    checked(fi_enable(endpoint));
    checked(fi_getname(&endpoint->fid, rank->board->addresses[rank->number], &(size_t){ADDRESS_MAX}));
    rank->endpoint = endpoint;
}

void library_connect(struct rank *rank, const struct pattern *pattern)
{
    (void)pattern;
    require(fi_av_insert(addresses, rank->board->addresses[!rank->number], 1, &peer, 0, NULL) == 1,
            "libfabric does not take the other rank's address");
}

void advance(struct rank *rank)
{
    struct fi_cq_entry entries[COMPLETIONS_MAX];
    ssize_t count = fi_cq_read(completions, entries, COMPLETIONS_MAX);
    if (count == -FI_EAGAIN)
        return;
    checked(count);
    rank->pending -= (size_t)count;
}

void post_send(struct rank *rank, const void *bytes, size_t length, uint64_t tag)
{
    bool injects = length <= inject_size;
    ssize_t status;
    while ((status = injects ? fi_tinject(rank->endpoint, bytes, length, peer, tag)
                             : fi_tsend(rank->endpoint, bytes, length, NULL, peer, tag, NULL)) == -FI_EAGAIN)
        advance(rank);
    checked(status);
    rank->pending += !injects;
}

void post_receive(struct rank *rank, void *bytes, size_t length, uint64_t tag)
{
    ssize_t status;
    while ((status = fi_trecv(rank->endpoint, bytes, length, NULL, FI_ADDR_UNSPEC, tag, 0, NULL)) ==
           -FI_EAGAIN)
        advance(rank);
    checked(status);
    rank->pending++;
}

void complete(struct rank *rank)
{
    while (rank->pending)
        advance(rank);
}
