#include "connections/card.h"

#include <sodium.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"

enum {
    CARD_VERSION = 2,
    SECRET_AT = 1,
    ROUTES_AT = SECRET_AT + CARD_SECRET_SIZE,
    CHECKSUM_AT = ROUTES_AT + CARD_ROUTES_SIZE,
    CHECKSUM_SIZE = TP_CARD_SIZE - CHECKSUM_AT,
    ROUTE_HEADER_SIZE = 3,
    ROUTE_AUXILIARY = 0x80,
    PORT_NUMBER_SIZE = 2,    /* a sockets route starts with a TCP port */
    LIVENESS_ROUTE_SIZE = 19 /* a port and one IPv6 address, or three IPv4 addresses */
};

static void public_hash(unsigned char hash[crypto_shorthash_BYTES], const void *bytes, size_t length)
{
    static const unsigned char no_key[crypto_shorthash_KEYBYTES];
    crypto_shorthash(hash, bytes, length, no_key);
}

uint16_t route_tag(const char *provider)
{
    unsigned char hash[crypto_shorthash_BYTES];
    public_hash(hash, provider, strlen(provider));
    return (uint16_t)MAX(hash[0] | hash[1] << 8, 1);
}

uint16_t route_tag_of_rail(const char *provider)
{
    return (uint16_t)MAX(route_tag(provider) ^ UINT16_MAX, 1);
}

/* Writes a port's route with its header, and returns their length, or 0 if they do not fit. */
static size_t write_route(struct port *port, unsigned char *at, size_t room)
{
    if (room < ROUTE_HEADER_SIZE)
        return 0;
    unsigned char route[TP_ROUTE_MAX];
    size_t most = MIN(room - ROUTE_HEADER_SIZE, sizeof route);
    int length = port->provider.route(&port->public, route, most);
    if (length < 0 || (size_t)length > most)
        return 0;
    uint16_t tag = (port->rail_only ? route_tag_of_rail : route_tag)(port->provider.name);
    at[0] = (unsigned char)tag;
    at[1] = (unsigned char)(tag >> 8);
    at[2] = (unsigned char)(length | (port->auxiliary ? ROUTE_AUXILIARY : 0));
    memcpy(at + ROUTE_HEADER_SIZE, route, (size_t)length);
    return ROUTE_HEADER_SIZE + (size_t)length;
}

/* The first port with TP_PORT_WITNESS (sockets) reaches the most peers, and its handshake can carry
 * the routes that do not fit. So room is set aside for its route, which is written last and takes all
 * that is left. */
static size_t write_routes(const struct ports *ports, unsigned char *bytes, size_t room, bool with_rails,
                           bool *all_fit)
{
    struct port *liveness = NULL;
    for (unsigned i = 0; i < ports->count && !liveness; i++) {
        if (ports->list[i]->public.flags & TP_PORT_WITNESS)
            liveness = ports->list[i];
    }
    unsigned char trial[ROUTE_HEADER_SIZE + LIVENESS_ROUTE_SIZE];
    size_t reserved = liveness ? write_route(liveness, trial, sizeof trial) : 0, used = 0;
    *all_fit = true;
    for (unsigned i = 0; i < ports->count; i++) {
        if (ports->list[i] == liveness || (ports->list[i]->rail_only && !with_rails))
            continue;
        size_t length = write_route(ports->list[i], bytes + used, room - reserved - used);
        *all_fit &= length > 0;
        used += length;
    }
    return used + (liveness ? write_route(liveness, bytes + used, room - used) : 0);
}

void routes_of_ports(const struct ports *ports, struct routes *routes)
{
    bool all_fit;
    routes->length = write_routes(ports, routes->bytes, sizeof routes->bytes, true, &all_fit);
}

bool routes_next(const struct routes *routes, size_t *cursor, struct route *route)
{
    size_t left = routes->length - *cursor;
    const unsigned char *at = routes->bytes + *cursor;
    if (left < ROUTE_HEADER_SIZE)
        return false;
    *route = (struct route){.tag = (uint16_t)(at[0] | at[1] << 8),
                            .auxiliary = at[2] & ROUTE_AUXILIARY,
                            .length = at[2] & TP_ROUTE_MAX,
                            .bytes = at + ROUTE_HEADER_SIZE};
    if (route->tag == 0 || route->length > left - ROUTE_HEADER_SIZE)
        return false;
    *cursor += ROUTE_HEADER_SIZE + route->length;
    return true;
}

