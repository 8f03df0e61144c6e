#include "bare.h"

#include <dlfcn.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "tests/support/support.h"

const tp_provider *module;
uint64_t bare_memory = 4 << 20;

static struct bare_port *bare_of(tp_port *port)
{
    return (struct bare_port *)port;
}

static int pass_status(tp_port *port, int status, const char *format, ...)
{
    (void)port, (void)format;
    return status;
}

static void ignore_log(tp_port *port, tp_log_level level, const char *format, ...)
{
    (void)port, (void)level, (void)format;
}

static const char *default_text(tp_port *port, const char *name)
{
    (void)port;
    const tp_setting *setting = module->settings;
    while (strcmp(setting->name, name) != 0)
        setting++;
    return setting->fallback;
}

static uint64_t default_number(tp_port *port, const char *name)
{
    char *unit;
    uint64_t value = strtoull(default_text(port, name), &unit, 10);
    if (strcmp(name, "TRANSPORT_VERBS_MEMORY") == 0)
        return bare_memory;
    if (strcmp(unit, "auto") == 0)
        return TP_SETTING_AUTO;
    return strcmp(unit, "on") == 0 ? 1 : value << (*unit == 'K' ? 10 : *unit == 'G' ? 30 : 0);
}

static bool allow_all(tp_port *port, const char *name, const struct sockaddr *address)
{
    return port && name && address;
}

static uint64_t clock_ns(void)
{
    return (uint64_t)(1e9 * seconds_now());
}

static int keep_descriptor(int fd)
{
    return fd;
}

static void close_descriptor(int fd)
{
    close(fd);
}

static int list_watch(tp_port *port, tp_watch *watch, uint32_t events)
{
    tp_watch **slot = bare_of(port)->watches;
    while (*slot && *slot != watch)
        slot++;
    *slot = watch;
    watch->events = events;
    return TP_OK;
}

static void count_frame(tp_link *link, const void *frame, size_t length)
{
    assert_int_equal(length, sizeof(unsigned));
    assert_memory_equal(frame, &bare_of(link->port)->frames, length);
    bare_of(link->port)->frames++;
}

static void note_accepted(tp_link *link)
{
    link->receive = count_frame;
    bare_of(link->port)->accepted = link;
    bare_of(link->port)->accepted_count++;
}

static void note_broken(tp_link *link, int status, const char *format, ...)
{
    (void)format;
    bare_of(link->port)->broken = status;
}

static void count_transfer(void *bare, int status)
{
    ((struct bare_port *)bare)->transfers += status == TP_OK;
}

static const tp_host host = {.size = sizeof host,
                             .fail = pass_status,
                             .log = ignore_log,
                             .setting = default_text,
                             .number = default_number,
                             .interface_allowed = allow_all,
                             .now_ns = clock_ns,
                             .adopt = keep_descriptor,
                             .release = close_descriptor,
                             .watch = list_watch,
                             .accepted = note_accepted,
                             .broken = note_broken,
                             .transferred = count_transfer};

void bare_load(const char *name)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/libtransport-%s.so", MODULE_DIR, name);
    void *library = dlopen(path, RTLD_NOW);
    assert_non_null(library);
    module = dlsym(library, "tp_provider_entry");
}

struct bare_address bare_open(struct bare_port *bare, const char *device)
{
    struct bare_address address;
    *bare = (struct bare_port){.port = {.size = sizeof(tp_port),
                                        .host = &host,
                                        .identity = bare->identity,
                                        .device = device,
                                        .device_port = -1}};
    assert_int_equal(getentropy(bare->identity, TP_IDENTITY_SIZE), 0);
    assert_int_equal(module->open(&bare->port), TP_OK);
    memcpy(address.identity, bare->identity, TP_IDENTITY_SIZE);
    address.length = module->route(&bare->port, address.route, sizeof address.route);
    return address;
}

tp_link *bare_connect(struct bare_port *bare, const struct bare_address *address)
{
    tp_link *link;
    assert_int_equal(
        module->connect(&bare->port, address->identity, address->route, address->length, 0, &link), TP_OK);
    link->receive = count_frame;
    return link;
}

void bare_poll(struct bare_port *bare)
{
    struct pollfd descriptors[4];
    int count = 0;
    for (; bare->watches[count]; count++)
        descriptors[count] =
            (struct pollfd){bare->watches[count]->fd, (short)bare->watches[count]->events, 0};
    poll(descriptors, count, 0);
    for (int i = 0; i < count; i++)
        if (descriptors[i].revents)
            bare->watches[i]->ready(bare->watches[i], descriptors[i].revents);
    if (bare->port.due_ns && bare->port.due_ns <= clock_ns()) {
        bare->port.due_ns = 0;
        module->timer(&bare->port);
    }
    if (bare->port.polling & TP_POLL_PROGRESS)
        module->progress(&bare->port);
}

bool bare_send(tp_link *link, unsigned number)
{
    void *frame = module->reserve(link, sizeof number);
    if (frame) {
        memcpy(frame, &number, sizeof number);
        module->commit(link, sizeof number);
        module->flush(link);
    }
    return frame != NULL;
}
