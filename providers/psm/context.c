#include "context.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "job_key.h"

/* All senders on a host share a receiver's 256 buffers in libpsm2, and wait inside it when none is free. */
enum { LOCAL_BUFFERS = 256 };
enum { SEND_BUFFERS = 2048 }; /* twice the default, so that 340 peers may be silent */
enum { EPID_FORMAT_MASK = 7, EPID_SHM_ONLY = 8, EPID_WITH_SUBNET = 2, EPID_SUBNET_SHIFT = 48 };
enum { SEGMENT_BYTES = 5 << 20 }; /* libpsm2 fills this much of /dev/shm, and dies of SIGBUS without it */
static const int64_t CONNECT_TIMEOUT_NS = 2 * TP_SECOND; /* the least that libpsm2 honours */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards these two, the slots and the connections */
static struct context *current;
static char start_failure[256]; /* a start that failed leaves libpsm2 in no state to try again */

static void mark_inherited(void)
{
    pthread_mutex_init(&lock, NULL);
    if (current)
        current->inherited = true;
}

static int on_packet(psm2_am_token_t token, psm2_amarg_t *arguments, int count, void *payload,
                     uint32_t length, void *registered)
{
    struct context *context = registered;
    psm2_epaddr_t source;
    if (count != 1 || context->psm.am_get_source(token, &source) != PSM2_OK)
        return 0;
    struct slot *slot = context->slots[header_unpack(arguments[0].u64).slot];
    if (slot && slot->taken)
        inbox_put(&slot->inbox, arguments[0].u64, source, payload, length);
    return 0;
}

/* With PSM2_MULTIRAIL, psm2_ep_open() sets HFI_UNIT and HFI_PORT for its own use. They are put back, since
 * the library must not change the environment. */
static psm2_error_t open_keeping_environment(struct context *context, const struct psm2_ep_open_opts *options)
{
    psm2_uuid_t key;
    job_key_make(key);
    static const char *const names[2] = {"HFI_UNIT", "HFI_PORT"};
    const char *before[2] = {getenv(names[0]), getenv(names[1])};
    psm2_error_t error = context->psm.ep_open(key, options, &context->endpoint, &context->epid);
    for (int i = 0; i < 2; i++)
        if (getenv(names[i]) != before[i])
            (void)(before[i] ? setenv(names[i], before[i], 1) : unsetenv(names[i]));
    return error;
}

/* The value that libpsm2 uses for an option that a variable can override. If the variable is not decimal, the
 * result is a lower bound. */
static int overridden(int option, const char *variable, int library_default)
{
    const char *text = getenv(variable);
    if (!text || !*text)
        return option;
    char *end;
    long value = strtol(text, &end, 10);
    if (*end)
        value = MIN(strtol(text, NULL, 16), library_default);
    return value > 0 && value <= INT_MAX / 3 ? (int)value : library_default;
}

/* libpsm2 keeps just over two thirds for replies, which we never send. */
static int request_descriptors(const struct psm2_ep_open_opts *options)
{
    int buffers = overridden(options->sendbufs_num, "PSM2_NUM_SEND_BUFFERS", 1024);
    int descriptors = overridden(options->senddesc_num, "PSM2_NUM_SEND_DESCRIPTORS", 4096);
    return (MIN(buffers, descriptors) - 1) / 3;
}

/* Returns the name of the call that failed, or NULL. */
static const char *start_library(struct context *context, int device_port, psm2_error_t *error)
{
    int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR;
    struct psm2_ep_open_opts options;
    if ((*error = context->psm.init(&major, &minor)) ||
        (*error = context->psm.ep_open_opts_get_defaults(&options)))
        return "psm2_init";
    options.affinity = PSM2_EP_OPEN_AFFINITY_SKIP;
    options.unit = context->unit;
    options.sendbufs_num = SEND_BUFFERS;
    context->free_descriptors = context->descriptors = request_descriptors(&options);
    if (device_port > 0)
        options.port = device_port;
    if ((*error = open_keeping_environment(context, &options)))
        return "psm2_ep_open";
    if ((*error = context->psm.mq_init(context->endpoint, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &context->queue)))
        return "psm2_mq_init";

    const psm2_am_handler_2_fn_t handler = on_packet;
    void *argument = context;
    if ((*error = context->psm.am_register_handlers_2(context->endpoint, &handler, 1, &argument,
                                                      &context->handler)))
        return "psm2_am_register_handlers_2";
    struct psm2_am_parameters limits;
    size_t size;
    if ((*error = context->psm.am_get_parameters(context->endpoint, &limits, sizeof limits, &size)))
        return "psm2_am_get_parameters";
    context->packet_size = limits.max_request_short < PACKET_MAX ? limits.max_request_short : PACKET_MAX;
    return NULL;
}

