/* The rounds' calls on UCX's tagged interface. UCX_TLS chooses the transport. */
#include <string.h>
#include <ucp/api/ucp.h>

#include "../bench.h"

static void checked(ucs_status_t status)
{
    require(status == UCS_OK, ucs_status_string(status));
}

const char *library_version(void)
{
    return ucp_get_version_string();
}

void library_open(struct rank *rank)
{
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_address_t *address;
    size_t length;
    checked(ucp_init(&(ucp_params_t){.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG},
                     NULL, &context));
    checked(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    checked(ucp_worker_get_address(worker, &address, &length));
    require(length <= ADDRESS_MAX, "UCX's address is too long");
    memcpy(rank->board->addresses[rank->number], address, length);
    rank->endpoint = worker;
}

void library_connect(struct rank *rank, const struct pattern *pattern)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (ucp_address_t *)rank->board->addresses[!rank->number]};
    ucp_ep_h peer;
    (void)pattern;
    checked(ucp_ep_create(rank->endpoint, &params, &peer));
    rank->peer = peer;
}

static void sent(void *request, ucs_status_t status, void *rank)
{
    if (status != UCS_OK)
        checked(status);
    ((struct rank *)rank)->pending--;
    ucp_request_free(request);
}

static void received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *rank)
{
    (void)info;
    sent(request, status, rank);
}

static void posted(struct rank *rank, ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_ERR(request))
        checked(UCS_PTR_STATUS(request));
    rank->pending += request != NULL;
}

enum { WITH_CALLBACK = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA };

void post_send(struct rank *rank, const void *bytes, size_t length, uint64_t tag)
{
    ucp_request_param_t params; /* only the fields in the mask are read, and clearing the rest costs time */
    params.op_attr_mask = WITH_CALLBACK;
    params.cb.send = sent;
    params.user_data = rank;
    posted(rank, ucp_tag_send_nbx(rank->peer, bytes, length, tag, &params));
}

void post_receive(struct rank *rank, void *bytes, size_t length, uint64_t tag)
{
    ucp_request_param_t params;
    params.op_attr_mask = WITH_CALLBACK;
    params.cb.recv = received;
    params.user_data = rank;
    posted(rank, ucp_tag_recv_nbx(rank->endpoint, bytes, length, tag, UINT64_MAX, &params));
}

void advance(struct rank *rank)
{
    ucp_worker_progress(rank->endpoint);
}

void complete(struct rank *rank)
{
    while (rank->pending)
        advance(rank);
}
