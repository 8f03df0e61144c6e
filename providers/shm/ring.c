/* Frames in the rings. A small one costs one cache line, and no fence, lock or system call. */
#include <string.h>
#include <sys/mman.h>

#include "shm.h"

enum {
    SLOTS_AHEAD = 4,
    PREFETCHED_MAX = 640,
    STAMP_LENGTH_BITS = 8,
    STAMP_IN_DATA = (1 << STAMP_LENGTH_BITS) - 1,
    IN_SLOT_MAX = sizeof((struct slot *)0)->frame
};

/* A ring that is gone round faster than this is worth doubling. */
static const uint64_t BUSY_LAP_NS = 20000000;

void ring_attach(struct shm_link *link, struct segment *segment, unsigned side)
{
    link->segment = segment;
    link->ours = &segment->sides[side];
    link->theirs = &segment->sides[!side];
    link->out.sent = 0;
    link->out.slots = segment->slots[side];
    link->out.data = segment->data[side];
    link->out.size = DATA_SMALLEST;
    link->in_slots = segment->slots[!side];
    link->in_data = segment->data[!side];
    link->token = link->link.port->host->now_ns() ^ (uintptr_t)link << 16;
    link->ours->token = link->token;
    link->ours->token_address = (uintptr_t)&link->token;
    link->ours->cannot_attach = !link->pid || !shm_port_of(link)->may_attach;
    polling_warm(link);
}

static void return_growth(struct shm_link *link)
{
    struct shm_port *port = shm_port_of(link);
    port->growth_left += link->out.size - DATA_SMALLEST;
    port->grown -= link->out.size > DATA_SMALLEST;
    link->out.size = DATA_SMALLEST;
}

void ring_detach(struct shm_link *link)
{
    return_growth(link);
    munmap(link->segment, sizeof *link->segment);
}

static uint32_t stamp_of(uint32_t count)
{
    return (count + 1) << STAMP_LENGTH_BITS;
}

__attribute__((noinline)) static void ring_bell(struct shm_link *link)
{
    if (atomic_exchange_explicit(&link->theirs->bell, 0, memory_order_relaxed))
        note_send(link, NOTE_BELL, 0, -1); /* a socket too full for it is readable anyway */
}

/* Without a fence this may miss a bell that is being set just now: polling.c looks again for that. */
static void tell(struct shm_link *link, uint32_t news)
{
    atomic_signal_fence(memory_order_seq_cst);
    if (TP_UNLIKELY(atomic_load_explicit(&link->theirs->bell, memory_order_relaxed) & news))
        ring_bell(link);
}

/* ---- Sending ---- */

static void read_consumed(struct shm_link *link)
{
    struct outbound *out = &link->out;
    uint32_t consumed = atomic_load_explicit(&link->theirs->consumed, memory_order_acquire);
    if (consumed - out->consumed > out->sent - out->consumed) {
        link_break(link, TP_ERR_PROTOCOL, "it claims frames that were never sent");
    } else if (consumed != out->consumed) {
        out->consumed = consumed;
        out->released = MAX(out->released, out->written_after[(consumed - 1) % SLOTS]);
    }
}

static size_t in_lines(size_t length)
{
    return (length + LINE - 1) & ~(size_t)(LINE - 1);
}

static bool fits(const struct outbound *out, size_t length)
{
    uint64_t end = out->written + in_lines(length);
    return out->sent - out->consumed < SLOTS &&
           (length <= IN_SLOT_MAX || (end - out->lap_start <= out->size && end - out->released <= out->size));
}

/* At the end of the data ring: doubles it if it is busy, and otherwise skips to its start. */
static void turn_corner(struct shm_link *link)
{
    struct outbound *out = &link->out;
    struct shm_port *port = shm_port_of(link);
    if (out->released < out->lap_start && out->released != out->skipped_from)
        return;
    uint64_t now = port->port->host->now_ns();
    bool busy = now - out->lap_time < BUSY_LAP_NS || out->released < out->written;
    out->lap_time = now;
    out->released = MAX(out->released, out->lap_start);
    if (busy && out->size < DATA_LARGEST && out->size <= port->growth_left) {
        port->grown += out->size == DATA_SMALLEST;
        port->growth_left -= out->size;
        out->size *= 2;
        polling_wake_within(port, BUSY_LAP_NS);
        return;
    }
    out->skipped_from = out->written;
    out->written = out->lap_start += out->size;
}

