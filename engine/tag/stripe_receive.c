/* The receiver's side of striping: sharing chunks out among the rails by their measured speed. */
#include <stdlib.h>

#include "engine/endpoint.h"

enum {
    CHUNKS_WANTED = 16, /* in a payload, so that rails of unequal speed can end together */
    CHUNK_LEAST = 16 << 10,
    CHUNK_MOST = 2 << 20,
    /* A remote key costs a round trip, so such chunks are larger. */
    KEYED_CHUNK_LEAST = 256 << 10,
    KEYED_MINIMUM = 1 << 20,
    PROBE_CHUNKS = 4,
    BYTES_BEFORE_RAILS = 8 << 20, /* so that making and timing them is a small part of the traffic */
    BYTES_BETWEEN_PROBES = 32 << 20,
    SLOWEST_USED = 8,         /* a rail that is so many times slower than the best is left idle */
    WAITING_MINIMUM = 8 << 20 /* a shorter payload does not wait for the first rails */
};

static const uint64_t STALL_TIME = 200 * MILLISECOND;
static const uint64_t FIRST_PROBE_PAUSE = 50 * MILLISECOND, LAST_PROBE_PAUSE = 30 * SECOND;

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `rail` */
#define FOR_EACH_INBOUND(rail, stripes)                                                                      \
    for (struct rail *rail = LIST_FIRST(&(stripes)->rails); rail; rail = LIST_NEXT(rail, entry))             \
        if (rail->inbound && !rail_has_failed(rail))
/* NOLINTEND(bugprone-macro-parentheses) */

/* ---- Measuring ---- */

