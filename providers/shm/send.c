/* Writing frames. A small frame costs one cache line, and no fence, lock or system call. */
#include <string.h>

#include "shm.h"

enum {
    RING_GROWTH = 4,
    STREAK_PER_CHUNK = 8, /* a chunk is this fraction of its link's streak, so only streams hold large ones */
    /* A copy is slow if its destination lies just past its source, modulo 4 KiB. Callers' buffers often start
     * a page, so frames start well into one. */
    FRAME_SKEW = 1536,
    SLOTS_AHEAD = 4,
    /* The pieces of a large payload: the receiver copies one out while the sender copies the next in. */
    PIECE_LEAST = 16 << 10,
    PIECE_MOST = 32 << 10,
    PIECE_SLACK = 4 << 10, /* less than this is not worth a piece of its own */
    CHOSEN_STORES_MINIMUM = 2 << 10
};

/* A link that goes round its ring faster than this is worth a longer one. */
static const uint64_t QUICK_LAP_NS = 200 * TP_MICROSECOND;

static struct slot *next_slot(const struct outbound *out)
{
    return &out->ring[out->sent & out->mask];
}

/* `kind` is the stamp's low byte. */
static void publish(struct shm_link *link, uint32_t kind)
{
    struct outbound *out = &link->out;
    atomic_store_explicit(&next_slot(out)->stamp, stamp_of(out->sent) | kind, memory_order_release);
    out->sent++;
    doorbell_notify(link, RING_FOR_FRAMES);
}

static void publish_reference(struct shm_link *link, uint32_t kind, uint32_t offset, size_t length,
                              uint32_t timed)
{
    struct slot *slot = next_slot(&link->out);
    atomic_store_explicit(&slot->offset, offset, memory_order_relaxed);
    atomic_store_explicit(&slot->length, (uint32_t)length, memory_order_relaxed);
    atomic_store_explicit(&slot->timed, timed, memory_order_relaxed);
    publish(link, kind);
}

/* ---- Rings ---- */

/* One slot always stays free, for a jump. */
void send_start(struct shm_link *link)
{
    link->out.ring = link->ours->home_ring;
    link->out.limit = link->out.mask = HOME_SLOTS - 1;
}

static void read_consumed(struct shm_link *link)
{
    struct outbound *out = &link->out;
    uint32_t consumed = atomic_load_explicit(&link->theirs->consumed, memory_order_acquire);
    if (consumed - out->consumed > out->sent - out->consumed) {
        link_break(link, TP_ERR_PROTOCOL, "it claims frames that were never sent");
        return;
    }
    out->consumed = consumed;
    if ((int32_t)(consumed + out->mask - out->limit) > 0)
        out->limit = consumed + out->mask;
    pool_release(link);
}

/* Goes on in another ring, which is `chunk`, or else the home ring. */
static void jump(struct shm_link *link, uint32_t chunk, uint32_t slots)
{
    struct outbound *out = &link->out;
    struct slot *ring = chunk ? (struct slot *)(void *)(out->base + chunk) : link->ours->home_ring;
    for (uint32_t i = 0; i < slots; i++)
        atomic_store_explicit(&ring[i].stamp, 0, memory_order_relaxed);
    publish_reference(link, STAMP_JUMP, (uint32_t)((char *)ring - out->base), slots, 0);
    pool_retire(link, &out->ring_chunk);
    out->ring_chunk = chunk;
    out->ring = ring;
    out->mask = slots - 1;
    out->limit = out->sent + out->mask;
}

/* At the end of a lap: moves to a longer ring if this one is full, or the lap was quick. */
static void end_lap(struct shm_link *link)
{
    struct outbound *out = &link->out;
    read_consumed(link);
    if (out->mask + 1 == SLOTS_MAX || link->broken)
        return;
    uint64_t now = now_ns(shm_port_of(link)), lap_ns = now - out->lap_started_ns;
    out->lap_started_ns = now;
    uint32_t slots = (out->mask + 1) * RING_GROWTH;
    uint32_t chunk =
        out->sent == out->limit || lap_ns < QUICK_LAP_NS ? pool_take(link, slots * sizeof(struct slot)) : 0;
    if (link->broken)
        pool_retire(link, &chunk);
    else if (chunk)
        jump(link, chunk, slots);
}

