/* Finding the links that have work, and sleeping. docs/shm.md draws the states and argues the ordering.
 *
 * A few busy links are active: every poll looks at their rings. The senders of all others ring the doorbell,
 * by setting their link's bit there, and write to the socket only if they find the doorbell armed. Ringing,
 * polling and arming are atomic operations on one word, so none can miss another.
 *
 * A sender reads `ring_for` without a fence, which would halve its message rate. So a frame that is stored
 * just as the receiver starts to ask may ring nothing. Such a frame is on its way to memory already, and the
 * timer's rechecks find it: the first after a millisecond, and the rest ever more seldom. */
#include "shm.h"

enum {
    FRAMES_PER_POLL = 64,
    SEGMENTS_PER_POLL = 8, /* besides the first */
    ACTIVE_MAX = 16,
    VISITS_TO_ACTIVATE = 8,
    ACTIVE_UNREVIEWED = 4, /* up to this many active links cost too little to be worth deactivating */
    POLLS_PER_REVIEW = 16384,
    RECHECK_BACKOFF = 32
};

static const uint64_t FIRST_RECHECK_NS = TP_MILLISECOND;

/* ---- The sender's side ---- */

static uint64_t bit_of(unsigned channel)
{
    return UINT64_C(1) << channel % CHANNELS_PER_WORD;
}

/* Returns the word as it was. */
static uint64_t set_bit(struct segment_head *head, unsigned channel)
{
    return atomic_fetch_or_explicit(&head->doorbell[channel / CHANNELS_PER_WORD], bit_of(channel),
                                    memory_order_release);
}

__attribute__((noinline)) void doorbell_ring(struct shm_link *link)
{
    uint64_t before = set_bit((struct segment_head *)(void *)link->in.base, link->their_channel);
    if ((before & DOORBELL_ARMED) && !(before & bit_of(link->their_channel)))
        control_wake(link);
}

void doorbell_notify(struct shm_link *link, uint32_t event)
{
    atomic_signal_fence(memory_order_seq_cst); /* keeps the compiler from moving the load before the event */
    if (TP_UNLIKELY(atomic_load_explicit(&link->theirs->ring_for, memory_order_relaxed) & event))
        doorbell_ring(link);
}

/* ---- Active links ---- */

bool doorbell_ask(struct shm_link *link, uint32_t events, bool wanted)
{
    uint32_t before = atomic_load_explicit(&link->ours->ring_for, memory_order_relaxed);
    uint32_t after = wanted ? before | events : before & ~events;
    if (after != before)
        atomic_store_explicit(&link->ours->ring_for, after, memory_order_relaxed);
    return after != before;
}

static void request_rechecks(struct shm_port *port)
{
    port->asked_ns = now_ns(port);
    if (!port->recheck_ns || port->recheck_ns > port->asked_ns + FIRST_RECHECK_NS)
        port->recheck_ns = port->asked_ns + FIRST_RECHECK_NS;
    tp_timer_by(port->port, port->recheck_ns);
}

static void activate(struct shm_link *link)
{
    struct shm_port *port = shm_port_of(link);
    if (!link->active && port->active_count == ACTIVE_MAX)
        return;
    if (!link->active) {
        LIST_INSERT_HEAD(&port->active, link, in_active);
        port->active_count++;
        link->active = true;
    }
    link->in.received_at_review = link->in.received - 1;
    doorbell_ask(link, RING_FOR_FRAMES, false);
}

void doorbell_deactivate(struct shm_link *link)
{
    if (!link->active)
        return;
    LIST_REMOVE(link, in_active);
    shm_port_of(link)->active_count--;
    link->active = false;
}

static bool has_work(const struct shm_link *link)
{
    return receive_is_due(link) || cooperative_is_due(link);
}

/* A link without a frame since the last review asks for the doorbell, and is still polled until the next. A
 * frame that crosses with the request is then found by a poll, rather than later by a recheck. */
__attribute__((noinline)) static void review_active(struct shm_port *port)
{
    bool asked = false;
    for (struct shm_link *next, *link = LIST_FIRST(&port->active); link; link = next) {
        next = LIST_NEXT(link, in_active);
        bool quiet = link->in.received == link->in.received_at_review && !has_work(link);
        link->in.received_at_review = link->in.received;
        if (quiet && doorbell_ask(link, RING_FOR_FRAMES, true))
            asked = true;
        else if (quiet)
            doorbell_deactivate(link);
    }
    if (asked)
        request_rechecks(port);
}

/* ---- Polling ---- */

static int poll_link(struct shm_link *link)
{
    int work = TP_UNLIKELY(link->exposed_copies || link->copy_token) ? cooperative_progress(link) : 0;
    if (receive_is_due(link))
        return work + receive_frames(link, FRAMES_PER_POLL);
    receive_prefetch(link);
    return work;
}

int doorbell_serve(struct shm_link *link)
{
    struct shm_port *port = shm_port_of(link);
    int work = poll_link(link);
    if (work == 0 || link->broken)
        return work;
    /* Making a link active pays only if it has work again and again, with few other links and no
     * sleep in between. */
    link->close_visits = ++port->visits - link->last_visit <= ACTIVE_MAX ? link->close_visits + 1 : 0;
    link->last_visit = port->visits;
    if (link->close_visits >= VISITS_TO_ACTIVATE)
        activate(link);
    if (!link->active && has_work(link))
        set_bit(link->segment->head, link->channel);
    return work;
}

