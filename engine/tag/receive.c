/* The caller's side of receiving: posting, probing and cancelling. */
#include "engine/endpoint.h"

/* A receive that names a peer connects after this long, to learn if the peer dies. Usually the peer has
 * connected to us by then. */
static const uint64_t CONNECT_DELAY = 10 * MILLISECOND;

void receive_init(tp_endpoint *endpoint)
{
    struct matching *matching = &endpoint->matching;
    matching->limit = endpoint->context.settings.unexpected_limit;
    TAILQ_INIT(&matching->claimed);
    TAILQ_INIT(&matching->credit_holders);
    TAILQ_INIT(&matching->to_buffer);
    for (size_t space = 0; space < COUNT_OF(matching->posted); space++) {
        match_init(&matching->posted[space], true);
        match_init(&matching->unexpected[space], false);
    }
}

static bool is_linked(const tp_peer *peer)
{
    return !peer || (peer->state && peer->state->channel.link);
}

int receive_may_wait(tp_peer *peer)
{
    if (is_linked(peer) || (peer->status < 0 && !peer_fails_receives(peer)))
        return TP_OK;
    return peer_need_link(peer, CONNECT_DELAY);
}

void receive_enqueue(tp_endpoint *endpoint, struct request *request, const struct pattern *pattern)
{
    bool fast = request->kind == REQUEST_RECEIVE && request->payload.bytes && !(request->flags & TP_SILENT);
    request->fast_below = fast ? request->payload.length + 1 : 0;
    request->posted.pattern = (struct pattern){pattern->peer, pattern->tag, pattern->ignore};
    match_add(&endpoint->matching.posted[request->flags & TP_UNTAGGED], &request->posted);
}

bool receive_post_short(tp_endpoint *endpoint, const struct pattern *pattern, void *buffer, size_t length,
                        unsigned flags, void *context)
{
    if (UNLIKELY(!endpoint->requests.free_list ||
                 endpoint->matching.unexpected[flags & TP_UNTAGGED].count > 0 || !is_linked(pattern->peer)))
        return false;
    struct request *request = request_new(endpoint, REQUEST_RECEIVE, flags, context);
    request->payload.bytes = buffer;
    request->payload.length = length;
    receive_enqueue(endpoint, request, pattern);
    return true;
}

int receive_post(tp_endpoint *endpoint, const struct pattern *pattern, struct payload *payload,
                 unsigned flags, void *context)
{
    struct request *request = request_new(endpoint, REQUEST_RECEIVE, flags, context);
    if (!request)
        return request_no_memory(payload);
    request->payload = (struct payload){payload->bytes, payload->length, payload->copy, payload->state};
    struct match_queue *queue = &endpoint->matching.unexpected[flags & TP_UNTAGGED];
    struct match_entry *unexpected = match_find_message(queue, pattern);
    int status = unexpected ? TP_OK : receive_may_wait(pattern->peer);
    if (status != TP_OK) {
        request_free(endpoint, request);
    } else if (unexpected) {
        match_remove(queue, unexpected);
        unexpected_deliver(endpoint, request, message_of(unexpected));
    } else {
        receive_enqueue(endpoint, request, pattern);
    }
    return status == TP_OK ? TP_PENDING : status;
}

void receive_withdraw(tp_endpoint *endpoint, struct request *request, int status, const char *error)
{
    match_remove(&endpoint->matching.posted[request->flags & TP_UNTAGGED], &request->posted);
    request->result.peer = request->posted.pattern.peer;
    request->result.status = status;
    request->result.error = error;
    request->result.flags |=
        (request->flags & TP_UNTAGGED) | (request->kind == REQUEST_RECEIVE ? TP_RECEIVED : 0);
    request_release(endpoint, request);
}

static void note_missed_probe(tp_endpoint *endpoint, const struct pattern *pattern, unsigned flags)
{
    struct missed_probe *probe = &endpoint->matching.missed_probe;
    bool repeated = probe_is_recent(probe, endpoint->polls) && probe->pattern.tag == pattern->tag;
    *probe =
        (struct missed_probe){*pattern, flags, repeated ? probe->since : age_stamp_now(), endpoint->polls};
}

int receive_probe(tp_endpoint *endpoint, const struct pattern *pattern, unsigned flags, tp_completion *found,
                  tp_message **claimed)
{
    struct match_queue *queue = &endpoint->matching.unexpected[flags & TP_UNTAGGED];
    struct match_entry *unexpected = match_find_message(queue, pattern);
    if (!unexpected) {
        int status = receive_may_wait(pattern->peer);
        endpoint->matching.probed = true;
        note_missed_probe(endpoint, pattern, flags);
        return status == TP_OK ? TP_NONE : status;
    }
    tp_message *message = message_of(unexpected);
    endpoint->matching.missed_probe.since = 0;
    *found = (tp_completion){0};
    unexpected_describe(message, found);
    if (flags & TP_CLAIM) {
        match_remove(queue, unexpected);
        TAILQ_INSERT_TAIL(&endpoint->matching.claimed, unexpected, by_age);
        *claimed = message;
    }
    return TP_OK;
}

int receive_claimed(tp_message *message, struct payload *payload, unsigned flags, void *context)
{
    tp_endpoint *endpoint = message->entry.pattern.peer->endpoint;
    struct request *request =
        request_new(endpoint, REQUEST_RECEIVE, flags | (payload ? 0 : TP_CLAIM), context);
    if (!request)
        return request_no_memory(payload);
    if (payload)
        request->payload = *payload;
    TAILQ_REMOVE(&endpoint->matching.claimed, &message->entry, by_age);
    unexpected_deliver(endpoint, request, message);
    return TP_PENDING;
}

const void *receive_context(const struct match_entry *posted)
{
    return CONTAINER_OF(posted, const struct request, posted)->result.context;
}

static struct request *look_up(tp_endpoint *endpoint, enum posted_key key, const void *value)
{
    struct match_entry *posted = match_look_up_receive(&endpoint->matching.posted[0], key, value);
    return request_of(posted ? posted
                             : match_look_up_receive(&endpoint->matching.posted[TP_UNTAGGED], key, value));
}

int receive_cancel(tp_endpoint *endpoint, void *context)
{
    struct request *request = look_up(endpoint, POSTED_BY_CONTEXT, context);
    if (!request)
        return TP_NONE;
    receive_withdraw(endpoint, request, TP_ERR_CANCELLED, NULL);
    return TP_OK;
}

bool receive_names_peer(tp_peer *peer)
{
    return look_up(peer->endpoint, POSTED_BY_PEER, peer);
}

bool receive_awaits_anyone(tp_endpoint *endpoint)
{
    return endpoint->matching.probed || look_up(endpoint, POSTED_BY_PEER, NULL);
}

bool receive_has_claimed_from(const tp_peer *peer)
{
    const struct match_entry *entry = TAILQ_FIRST(&peer->endpoint->matching.claimed);
    while (entry && entry->pattern.peer != peer)
        entry = TAILQ_NEXT(entry, by_age);
    return entry;
}

unsigned receive_fail_posted(tp_peer *peer)
{
    unsigned count = 0;
    for (struct request *request; (request = look_up(peer->endpoint, POSTED_BY_PEER, peer)); count++)
        receive_withdraw(peer->endpoint, request, peer->status, peer->failure);
    return count;
}
