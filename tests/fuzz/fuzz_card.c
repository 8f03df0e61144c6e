/* Cards as text and as bytes, and the lists of routes within them. */
#include <sodium.h>

#include "script.h"
#include "tests/support/mock_port.h"

static void walk_routes(const struct routes *routes)
{
    struct route route;
    for (size_t cursor = 0; routes_next(routes, &cursor, &route);)
        CHECK(route.tag && route.length <= TP_ROUTE_MAX &&
              route.bytes + route.length <= routes->bytes + routes->length);
}

static void parse(const char *text)
{
    tp_card card, again;
    char formatted[TP_CARD_TEXT_SIZE];
    int status = tp_card_parse(text, &card);
    CHECK(status == TP_OK || status == TP_ERR_CARD);
    if (status != TP_OK)
        return;
    tp_card_format(&card, formatted);
    CHECK(strcasestr(text, formatted) && tp_card_parse(formatted, &again) == TP_OK);
    CHECK(memcmp(&card, &again, sizeof card) == 0);
}

static void must_have_failed(const tp_completion *completion)
{
    CHECK(completion->status < 0 && completion->error);
}

/* No fuzzer finds a checksum, so the card is given the right one, and then connected to. */
static void connect_with(tp_card card)
{
    enum { CHECKSUM_AT = TP_CARD_SIZE - 4 };
    unsigned char checksum[crypto_shorthash_BYTES], key[crypto_shorthash_KEYBYTES] = {0};
    char text[TP_CARD_TEXT_SIZE];
    tp_peer *peer;
    crypto_shorthash(checksum, card.bytes, CHECKSUM_AT, key);
    memcpy(card.bytes + CHECKSUM_AT, checksum, TP_CARD_SIZE - CHECKSUM_AT);
    tp_card_format(&card, text);
    parse(text);
    if (card_check(&card) != TP_OK)
        return;
    mock_open(0);
    CHECK(tp_peer_add(mock.endpoint, &card, &peer) == TP_OK && tp_peer_connect(peer, NULL) == TP_PENDING);
    tp_poll(mock.endpoint, NULL, 0);
    mock_fail_peers(must_have_failed);
    mock_close();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    char *text = strndup((const char *)bytes, length);
    parse(text);
    free(text);

    struct routes routes = {.length = MIN(length, ROUTES_SIZE)};
    memcpy(routes.bytes, bytes, routes.length);
    walk_routes(&routes);

    tp_card card;
    script_read(&(struct script){bytes, length}, &card, sizeof card);
    connect_with(card);
    return 0;
}