void send_shrink_if_idle(struct shm_link *link)
{
    struct outbound *out = &link->out;
    bool idle = out->sent == out->sent_at_trim;
    out->sent_at_trim = out->sent;
    if (!idle || !out->ring_chunk || link->broken)
        return;
    read_consumed(link);
    if (out->consumed == out->sent && !link->broken)
        jump(link, 0, HOME_SLOTS);
}

/* ---- Room for frames that do not fit a slot ---- */

static void retire_frame_chunk(struct shm_link *link)
{
    pool_retire(link, &link->out.frame_chunk);
    link->out.cursor = link->out.end = 0;
}

void send_reclaim(struct shm_link *link)
{
    if (link->broken)
        return;
    read_consumed(link);
    if (link->out.consumed == link->out.sent) {
        retire_frame_chunk(link);
        pool_release(link);
    }
}

/* Finds at least `least` bytes, and `best` if it can. */
static void take_frame_chunk(struct shm_link *link, size_t least, size_t best)
{
    struct outbound *out = &link->out;
    retire_frame_chunk(link);
    pool_note_use(link, 0);
    size_t size = round_up(MIN(MAX(best, out->streak / STREAK_PER_CHUNK), BLOCK), UNIT);
    uint32_t chunk = pool_take(link, size);
    if (!chunk && out->held == 0 && least < size)
        chunk = pool_take(link, size = round_up(least, UNIT));
    if (chunk) {
        pool_note_use(link, size);
        out->frame_chunk = chunk;
        out->cursor = chunk + (size == BLOCK && best <= FRAME_SIZE ? FRAME_SKEW : 0);
        out->end = chunk + (uint32_t)size;
        return;
    }
    /* Stopped peers may hold the whole pool. So a link whose own peer has consumed everything goes on in
     * the link's reserve. */
    send_reclaim(link);
    if (out->consumed == out->sent) {
        out->cursor = segment_reserve_of(link);
        out->end = out->cursor + FRAME_SIZE;
    }
}

static bool fits(const struct outbound *out, size_t length)
{
    return out->sent != out->limit && (length <= IN_SLOT_MAX || length <= out->end - out->cursor);
}

void send_unblock(struct shm_link *link)
{
    if (!link->out.wanted)
        return;
    LIST_REMOVE(link, in_blocked);
    link->out.wanted = 0;
    if (link->ours)
        doorbell_ask(link, RING_FOR_ROOM, false);
}

/* Returns whether `least` bytes fit. If not, the link is blocked, and arm() asks to hear of room. */
__attribute__((noinline)) static bool make_room(struct shm_link *link, size_t least, size_t best)
{
    struct outbound *out = &link->out;
    if (link->broken)
        return false;
    if (link->ready && out->sent == out->limit)
        end_lap(link);
    if (out->sent != out->limit && !fits(out, least))
        take_frame_chunk(link, least, best);
    if (fits(out, least)) {
        send_unblock(link);
        return true;
    }
    if (!out->wanted)
        LIST_INSERT_HEAD(&shm_port_of(link)->blocked, link, in_blocked);
    out->wanted = (uint32_t)least;
    return false;
}

bool send_has_room(struct shm_link *link)
{
    return make_room(link, link->out.wanted, link->out.wanted);
}

/* ---- Frames ---- */

/* A link's first frame need not wait for the segments to be mapped: it goes over the socket, as slot 0. */
static bool takes_first_frame(const struct shm_link *link)
{
    return !link->ready && link->out.sent == 0 && !link->broken && link->socket.fd >= 0;
}

__attribute__((cold, noinline)) static void commit_first_frame(struct shm_link *link, size_t length)
{
    link->out.sent = link->out.limit = 1;
    control_send_frame(link, length);
}

