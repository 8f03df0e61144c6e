/* A provider that opens and reaches nobody. The device's name says how opening goes, and the macro FLAW
 * what is odd about the module. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <transport/provider.h>

#define NONE 0
#define OLDER_MINOR 1
#define NEWER_MINOR 2
#define OLDER_MAJOR 3
#define NEWER_MAJOR 4
#define NO_SIZE 5
#define NO_RESERVE 6
#define HALF_BULK 7
#define OTHER_NAME 8
#define BAD_DEFAULT 9
#define NO_SYMBOL 10
#define NEEDS_LIBRARY 11

static const tp_setting settings[] = {
    {"TRANSPORT_MOCK_DEPTH", TP_SETTING_NUMBER, FLAW == BAD_DEFAULT ? "0" : "4K", 1, 1 << 20, "A depth."},
    {"TRANSPORT_MOCK_KEY", TP_SETTING_NUMBER_OR_AUTO, "auto", 0, 255, "A key."},
    {0},
};

void function_of_an_absent_library(void);

static int open_port(tp_port *port)
{
    const char *device = *port->device ? port->device : getenv("MOCK_DEVICE");
    port->host->log(port, TP_LOG_DEBUG, "mock is asked to open");
#if FLAW == NEEDS_LIBRARY
    function_of_an_absent_library();
#endif
    if (!device || strncmp(device, "absent", strlen("absent")) == 0)
        return port->host->fail(port, TP_ERR_ABSENT, "there is no device %s", port->device);
    if (strncmp(device, "broken", strlen("broken")) == 0)
        return port->host->fail(port, TP_ERR_SYSTEM, "the firmware of %s does not answer", device);
    if (strstr(port->arguments, "server=down"))
        return port->host->fail(port, TP_ERR_SYSTEM, "the server is down");
    port->flags = strcmp(device, "unflushed") == 0 ? 0 : TP_PORT_IMMEDIATE;
    port->frame_size = strcmp(device, "tiny") == 0 ? TP_FRAME_MIN - 1 : TP_FRAME_MIN;
    port->distance = strncmp(device, "far", strlen("far")) == 0;
    snprintf(port->description, sizeof port->description, "%s port %d depth %ju key %ju", device,
             port->device_port, (uintmax_t)port->host->number(port, "TRANSPORT_MOCK_DEPTH"),
             (uintmax_t)port->host->number(port, "TRANSPORT_MOCK_KEY"));
    return TP_OK;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"

static void close_port(tp_port *port)
{
}

static int write_route(tp_port *port, unsigned char *route, size_t room)
{
    return 0;
}

static int connect_link(tp_port *port, const unsigned char *identity, const unsigned char *route,
                        size_t length, unsigned index, tp_link **link)
{
    return index > 0 ? TP_NONE : port->host->fail(port, TP_ERR_UNREACHABLE, "a mock reaches nobody");
}

static void disconnect_link(tp_link *link)
{
}

static void *reserve_frame(tp_link *link, size_t length)
{
    return NULL;
}

static void commit_frame(tp_link *link, size_t length)
{
}

static int do_nothing(tp_port *port)
{
    return 0;
}

static void conceal_memory(tp_link *link, void *handle)
{
}

#if FLAW == NO_SYMBOL
#define tp_provider_entry some_other_symbol
#endif

const tp_provider tp_provider_entry = {
    /* A host that read past the older module's size would find half of the bulk operations. */
    .size = FLAW == NO_SIZE       ? 0
            : FLAW == OLDER_MINOR ? offsetof(tp_provider, timer)
            : FLAW == NEWER_MINOR ? sizeof(tp_provider) + 4 * sizeof(void *)
                                  : sizeof(tp_provider),
    .abi_major = TP_PROVIDER_ABI_MAJOR + (FLAW == NEWER_MAJOR) - (FLAW == OLDER_MAJOR),
    .abi_minor = TP_PROVIDER_ABI_MINOR + (FLAW == NEWER_MINOR),
    .name = FLAW == OTHER_NAME ? "stranger" : NAME,
    .settings = settings,
    .open = open_port,
    .close = close_port,
    .route = write_route,
    .connect = connect_link,
    .disconnect = disconnect_link,
    .reserve = FLAW == NO_RESERVE ? NULL : reserve_frame,
    .commit = commit_frame,
    .progress = do_nothing,
    .arm = do_nothing,
    .conceal = FLAW == HALF_BULK || FLAW == OLDER_MINOR ? conceal_memory : NULL,
};