static int start(tp_port *port, struct context *context)
{
    if (start_failure[0])
        return port->host->fail(port, TP_ERR_SYSTEM, "%s", start_failure);
    if (eaccess("/dev/shm", W_OK) != 0) /* libpsm2 would try two billion file names */
        return port->host->fail(port, TP_ERR_SYSTEM, "libpsm2 must write to /dev/shm: %s", strerror(errno));
    struct statvfs room;
    if (statvfs("/dev/shm", &room) == 0 && room.f_blocks && room.f_bavail * room.f_frsize < SEGMENT_BYTES)
        return port->host->fail(port, TP_ERR_SYSTEM,
                                "libpsm2 needs 5 MiB of /dev/shm for each process; enlarge it, or remove "
                                "the psm2_shm.* files of jobs that were killed");
    uint32_t random[2];
    if (getentropy(random, sizeof random) != 0)
        return port->host->fail(port, TP_ERR_SYSTEM, "getentropy: %s", strerror(errno));
    int status = library_load(port, current != NULL, &context->psm);
    if (status != TP_OK)
        return status;
    psm2_error_t error;
    const char *call = start_library(context, port->device_port, &error);
    if (call) {
        bool may_lack_context = error == PSM2_EP_DEVICE_FAILURE && !getenv("MPI_LOCALRANKID");
        snprintf(start_failure, sizeof start_failure, "%s: %s; %scheck the adapter with opainfo", call,
                 context->psm.error_get_string(error),
                 may_lack_context
                     ? "with more ranks than cores, set MPI_LOCALRANKID and MPI_LOCALNRANKS, or else "
                     : "");
        return port->host->fail(port, TP_ERR_SYSTEM, "%s", start_failure);
    }

    context->pid = getpid();
    context->incarnation = (uint16_t)random[0];
    context->next_link = random[1];
    context->local_credits = LOCAL_BUFFERS;
    const char *assist = getenv("PSM2_KASSIST_MODE");
    context->may_attach =
        !assist || !*assist || !strcasecmp(assist, "cma-get") || !strcasecmp(assist, "cma-put");
    snprintf(context->segment, sizeof context->segment, "/dev/shm/psm2_shm.%u%016" PRIx64 "0", getuid(),
             context->epid);
    if (access(context->segment, F_OK) != 0)
        context->segment[0] = '\0';
    return TP_OK;
}

static int open_context(tp_port *port, int unit)
{
    struct context *context = calloc(1, sizeof *context);
    if (!context)
        return port->host->fail(port, TP_ERR_MEMORY, "out of memory");
    context->unit = unit;
    int status = start(port, context);
    if (status != TP_OK) {
        free(context);
        return status;
    }
    if (!current)
        pthread_atfork(NULL, NULL, mark_inherited);
    context->parent = current;
    current = context;
    return TP_OK;
}

static int take_slot(tp_port *port, struct slot **taken)
{
    unsigned index = 0;
    while (index < SLOTS_MAX && current->slots[index] && current->slots[index]->taken)
        index++;
    if (index == SLOTS_MAX)
        return port->host->fail(port, TP_ERR_SYSTEM, "a process may have %d endpoints on psm", SLOTS_MAX);
    struct slot *slot = current->slots[index];
    if (!slot) {
        slot = calloc(1, sizeof *slot);
        if (!slot || !inbox_init(&slot->inbox)) {
            free(slot);
            return port->host->fail(port, TP_ERR_MEMORY, "out of memory");
        }
        slot->index = index;
        current->slots[index] = slot;
    }
    slot->taken = true;
    *taken = slot;
    return TP_OK;
}

/* The unit that the entry names, -1 for any, or -2 if there is no such adapter. */
static int named_unit(const char *device)
{
    if (!*device)
        return -1;
    char path[64];
    snprintf(path, sizeof path, "/dev/%s", device);
    return !strncmp(device, "hfi1_", 5) && access(path, F_OK) == 0 ? (int)strtol(device + 5, NULL, 10) : -2;
}

int context_join(tp_port *port, struct context **context, struct slot **slot)
{
    if (!library_has_device())
        return port->host->fail(port, TP_ERR_ABSENT, "no Omni-Path adapter (/dev/hfi1_N)");
    int unit = named_unit(port->device);
    if (unit < -1)
        return port->host->fail(port, TP_ERR_ABSENT, "no Omni-Path adapter named %s", port->device);

    pthread_mutex_lock(&lock);
    int status = TP_OK;
    if (!current || current->inherited)
        status = open_context(port, unit);
    else if (unit >= 0 && unit != current->unit)
        status = port->host->fail(port, TP_ERR_CONFIG,
                                  "libpsm2 opens one adapter per process, and is open already; name %s in "
                                  "every psm entry, or use PSM2_MULTIRAIL",
                                  port->device);
    if (status == TP_OK)
        status = take_slot(port, slot);
    *context = current;
    pthread_mutex_unlock(&lock);
    return status;
}

