/* The handshake, in both roles and on several links at once: messages in any order and with any content,
 * rightly sealed or not, between breaks and polls. */
#include "script.h"
#include "tests/support/mock_port.h"

static bool has_sealed; /* whether the script has used the card's secret */

/* Keeps the far end's key in step. What is no message leaves it alone. */
static void on_commit(struct mock_link *link, const unsigned char *frame, size_t length)
{
    struct handshake message;
    if (link->outgoing && length > 4 && frame[4] == HANDSHAKE_HELLO)
        handshake_first_key(&mock.far_card, link->key);
    handshake_read(frame, length, link->key, &message);
}

static void send_handshake(struct mock_link *link, struct script *script)
{
    unsigned char frame[TP_FRAME_MIN];
    struct handshake message = {.type = script_byte(script) % 12};
    uint8_t oddities = script_byte(script);
    message.flags = script_byte(script);
    message.epoch = script_number(script);
    message.pairing = script_byte(script);
    message.parameters = (struct link_parameters){.eager_limit = 1000, .frame_size = TP_FRAME_MIN};
    message.tag = route_tag("shm");
    message.card = oddities & 1 ? *tp_endpoint_card(mock.endpoint) : mock.far_card;
    message.routes = mock.endpoint->connections.routes;
    if (oddities & 2)
        script_read(script, &message.parameters, sizeof message.parameters);
    if (oddities & 4)
        script_read(script, message.routes.bytes,
                    message.routes.length = script_number(script) % (ROUTES_SIZE + 1));
    if (oddities & 8)
        script_read(script, message.host, sizeof message.host);
    if (oddities & 16)
        message.card.bytes[script_byte(script) % TP_CARD_SIZE] ^= 1;
    handshake_write(&message, link->key, frame);
    if (oddities & 32)
        frame[script_number(script) % handshake_size(&message)] ^= 0x81;
    has_sealed = true;
    mock_deliver(link, frame, handshake_size(&message));
}

static void send_garbage(struct mock_link *link, struct script *script)
{
    unsigned char frame[TP_FRAME_MIN];
    size_t length = script_number(script) % sizeof frame;
    script_read(script, frame, MIN(length, 64));
    memset(frame + 64, 0, sizeof frame - 64);
    mock_deliver(link, frame, length);
}

static void open_incoming_link(void)
{
    struct mock_link *link = mock_link();
    if (!link)
        return;
    handshake_first_key(tp_endpoint_card(mock.endpoint), link->key);
    mock.port->public.host->accepted(&link->link);
}

static unsigned pending;

static void completed(const tp_completion *completion)
{
    CHECK(pending-- > 0 && (completion->status == TP_OK || completion->error));
}

static void act(struct script *script)
{
    static const int breaks[] = {TP_ERR_PEER_CLOSED, TP_ERR_PEER_DEAD, TP_ERR_TIMEOUT, TP_ERR_PROTOCOL,
                                 TP_ERR_UNREACHABLE};
    uint8_t choice = script_byte(script);
    struct mock_link *link = mock.links[choice / 8 % MOCK_LINKS];
    tp_completion completion;
    if (choice % 8 == 0)
        open_incoming_link();
    else if (choice % 8 == 1)
        pending += tp_send(mock.peer, NULL, 0, 0, 0, TP_SYNC, NULL) == TP_PENDING;
    else if (choice % 8 == 2)
        mock.full = !mock.full;
    else if (choice % 8 == 3 && link)
        mock_break(link, breaks[script_byte(script) % COUNT_OF(breaks)]);
    else if (choice % 8 == 4 && link)
        send_garbage(link, script);
    else if (link)
        send_handshake(link, script);
    if (choice < 192 && tp_poll(mock.endpoint, &completion, 1) == 1)
        completed(&completion);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    struct script script = {bytes, length};
    mock_open(script_byte(&script) % (2 * TP_PORT_LOCAL));
    mock.on_commit = on_commit;
    has_sealed = false;
    while (script.left)
        act(&script);
    CHECK(has_sealed || !mock.peer->state || mock.peer->state->channel.epoch == 0);
    mock_fail_peers(completed);
    CHECK(pending == 0);
    mock_close();
    return 0;
}