void card_begin(tp_card *card)
{
    *card = (tp_card){{CARD_VERSION}};
    randombytes_buf(card->bytes + SECRET_AT, CARD_SECRET_SIZE);
}

bool card_finish(tp_card *card, const struct ports *ports)
{
    bool all_fit;
    unsigned char checksum[crypto_shorthash_BYTES];
    memset(card->bytes + ROUTES_AT, 0, CARD_ROUTES_SIZE);
    write_routes(ports, card->bytes + ROUTES_AT, CARD_ROUTES_SIZE, false, &all_fit);
    public_hash(checksum, card->bytes, CHECKSUM_AT);
    memcpy(card->bytes + CHECKSUM_AT, checksum, CHECKSUM_SIZE);
    return all_fit;
}

int card_check(const tp_card *card)
{
    unsigned char checksum[crypto_shorthash_BYTES];
    public_hash(checksum, card->bytes, CHECKSUM_AT);
    if (memcmp(checksum, card->bytes + CHECKSUM_AT, CHECKSUM_SIZE) != 0)
        return error_set(TP_ERR_CARD, "the card is damaged, or is no libtransport card: its checksum is "
                                      "wrong; pass on all 64 bytes unchanged");
    if (card->bytes[0] != CARD_VERSION)
        return error_set(TP_ERR_CARD,
                         "the card has format version %u, but this libtransport reads version %u; use the "
                         "same release on both sides",
                         card->bytes[0], CARD_VERSION);
    return TP_OK;
}

const unsigned char *card_secret(const tp_card *card)
{
    return card->bytes + SECRET_AT;
}

void card_identity(const tp_card *card, unsigned char identity[TP_IDENTITY_SIZE])
{
    static const unsigned char purpose[] = "identity";
    crypto_shorthash_siphashx24(identity, purpose, sizeof purpose - 1, card_secret(card));
}

void card_routes(const tp_card *card, struct routes *routes)
{
    routes->length = CARD_ROUTES_SIZE;
    memcpy(routes->bytes, card->bytes + ROUTES_AT, CARD_ROUTES_SIZE);
}

static bool find_sockets_route(const tp_card *card, struct routes *routes, struct route *route)
{
    card_routes(card, routes);
    for (size_t at = 0; routes_next(routes, &at, route);) {
        if (route->tag == route_tag("sockets"))
            return route->length > PORT_NUMBER_SIZE;
    }
    return false;
}

bool cards_are_of_two_hosts(const tp_card *ours, const tp_card *theirs)
{
    struct routes our_routes, their_routes;
    struct route a, b;
    return find_sockets_route(ours, &our_routes, &a) && find_sockets_route(theirs, &their_routes, &b) &&
           (a.length != b.length ||
            memcmp(a.bytes + PORT_NUMBER_SIZE, b.bytes + PORT_NUMBER_SIZE, a.length - PORT_NUMBER_SIZE) != 0);
}

void card_format(const tp_card *card, char text[TP_CARD_TEXT_SIZE])
{
    sodium_bin2hex(text, TP_CARD_TEXT_SIZE, card->bytes, TP_CARD_SIZE);
}

int card_parse(const char *text, tp_card *card)
{
    static const char blanks[] = " \t\r\n";
    text += strspn(text, blanks);
    size_t digits = strspn(text, "0123456789abcdefABCDEF");
    if (text[digits + strspn(text + digits, blanks)] != '\0')
        return error_set(TP_ERR_CARD, "the card is damaged: character %zu is not a hexadecimal digit",
                         digits + 1);
    if (digits != TP_CARD_TEXT_SIZE - 1 ||
        sodium_hex2bin(card->bytes, TP_CARD_SIZE, text, digits, NULL, NULL, NULL) != 0)
        return error_set(TP_ERR_CARD, "the card is damaged: it has %zu characters instead of %d", digits,
                         TP_CARD_TEXT_SIZE - 1);
    return card_check(card);
}