__attribute__((noinline)) static bool make_room(struct shm_link *link, size_t length)
{
    struct outbound *out = &link->out;
    if (!link->segment || link->broken)
        return false;
    read_consumed(link);
    if (length > IN_SLOT_MAX && out->written + in_lines(length) - out->lap_start > out->size)
        turn_corner(link);
    if (out->released == out->skipped_from)
        out->released = MAX(out->released, out->lap_start);
    bool has_room = fits(out, length);
    out->wanted = has_room ? 0 : length;
    if (!has_room && link->warmth == COLD) /* only polled links are armed */
        polling_warm(link);
    return has_room;
}

bool ring_has_room(struct shm_link *link)
{
    return make_room(link, link->out.wanted);
}

__attribute__((hot, flatten)) void *ring_reserve(tp_link *public, size_t length)
{
    struct shm_link *link = shm_link_of(public);
    struct outbound *out = &link->out;
    if (TP_UNLIKELY(!fits(out, length)) && !make_room(link, length))
        return NULL;
    return length <= IN_SLOT_MAX ? out->slots[out->sent % SLOTS].frame
                                 : out->data + (out->written - out->lap_start);
}

static void publish(struct shm_link *link, size_t length, uint32_t trial)
{
    struct outbound *out = &link->out;
    struct slot *slot = &out->slots[out->sent % SLOTS];
    if (length > IN_SLOT_MAX) {
        atomic_store_explicit(&slot->offset, (uint32_t)(out->written - out->lap_start), memory_order_relaxed);
        atomic_store_explicit(&slot->length, (uint32_t)length, memory_order_relaxed);
        atomic_store_explicit(&slot->trial, trial, memory_order_relaxed);
        out->written += in_lines(length);
        length = STAMP_IN_DATA;
    }
    atomic_store_explicit(&slot->stamp, stamp_of(out->sent) | (uint32_t)length, memory_order_release);
    out->written_after[out->sent++ % SLOTS] = out->written;
    tell(link, BELL_FRAMES);
}

static void prefetch_to_write(const void *line)
{
#ifdef __x86_64__
    __asm__("prefetchw %0" : : "m"(*(const char *)line)); /* CPUs without it do nothing */
#else
    __builtin_prefetch(line, 1);
#endif
}

/* In a burst, the CPU runs out of room for stores that wait for their lines, so those are fetched early:
 * but only just, or the receiver's prefetcher takes them back. Outside a burst that costs latency. */
__attribute__((hot, flatten)) void ring_commit(tp_link *public, size_t length)
{
    struct shm_link *link = shm_link_of(public);
    const struct outbound *out = &link->out;
    publish(link, length, 0);
    if (link->received != link->received_at_send) {
        link->received_at_send = link->received;
    } else if (length <= IN_SLOT_MAX) {
        prefetch_to_write(&out->slots[(out->sent + SLOTS_AHEAD) % SLOTS]);
    } else if (length <= PREFETCHED_MAX) {
        for (size_t at = 0; at < length; at += LINE)
            prefetch_to_write(out->data + MIN(out->written - out->lap_start + at, out->size - 1));
    }
}

static void send_piece(struct shm_link *link, void *room, const void *bytes, size_t length)
{
    const tp_host *host = link->link.port->host;
    bool timed = false;
    enum store_kind kind = length >= PAGE / 2 ? stores_next(link, length, &timed) : STORE_PLAIN;
    uint64_t start = timed ? host->now_ns() : 0;
    stores_copy(link, kind, room, bytes, length);
    publish(link, length, timed ? 1 + kind : 0);
    if (timed) {
        uint32_t *cost = &link->out.stores.write_cost[kind];
        atomic_thread_fence(memory_order_seq_cst); /* the stores count when they are done */
        tp_cost_update(cost, host->now_ns() - start, length);
    }
}

