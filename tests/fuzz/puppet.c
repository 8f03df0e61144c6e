#include "puppet.h"

#include <stdio.h>

struct puppet puppet;

void puppet_complain(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: %s is false; the last error was: %s\n", file, line, condition, tp_last_error());
    abort();
}

static struct puppet_link *own(tp_link *link)
{
    return (struct puppet_link *)link;
}

struct puppet_link *puppet_link(void)
{
    for (size_t i = 0; i < PUPPET_LINKS; i++) {
        if (puppet.links[i])
            continue;
        puppet.links[i] = calloc(1, sizeof(struct puppet_link));
        puppet.links[i]->link = (tp_link){.port = &puppet.port->public, .place = 1, .reached = true};
        return puppet.links[i];
    }
    return NULL;
}

static int dial(tp_port *port, const unsigned char *identity, const unsigned char *route, size_t length,
                unsigned index, tp_link **made)
{
    unsigned char copy[TP_ROUTE_MAX];
    (void)identity;
    memcpy(copy, route, length);
    if (index > 0)
        return TP_NONE;
    struct puppet_link *link = puppet_link();
    if (!link)
        return port->host->fail(port, TP_ERR_SYSTEM, "no link is free");
    link->dialled = true;
    *made = &link->link;
    return TP_OK;
}

static void disconnect(tp_link *link)
{
    for (size_t i = 0; i < PUPPET_LINKS; i++) {
        if (puppet.links[i] == own(link))
            puppet.links[i] = NULL;
    }
    if (puppet.transfer && !((struct op *)puppet.transfer)->transferring)
        puppet.transfer = NULL;
    free(link);
}

static void *reserve(tp_link *link, size_t length)
{
    CHECK(length > 0 && length <= PUPPET_FRAME_SIZE && !own(link)->frame);
    return own(link)->frame = puppet.full ? NULL : malloc(length);
}

static void commit(tp_link *link, size_t length)
{
    if (puppet.overhear)
        puppet.overhear(own(link), own(link)->frame, length);
    free(own(link)->frame);
    own(link)->frame = NULL;
}

static int flush(tp_link *link)
{
    (void)link;
    return puppet.full ? TP_PENDING : TP_OK;
}

/* Has a sanitizer check that the memory is still the operation's. */
static void touch(const void *memory, size_t length)
{
    const volatile char *bytes = memory;
    (void)bytes[0], (void)bytes[length - 1];
}

static size_t send_direct(tp_link *link, const void *bytes, size_t length)
{
    (void)link;
    touch(bytes, length);
    return puppet.full ? 0 : MIN(length, 1500);
}

static int expose(tp_link *link, void *memory, size_t length, bool writable, tp_window *window, void **handle)
{
    (void)link, (void)writable;
    touch(memory, length);
    memset(window->bytes, 'w', sizeof window->bytes);
    *handle = malloc(1); /* so that a missing or second conceal() is found */
    return TP_OK;
}

static void conceal(tp_link *link, void *handle)
{
    (void)link;
    free(handle);
}

static int put(tp_link *link, const void *memory, size_t length, const tp_window *window, void *token)
{
    (void)link, (void)window;
    touch(memory, length);
    if (puppet.transfer)
        return TP_RETRY;
    if (puppet.transfer_status == TP_PENDING)
        puppet.transfer = token;
    return puppet.transfer_status;
}

static int get(tp_link *link, void *memory, size_t length, const tp_window *window, void *token)
{
    return put(link, memory, length, window, token);
}

/* shm's port is opened for its sake, and then loses all that would reach another process. */
void puppet_open(unsigned port_flags)
{
    static const char providers[] = "TRANSPORT_PROVIDERS=" SHM_MODULE;
    static const char *const settings[] = {providers, "TRANSPORT_CONF=/dev/null",
                                           "TRANSPORT_UNEXPECTED_LIMIT=16K", "TRANSPORT_LOG=error", NULL};
    puppet = (struct puppet){0};
    CHECK(tp_open(&(tp_options){sizeof(tp_options), 0, settings}, &puppet.endpoint) == TP_OK);
    const struct ports *ports = &puppet.endpoint->registry.ports;
    CHECK(ports->count == 1);
    puppet.port = ports->list[0];
    tp_provider *provider = &puppet.port->provider;
    *provider = (tp_provider){.name = provider->name,
                              .close = provider->close,
                              .route = provider->route,
                              .progress = provider->progress,
                              .arm = provider->arm,
                              .connect = dial,
                              .disconnect = disconnect,
                              .reserve = reserve,
                              .commit = commit,
                              .flush = flush,
                              .send_direct = send_direct,
                              .expose = expose,
                              .conceal = conceal,
                              .get = get,
                              .put = put};
    tp_port *port = &puppet.port->public;
    port->flags = port_flags;
    port->frame_size = PUPPET_FRAME_SIZE;
    port->eager_limit = PUPPET_EAGER_LIMIT;
    port->direct_minimum = port->bulk_minimum = 3000;
    card_begin(&puppet.far_card);
    card_finish(&puppet.far_card, ports);
    CHECK(tp_peer_add(puppet.endpoint, &puppet.far_card, &puppet.peer) == TP_OK);
}

void puppet_abandon(void (*completed)(const tp_completion *completion))
{
    struct liaison *liaison;
    tp_completion completion;
    TAILQ_FOREACH (liaison, &puppet.endpoint->registry.all, in_all)
        registry_abandon(liaison->contact, TP_ERR_PEER_DEAD, "has played its part");
    while (tp_poll(puppet.endpoint, &completion, 1) == 1)
        completed(&completion);
}

void puppet_close(void)
{
    CHECK(tp_close(puppet.endpoint) == TP_OK);
    for (size_t i = 0; i < PUPPET_LINKS; i++)
        CHECK(!puppet.links[i]);
}

struct puppet_link *puppet_activate(const struct terms *theirs)
{
    struct registry *registry = &puppet.endpoint->registry;
    struct liaison *liaison = liaison_of(registry, registry->client->find(registry, &puppet.far_card));
    liaison_unlink(liaison);
    struct puppet_link *link = puppet_link();
    struct channel *channel = channel_new(puppet.port);
    channel->liaison = liaison;
    channel->epoch = liaison->epoch + 1;
    channel_attach(channel, &link->link, link_ignore);
    liaison_activate(liaison, channel, NULL, theirs);
    return link;
}

void puppet_say(struct puppet_link *link, const void *frame, size_t length)
{
    if (link->broken || length == 0)
        return;
    void *copy = memcpy(malloc(length), frame, length);
    link->link.receive(&link->link, copy, length);
    free(copy);
}

void puppet_break(struct puppet_link *link, int status)
{
    link->broken = true;
    puppet.port->public.host->broken(&link->link, status, "the script broke it");
}

void script_read(struct script *script, void *bytes, size_t count)
{
    size_t taken = MIN(count, script->left);
    memcpy(memset(bytes, 0, count), script->bytes, taken);
    script->bytes += taken;
    script->left -= taken;
}

uint8_t script_byte(struct script *script)
{
    uint8_t byte;
    script_read(script, &byte, 1);
    return byte;
}

uint64_t script_number(struct script *script)
{
    uint64_t number = script_byte(script);
    if (number == 255)
        script_read(script, &number, sizeof number);
    else if (number >= 240)
        number = 240 - 1 - number;
    else if (number >= 128)
        number = (number - 128) * 50;
    return number;
}
