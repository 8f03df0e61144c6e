#include "mock_host.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support.h"

enum { PORTS_MAX = 320 };

const tp_provider *provider;
char host_message[512];
const char *host_interfaces, *host_setting;
tp_link *host_accepted;

static tp_port *ports[PORTS_MAX];
static int epoll_fd;

#define KEEP_MESSAGE(format)                                                                                 \
    va_list arguments;                                                                                       \
    va_start(arguments, format);                                                                             \
    vsnprintf(host_message, sizeof host_message, format, arguments);                                         \
    va_end(arguments)

static int keep_failure(tp_port *port, int status, const char *format, ...)
{
    (void)port;
    KEEP_MESSAGE(format);
    return status;
}

static void keep_log(tp_port *port, tp_log_level level, const char *format, ...)
{
    (void)port, (void)level;
    KEEP_MESSAGE(format);
}

static void broken(tp_link *link, int status, const char *format, ...)
{
    KEEP_MESSAGE(format);
    host_record(link)->broken = true;
    host_record(link)->status = status;
}

static const char *setting(tp_port *port, const char *name)
{
    (void)port;
    if (host_setting && strncmp(host_setting, name, strlen(name)) == 0)
        return host_setting + strlen(name) + 1;
    for (const tp_setting *declared = provider->settings; declared->name; declared++) {
        if (strcmp(name, declared->name) == 0)
            return declared->fallback;
    }
    if (strcmp(name, "TRANSPORT_ADVERTISE") == 0)
        return "";
    assert_string_equal(name, "TRANSPORT_INTERFACES");
    return host_interfaces ? host_interfaces : "";
}

static uint64_t number(tp_port *port, const char *name)
{
    char *unit;
    uint64_t value = strtoull(setting(port, name), &unit, 10);
    return strcmp(unit, "on") == 0 ? 1 : value << (*unit == 'M' ? 20 : *unit == 'K' ? 10 : 0);
}

static void copy(void *to, const void *from, size_t length)
{
    memcpy(to, from, length);
}

static bool interface_allowed(tp_port *port, const char *name, const struct sockaddr *address)
{
    (void)port, (void)address;
    return !host_interfaces || strstr(host_interfaces, name);
}

static uint64_t now_ns(void)
{
    return (uint64_t)(seconds_now() * 1e9);
}

static int adopt(int fd)
{
    return fd;
}

static void release(int fd)
{
    if (fd >= 0)
        assert_int_equal(close(fd), 0);
}

static int watch(tp_port *port, tp_watch *watched, uint32_t events)
{
    (void)port;
    int operation = !events ? EPOLL_CTL_DEL : watched->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (events != watched->events)
        assert_int_equal(
            epoll_ctl(epoll_fd, operation, watched->fd, &(struct epoll_event){events, {watched}}), 0);
    watched->events = events;
    return TP_OK;
}

struct record *host_record(tp_link *link)
{
    return link->host_state[0];
}

static void receive(tp_link *link, const void *frame, size_t length)
{
    struct record *record = host_record(link);
    assert_false(record->broken);
    assert_true(length <= RECORD_CAPACITY - record->length);
    if (frame == record->bytes + record->length)
        record->landed += length;
    else
        memcpy(record->bytes + record->length, frame, length);
    record->length += length;
    record->pieces++;
}

static void *landing(tp_link *link, size_t *room, bool hold)
{
    (void)hold;
    struct record *record = host_record(link);
    *room = RECORD_CAPACITY - record->length;
    return record->bytes + record->length;
}

static tp_link *attach(tp_link *link)
{
    struct record *record = link->host_state[0] = calloc(1, sizeof *record);
    record->bytes = mmap(NULL, RECORD_CAPACITY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    link->receive = receive;
    return link;
}

static void transferred(void *token, int status)
{
    *(int *)token = status;
}

static void accepted(tp_link *link)
{
    host_accepted = attach(link);
}

static void replace_port(const tp_port *old, tp_port *new)
{
    tp_port **slot = ports;
    while (*slot != old)
        slot++;
    *slot = new;
}

int host_open(tp_port *port)
{
    static const tp_host host = {.size = sizeof host,
                                 .fail = keep_failure,
                                 .log = keep_log,
                                 .setting = setting,
                                 .number = number,
                                 .interface_allowed = interface_allowed,
                                 .now_ns = now_ns,
                                 .adopt = adopt,
                                 .release = release,
                                 .watch = watch,
                                 .accepted = accepted,
                                 .broken = broken,
                                 .landing = landing,
                                 .transferred = transferred,
                                 .copy_past_cache = copy,
                                 .copy = copy};
    /* Each port's is higher than the one before. */
    static unsigned char identities[PORTS_MAX][TP_IDENTITY_SIZE];
    static unsigned opened;
    unsigned char *identity = identities[opened % PORTS_MAX];
    memcpy(identity, (uint32_t[]){7, getpid(), htobe32(++opened)}, 3 * sizeof(uint32_t));
    if (!provider) {
        provider = dlsym(dlopen(MODULE, RTLD_NOW), "tp_provider_entry");
        epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    }
    assert_non_null(provider);
    port->host = &host;
    port->identity = identity;
    port->device = "";
    port->timeout_ms = port->timeout_ms ? port->timeout_ms : 30000;
    int status = provider->open(port);
    if (status == TP_OK)
        replace_port(NULL, port);
    return status;
}

void host_close(tp_port *port)
{
    provider->close(port);
    replace_port(port, NULL);
}

static tp_link *connect_to(tp_port *from, const unsigned char *identity, const unsigned char *route,
                           size_t length, unsigned index)
{
    tp_link *link;
    host_accepted = NULL;
    assert_int_equal(provider->connect(from, identity, route, length, index, &link), TP_OK);
    return attach(link);
}

tp_link *host_connect_route(tp_port *from, const unsigned char *route, size_t length, unsigned index)
{
    return connect_to(from, from->identity, route, length, index);
}

tp_link *host_connect(tp_port *from, tp_port *to, unsigned index)
{
    unsigned char route[TP_ROUTE_MAX];
    return connect_to(from, to->identity, route, provider->route(to, route, sizeof route), index);
}

void host_disconnect(tp_link *link)
{
    struct record *record = host_record(link);
    provider->disconnect(link);
    munmap(record->bytes, RECORD_CAPACITY);
    free(record);
}

int host_progress(tp_port *port)
{
    return port->polling & TP_POLL_PROGRESS ? provider->progress(port) : 0;
}

int host_poll(int timeout_ms)
{
    struct epoll_event events[16];
    int count = epoll_wait(epoll_fd, events, 16, timeout_ms);
    for (int i = 0; i < count; i++) {
        tp_watch *watched = events[i].data.ptr;
        watched->ready(watched, events[i].events);
    }
    for (int i = 0; i < PORTS_MAX; i++) {
        tp_port *port = ports[i];
        if (port && port->due_ns && port->due_ns <= now_ns()) {
            port->due_ns = 0;
            provider->timer(port);
        }
        if (port)
            host_progress(port);
    }
    return count;
}