__attribute__((hot, flatten)) void *send_reserve(tp_link *base, size_t length)
{
    struct shm_link *link = shm_link_of(base);
    struct outbound *out = &link->out;
    if (TP_UNLIKELY(!fits(out, length))) {
        if (takes_first_frame(link))
            return shm_port_of(link)->first_frame;
        if (!make_room(link, length, length))
            return NULL;
    }
    return length <= IN_SLOT_MAX ? next_slot(out)->frame : out->base + out->cursor;
}

static void publish_frame(struct shm_link *link, size_t length, uint32_t timed)
{
    if (length <= IN_SLOT_MAX) {
        publish(link, (uint32_t)length);
        return;
    }
    uint32_t offset = link->out.cursor;
    link->out.cursor += (uint32_t)round_up(length, LINE);
    publish_reference(link, STAMP_ELSEWHERE, offset, length, timed);
}

static void prefetch_to_write(const void *line)
{
#ifdef __x86_64__
    __asm__("prefetchw %0" : : "m"(*(const char *)line)); /* CPUs without it do nothing */
#else
    __builtin_prefetch(line, 1);
#endif
}

/* In a burst, the CPU's store buffer fills with stores that wait for their cache lines, so the lines of the
 * next frames are prefetched. Only a few are, or the receiver's prefetcher would take them back; and none
 * after a reply, where it costs latency. */
__attribute__((hot, flatten)) void send_commit(tp_link *base, size_t length)
{
    struct shm_link *link = shm_link_of(base);
    struct outbound *out = &link->out;
    if (TP_UNLIKELY(!link->ready)) {
        commit_first_frame(link, length);
        return;
    }
    publish_frame(link, length, 0);
    if (link->in.received != out->received_at_commit) {
        out->received_at_commit = link->in.received;
    } else if (length <= IN_SLOT_MAX) {
        prefetch_to_write(&out->ring[(out->sent + SLOTS_AHEAD) & out->mask]);
    } else if (length <= PREFETCHED_MAX) {
        for (size_t at = out->cursor; at < MIN(out->cursor + length, out->end); at += LINE)
            prefetch_to_write(out->base + at);
    }
}

/* ---- Large payloads ---- */

static void send_piece(struct shm_link *link, struct source from, size_t length)
{
    struct outbound *out = &link->out;
    const struct shm_port *port = shm_port_of(link);
    enum source_kind source = from.pack ? SOURCE_PACKED : SOURCE_BYTES;
    struct stores *stores = &out->stores[source];
    bool chosen = length >= CHOSEN_STORES_MINIMUM;
    enum store_kind kind = chosen ? stores_choose(link, source, length) : STORE_PLAIN;
    bool timed = chosen && stores->chooser.in_trial;
    uint64_t start = timed ? now_ns(port) : 0;
    stores_copy(link, kind, length <= IN_SLOT_MAX ? next_slot(out)->frame : out->base + out->cursor, from,
                length);
    publish_frame(link, length, timed ? 1 + source * STORE_KINDS + kind : 0);
    if (timed) {
        atomic_thread_fence(memory_order_seq_cst); /* waits for the stores, so that their whole time counts */
        tp_cost_update(&stores->write_cost[kind], now_ns(port) - start, length);
    }
}

static size_t send_pieces(struct shm_link *link, struct source from, size_t length)
{
    const struct outbound *out = &link->out;
    size_t done = 0, piece = round_up(MIN(MAX(length / 3, PIECE_LEAST), PIECE_MOST), LINE);
    while (done < length) {
        size_t left = length - done, least = MIN(left, FRAME_SIZE);
        if (!fits(out, least) && !make_room(link, least, left))
            break;
        size_t part = left < piece + PIECE_SLACK ? left : piece;
        if (part > IN_SLOT_MAX)
            part = MIN(part, out->end - out->cursor);
        send_piece(link, from, part);
        from.offset += part;
        done += part;
    }
    return done;
}

size_t send_direct(tp_link *link, const void *bytes, size_t length)
{
    return send_pieces(shm_link_of(link), (struct source){.state = (void *)bytes}, length);
}

size_t send_packed(tp_link *link, pack_function *pack, void *state, size_t offset, size_t length)
{
    return send_pieces(shm_link_of(link), (struct source){pack, state, offset}, length);
}
