/* The cap on unexpected payload.
 *
 * A sender needs credit for each eager payload, and a receiver grants only what it has room to hold.
 * Room that a matched message never used is granted again at once, so credit returns with progress and
 * not with matching. A sender that runs short asks; if told that there is none, it sends an RTS instead. */
#include "engine/endpoint.h"

enum { FIRST_GRANT = 64 << 10, LARGEST_GRANT = 8 << 20 };

enum credit_verdict credit_take(struct peer_state *state, size_t length)
{
    if (length <= state->credit.available) {
        state->credit.available -= length;
        return CREDIT_TAKEN;
    }
    if (state->credit.denied)
        return CREDIT_DENIED;
    if (!state->credit.requested)
        channel_send_control(&state->channel, &(struct header){.type = RECORD_CREDIT_REQUEST, .tag = length});
    state->credit.requested = true;
    return CREDIT_WAIT;
}

void credit_received(struct peer_state *state, const struct header *header)
{
    state->credit.available += header->tag;
    state->credit.denied = header->flags & WIRE_DENIED;
    state->credit.requested = false;
    channel_schedule(&state->channel);
}

static void grant(struct peer_state *state, uint64_t amount, bool refused)
{
    state->channel.endpoint->matching.room -= amount;
    state->credit.granted += amount;
    state->credit.refused = refused;
    channel_send_control(
        &state->channel,
        &(struct header){.type = RECORD_CREDIT, .flags = refused ? WIRE_DENIED : 0, .tag = amount});
}

/* What the peer can have unasked. Idle peers keep their credit, so it comes from the upper half of the
 * room, and shrinks as that does. A little comes from the next quarter; the last stays for those who ask. */
static uint64_t affordable(const struct peer_state *state)
{
    const tp_endpoint *endpoint = state->channel.endpoint;
    uint64_t half = endpoint->context.settings.unexpected_limit / 2, room = endpoint->matching.room;
    uint64_t target = MIN(state->credit.target, room > half ? (room - half + state->credit.granted) / 4 : 0);
    target = MAX(target, MIN(FIRST_GRANT / 4, room > half / 2 ? (room - half / 2) / 64 : 0));
    return target > state->credit.granted ? MIN(target - state->credit.granted, room) : 0;
}

static void grow_target(struct peer_state *state)
{
    state->credit.target = MIN(2 * state->credit.target, LARGEST_GRANT);
}

void credit_open(struct peer_state *state)
{
    state->credit.target = FIRST_GRANT;
    grant(state, affordable(state), false);
}

void credit_requested(struct peer_state *state, uint64_t length, bool asked)
{
    uint64_t lacking = length > state->credit.granted ? length - state->credit.granted : 0;
    bool refused = lacking > state->channel.endpoint->matching.room;
    grow_target(state);
    if (asked || !refused)
        grant(state, refused ? 0 : MAX(lacking, affordable(state)), refused);
}

__attribute__((noinline)) static void top_up(struct peer_state *state)
{
    if (affordable(state) <= state->credit.granted / 2) /* not worth a record */
        return;
    grow_target(state);
    grant(state, affordable(state), false);
}

bool credit_spend(struct peer_state *state, size_t length)
{
    if (length <= SMALL_MESSAGE_MAX)
        return true;
    if (length > state->credit.granted)
        return false;
    state->credit.granted -= length;
    if (state->credit.granted < state->credit.target / 2)
        top_up(state);
    return true;
}

void credit_release(tp_endpoint *endpoint, size_t length)
{
    if (length > SMALL_MESSAGE_MAX)
        endpoint->matching.room += length;
}
