/* Closing idle links when descriptors or queue pairs run short. They open again when there is traffic. */
#include "connections/internal.h"

enum {
    /* We leave the program, and peers that connect to us, an eighth of the descriptors, up to this many. */
    RESERVE_MAX = 128,
    /* With so few links the shortage is not of our making, and closing them would not help. */
    FEW_LINKS = 8
};

static rlim_t descriptor_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

unsigned shortage_unauthenticated_max(void)
{
    return (unsigned)MIN(MAX(descriptor_limit() / 4, 64), 256);
}

void shortage_report(tp_port *port)
{
    struct connections *manager = port_of(port)->context->connections;
    manager->shortage = true;
    manager->due = MIN(manager->due, MAX(manager->next_closing, 1));
}

/* The kernel hands out the lowest free descriptor, so its number tells how many are in use. */
bool shortage_is_near(const struct connections *manager)
{
    if (manager->link_count < FEW_LINKS)
        return false;
    rlim_t limit = descriptor_limit();
    int lowest = fcntl(manager->context->events.fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (lowest >= 0)
        close(lowest);
    return lowest < 0 || (rlim_t)lowest >= limit - MIN(limit / 8, RESERVE_MAX);
}

bool shortage_report_if_near(struct port *port)
{
    if (!shortage_is_near(port->context->connections))
        return false;
    shortage_report(&port->public);
    return true;
}

/* The clock algorithm: a link is closed if it has had no traffic since it was last passed over. */
void shortage_relieve(struct connections *manager, uint64_t now)
{
    if (!manager->shortage)
        return;
    if (now < manager->next_closing) {
        manager->due = MIN(manager->due, manager->next_closing);
        return;
    }
    unsigned wanted = manager->linked_count / 16 + 1, closed = 0;
    for (unsigned looked = 0; looked < manager->linked_count && closed < wanted; looked++) {
        struct connection *connection = TAILQ_FIRST(&manager->linked);
        TAILQ_REMOVE(&manager->linked, connection, in_linked);
        TAILQ_INSERT_TAIL(&manager->linked, connection, in_linked);
        closed += manager->callbacks->shut_down(connection->remote, true);
    }
    /* The first pass over links that were in use finds none, so look again soon without waiting
     * for another report. */
    manager->shortage = closed == 0 && manager->next_closing + SECOND < now;
    manager->next_closing = now + 2 * MILLISECOND;
    if (manager->shortage)
        manager->due = MIN(manager->due, manager->next_closing);
}