void context_leave(struct slot *slot)
{
    while (inbox_take(&slot->inbox))
        continue;
    slot->taken = false;
}

bool context_is_local(const struct context *context, const struct wire_route *route)
{
    int local = 0;
    return context->psm.ep_epid_share_memory(context->endpoint, le64toh(route->epid), &local) == PSM2_OK &&
           local;
}

static struct connection *find_connection(struct context *context, uint64_t epid)
{
    struct connection *connection;
    HASH_FIND(hh, context->connections, &epid, sizeof epid, connection);
    return connection;
}

static struct connection *record(struct context *context, const struct wire_route *route,
                                 psm2_epaddr_t address)
{
    struct connection *connection = find_connection(context, route->epid);
    if (!connection) {
        if (!(connection = calloc(1, sizeof *connection)))
            return NULL;
        connection->context = context;
        connection->epid = route->epid;
        HASH_ADD(hh, context->connections, epid, sizeof connection->epid, connection);
        if (!connection->hh.tbl) {
            free(connection);
            return NULL;
        }
    }
    connection->incarnation = route->incarnation;
    if (connection->address != address) /* other threads read it without the lock */
        connection->address = address;
    return connection;
}

struct connection *context_remember(struct context *context, const struct wire_route *route,
                                    psm2_epaddr_t address)
{
    pthread_mutex_lock(&lock);
    struct connection *connection = record(context, route, address);
    pthread_mutex_unlock(&lock);
    return connection;
}

static bool is_on_other_subnet(const struct context *context, psm2_epid_t epid)
{
    return (context->epid & (EPID_FORMAT_MASK | EPID_SHM_ONLY)) == EPID_WITH_SUBNET &&
           (epid & EPID_FORMAT_MASK) && epid >> EPID_SUBNET_SHIFT != context->epid >> EPID_SUBNET_SHIFT;
}

static int make_connection(struct context *context, tp_port *port, const struct wire_route *route,
                           struct connection **made)
{
    /* libpsm2 would end this process if given an epid of a newer format or another subnet, and the peer if
     * that cannot open our shared-memory file. So all are checked first. */
    psm2_epid_t epid = le64toh(route->epid);
    if ((epid & EPID_FORMAT_MASK) > (context->epid & EPID_FORMAT_MASK))
        return port->host->fail(port, TP_ERR_UNREACHABLE,
                                "the peer's address has a newer format; set PSM2_ADDR_FMT alike on both");
    if (is_on_other_subnet(context, epid))
        return port->host->fail(
            port, TP_ERR_UNREACHABLE,
            "the peer is on another Omni-Path subnet; name adapters of one subnet on both");
    bool local = context_is_local(context, route);
    if (local && epid != context->epid && context->segment[0] && access(context->segment, F_OK) != 0)
        return port->host->fail(port, TP_ERR_UNREACHABLE,
                                "%s is gone; libpsm2 removes it when a forked child calls exit(), so use "
                                "_exit() there",
                                context->segment);

    psm2_error_t cause;
    psm2_epaddr_t address;
    psm2_error_t error = context->psm.ep_connect(context->endpoint, 1, &epid, NULL, &cause, &address,
                                                 local ? CONNECT_TIMEOUT_NS : port->timeout_ms * 500000LL);
    if (error == PSM2_TIMEOUT && local)
        return TP_RETRY;
    *made = record(context, route, error ? NULL : address);
    if (error)
        return port->host->fail(port, TP_ERR_UNREACHABLE, "psm2_ep_connect: %s",
                                context->psm.error_get_string(error));
    return *made ? TP_OK : port->host->fail(port, TP_ERR_MEMORY, "out of memory");
}

int context_connect(struct context *context, tp_port *port, const struct wire_route *route,
                    struct connection **made)
{
    int status = TP_OK;
    pthread_mutex_lock(&lock);
    const struct connection *connection = *made = find_connection(context, route->epid);
    if (!connection)
        status = make_connection(context, port, route, made);
    else if (connection->incarnation != route->incarnation)
        status = port->host->fail(port, TP_ERR_UNREACHABLE,
                                  "the peer has an earlier peer's PSM2 address, which libpsm2 connects once");
    else if (!connection->address)
        status = port->host->fail(port, TP_ERR_UNREACHABLE,
                                  "psm2_ep_connect to this process failed before, and cannot be tried again");
    pthread_mutex_unlock(&lock);
    return status;
}