__attribute__((noinline)) static int answer_doorbell(struct segment *segment)
{
    int work = 0;
    for (unsigned word = 0; word < DOORBELL_WORDS; word++) {
        _Atomic uint64_t *doorbell = &segment->head->doorbell[word];
        if (!(atomic_load_explicit(doorbell, memory_order_relaxed) & ~DOORBELL_ARMED))
            continue;
        /* The exchange disarms the word too. If it was armed, whoever rang has sent the wake-up. */
        uint64_t rung = atomic_exchange_explicit(doorbell, 0, memory_order_acquire) & ~DOORBELL_ARMED;
        for (; rung; rung &= rung - 1) {
            unsigned channel = word * CHANNELS_PER_WORD + (unsigned)__builtin_ctzll(rung);
            struct shm_link *link = channel < segment->channel_count ? segment->links[channel] : NULL;
            if (!link || link->broken)
                continue;
            if (!link->ready || link->in.received == 0) { /* the link may be waiting for a control message */
                control_read(link);
                work++;
            }
            work += doorbell_serve(link);
        }
    }
    return work;
}

static int poll_doorbell(struct segment *segment)
{
    _Atomic uint64_t *words = segment->head->doorbell;
    uint64_t any = 0;
#pragma GCC unroll 4
    for (unsigned word = 0; word < DOORBELL_WORDS; word++)
        any |= atomic_load_explicit(&words[word], memory_order_relaxed);
    return TP_UNLIKELY(any & ~DOORBELL_ARMED) ? answer_doorbell(segment) : 0;
}

/* Each private segment has a doorbell of its own, so they take turns. The first segment ends the list. */
__attribute__((noinline)) static int poll_other_doorbells(struct shm_port *port)
{
    int work = 0;
    struct segment *segment = port->next_to_poll ? port->next_to_poll : LIST_FIRST(&port->segments);
    for (int i = 0; i < SEGMENTS_PER_POLL && segment != port->first_segment; i++) {
        work += poll_doorbell(segment);
        segment = LIST_NEXT(segment, entry);
    }
    port->next_to_poll = segment == port->first_segment ? NULL : segment;
    return work;
}

__attribute__((hot, flatten)) int doorbell_progress(tp_port *base)
{
    struct shm_port *port = base->state;
    struct shm_link *link;
    int work = poll_doorbell(port->first_segment);
    if (TP_UNLIKELY(LIST_FIRST(&port->segments) != port->first_segment))
        work += poll_other_doorbells(port);
    if (TP_UNLIKELY(port->active_count > ACTIVE_UNREVIEWED && ++port->polls % POLLS_PER_REVIEW == 0))
        review_active(port);
    LIST_FOREACH (link, &port->active, in_active)
        work += poll_link(link);
    return work;
}

/* ---- Sleeping ---- */

/* Returns false if the doorbell has been rung. */
static bool arm_doorbell(struct segment *segment)
{
    for (unsigned word = 0; word * CHANNELS_PER_WORD < segment->channel_count; word++) {
        _Atomic uint64_t *doorbell = &segment->head->doorbell[word];
        uint64_t found = atomic_load(doorbell);
        if (found == 0)
            atomic_compare_exchange_strong(doorbell, &found, DOORBELL_ARMED);
        if (found & ~DOORBELL_ARMED)
            return false;
    }
    return true;
}

int doorbell_arm(tp_port *base)
{
    struct shm_port *port = base->state;
    struct shm_link *link, *next;
    bool asked = false, work = false;
    port->visits += ACTIVE_MAX;
    LIST_FOREACH (link, &port->active, in_active)
        asked |= doorbell_ask(link, RING_FOR_FRAMES, true);
    LIST_FOREACH (link, &port->blocked, in_blocked)
        asked |= link->ready && doorbell_ask(link, RING_FOR_ROOM, true);
    if (asked) {
        atomic_thread_fence(memory_order_seq_cst);
        request_rechecks(port);
    }
    while ((link = LIST_FIRST(&port->active))) {
        doorbell_deactivate(link);
        if (has_work(link))
            set_bit(link->segment->head, link->channel);
    }
    for (link = LIST_FIRST(&port->blocked); link; link = next) {
        next = LIST_NEXT(link, in_blocked);
        work |= send_has_room(link);
    }
    struct segment *segment;
    LIST_FOREACH (segment, &port->segments, entry) {
        /* Without links nobody polls, so a bit that the last one left behind would never be cleared. */
        work |= port->link_count > 0 && !arm_doorbell(segment);
    }
    return work ? TP_RETRY : TP_OK;
}

/* Blocked links need no look here: the host tries them again whenever it wakes. */
void doorbell_timer(struct shm_port *port, uint64_t now)
{
    if (port->recheck_ns && now >= port->recheck_ns) {
        struct shm_link *link;
        LIST_FOREACH (link, &port->all, in_all) {
            if (has_work(link))
                doorbell_serve(link);
        }
        uint64_t since = now - port->asked_ns;
        port->recheck_ns =
            since < FIRST_RECHECK_NS ? port->asked_ns + FIRST_RECHECK_NS : now + RECHECK_BACKOFF * since;
    }
    if (port->recheck_ns)
        tp_timer_by(port->port, port->recheck_ns);
}
