/* A listener whose accept queue is full drops a SYN in silence, as a host that is down does. If the listener
 * is on this host, the kernel can be asked which it is. */
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <string.h>

#include "sockets.h"

static bool is_waiting_for_this_host(int fd, const union address *far)
{
    union address ours;
    socklen_t size = sizeof ours;
    return getpeername(fd, &ours.any, &size) != 0 && getsockname(fd, &ours.any, &size) == 0 &&
           address_place(&ours) == address_place(far);
}

/* A query for a connection to `far` from nowhere finds the listener, as an incoming SYN would. */
static bool ask_about_listener(int diagnostics, const union address *far, struct inet_diag_msg *listener)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } query = {{.nlmsg_len = sizeof query, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
               {.sdiag_family = (uint8_t)far->any.sa_family,
                .sdiag_protocol = IPPROTO_TCP,
                .id = {.idiag_sport = htons(address_port(far)),
                       .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
    if (far->any.sa_family == AF_INET)
        query.body.id.idiag_src[0] = far->v4.sin_addr.s_addr;
    else
        memcpy(query.body.id.idiag_src, &far->v6.sin6_addr, sizeof far->v6.sin6_addr);
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } reply;
    if (send(diagnostics, &query, sizeof query, 0) < 0 ||
        recv(diagnostics, &reply, sizeof reply, MSG_DONTWAIT) != sizeof reply)
        return false;
    *listener = reply.body;
    return reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
}

bool backlog_is_full(tp_port *port, int fd, const union address *far)
{
    if (!is_waiting_for_this_host(fd, far))
        return false;
    int diagnostics = port->host->adopt(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
    if (diagnostics < 0)
        return false;
    /* For a listener, the two queue lengths are the connections that wait, and its backlog. */
    struct inet_diag_msg listener;
    bool full =
        ask_about_listener(diagnostics, far, &listener) && listener.idiag_rqueue > listener.idiag_wqueue;
    port->host->release(diagnostics);
    return full;
}
