/* The example provider with one fault added, for `transportctl verify` to find. The build sets FAULT. Faults
 * spare the first frames, so that the handshake succeeds and the payload is hit. */
#include <poll.h>
#include <transport/provider.h>

#define tp_provider_entry example_provider
#include "examples/provider/example.c" // NOLINT(bugprone-suspicious-include): its functions are static
#undef tp_provider_entry

enum fault { drop, reorder, corrupt, block };
static const enum fault fault = FAULT;
enum { PERIOD = 17, HOLD_NS = 2000000 };

/* A frame that waits, for a while, for the next one to overtake it. */
static struct {
    tp_link *link;
    uint64_t until_ns;
    size_t length;
    unsigned char bytes[FRAME_MAX];
} held;

static unsigned char *reserved;

/* Returns false while a frame that should have left is still held. */
static bool release_held(tp_link *link)
{
    if (held.link != link || link->port->host->now_ns() < held.until_ns)
        return true;
    void *room = reserve(link, held.length);
    if (!room)
        return false;
    memcpy(room, held.bytes, held.length);
    commit(link, held.length);
    held.link = NULL;
    return true;
}

static void *faulty_reserve(tp_link *link, size_t length)
{
    if (!release_held(link))
        return NULL;
    while (!(reserved = reserve(link, length)) && fault == block && !((struct example_link *)link)->broken)
        poll(NULL, 0, 1);
    return reserved;
}

static void faulty_commit(tp_link *link, size_t length)
{
    static unsigned frames;
    bool due = ++frames % PERIOD == 0;
    if (fault == drop && due)
        return;
    if (fault == corrupt && due)
        reserved[length - 1] ^= 0x10;
    if (fault == reorder && due && !held.link) {
        memcpy(held.bytes, reserved, length);
        held.link = link;
        held.length = length;
        held.until_ns = link->port->host->now_ns() + HOLD_NS;
        link->port->due_ns = held.until_ns;
        return;
    }
    if (held.link == link)
        held.until_ns = 0;
    commit(link, length);
}

static int faulty_flush(tp_link *link)
{
    release_held(link);
    int status = flush(link);
    return held.link == link ? TP_PENDING : status;
}

static bool faulty_delivered(tp_link *link)
{
    return held.link != link && delivered(link);
}

static void faulty_disconnect(tp_link *link)
{
    if (held.link == link)
        held.link = NULL;
    disconnect(link);
}

__attribute__((visibility("default"))) const tp_provider tp_provider_entry = {
    .size = sizeof(tp_provider),
    .abi_major = TP_PROVIDER_ABI_MAJOR,
    .abi_minor = TP_PROVIDER_ABI_MINOR,
    .name = "example",
    .settings = settings,
    .open = open_port,
    .close = close_port,
    .route = route,
    .connect = connect_link,
    .disconnect = faulty_disconnect,
    .reserve = faulty_reserve,
    .commit = faulty_commit,
    .flush = faulty_flush,
    .progress = progress,
    .arm = arm,
    .delivered = faulty_delivered,
    .timer = timer,
};
