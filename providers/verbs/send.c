/* Coalescing frames into packets, posting work requests, and completing them. */
#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "datapath.h"

enum { POST_BATCH = 4 }; /* full packets that wait for one doorbell */

static bool is_transfer(const struct work *work)
{
    return work->kind == WORK_GET || work->kind == WORK_PUT;
}

static void release(struct verbs_link *link, struct work *work)
{
    if (is_transfer(work))
        link->transfers--;
    else
        link->packets_held--;
    if (work->kind == WORK_BUFFER) {
        buffers_give(&link->port->buffers, work);
    } else {
        bulk_release(link, work);
        free(work);
    }
}

static void release_all(struct verbs_link *link, struct work_queue *queue)
{
    for (struct work *work; (work = STAILQ_FIRST(queue));) {
        STAILQ_REMOVE_HEAD(queue, next);
        release(link, work);
    }
}

static void describe_send(struct verbs_link *link, struct ibv_send_wr *request, bool more)
{
    request->opcode = IBV_WR_SEND_WITH_IMM;
    request->imm_data = htobe32(link->credit_owed | (more ? IMMEDIATE_MORE : 0));
    link->credit_owed = 0;
}

static bool has_room(const struct verbs_link *link)
{
    return link->posted - link->completed < SEND_DEPTH;
}

/* Describes the next piece of `work`, and returns whether the adapter needs its memory after posting. */
static bool describe_piece(struct verbs_link *link, struct work *work, struct ibv_send_wr *request,
                           struct ibv_sge *piece)
{
    size_t offset = work->posted, length = MIN(work->length - offset, work->piece);
    work->posted += length;
    work->last_request = ++link->posted;
    *piece = (struct ibv_sge){(uintptr_t)work->bytes + offset, (uint32_t)length, work->local_key};
    *request = (struct ibv_send_wr){.wr_id = link->posted * REQUEST_KINDS + REQUEST_LINK,
                                    .next = request + 1,
                                    .sg_list = piece,
                                    .num_sge = 1};
    if (is_transfer(work)) {
        request->opcode = work->kind == WORK_GET ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
        request->wr.rdma.remote_addr = work->remote_address + offset;
        request->wr.rdma.rkey = work->remote_key;
        return true;
    }
    link->credit--;
    describe_send(link, request, work->posted < work->length);
    if (length > link->port->inline_size)
        return true;
    request->send_flags = IBV_SEND_INLINE;
    return false;
}

/* Posts all that may go as one list, which rings the adapter's doorbell once. The last request is signalled
 * if any buffer must wait for its completion. Otherwise one is signalled every half queue, so that a full
 * queue always has a completion coming. */
void link_post_waiting(struct verbs_link *link)
{
    struct ibv_send_wr requests[SEND_DEPTH], *refused;
    struct ibv_sge pieces[SEND_DEPTH];
    struct work_queue copied = STAILQ_HEAD_INITIALIZER(copied);
    unsigned count = 0;
    bool holds_memory = false;
    for (struct work *work;
         has_room(link) && (work = STAILQ_FIRST(&link->waiting)) && (link->credit || is_transfer(work));
         count++) {
        bool held = describe_piece(link, work, &requests[count], &pieces[count]);
        holds_memory |= held;
        if (work->posted == work->length) {
            struct work_queue *queue = held ? &link->in_flight : &copied;
            STAILQ_REMOVE_HEAD(&link->waiting, next);
            STAILQ_INSERT_TAIL(queue, work, next);
        }
    }
    bool reports = holds_memory || link->state == LINK_LINGERING;
    if (has_room(link) && (link->wants_empty || window_credit_is_due(link))) {
        link->planned++;
        requests[count] = (struct ibv_send_wr){.wr_id = ++link->posted * REQUEST_KINDS + REQUEST_LINK};
        describe_send(link, &requests[count++], false);
        reports |= link->wants_empty;
        link->wants_empty = false;
    }
    if (count == 0)
        return;
    requests[count - 1].next = NULL;
    if (reports || link->posted - link->signalled > SEND_DEPTH / 2) {
        requests[count - 1].send_flags |= IBV_SEND_SIGNALED;
        link->signalled = link->posted;
    }
    int error = ibv_post_send(link->qp, requests, &refused);
    release_all(link, &copied);
    if (error)
        link_break(link, TP_ERR_UNREACHABLE, "cannot post a send", strerror(error));
}

static void enqueue(struct verbs_link *link, struct work *work)
{
    link->planned += work->length <= work->piece ? 1 : howmany(work->length, work->piece);
    STAILQ_INSERT_TAIL(&link->waiting, work, next);
}

static void finish_packet(struct verbs_link *link)
{
    if (link->filling)
        enqueue(link, link->filling);
    link->filling = NULL;
}

