/* Taking leave of peers, at tp_close() or tp_peer_remove(), without losing a completed send. */
#include "engine/endpoint.h"

/* How long a close waits for goodbyes to get through. A peer that misses one has all its messages, but takes
 * us for dead. A peer whose idle link was closed needs a new connection, perhaps among thousands. */
static const uint64_t GOODBYE_PATIENCE = 500 * MILLISECOND, RECONNECT_PATIENCE = 5 * SECOND;

/* The channel to a peer that has had a link and has not failed, or NULL. */
static struct channel *live_channel(const tp_peer *peer)
{
    return peer->state && peer->state->channel.epoch > 0 && !peer_is_self(peer) ? &peer->state->channel
                                                                                : NULL;
}

static bool has_delivered_everything(tp_peer *peer)
{
    struct channel *channel = live_channel(peer);
    if (channel && !channel->closing) {
        channel->closing = true;
        channel->inline_below = 0;
        channel_schedule(channel);
    }
    return !channel || !retransmit_owes_peer(channel);
}

bool goodbye_advance(tp_peer *peer)
{
    struct channel *channel = live_channel(peer);
    if (!channel) /* a peer that accepts a link that we have proposed would take our leaving for a death */
        return !connection_is_proposing(&peer->remote);
    if (!channel->goodbye_sent && has_delivered_everything(peer)) {
        channel_send_control(channel, &(struct header){.type = RECORD_GOODBYE});
        channel->goodbye_sent = true;
        channel_progress(channel);
    }
    if (!channel->goodbye_sent || !channel->link || channel->shutdown_due)
        return false;
    /* If the provider cannot confirm delivery, the wait ends with the peer's ACK: see ack_received(). */
    const tp_provider *provider = channel->provider;
    return provider->goodbye ||
           (!channel->scheduled &&
            (provider->delivered ? provider->delivered(channel->link) : !channel->breakable));
}

int goodbye_outcome(const tp_peer *peer)
{
    if (!peer->lost_sends || (peer->failure_reported && !completions_name_peer(peer->endpoint, peer)))
        return TP_OK;
    error_set(TP_ERR_TIMEOUT, "some of what was sent may be lost: %s", peer->failure);
    context_log(&peer->endpoint->context, TP_LOG_ERROR, "%s", error_last());
    return TP_ERR_TIMEOUT;
}

void goodbye_received(struct channel *channel)
{
    if (channel->breakable) {
        channel->received++;
        channel_ack_now(channel);
        channel->received--; /* the channel counts the record after its handler */
    }
    peer_fail(channel->peer, TP_ERR_PEER_CLOSED, "has closed its endpoint");
}

/* No event tells when a provider's delivered() changes its answer, so this sleeps only briefly. */
static void wait_a_little(tp_endpoint *endpoint, uint64_t began)
{
    progress_or_sleep(endpoint, MIN(50 * MICROSECOND + (clock_now() - began) / 2, 20 * MILLISECOND));
}

/* A link or a connection attempt ends by itself once the peer's host stops answering. Only a peer in this
 * process needs a deadline, because the thread that would poll it may be the one that waits here. */
static void await_delivery(tp_peer *peer, uint64_t began)
{
    uint64_t deadline = began + peer->endpoint->context.settings.timeout_ms * MILLISECOND;
    while (!has_delivered_everything(peer)) {
        if (clock_now() > deadline && directory_has(peer->remote.identity))
            peer_fail(peer, TP_ERR_TIMEOUT, "is an endpoint of this process that nobody polls");
        wait_a_little(peer->endpoint, began);
    }
}

/* Returns whether it had to wait. */
static bool await_goodbye(tp_peer *peer, uint64_t began)
{
    bool waited = false;
    for (; !goodbye_advance(peer); waited = true) {
        const struct channel *channel = live_channel(peer);
        if (clock_now() - began >= (channel && !channel->link ? RECONNECT_PATIENCE : GOODBYE_PATIENCE))
            break;
        wait_a_little(peer->endpoint, began);
    }
    return waited;
}

int goodbye_to_all(tp_endpoint *endpoint)
{
    progress_once(endpoint, false);
    endpoint->closing = true;
    uint64_t began = clock_now();
    tp_peer *peer;
    for (peer = endpoint->peers; peer; peer = peer_next(endpoint, peer))
        goodbye_advance(peer);
    for (peer = endpoint->peers; peer; peer = peer_next(endpoint, peer)) {
        await_delivery(peer, began);
        goodbye_advance(peer);
    }
    began = clock_now();
    /* While we wait for one peer, another that we have passed over may get a link. */
    for (bool waited = true; waited;) {
        waited = false;
        for (peer = endpoint->peers; peer; peer = peer_next(endpoint, peer))
            waited |= await_goodbye(peer, began);
    }
    int status = TP_OK;
    for (peer = endpoint->peers; peer && status == TP_OK; peer = peer_next(endpoint, peer))
        status = goodbye_outcome(peer);
    return status;
}
