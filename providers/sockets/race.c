/* Measuring interfaces whose speeds tie or are unknown.
 *
 * Padding goes over all the links at once, so a busy host slows them alike. The result is kept for each local
 * interface, and orders the addresses of all later peers. */
#include <limits.h>
#include <sys/param.h>

#include "sockets.h"

/* A race ends when a link has carried LONG_RACE bytes, or SHORT_RACE once SHORT_RACE_AFTER has passed. Both
 * are more than a traffic shaper lets through in a burst. */
enum { LONG_RACE = 4 << 20, SHORT_RACE = 1 << 20, ITEMS_AT_ONCE = 32, NO_SHOWS_MAX = 3 };
static const uint64_t SHORT_RACE_AFTER = 50 * TP_MILLISECOND, RACE_TIME_MAX = TP_SECOND;

unsigned race_mark(const struct interface *interface)
{
    return interface->no_shows >= NO_SHOWS_MAX ? UINT_MAX : interface->slowdown;
}

/* Counts against the interfaces on which the peer has not answered, so that not every peer waits for them. */
static void note_absentees(struct interfaces *interfaces, tp_link *const *links, unsigned count)
{
    for (struct interface *next = interfaces->list; next < interfaces->list + interfaces->count; next++) {
        next->no_shows += next->in_race;
        next->in_race = false;
    }
    for (unsigned i = 0; i < count; i++)
        connection_of(links[i])->interface->no_shows = 0;
}

/* Keeps the links full, and returns the most that one has carried. */
static uint64_t feed(tp_link *const *links, unsigned count)
{
    uint64_t most = 0;
    for (unsigned i = 0; i < count; i++) {
        struct connection *connection = connection_of(links[i]);
        connection->raced = true;
        for (int items = 0; items < ITEMS_AT_ONCE &&
                            send_own_item(connection, PREFIX_PADDING, NULL, 0, FRAME_SIZE - PREFIX_SIZE);
             items++) {
        }
        send_flush(links[i]);
    }
    for (unsigned i = 0; i < count; i++)
        most = MAX(most, socket_state(connection_of(links[i])).acknowledged);
    return most;
}

static void keep_result(tp_link *const *links, unsigned count, uint64_t most)
{
    for (unsigned i = 0; i < count; i++) {
        struct connection *connection = connection_of(links[i]);
        uint64_t carried = socket_state(connection).acknowledged;
        /* Two thirds of the leader's speed is as good. */
        connection->interface->slowdown = (unsigned)(most * 2 / 3 / (carried + 1));
        connection->interface->measured = true;
        links[i]->port->host->log(links[i]->port, TP_LOG_DEBUG, "sockets: in a race, %s carried %u KiB",
                                  connection->interface->name, (unsigned)(carried >> 10));
    }
}

/* Returns whether the race is over. A port runs one at a time, and the others wait for its result. */
static bool run(struct sockets *sockets, tp_link *const *links, unsigned count)
{
    uint64_t now_ns = links[0]->port->host->now_ns();
    bool ours = false;
    for (unsigned i = 0; i < count; i++)
        ours |= sockets->racer == connection_of(links[i]);
    if (!ours && sockets->racer && now_ns - sockets->race_start_ns < 2 * RACE_TIME_MAX)
        return false;
    if (!ours) {
        sockets->racer = connection_of(links[0]);
        sockets->race_start_ns = now_ns;
    }
    uint64_t most = feed(links, count), elapsed_ns = now_ns - sockets->race_start_ns;
    if (most < (elapsed_ns < SHORT_RACE_AFTER ? LONG_RACE : SHORT_RACE) && elapsed_ns < RACE_TIME_MAX)
        return false;
    keep_result(links, count, most);
    sockets->racer = NULL;
    return true;
}

int race_links(tp_link *const *links, unsigned count)
{
    struct sockets *sockets = links[0]->port->state;
    bool all_measured = true;
    for (unsigned i = 0; i < count; i++) {
        if (!connection_of(links[i])->interface)
            return 0;
        all_measured &= connection_of(links[i])->interface->measured;
    }
    if (count > 1 && !all_measured && !run(sockets, links, count))
        return -1;
    unsigned winner = 0;
    for (unsigned i = 1; i < count; i++) {
        if (connection_of(links[i])->interface->slowdown < connection_of(links[winner])->interface->slowdown)
            winner = i;
    }
    if (send_flush(links[winner]) != TP_OK) /* the host's next frame must find room */
        return -1;
    connection_of(links[winner])->raced = false;
    if (sockets->racer == connection_of(links[winner])) /* its rivals have failed */
        sockets->racer = NULL;
    note_absentees(&sockets->interfaces, links, count);
    return (int)winner;
}
