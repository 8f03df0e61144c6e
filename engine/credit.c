/* The cap on unexpected payload.
 *
 * A sender needs credit for each eager payload, and a receiver grants only what it has room to hold.
 * Room that a matched message never used is granted again at once, so credit returns with progress and
 * not with matching. A sender that runs short asks; if told that there is none, it offers instead. */
#include "engine/internal.h"

enum { FIRST_GRANT = 64 << 10, LARGEST_GRANT = 8 << 20 };

enum credit_verdict credit_take(struct conn *conn, size_t length)
{
    if (length <= conn->credit) {
        conn->credit -= length;
        return CREDIT_TAKEN;
    }
    if (conn->credit_dry)
        return CREDIT_NONE;
    if (!conn->credit_asked)
        transmit_control(conn, &(struct head){.type = RECORD_WANT, .tag = length});
    conn->credit_asked = true;
    return CREDIT_WAIT;
}

void credit_received(struct conn *conn, const struct head *head)
{
    conn->credit += head->tag;
    conn->credit_dry = head->flags & WIRE_DRY;
    conn->credit_asked = false;
    transmit_schedule(conn);
}

static void grant(struct conn *conn, uint64_t amount, bool refused)
{
    conn->endpoint->unexpected_room -= amount;
    conn->granted += amount;
    conn->grant_refused = refused;
    transmit_control(conn,
                     &(struct head){.type = RECORD_CREDIT, .flags = refused ? WIRE_DRY : 0, .tag = amount});
}

/* What the peer can have unasked. Idle peers keep their credit, so it comes from the upper half of the
 * room, and shrinks as that does. A little comes from the next quarter; the last stays for those who ask. */
static uint64_t affordable(const struct conn *conn)
{
    const tp_endpoint *endpoint = conn->endpoint;
    uint64_t half = endpoint->registry.settings.unexpected_limit / 2, room = endpoint->unexpected_room;
    uint64_t target = MIN(conn->grant_target, room > half ? (room - half + conn->granted) / 4 : 0);
    target = MAX(target, MIN(FIRST_GRANT / 4, room > half / 2 ? (room - half / 2) / 64 : 0));
    return target > conn->granted ? MIN(target - conn->granted, room) : 0;
}

static void grow_target(struct conn *conn)
{
    conn->grant_target = MIN(2 * conn->grant_target, LARGEST_GRANT);
}

void credit_open(struct conn *conn)
{
    conn->grant_target = FIRST_GRANT;
    grant(conn, affordable(conn), false);
}

void credit_wanted(struct conn *conn, uint64_t length, bool asked)
{
    uint64_t lacking = length > conn->granted ? length - conn->granted : 0;
    bool refused = lacking > conn->endpoint->unexpected_room;
    grow_target(conn);
    if (asked || !refused)
        grant(conn, refused ? 0 : MAX(lacking, affordable(conn)), refused);
}

__attribute__((noinline)) static void top_up(struct conn *conn)
{
    if (affordable(conn) <= conn->granted / 2) /* not worth a record */
        return;
    grow_target(conn);
    grant(conn, affordable(conn), false);
}

bool credit_spend(struct conn *conn, size_t length)
{
    if (length <= ENVELOPE_PAYLOAD_MAX)
        return true;
    if (length > conn->granted)
        return false;
    conn->granted -= length;
    if (conn->granted < conn->grant_target / 2)
        top_up(conn);
    return true;
}

void credit_release(tp_endpoint *endpoint, size_t length)
{
    if (length > ENVELOPE_PAYLOAD_MAX)
        endpoint->unexpected_room += length;
}