/* A packet without credit goes on taking frames. */
static void finish_packet_if_it_can_leave(struct verbs_link *link)
{
    if (link->credit > link->planned - link->posted)
        finish_packet(link);
}

/* A packet in heap memory. It goes in pieces small enough to be inline, so it needs no locked memory. */
static struct work *make_heap_packet(struct verbs_link *link, size_t capacity)
{
    struct work *packet = malloc(sizeof *packet + capacity);
    if (packet) {
        *packet = (struct work){.kind = WORK_HEAP_PACKET,
                                .bytes = (unsigned char *)(packet + 1),
                                .piece = link->port->inline_size};
        if (packet->piece == 0) {
            packet->piece = capacity;
            packet->registration = registration_create(link->port, packet->bytes, capacity, 0);
            packet->local_key = packet->registration ? packet->registration->region->lkey : 0;
        }
        if (packet->registration || packet->piece == link->port->inline_size)
            return packet;
        free(packet);
    }
    link_break(link, TP_ERR_MEMORY, "cannot make a send buffer", strerror(errno));
    return NULL;
}

/* A busy peer can hold its link's buffers indefinitely, so each link may take only a share of the buffers
 * that are left. */
bool link_may_take_buffer(const struct verbs_link *link)
{
    const struct buffers *buffers = &link->port->buffers;
    return link->packets_held + link->transfers <=
           howmany(buffers->free_count + buffers->most - buffers->count, 4);
}

/* With no buffer left, only a link that holds none has room. It gets a heap packet, since no completion of
 * its own would free one. */
static bool start_packet(struct verbs_link *link)
{
    finish_packet(link);
    bool room = link->planned - link->completed < SEND_DEPTH && link_may_take_buffer(link);
    if (!room || link->planned - link->posted >= POST_BATCH)
        link_post_waiting(link);
    if (!room)
        return false;
    if (!(link->filling = buffers_take(link->port)))
        link->filling = make_heap_packet(link, link->packet_size);
    link->packets_held += link->filling != NULL;
    return link->filling != NULL;
}

void *link_reserve(tp_link *outer, size_t length)
{
    struct verbs_link *link = (struct verbs_link *)outer;
    if (link->state != LINK_READY)
        return NULL;
    if ((!link->filling || link->filling->length + LENGTH_SIZE + length > link->packet_size) &&
        !start_packet(link))
        return NULL;
    return link->filling->bytes + link->filling->length + LENGTH_SIZE;
}

void link_commit(tp_link *outer, size_t length)
{
    struct work *packet = ((struct verbs_link *)outer)->filling;
    uint16_t prefix = htole16((uint16_t)length);
    memcpy(packet->bytes + packet->length, &prefix, LENGTH_SIZE);
    packet->length += LENGTH_SIZE + length;
}

int link_flush(tp_link *outer)
{
    struct verbs_link *link = (struct verbs_link *)outer;
    if (link->state != LINK_READY)
        return TP_OK;
    finish_packet_if_it_can_leave(link);
    link_post_waiting(link);
    return STAILQ_EMPTY(&link->waiting) && !link->filling ? TP_OK : TP_PENDING;
}

void link_submit(struct verbs_link *link, struct work *work)
{
    link->transfers++;
    finish_packet_if_it_can_leave(link);
    enqueue(link, work);
    link_post_waiting(link);
}

void link_send_empty(struct verbs_link *link)
{
    link->wants_empty = true;
    link_post_waiting(link);
}

/* A request that is still under way is probe enough. */
void link_probe(tp_link *outer)
{
    struct verbs_link *link = (struct verbs_link *)outer;
    if (link->state == LINK_READY && link->completed >= link->signalled)
        link_send_empty(link);
}

bool link_delivered(tp_link *outer)
{
    struct verbs_link *link = (struct verbs_link *)outer;
    finish_packet(link);
    if (link->state == LINK_READY && link->planned == link->posted && link->signalled < link->posted)
        link_send_empty(link);
    return link->completed == link->planned;
}

void link_complete(struct verbs_link *link, uint64_t request)
{
    if (link->state == LINK_DRAINING)
        return;
    link->completed = request;
    for (struct work *work; (work = STAILQ_FIRST(&link->in_flight)) && work->last_request <= request;) {
        void *token = work->token;
        int status = work->status;
        if (work->destination)
            memcpy(work->destination, work->bytes, work->length);
        STAILQ_REMOVE_HEAD(&link->in_flight, next);
        release(link, work);
        if (token)
            link->outer.port->host->transferred(token, status);
    }
    if (link->state != LINK_BROKEN)
        link_post_waiting(link);
    if (link->state == LINK_LINGERING && link->completed == link->planned)
        link_stop(link);
}

void link_drop_work(struct verbs_link *link)
{
    finish_packet(link);
    release_all(link, &link->waiting);
    release_all(link, &link->in_flight);
}
