/* Reading frames from the peer's segment. */
#include "shm.h"

enum { PROMPTLY_CONSUMED = 4 << 10 }; /* the sender hears at once that a longer frame's room is free */

void receive_stop(struct shm_link *link)
{
    static const struct slot empty;
    link->in.ring = &empty;
    link->in.mask = link->in.likely_length = 0;
}

static const struct slot *next_slot(const struct inbound *in)
{
    return &in->ring[in->received & in->mask];
}

/* The low byte of the next stamp, or a number outside 1 to 255 if that slot has yet to be written. */
static uint32_t next_kind(const struct inbound *in)
{
    return atomic_load_explicit(&next_slot(in)->stamp, memory_order_acquire) - stamp_of(in->received);
}

static bool is_written(uint32_t kind)
{
    return kind - 1 < STAMP_ELSEWHERE;
}

bool receive_is_due(const struct shm_link *link)
{
    return is_written(next_kind(&link->in));
}

/* If the next frame is like the last, its cache lines then arrive together with its slot, not after it. */
void receive_prefetch(const struct shm_link *link)
{
    for (size_t at = 0; at < link->in.likely_length; at += LINE)
        __builtin_prefetch(link->in.base + link->in.likely_offset + at);
}

__attribute__((noinline)) static void follow_jump(struct shm_link *link, size_t offset, size_t slots)
{
    struct inbound *in = &link->in;
    if (slots == 0 || !powerof2(slots) || offset % LINE || offset + slots * sizeof(struct slot) > in->size) {
        link_break(link, TP_ERR_PROTOCOL, "a ring lies outside its segment");
        return;
    }
    in->ring = (const struct slot *)(const void *)(in->base + offset);
    in->mask = (uint32_t)slots - 1;
}

__attribute__((noinline)) static void deliver_timed(struct shm_link *link, const char *frame, size_t length,
                                                    uint32_t index)
{
    _Atomic uint32_t *shared = &link->ours->read_cost[index % (SOURCE_KINDS * STORE_KINDS)];
    uint64_t start = now_ns(shm_port_of(link));
    link->link.receive(&link->link, frame, length);
    uint32_t cost = atomic_load_explicit(shared, memory_order_relaxed);
    tp_cost_update(&cost, now_ns(shm_port_of(link)) - start, length);
    atomic_store_explicit(shared, cost, memory_order_relaxed);
}

/* Acts on a slot that refers to something else in the segment. Returns the length of the frame, if any. */
static size_t follow_reference(struct shm_link *link, const struct slot *slot, uint32_t kind)
{
    struct inbound *in = &link->in;
    size_t offset = atomic_load_explicit(&slot->offset, memory_order_relaxed);
    size_t length = atomic_load_explicit(&slot->length, memory_order_relaxed);
    if (TP_UNLIKELY(kind == STAMP_JUMP)) {
        follow_jump(link, offset, length);
        return 0;
    }
    if (TP_UNLIKELY(length == 0 || offset + length > in->size)) {
        link_break(link, TP_ERR_PROTOCOL, "a frame lies outside its segment");
        return 0;
    }
    /* Only a reply is prefetched. In a burst that would take lines from the sender as it fills them. */
    size_t after = offset + round_up(length, LINE);
    bool prefetches =
        in->sent_at_receipt != link->out.sent && length <= PREFETCHED_MAX && after + length <= in->size;
    in->sent_at_receipt = link->out.sent;
    in->likely_offset = (uint32_t)after;
    in->likely_length = prefetches ? (uint32_t)length : 0;

    uint32_t timed = atomic_load_explicit(&slot->timed, memory_order_relaxed);
    if (TP_UNLIKELY(timed))
        deliver_timed(link, in->base + offset, length, timed - 1);
    else
        link->link.receive(&link->link, in->base + offset, length);
    return length;
}

int receive_frames(struct shm_link *link, int most)
{
    struct inbound *in = &link->in;
    int count = 0;
    for (uint32_t kind; count < most && is_written(kind = next_kind(in)); count++) {
        const struct slot *slot = next_slot(in);
        if (kind <= IN_SLOT_MAX) {
            in->likely_length = 0;
            link->link.receive(&link->link, slot->frame, kind);
        } else if (follow_reference(link, slot, kind) > PROMPTLY_CONSUMED) {
            atomic_store_explicit(&link->ours->consumed, in->received + 1, memory_order_release);
        }
        in->received++;
    }
    /* Once for all short frames: a sender with no room spins on this line, so each store would stall. */
    atomic_store_explicit(&link->ours->consumed, in->received, memory_order_release);
    doorbell_notify(link, RING_FOR_ROOM);
    return count;
}

/* The first frame counts as slot 0, so the frames in the ring cannot overtake it. */
void receive_first_frame(struct shm_link *link, const char *frame, size_t length)
{
    link->link.receive(&link->link, frame, length);
    link->in.received = 1;
    if (link->ours)
        atomic_store_explicit(&link->ours->consumed, 1, memory_order_release);
    if (link->ready)
        doorbell_notify(link, RING_FOR_ROOM);
}