static int compare_rates(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Returns whether the chunk has ended a sample. The rate is the median of the samples, because a pause of
 * either process spoils one. */
static bool time_chunk(struct rail *rail, const struct chunk *chunk)
{
    struct rail_rate *rate = &rail->rate;
    uint64_t now = clock_now();
    rate->bytes += chunk->length;
    rate->nanoseconds += now - MAX(chunk->asked_at, rate->last_arrival) + 1;
    rate->last_arrival = now;
    if (rate->nanoseconds < 2 * MILLISECOND && rail->outstanding > 0)
        return false;
    rate->samples[rate->sample_count++ % RATE_SAMPLES] = (double)rate->bytes / (double)rate->nanoseconds;
    rate->bytes = rate->nanoseconds = 0;
    double sorted[RATE_SAMPLES];
    size_t count = MIN(rate->sample_count, RATE_SAMPLES);
    memcpy(sorted, rate->samples, sizeof sorted);
    qsort(sorted, count, sizeof *sorted, compare_rates);
    rate->bytes_per_ns = sorted[count / 2];
    return true;
}

struct totals {
    bool on_links_path; /* a rail shares the link's interface, so striping is never much slower */
    bool untimed;       /* a rail has yet to deliver its first probe */
    double least_rate;  /* a rail that is faster than this is useful */
    unsigned useful;
    double rate;        /* of the useful rails together */
    size_t outstanding; /* on the useful rails */
};

static struct totals add_up(const struct stripes *stripes)
{
    struct totals totals = {0};
    FOR_EACH_INBOUND (rail, stripes) {
        totals.on_links_path |= connection_shares_path(rail->link);
        totals.untimed |= rail->rate.bytes_per_ns == 0;
        totals.least_rate = MAX(totals.least_rate, rail->rate.bytes_per_ns / SLOWEST_USED);
    }
    FOR_EACH_INBOUND (rail, stripes) {
        if (rail->rate.bytes_per_ns > totals.least_rate) {
            totals.useful++;
            totals.rate += rail->rate.bytes_per_ns;
            totals.outstanding += rail->outstanding;
        }
    }
    return totals;
}

/* ---- Asking ---- */

static bool goes_by_key(const struct peer_state *state)
{
    return state->channel.provider->get_part && !state->stripes.keys_fail;
}

/* Returns false if the link is full, or the rail has been dropped. */
static bool ask(struct rail *rail, struct chunk plan)
{
    plan.rail = rail;
    plan.moved = 0;
    plan.asked_at = clock_now();
    plan.by_key = plan.request && goes_by_key(rail->state) && rail->provider->get_part;
    struct header header = {.type = RECORD_CTS,
                            .flags = plan.by_key ? WIRE_FETCH : 0,
                            .length = plan.length,
                            .id = plan.request ? plan.request->remote_id : 0,
                            .address = plan.offset};
    struct chunk *chunk = chunk_new(rail, plan);
    if (!chunk || !rail_write(rail, &header, NULL)) {
        free(chunk);
        return false;
    }
    STAILQ_INSERT_TAIL(&rail->asked, chunk, entry);
    rail->asked_count++;
    if (rail->outstanding == 0)
        rail->silent_since = chunk->asked_at;
    rail->outstanding += chunk->length;
    rail->next_probe = chunk->asked_at + rail->probe_pause;
    progress_request_sweep(rail->state->channel.endpoint);
    return true;
}

/* Asks for dummy bytes, only to time the rail. Returns false if the link is full. */
static bool probe(struct rail *rail)
{
    for (int i = 0; i < PROBE_CHUNKS && ask(rail, (struct chunk){.length = PROBE_CHUNK_SIZE}); i++)
        channel_schedule(&rail->state->channel); /* to flush */
    return rail->outstanding > 0;
}

/* A rail that has seemed less than half as fast as the best gets little work, so its rate may be stale. */
static bool is_due_for_probe(const struct rail *rail, const struct totals *totals)
{
    return rail->outstanding == 0 && rail->rate.bytes_per_ns < totals->least_rate * SLOWEST_USED / 2 &&
           rail->state->stripes.bytes_since_probe >= BYTES_BETWEEN_PROBES && clock_now() >= rail->next_probe;
}

/* Times each new rail, and at growing intervals those that have seemed slow. While nothing is striped, all
 * are timed afresh together, since a busy host makes rates from different moments differ a hundredfold.
 * Returns false if a link is full. */
static bool probe_idle_rails(struct stripes *stripes, bool only_new)
{
    struct totals totals = add_up(stripes);
    bool any_due = false, done = true;
    FOR_EACH_INBOUND (rail, stripes)
        any_due |= !only_new && is_due_for_probe(rail, &totals);
    FOR_EACH_INBOUND (rail, stripes) {
        bool again = any_due && (!stripes->inbound_minimum || is_due_for_probe(rail, &totals));
        if (rail->outstanding > 0 || (rail->rate.bytes_per_ns > 0 && !again))
            continue;
        rail->probe_pause = MIN(MAX(rail->probe_pause / 4 * 5, FIRST_PROBE_PAUSE), LAST_PROBE_PAUSE);
        rail->rate.sample_count = 0;
        done &= probe(rail);
    }
    if (any_due)
        stripes->bytes_since_probe = 0;
    return done;
}

static size_t chunk_size(const struct request *request)
{
    size_t size = CHUNK_MOST;
    while (size > (goes_by_key(request->state) ? KEYED_CHUNK_LEAST : CHUNK_LEAST) &&
           size * CHUNKS_WANTED > request->rendezvous.total)
        size /= 2;
    return size;
}

static bool has_room(const struct rail *rail, size_t length)
{
    double window = rail->rate.bytes_per_ns * (double)(2 * rail->rate.round_trip + 2 * MILLISECOND);
    return rail->asked_count < RAIL_CHUNKS_MAX &&
           (rail->outstanding < 4 * length || (double)rail->outstanding < window);
}

/* The rail with room that would deliver this chunk first. NULL if there is none, or if the chunk would arrive
 * there later than the `rest` of its payload could on all rails. */
static struct rail *choose_rail(const struct stripes *stripes, size_t length, size_t rest)
{
    struct totals totals = add_up(stripes);
    struct rail *chosen = NULL;
    double chosen_time = 0, earliest = 0;
    FOR_EACH_INBOUND (rail, stripes) {
        if (rail->rate.bytes_per_ns <= totals.least_rate)
            continue;
        double time = (double)(rail->outstanding + length) / rail->rate.bytes_per_ns;
        earliest = earliest > 0 ? MIN(earliest, time) : time;
        if (has_room(rail, length) && (!chosen || time < chosen_time)) {
            chosen = rail;
            chosen_time = time;
        }
    }
    return chosen && chosen_time <= MAX(earliest, (double)(totals.outstanding + rest) / totals.rate) ? chosen
                                                                                                     : NULL;
}

static bool start_transfers(struct rail *rail)
{
    for (struct chunk *chunk; !rail_has_failed(rail) && (chunk = STAILQ_FIRST(&rail->keyed));) {
        int status = rail->provider->get_part(rail->link, chunk->request->payload.bytes,
                                              chunk->request->rendezvous.total, &chunk->remote_key,
                                              chunk->offset, chunk->length, (char *)chunk + 1);
        if (status == TP_RETRY)
            return false;
        STAILQ_REMOVE_HEAD(&rail->keyed, entry);
        STAILQ_INSERT_TAIL(&rail->fetching, chunk, entry);
        if (status != TP_PENDING)
            stripe_transferred((char *)chunk + 1, status);
    }
    return true;
}

/* Tells the sender from which length on striping pays, if that has changed much. Striping saves at least half
 * of a payload's time, and costs about two round trips. */
static void update_minimum(struct peer_state *state)
{
    struct stripes *stripes = &state->stripes;
    struct totals totals = add_up(stripes);
    uint64_t minimum = 0, told = stripes->inbound_minimum;
    if (totals.on_links_path && totals.useful >= 2) {
        /* Past the eager limit, a payload costs those round trips anyway. */
        minimum = state->channel.eager_limit;
        FOR_EACH_INBOUND (rail, stripes)
            minimum =
                MIN(minimum, (uint64_t)(4 * totals.rate / totals.useful * (double)rail->rate.round_trip));
        minimum = MAX(minimum, goes_by_key(state) ? KEYED_MINIMUM : STRIPE_MINIMUM);
    }
    if (minimum <= 2 * told && told <= 2 * minimum)
        return;
    stripes->inbound_minimum = minimum;
    /* The rails of a link that is closing end with it, as the peer knows. A record would reopen the link. */
    if (!state->channel.shutdown_sent && !state->channel.goodbye_sent)
        channel_send_control(&state->channel, &(struct header){.type = RECORD_STRIPING, .tag = minimum});
}

static bool has_requests(const struct stripes *stripes)
{
    return !STAILQ_EMPTY(&stripes->requests[0]) || !STAILQ_EMPTY(&stripes->requests[1]);
}

static struct request *first_with_unasked_bytes(const struct request_queue *queue)
{
    struct request *request = STAILQ_FIRST(queue);
    while (request && request->rendezvous.asked == request->rendezvous.total)
        request = STAILQ_NEXT(request, in_rendezvous);
    return request;
}

/* Sent eagerly, a short payload would not wait for all of a long one, so long and short payloads take
 * turns here too. */
static struct request *next_to_ask_for(const struct stripes *stripes)
{
    bool long_has_turn = stripes->short_run >= CHUNK_MOST;
    struct request *request = first_with_unasked_bytes(&stripes->requests[long_has_turn]);
    return request ? request : first_with_unasked_bytes(&stripes->requests[!long_has_turn]);
}

static struct request_queue *queue_of(const struct request *request)
{
    return &request->state->stripes.requests[request->rendezvous.total > request->state->channel.eager_limit];
}

bool stripe_ask(struct peer_state *state)
{
    struct stripes *stripes = &state->stripes;
    bool done = probe_idle_rails(stripes, !has_requests(stripes));
    FOR_EACH_INBOUND (rail, stripes)
        done &= start_transfers(rail);
    for (struct chunk *lost; (lost = STAILQ_FIRST(&stripes->lost)); free(chunk_pop(&stripes->lost))) {
        struct rail *rail = choose_rail(stripes, lost->length, 0);
        if (!rail || !ask(rail, *lost))
            return done && !rail;
    }
    for (struct request *request; (request = next_to_ask_for(stripes));) {
        struct rendezvous *rendezvous = &request->rendezvous;
        size_t rest = rendezvous->total - rendezvous->asked, length = MIN(rest, chunk_size(request));
        struct rail *rail = choose_rail(stripes, length, rest);
        if (!rail ||
            !ask(rail, (struct chunk){.request = request, .offset = rendezvous->asked, .length = length}))
            return done && !rail;
        rendezvous->asked += length;
        stripes->short_run = queue_of(request) == &stripes->requests[0] ? stripes->short_run + length : 0;
    }
    return done;
}

/* Waits for the first rails only for a fraction of the time that the payload will take. */
static bool waits_for_rails(struct peer_state *state, size_t total, bool connecting)
{
    struct stripes *stripes = &state->stripes;
    if (total < WAITING_MINIMUM || !connecting)
        return false;
    uint64_t now = clock_now();
    if (!stripes->wait_until)
        stripes->wait_until = now + MIN(total / 4, 100 * MILLISECOND);
    if (now < stripes->wait_until)
        progress_sweep_by(state->channel.endpoint, stripes->wait_until);
    return now < stripes->wait_until;
}

bool stripe_note_payload(struct peer_state *state, size_t length)
{
    struct stripes *stripes = &state->stripes;
    stripes->bytes_seen += length;
    stripes->bytes_since_probe += length;
    stripes->used = true;
    if (stripes->listed && !stripes->inbound_minimum)
        probe_idle_rails(stripes, false);
    return (stripes->bytes_seen >= BYTES_BEFORE_RAILS &&
            connection_request_rails(&state->channel.peer->remote)) ||
           stripes->listed;
}

int stripe_fetch(struct request *request)
{
    struct peer_state *state = request->state;
    struct stripes *stripes = &state->stripes;
    size_t total = request->rendezvous.total;
    bool connecting = connection_request_rails(&state->channel.peer->remote);
    struct totals totals = add_up(stripes);
    if (!totals.on_links_path)
        return waits_for_rails(state, total, connecting) ? TP_RETRY : TP_ERR_UNSUPPORTED;
    /* A long payload may gain from a rail that comes, or is timed, while it is under way. */
    bool may_gain = total >= WAITING_MINIMUM && (connecting || totals.untimed);
    if (stripes->inbound_minimum ? total < stripes->inbound_minimum : !may_gain)
        return TP_ERR_UNSUPPORTED;
    request->rendezvous.striped = true;
    return TP_PENDING;
}

void stripe_start(struct request *request)
{
    STAILQ_INSERT_TAIL(queue_of(request), request, in_rendezvous);
}

/* ---- Receiving ---- */

static void finish(struct request *request, int status)
{
    struct rendezvous *rendezvous = &request->rendezvous;
    STAILQ_REMOVE(queue_of(request), request, request, in_rendezvous);
    rendezvous->asked = rendezvous->moved = 0;
    rendezvous->striped = false;
    rendezvous_transferred(request, status);
}

/* The chunk is in no queue. */
static void chunk_arrived(struct rail *rail, struct chunk *chunk)
{
    struct request *request = chunk->request;
    rail->outstanding -= chunk->length;
    if (time_chunk(rail, chunk))
        update_minimum(rail->state);
    channel_schedule(&rail->state->channel);
    if (request && (request->rendezvous.moved += chunk->length) == request->rendezvous.total)
        finish(request, TP_OK);
    free(chunk);
}

void stripe_transferred(void *token, int status)
{
    struct chunk *chunk = (struct chunk *)((char *)token - 1);
    struct rail *rail = chunk->rail;
    rail->heard = true;
    if (status != TP_OK) {
        rail->state->stripes.keys_fail = true;
        rail_drop(rail, "a transfer by remote key failed");
        return;
    }
    STAILQ_REMOVE(&rail->fetching, chunk, chunk, entry);
    chunk_arrived(rail, chunk);
}

static bool receive_reply(struct rail *rail, struct chunk *chunk, const char *frame, size_t length)
{
    size_t size = header_size(RECORD_DATA);
    struct header header = header_read(frame, MIN(length, size));
    bool has_key = header.flags & WIRE_REMOTE_KEY;
    if (header.type != RECORD_DATA || header.address != chunk->offset || header.length != chunk->length ||
        length != size + (has_key ? sizeof(tp_window) : 0) || (has_key && !chunk->by_key))
        return false;
    uint64_t round_trip = clock_now() - chunk->asked_at;
    rail->rate.round_trip = rail->rate.round_trip ? MIN(rail->rate.round_trip, round_trip) : round_trip;
    rail->in_payload = !has_key;
    if (has_key) {
        memcpy(&chunk->remote_key, frame + size, sizeof(tp_window));
        STAILQ_REMOVE_HEAD(&rail->asked, entry);
        rail->asked_count--;
        STAILQ_INSERT_TAIL(&rail->keyed, chunk, entry);
        channel_schedule(&rail->state->channel);
    }
    return true;
}

static bool receive_bytes(struct rail *rail, struct chunk *chunk, const char *bytes, size_t length)
{
    if (length > chunk->length - chunk->moved)
        return false;
    if (chunk->request)
        payload_write(&chunk->request->payload, chunk->offset + chunk->moved, bytes, length);
    if ((chunk->moved += length) == chunk->length) {
        rail->in_payload = false;
        rail->asked_count--;
        chunk_arrived(rail, chunk_pop(&rail->asked));
    }
    return true;
}

void stripe_receive_frame(tp_link *link, const void *frame, size_t length)
{
    struct rail *rail = LINK_CLIENT(link);
    struct chunk *chunk = STAILQ_FIRST(&rail->asked);
    rail->heard = true;
    if (!chunk || !(rail->in_payload ? receive_bytes : receive_reply)(rail, chunk, frame, length))
        rail_drop(rail, "the peer sent data that was not asked for");
}

void *stripe_landing(tp_link *link, size_t *room)
{
    const struct rail *rail = LINK_CLIENT(link);
    const struct chunk *chunk = STAILQ_FIRST(&rail->asked);
    if (!rail->in_payload || !chunk->request)
        return NULL;
    *room = chunk->length - chunk->moved;
    return chunk->request->payload.bytes + chunk->offset + chunk->moved;
}

/* ---- Failures ---- */

void stripe_recover(struct rail *rail)
{
    struct stripes *stripes = &rail->state->stripes;
    STAILQ_CONCAT(&rail->fetching, &rail->keyed);
    STAILQ_CONCAT(&rail->fetching, &rail->asked);
    for (struct chunk *chunk; (chunk = chunk_pop(&rail->fetching));) {
        if (chunk->request)
            STAILQ_INSERT_TAIL(&stripes->lost, chunk, entry);
        else
            free(chunk);
    }
    channel_schedule(&rail->state->channel);
    update_minimum(rail->state);
    const struct rail *other;
    LIST_FOREACH (other, &stripes->rails, entry) {
        if (other->inbound)
            return;
    }
    while (!STAILQ_EMPTY(&stripes->lost))
        free(chunk_pop(&stripes->lost));
    for (size_t i = 0; i < COUNT_OF(stripes->requests); i++) {
        while (!STAILQ_EMPTY(&stripes->requests[i]))
            finish(STAILQ_FIRST(&stripes->requests[i]), TP_ERR_UNREACHABLE);
    }
    LIST_REMOVE(stripes, entry);
    stripes->listed = false;
}

void stripe_abandon(struct peer_state *state)
{
    FOR_EACH_INBOUND (rail, &state->stripes)
        rail_drop(rail, "it is no longer wanted");
}

/* A provider takes seconds to give a silent link up. A rail is dropped sooner if another answers. When none
 * does, the sender may only be busy, so the idle ones are probed to find out. */
static void drop_stalled(struct stripes *stripes)
{
    uint64_t now = clock_now();
    bool busy = has_requests(stripes), any_heard = false, any_silent = false;
    FOR_EACH_INBOUND (rail, stripes) {
        any_heard |= rail->heard;
        any_silent |= !rail->heard && rail->outstanding > 0;
    }
    FOR_EACH_INBOUND (rail, stripes) {
        if (rail->heard)
            rail->silent_since = now;
        rail->heard = false;
        if (busy && any_heard && rail->outstanding > 0 && now - rail->silent_since >= STALL_TIME)
            rail_drop(rail, "it has stalled");
        else if (busy && any_silent && rail->outstanding == 0)
            probe(rail);
    }
}

void stripe_sweep(tp_endpoint *endpoint)
{
    struct stripes *stripes;
    LIST_FOREACH (stripes, &endpoint->matching.striping, entry) {
        struct peer_state *state = CONTAINER_OF(stripes, struct peer_state, stripes);
        drop_stalled(stripes);
        if (has_requests(stripes)) {
            connection_request_rails(&state->channel.peer->remote);
        } else if (!stripes->used && connections_are_short_of_rails(&endpoint->connections)) {
            stripe_abandon(state);
            stripes->bytes_seen = 0; /* or the next large payload would have them made and timed again */
        }
        if (stripes->used || has_requests(stripes))
            progress_request_sweep(endpoint);
        stripes->used = false;
    }
}
