/* The card and the handshake, byte for byte, with every random byte made 0, 1, 2 and so on. A change here
 * needs a new version number, and a change to docs/protocol.md. */
#include "tests/support/hex.h"
#include "tests/support/mock_port.h"

static void count_upwards(void *const bytes, const size_t length)
{
    for (size_t i = 0; i < length; i++)
        ((unsigned char *)bytes)[i] = i;
}

static int write_route(tp_port *port, unsigned char *route, size_t room)
{
    assert_true(room >= strlen(port->arguments));
    memcpy(route, port->arguments, strlen(port->arguments));
    return (int)strlen(port->arguments);
}

static struct port shm = {.public.arguments = "", .provider = {.name = "shm", .route = write_route}};
static struct port sockets = {.public = {.arguments = "abc", .flags = TP_PORT_WITNESS},
                              .provider = {.name = "sockets", .route = write_route},
                              .auxiliary = true};
static const struct ports ports = {{&sockets, &shm}, .count = 2};

static tp_card known_card(void)
{
    tp_card card;
    card_begin(&card);
    assert_true(card_finish(&card, &ports));
    return card;
}

static void a_card(void **state)
{
    tp_card card = known_card();
    unsigned char identity[TP_IDENTITY_SIZE];
    char text[TP_CARD_TEXT_SIZE];
    (void)state;
    assert_bytes(&card, sizeof card,
                 "02 000102030405060708090a0b0c0d0e0f 11a2 00 24ab 83 616263"
                 "00000000000000000000000000000000000000000000000000000000000000000000 1c47070f");
    tp_card_format(&card, text);
    assert_bytes(&card, sizeof card, text);
    card_identity(&card, identity);
    assert_bytes(identity, sizeof identity, "bdd1d8b81d1c67273bd3f1687b1aeaaf");
}

static void route_tags(void **state)
{
    (void)state;
    assert_int_equal(route_tag("verbs-cm"), 0x6d7c);
    assert_int_equal(route_tag("verbs-ucm"), 0x6860);
    assert_int_equal(route_tag("psm"), 0x24ec);
    assert_int_equal(route_tag("scif"), 0x9dc7);
}

static void a_hello(void **state)
{
    enum { HEADER = 48, NONCE_AT = 24 };
    struct handshake hello = {HANDSHAKE_HELLO,       .flags = 0x0102,
                              .tag = 0x0304,         .pid = 0x05060708,
                              .rank_plus_1 = 0x1011, .epoch = 9,
                              .pairing = 10,         .parameters = {11, 12, 13, 14, 15},
                              .host = "node",        .routes = {2, {0xcc, 0xdd}}};
    unsigned char frame[TP_FRAME_MIN], body[TP_FRAME_MIN], key[HANDSHAKE_KEY_SIZE], first_key[sizeof key];
    unsigned long long length;
    tp_card acceptor = known_card();
    (void)state;
    memset(&hello.card, 0xee, sizeof hello.card);
    handshake_first_key(&acceptor, first_key);
    assert_bytes(first_key, sizeof key, "f024d559172957b017d930e32a24c70b1763c9045d7a4befa303a9faf2c2a28f");
    handshake_write(&hello, memcpy(key, first_key, sizeof key), frame);
    assert_bytes(key, sizeof key, "a2c624c56d69faeabfbf6a36fb44ea2e448d48f79e92fc167825e42acd99e815");
    assert_bytes(frame, HEADER,
                 "54506873 01 02 02 00 00000000000000000000000000000000"
                 "000102030405060708090a0b0c0d0e0f1011121314151617");
    assert_int_equal(crypto_aead_xchacha20poly1305_ietf_decrypt(body, &length, NULL, frame + HEADER,
                                                                handshake_size(&hello) - HEADER, frame,
                                                                HEADER, frame + NONCE_AT, first_key),
                     0);
    assert_bytes(body, length,
                 "0201 0403 08070605 11100000 00000000 0900000000000000 0a00000000000000"
                 "0b00000000000000 0c00000000000000 0d00000000000000 0e00000000000000 0f00000000000000"
                 "eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee"
                 "eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee"
                 "6e6f646500000000000000000000000000000000000000000000000000000000"
                 "0000000000000000000000000000000000000000000000000000000000000000 ccdd");
    const enum handshake_type in_order[] = {
        HANDSHAKE_HELLO,     HANDSHAKE_REFUSE,     HANDSHAKE_WELCOME,   HANDSHAKE_PROPOSE, HANDSHAKE_ACCEPT,
        HANDSHAKE_LIVENESS,  HANDSHAKE_PING,       HANDSHAKE_PONG,      HANDSHAKE_MEET,    HANDSHAKE_MEETING,
        HANDSHAKE_KEY_OFFER, HANDSHAKE_KEY_ANSWER, HANDSHAKE_KEY_DEMAND};
    for (size_t i = 0; i < COUNT_OF(in_order); i++)
        assert_int_equal(in_order[i], i + 1);
}

int main(void)
{
    static randombytes_implementation predictable;
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_card), cmocka_unit_test(route_tags),
                                       cmocka_unit_test(a_hello)};
    predictable = randombytes_sysrandom_implementation;
    predictable.buf = count_upwards;
    randombytes_set_implementation(&predictable);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