/* The receiver copies one piece out while the sender copies the next in. */
size_t ring_send_direct(tp_link *public, const void *bytes, size_t length)
{
    enum { PIECE_LEAST = 16 << 10, PIECE_MOST = 32 << 10 };
    struct shm_link *link = shm_link_of(public);
    size_t done = 0, piece = in_lines(MIN(MAX(length / 3, PIECE_LEAST), PIECE_MOST));
    while (done < length) {
        size_t part = MIN(length - done < piece + PAGE ? length - done : piece, link->out.size / 2);
        void *room = ring_reserve(public, part);
        if (!room)
            break;
        send_piece(link, room, (const char *)bytes + done, part);
        done += part;
    }
    return done;
}

void ring_shrink_if_idle(struct shm_link *link)
{
    struct outbound *out = &link->out;
    bool idle = out->written == out->idle_mark;
    out->idle_mark = out->written;
    if (!idle || out->size <= DATA_SMALLEST)
        return;
    read_consumed(link);
    if (out->consumed != out->sent)
        return;
    madvise(out->data, DATA_LARGEST, MADV_REMOVE);
    out->lap_start = out->released = out->written;
    return_growth(link);
}

/* ---- Receiving ---- */

static uint32_t next_length(const struct shm_link *link)
{
    const struct slot *slot = &link->in_slots[link->received % SLOTS];
    return atomic_load_explicit(&slot->stamp, memory_order_acquire) - stamp_of(link->received);
}

bool ring_has_frame(const struct shm_link *link)
{
    return next_length(link) - 1 < STAMP_IN_DATA;
}

/* If the next frame is like the last, its lines then come together with its slot, and not after it. */
void ring_anticipate(const struct shm_link *link)
{
    for (size_t at = 0; at < link->likely_length; at += LINE)
        __builtin_prefetch(link->in_data + link->likely_at + at);
}

__attribute__((noinline)) static void receive_timed(struct shm_link *link, const char *frame, size_t length,
                                                    uint32_t kind)
{
    const tp_host *host = link->link.port->host;
    _Atomic uint32_t *cost = &link->ours->read_cost[kind % STORE_KINDS];
    uint64_t start = host->now_ns();
    link->link.receive(&link->link, frame, length);
    uint32_t updated = atomic_load_explicit(cost, memory_order_relaxed);
    tp_cost_update(&updated, host->now_ns() - start, length);
    atomic_store_explicit(cost, updated, memory_order_relaxed);
}

int ring_receive(struct shm_link *link, int most)
{
    int count = 0;
    for (size_t length; count < most && (length = next_length(link)) - 1 < STAMP_IN_DATA; count++) {
        const struct slot *slot = &link->in_slots[link->received % SLOTS];
        const char *frame = slot->frame;
        uint32_t trial = 0;
        if (length > IN_SLOT_MAX) {
            size_t offset = atomic_load_explicit(&slot->offset, memory_order_relaxed);
            length = atomic_load_explicit(&slot->length, memory_order_relaxed);
            if (length == 0 || offset + length > DATA_LARGEST) {
                link_break(link, TP_ERR_PROTOCOL, "a frame lies outside the ring");
                break;
            }
            frame = link->in_data + offset;
            link->likely_at = offset + in_lines(length);
            /* Not in a burst, where that would take lines from the sender as it fills them. */
            bool is_reply = link->sent_at_receipt != link->out.sent;
            link->sent_at_receipt = link->out.sent;
            link->likely_length =
                is_reply && length <= PREFETCHED_MAX && link->likely_at + length <= DATA_LARGEST ? length : 0;
            trial = atomic_load_explicit(&slot->trial, memory_order_relaxed);
        } else {
            link->likely_length = 0;
        }
        if (TP_UNLIKELY(trial))
            receive_timed(link, frame, length, trial - 1);
        else
            link->link.receive(&link->link, frame, length);
        link->received++;
        if (length > PAGE)
            atomic_store_explicit(&link->ours->consumed, link->received, memory_order_release);
    }
    /* A sender with no room spins on this, so for short frames a store each would stall on it. */
    atomic_store_explicit(&link->ours->consumed, link->received, memory_order_release);
    tell(link, BELL_ROOM);
    return count;
}
