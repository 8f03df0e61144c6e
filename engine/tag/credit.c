/* Credit for eager payloads, which keeps them within TRANSPORT_UNEXPECTED_LIMIT.
 *
 * A receiver grants only what it has room to hold, and grants again as payloads arrive. Credit only saves
 * time: a sender without any never waits for it, but sends an RTS, which the receiver buffers if it has room.
 * So grants take at most half of the limit, grow with a peer's traffic, and are recalled from idle peers. */
#include "engine/endpoint.h"

enum { FIRST_TARGET = 256 << 10, LARGEST_TARGET = 8 << 20, RECALL_SCAN = 16 };

static void stop_holding(struct matching *matching, struct credit *credit)
{
    if (credit->listed)
        TAILQ_REMOVE(&matching->credit_holders, credit, entry);
    credit->listed = false;
}

static void move_to_back(struct matching *matching, struct credit *credit)
{
    stop_holding(matching, credit);
    TAILQ_INSERT_TAIL(&matching->credit_holders, credit, entry);
    credit->listed = true;
}

/* Looks at the peers with the oldest grants, and recalls the credit of those that have spent none since
 * the last look. */
void credit_recall_idle(tp_endpoint *endpoint)
{
    struct matching *matching = &endpoint->matching;
    struct credit *credit, *next;
    unsigned scanned = 0;
    TAILQ_FOREACH_SAFE (credit, &matching->credit_holders, entry, next) {
        struct channel *channel = &CONTAINER_OF(credit, struct peer_state, credit)->channel;
        if (scanned++ == RECALL_SCAN || credit->looked_at == endpoint->polls)
            break;
        credit->looked_at = endpoint->polls;
        if (credit->in_use || !channel->link) {
            credit->in_use = false;
            move_to_back(matching, credit);
        } else {
            stop_holding(matching, credit);
            credit->target = FIRST_TARGET;
            channel_send_control(channel, &(struct header){.type = RECORD_CREDIT_RECALL});
        }
    }
}

/* Tops the peer up towards its target, with at most one part in `shares` of what is left to grant. Returns
 * false if that left it under half of the target. */
static bool grant(struct peer_state *state, unsigned shares)
{
    struct credit *credit = &state->credit;
    struct matching *matching = &state->channel.endpoint->matching;
    uint64_t budget = matching->limit / 2 - MIN(matching->limit / 2, matching->granted);
    uint64_t amount = MIN(credit->target - MIN(credit->target, credit->granted),
                          MIN(budget / shares, unexpected_room(matching)));
    if (amount > MAX(credit->granted / 2, SMALL_MESSAGE_MAX)) { /* less is not worth a record */
        credit->granted += amount;
        matching->granted += amount;
        move_to_back(matching, credit);
        channel_send_control(&state->channel, &(struct header){.type = RECORD_CREDIT, .tag = amount});
    }
    return credit->granted >= credit->target / 2;
}

void credit_link_up(struct peer_state *state)
{
    state->credit.target = FIRST_TARGET;
    grant(state, 64);
}

void credit_ran_short(struct peer_state *state, size_t length)
{
    struct credit *credit = &state->credit;
    credit->in_use = true;
    credit->target = MIN(MAX(2 * credit->target, 4 * length), LARGEST_TARGET);
    if (!grant(state, 4))
        credit_recall_idle(state->channel.endpoint);
}

__attribute__((noinline)) static void top_up(struct peer_state *state)
{
    /* Each grant is a record, so a busy peer gets fewer and larger ones while half of the budget is free. */
    const struct matching *matching = &state->channel.endpoint->matching;
    uint64_t plenty = (matching->limit / 4 - MIN(matching->limit / 4, matching->granted)) / 2;
    state->credit.target =
        MIN(MIN(2 * state->credit.target, MAX(state->credit.target, plenty)), LARGEST_TARGET);
    grant(state, 4);
}

static bool take_back(struct peer_state *state, uint64_t amount)
{
    if (amount > state->credit.granted)
        return false;
    state->credit.granted -= amount;
    state->channel.endpoint->matching.granted -= amount;
    return true;
}

bool credit_spend(struct peer_state *state, size_t length)
{
    if (length <= SMALL_MESSAGE_MAX)
        return true;
    if (!take_back(state, length))
        return false;
    state->credit.in_use = true;
    return true;
}

void credit_replenish(struct peer_state *state, size_t length)
{
    if (length > SMALL_MESSAGE_MAX && state->credit.granted < state->credit.target / 2)
        top_up(state);
}

void credit_return(struct peer_state *state)
{
    if (state->credit.available > 0)
        channel_send_control(&state->channel,
                             &(struct header){.type = RECORD_CREDIT_RETURN, .tag = state->credit.available});
    state->credit.available = 0;
}

const char *credit_on_return(struct peer_state *state, uint64_t amount)
{
    if (!take_back(state, amount))
        return "it gave back more credit than it had";
    if (state->credit.granted == 0)
        stop_holding(&state->channel.endpoint->matching, &state->credit);
    return NULL;
}

void credit_close(struct peer_state *state)
{
    credit_on_return(state, state->credit.granted);
}
