/* The handshake, in both roles and on several links at once: greetings in any order and with any content,
 * rightly sealed or not, between breaks and polls. */
#include "puppet.h"

static bool has_sealed; /* whether the script has used the card's secret */

/* Keeps the far end's key in step. What is no greeting leaves it alone. */
static void overhear(struct puppet_link *link, const unsigned char *frame, size_t length)
{
    struct greeting greeting;
    if (link->dialled && length > 4 && frame[4] == GREETING_HELLO)
        greeting_first_key(&puppet.far_card, link->key);
    greeting_read(frame, length, link->key, &greeting);
}

static void greet(struct puppet_link *link, struct script *script)
{
    unsigned char frame[TP_FRAME_MIN];
    struct greeting greeting = {.type = script_byte(script) % 12};
    uint8_t oddities = script_byte(script);
    greeting.flags = script_byte(script);
    greeting.epoch = script_number(script);
    greeting.dial = script_byte(script);
    greeting.terms = (struct terms){.eager_limit = 1000, .frame_size = TP_FRAME_MIN};
    greeting.tag = route_tag("shm");
    greeting.card = oddities & 1 ? *tp_endpoint_card(puppet.endpoint) : puppet.far_card;
    greeting.routes = puppet.endpoint->registry.routes;
    if (oddities & 2)
        script_read(script, &greeting.terms, sizeof greeting.terms);
    if (oddities & 4)
        script_read(script, greeting.routes.bytes,
                    greeting.routes.length = script_number(script) % (ROUTES_SIZE + 1));
    if (oddities & 8)
        script_read(script, greeting.host, sizeof greeting.host);
    if (oddities & 16)
        greeting.card.bytes[script_byte(script) % TP_CARD_SIZE] ^= 1;
    greeting_write(&greeting, link->key, frame);
    if (oddities & 32)
        frame[script_number(script) % greeting_size(&greeting)] ^= 0x81;
    has_sealed = true;
    puppet_say(link, frame, greeting_size(&greeting));
}

static void babble(struct puppet_link *link, struct script *script)
{
    unsigned char frame[TP_FRAME_MIN];
    size_t length = script_number(script) % sizeof frame;
    script_read(script, frame, MIN(length, 64));
    memset(frame + 64, 0, sizeof frame - 64);
    puppet_say(link, frame, length);
}

static void accept_link(void)
{
    struct puppet_link *link = puppet_link();
    if (!link)
        return;
    greeting_first_key(tp_endpoint_card(puppet.endpoint), link->key);
    puppet.port->public.host->accepted(&link->link);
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
    struct puppet_link *link = puppet.links[choice / 8 % PUPPET_LINKS];
    tp_completion completion;
    if (choice % 8 == 0)
        accept_link();
    else if (choice % 8 == 1)
        pending += tp_send(puppet.peer, NULL, 0, 0, 0, TP_SYNC, NULL) == TP_PENDING;
    else if (choice % 8 == 2)
        puppet.full = !puppet.full;
    else if (choice % 8 == 3 && link)
        puppet_break(link, breaks[script_byte(script) % COUNT_OF(breaks)]);
    else if (choice % 8 == 4 && link)
        babble(link, script);
    else if (link)
        greet(link, script);
    if (choice < 192 && tp_poll(puppet.endpoint, &completion, 1) == 1)
        completed(&completion);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    struct script script = {bytes, length};
    puppet_open(script_byte(&script) % (2 * TP_PORT_LOCAL));
    puppet.overhear = overhear;
    has_sealed = false;
    while (script.left)
        act(&script);
    CHECK(has_sealed || !puppet.peer->conn || puppet.peer->conn->epoch == 0);
    puppet_abandon(completed);
    CHECK(pending == 0);
    puppet_close();
    return 0;
}
