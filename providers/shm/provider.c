/* The provider's table and settings, and what belongs to a whole port. */
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "shm.h"

enum { POOL_SIZE_MAX = 1 << 30 }; /* offsets in a segment have 32 bits */

static const tp_setting settings[] = {
    {"TRANSPORT_SHM_ATTACH", TP_SETTING_NUMBER, "on", 0, 1,
     "whether large messages may be copied by cross-memory attach, where the kernel allows it"},
    {"TRANSPORT_SHM_GROWTH", TP_SETTING_NUMBER, "4M", 0, UINT64_C(1) << 40,
     "the most buffer space that an endpoint's links to this host share; at most 1G is used"},
    {"TRANSPORT_SHM_PTRACER", TP_SETTING_NUMBER, "off", 0, 1,
     "whether to let all of the user's processes trace this one, which cross-memory attach needs where "
     "kernel.yama.ptrace_scope is 1"},
    {"TRANSPORT_SHM_STORES", TP_SETTING_WORD, "auto", 0, 0,
     "auto, plain, string or streaming: the CPU instructions that copy large payloads into shared memory; "
     "auto times each"},
    {0}};

static void close_port(tp_port *base)
{
    struct shm_port *port = base->state;
    char counts[128];
    if (tp_choice_describe(&port->store_choice, counts, sizeof counts))
        base->host->log(base, TP_LOG_INFO, "shm: pieces of large payloads stored by %s", counts);
    base->host->watch(base, &port->listener, 0);
    base->host->release(port->listener.fd);
    base->host->release(port->spare_fd);
    links_reap(port, REAP_ALL);
    segments_destroy_unused(port);
    if (port->first_segment)
        segment_destroy(port, port->first_segment);
    free(port);
}

static int start_port(struct shm_port *port)
{
    tp_port *base = port->port;
    const tp_host *host = base->host;
    tp_choice_fix(&port->store_choice, host->setting(base, "TRANSPORT_SHM_STORES"));
    if (!tp_may_call(base, SYS_memfd_create))
        return host->fail(base, TP_ERR_SYSTEM,
                          "cannot make shared memory: the seccomp filter forbids memfd_create");
    port->may_use_cma = host->number(base, "TRANSPORT_SHM_ATTACH") && bulk_may_call_cma(port);
    if (port->may_use_cma && host->number(base, "TRANSPORT_SHM_PTRACER") && tp_may_call(base, SYS_prctl))
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0); /* fails only where there is no Yama */
    uint64_t growth = host->number(base, "TRANSPORT_SHM_GROWTH");
    port->pool_size = port->pool_left = MIN(growth, POOL_SIZE_MAX);

    if (!listener_open(port))
        return host->fail(base, TP_ERR_SYSTEM, "cannot listen on a Unix socket: %m%s",
                          tp_limit_remedy(errno));
    port->first_segment = segment_create(port);
    if (port->first_segment)
        control_hold_spare_fd(port);
    if (port->spare_fd < 0)
        return host->fail(base, TP_ERR_SYSTEM, "cannot make shared memory: %m%s", tp_limit_remedy(errno));
    return TP_OK;
}

static int open_port(tp_port *base)
{
    struct shm_port *port = base->state = calloc(1, sizeof *port);
    if (!port)
        return base->host->fail(base, TP_ERR_MEMORY, "out of memory");
    port->port = base;
    port->listener.fd = port->spare_fd = -1;
    port->store_choice = STORE_CHOICE;
    int status = start_port(port);
    if (status != TP_OK) {
        close_port(base);
        return status;
    }
    base->flags = TP_PORT_UNBREAKABLE | TP_PORT_IMMEDIATE | TP_PORT_LOCAL;
    base->frame_size = FRAME_SIZE;
    base->eager_limit = 256 << 10;
    base->direct_minimum = FRAME_SIZE - LINE;
    base->bulk_minimum = 256 << 10;
    return TP_OK;
}

/* The identity is the address, so the route has no bytes. */
static int route(tp_port *port, unsigned char *bytes, size_t room)
{
    (void)port, (void)bytes, (void)room;
    return 0;
}

/* The port has one timer, so each part checks its own deadlines and asks again for those still ahead. */
static void timer(tp_port *base)
{
    struct shm_port *port = base->state;
    struct shm_link *link;
    uint64_t now = now_ns(port);
    tp_accept_resume(base, &port->listener);
    LIST_FOREACH (link, &port->all, in_all) {
        control_send_owed(link);
        cooperative_timer(link, now);
    }
    links_timer(port, now);
    doorbell_timer(port, now);
    pool_timer(port, now);
}

const tp_provider tp_provider_entry = {.size = sizeof(tp_provider),
                                       .abi_major = TP_PROVIDER_ABI_MAJOR,
                                       .abi_minor = TP_PROVIDER_ABI_MINOR,
                                       .name = "shm",
                                       .settings = settings,
                                       .open = open_port,
                                       .close = close_port,
                                       .route = route,
                                       .connect = link_connect,
                                       .disconnect = link_disconnect,
                                       .reserve = send_reserve,
                                       .commit = send_commit,
                                       .progress = doorbell_progress,
                                       .arm = doorbell_arm,
                                       .timer = timer,
                                       .send_direct = send_direct,
                                       .send_packed = send_packed,
                                       .expose = bulk_expose,
                                       .conceal = bulk_conceal,
                                       .get = bulk_get,
                                       .put = bulk_put,
                                       .pin = exports_pin,
                                       .unpin = exports_unpin,
                                       .prefers_rendezvous = pool_prefers_rendezvous,
                                       .goodbye = link_goodbye,
                                       .grant = direct_grant,
                                       .revoke = direct_revoke,
                                       .transfer = direct_transfer,
                                       .revocations = direct_revocations,
                                       .map = direct_map};
