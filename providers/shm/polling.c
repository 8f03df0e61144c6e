/* Only links with recent traffic are polled, so that idle peers cost nothing. The others have their bell
 * set, as all have while the caller sleeps.
 *
 * A sender reads the bell without a fence, so one frame may cross with its setting and ring nothing. Such
 * a frame was stored before the bell was read, and shows within microseconds: a link is therefore looked
 * at once more, a millisecond after its bell is set, before the bell is trusted. */
#include "shm.h"

enum {
    FRAMES_PER_POLL = 64,
    POLLED_FREELY = 4,   /* so few cost too little to be worth cooling */
    QUIET_POLLS = 20000, /* a link without a frame in so many is cooled */
};

static const uint64_t CROSSING_NS = 1000000, COOLING_INTERVAL_NS = 4000000, SHRINK_INTERVAL_NS = 500000000;

void polling_wake_within(struct shm_port *port, uint64_t delay)
{
    uint64_t due = port->port->host->now_ns() + delay;
    if (!port->port->due_ns || due < port->port->due_ns)
        port->port->due_ns = due;
}

static void start_polling(struct shm_link *link)
{
    struct shm_port *port = shm_port_of(link);
    if (link->warmth != COLD)
        return;
    LIST_INSERT_HEAD(&port->polled, link, in_polled);
    port->port->polling = TP_POLL_PROGRESS;
    port->polled_count++;
}

__attribute__((noinline)) void polling_warm(struct shm_link *link)
{
    if (!link->segment || link->broken)
        return;
    start_polling(link);
    link->warmth = HOT;
    if (shm_port_of(link)->polled_count > POLLED_FREELY)
        polling_wake_within(shm_port_of(link), COOLING_INTERVAL_NS);
    link->received_mark = link->received - 1;
    if (atomic_load_explicit(&link->ours->bell, memory_order_relaxed))
        atomic_store_explicit(&link->ours->bell, 0, memory_order_relaxed);
}

/* Leaves the link's own pointers alone, so that a walk of the list can go on from it. */
void polling_forget(struct shm_link *link)
{
    struct shm_port *port = shm_port_of(link);
    if (link->warmth == COLD)
        return;
    LIST_REMOVE(link, in_polled);
    link->warmth = COLD;
    if (--port->polled_count == 0)
        port->port->polling = 0;
}

__attribute__((hot, flatten)) int polling_progress(tp_port *public)
{
    struct shm_port *port = public->state;
    struct shm_link *link;
    int frames = 0;
    port->polls++;
    LIST_FOREACH (link, &port->polled, in_polled) {
        if (TP_UNLIKELY(link->windows_lent || link->job_token))
            frames += assist_progress(link);
        if (!ring_has_frame(link)) {
            ring_anticipate(link);
            continue;
        }
        if (TP_UNLIKELY(link->warmth != HOT))
            polling_warm(link);
        frames += ring_receive(link, FRAMES_PER_POLL);
    }
    return frames;
}

static void set_bell(struct shm_link *link, uint32_t news, uint64_t now)
{
    if (link->warmth != HOT && (atomic_load(&link->ours->bell) & news) == news)
        return;
    start_polling(link);
    link->warmth = COOLING;
    link->cooling_since = now;
    atomic_store(&link->ours->bell, news);
    polling_wake_within(shm_port_of(link), CROSSING_NS);
}

int polling_arm(tp_port *public)
{
    struct shm_port *port = public->state;
    struct shm_link *link;
    uint64_t now = public->host->now_ns();
    LIST_FOREACH (link, &port->polled, in_polled) {
        if (link->job_token) /* no bell tells of its end */
            polling_wake_within(port, CROSSING_NS);
        set_bell(link, BELL_FRAMES | (link->out.wanted ? BELL_ROOM : 0), now);
        if (ring_has_frame(link) || (link->out.wanted && ring_has_room(link)))
            return TP_RETRY;
    }
    return TP_OK;
}

static void shrink_idle_rings(struct shm_port *port, uint64_t now)
{
    struct shm_link *link;
    if (now >= port->next_shrink) {
        port->next_shrink = now + SHRINK_INTERVAL_NS;
        LIST_FOREACH (link, &port->all, in_all)
            ring_shrink_if_idle(link);
    }
    if (port->grown)
        polling_wake_within(port, port->next_shrink - now);
}

void polling_timer(struct shm_port *port)
{
    uint64_t now = port->port->host->now_ns();
    bool judges = port->polled_count > POLLED_FREELY && port->polls - port->polls_mark >= QUIET_POLLS;
    bool any_hot = false;
    struct shm_link *link;
    LIST_FOREACH (link, &port->polled, in_polled) {
        if (link->warmth == HOT && judges && link->received == link->received_mark && !link->out.wanted)
            set_bell(link, BELL_FRAMES, now);
        if (judges)
            link->received_mark = link->received;
        any_hot |= link->warmth == HOT;
        if (link->warmth != COOLING)
            continue;
        if (now - link->cooling_since < CROSSING_NS)
            polling_wake_within(port, link->cooling_since + CROSSING_NS - now);
        else if (!ring_has_frame(link) && !link->out.wanted && !link->job_token)
            polling_forget(link);
    }
    if (judges)
        port->polls_mark = port->polls;
    if (port->polled_count > POLLED_FREELY && any_hot)
        polling_wake_within(port, COOLING_INTERVAL_NS);
    if (port->grown)
        shrink_idle_rings(port, now);
}
