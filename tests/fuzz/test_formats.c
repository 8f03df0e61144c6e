/* The card and the wire, byte for byte. Releases must understand each other: a change here needs a new
 * version number in the card or the handshake, and a change to docs/protocol.md. */
#include <setjmp.h>
#include <sodium.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

#include "puppet.h"

/* Hexadecimal digits, with spaces between fields. */
static size_t from_hex(const char *hex, unsigned char bytes[TP_FRAME_MIN])
{
    size_t length;
    assert_int_equal(sodium_hex2bin(bytes, TP_FRAME_MIN, hex, strlen(hex), " ", &length, NULL), 0);
    return length;
}

static void assert_bytes(const void *actual, size_t length, const char *hex)
{
    unsigned char wanted[TP_FRAME_MIN];
    char actual_text[2 * TP_FRAME_MIN + 1], wanted_text[sizeof actual_text];
    assert_string_equal(sodium_bin2hex(actual_text, sizeof actual_text, actual, length),
                        sodium_bin2hex(wanted_text, sizeof wanted_text, wanted, from_hex(hex, wanted)));
}

/* ---- Cards and greetings, with every random byte made 0, 1, 2 and so on ---- */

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
                 "01 000102030405060708090a0b0c0d0e0f 11a2 00 24ab 83 616263"
                 "00000000000000000000000000000000000000000000000000000000000000000000 5db1f40a");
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

static void a_greeting(void **state)
{
    enum { ENVELOPE = 48, NONCE_AT = 24 };
    struct greeting hello = {GREETING_HELLO,    .identity = {0xaa, [15] = 0xbb},
                             .flags = 0x0102,   .tag = 0x0304,
                             .pid = 0x05060708, .epoch = 9,
                             .dial = 10,        .terms = {11, 12, 13, 14},
                             .host = "node",    .routes = {2, {0xcc, 0xdd}}};
    unsigned char frame[TP_FRAME_MIN], letter[TP_FRAME_MIN], key[GREETING_KEY_SIZE], first_key[sizeof key];
    unsigned long long length;
    tp_card answerer = known_card();
    (void)state;
    memset(&hello.card, 0xee, sizeof hello.card);
    greeting_first_key(&answerer, first_key);
    assert_bytes(first_key, sizeof key, "f024d559172957b017d930e32a24c70b1763c9045d7a4befa303a9faf2c2a28f");
    greeting_write(&hello, memcpy(key, first_key, sizeof key), frame);
    assert_bytes(key, sizeof key, "a2c624c56d69faeabfbf6a36fb44ea2e448d48f79e92fc167825e42acd99e815");
    assert_bytes(frame, ENVELOPE,
                 "54506873 01 01 01 00 aa0000000000000000000000000000bb"
                 "000102030405060708090a0b0c0d0e0f1011121314151617");
    assert_int_equal(crypto_aead_xchacha20poly1305_ietf_decrypt(letter, &length, NULL, frame + ENVELOPE,
                                                                greeting_size(&hello) - ENVELOPE, frame,
                                                                ENVELOPE, frame + NONCE_AT, first_key),
                     0);
    assert_bytes(letter, length,
                 "0201 0403 08070605 0900000000000000 0a00000000000000"
                 "0b00000000000000 0c00000000000000 0d00000000000000 0e00000000000000"
                 "eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee"
                 "eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee"
                 "6e6f646500000000000000000000000000000000000000000000000000000000"
                 "0000000000000000000000000000000000000000000000000000000000000000 ccdd");
    const enum greeting_type in_order[] = {
        GREETING_HELLO,   GREETING_REFUSE, GREETING_WELCOME, GREETING_PROPOSE, GREETING_ACCEPT,
        GREETING_WITNESS, GREETING_PING,   GREETING_PONG,    GREETING_MEET,    GREETING_MEETING};
    for (size_t i = 0; i < COUNT_OF(in_order); i++)
        assert_int_equal(in_order[i], i + 1);
}

/* ---- Records: type, flags, sequence, data, tag; then length, id; then address; then the operands ---- */

static struct {
    unsigned char bytes[TP_FRAME_MIN];
    size_t length;
} heard[8];
static size_t heard_count, checked_count;
static struct puppet_link *wire;

static void overhear(struct puppet_link *link, const unsigned char *frame, size_t length)
{
    (void)link;
    memcpy(heard[heard_count % COUNT_OF(heard)].bytes, frame, length);
    heard[heard_count++ % COUNT_OF(heard)].length = length;
}

/* An operation's id is its sender's own business, so "ID" stands for it, and then for the same again. */
static char last_id[17];

static const char *with_id(const char *hex)
{
    static char text[2 * TP_FRAME_MIN];
    const char *id = strstr(hex, "ID");
    if (!id)
        return hex;
    snprintf(text, sizeof text, "%.*s%s%s", (int)(id - hex), hex, last_id, id + 2);
    return text;
}

static void hear(const char *hex)
{
    tp_poll(puppet.endpoint, NULL, 0);
    assert_true(checked_count < heard_count);
    const unsigned char *frame = heard[checked_count % COUNT_OF(heard)].bytes;
    if (strstr(hex, "ID"))
        sodium_bin2hex(last_id, sizeof last_id, frame + (frame[0] == RECORD_CLEAR ? 32 : 24),
                       sizeof(uint64_t));
    assert_bytes(frame, heard[checked_count++ % COUNT_OF(heard)].length, with_id(hex));
}

static void say(const char *hex)
{
    unsigned char frame[TP_FRAME_MIN];
    puppet_say(wire, frame, from_hex(with_id(hex), frame));
}

static tp_completion completion_with(int status)
{
    tp_completion completion;
    assert_int_equal(tp_poll(puppet.endpoint, &completion, 1), 1);
    assert_int_equal(completion.status, status);
    return completion;
}

static int link_up(void **state)
{
    (void)state;
    puppet_open(TP_PORT_UNBREAKABLE | TP_PORT_IMMEDIATE);
    puppet.overhear = overhear;
    heard_count = checked_count = 0;
    wire =
        puppet_activate(&(struct terms){.eager_limit = PUPPET_EAGER_LIMIT, .frame_size = PUPPET_FRAME_SIZE});
    tp_poll(puppet.endpoint, NULL, 0);
    memset(heard[0].bytes + 8, 0, 8); /* how much credit it gives at first is no part of the format */
    hear("0b 00 0000 00000000 0000000000000000");
    return 0;
}

static int link_down(void **state)
{
    (void)state;
    assert_int_equal(checked_count, heard_count);
    puppet_close();
    assert_bytes(heard[checked_count % COUNT_OF(heard)].bytes, 2, "0e 00");
    return 0;
}

static void messages(void **state)
{
    static char bytes[4000] = "abc";
    (void)state;
    tp_send(puppet.peer, bytes, 3, 0x1122334455667788, 0xa1a2a3a4, TP_DATA | TP_UNTAGGED, NULL);
    hear("01 03 0100 a4a3a2a1 8877665544332211 616263");
    tp_send(puppet.peer, bytes, 2, 5, 0, TP_SYNC | TP_DELIVERED, NULL);
    hear("02 0c 0200 00000000 0500000000000000 0200000000000000 ID 6162");
    say("06 00 0000 00000000 0000000000000000 0000000000000000 ID");
    say("0d 00 0000 00000000 0300000000000000");
    completion_with(TP_OK);

    tp_send(puppet.peer, bytes, sizeof bytes, 6, 0, 0, NULL);
    hear("03 10 0300 00000000 0600000000000000 a00f000000000000 ID "
         "777777777777777777777777777777777777777777777777");
    say("04 00 0100 00000000 0000000000000000 0300000000000000 ID 2a00000000000000");
    hear("05 00 0400 00000000 0000000000000000 0300000000000000 2a00000000000000 0000000000000000 616263");
    completion_with(TP_OK);

    tp_send(puppet.peer, bytes, 300, 7, 0, 0, NULL);
    hear("0c 00 0500 00000000 2c01000000000000");
    say("0b 40 0200 00000000 0000000000000000");
    hear("03 00 0600 00000000 0700000000000000 2c01000000000000 ID");
}

static void one_sided_operations(void **state)
{
    uint64_t previous = 0;
    char bytes[2];
    (void)state;
    tp_put(puppet.peer, "xy", 2, 0x0b0a, 0x0d0c, 9, TP_DATA, NULL);
    hear("07 02 0100 09000000 0a0b000000000000 0200000000000000 ID 0c0d000000000000 7879");
    say("06 00 0000 01000000 0000000000000000 0000000000000000 ID");
    completion_with(TP_ERR_ACCESS);

    tp_get(puppet.peer, bytes, 2, 1, 2, 0, NULL);
    hear("08 00 0200 00000000 0100000000000000 0200000000000000 ID 0200000000000000");
    say("05 00 0100 00000000 0000000000000000 0200000000000000 ID 0000000000000000 6f");
    say("6b");
    completion_with(TP_OK);
    assert_memory_equal(bytes, "ok", 2);

    tp_atomic(puppet.peer,
              &(tp_atomic_spec){sizeof(tp_atomic_spec), TP_ATOMIC_COMPARE_SWAP, 8, 1, 16, 3, 4, &previous}, 0,
              NULL);
    hear("09 02 0300 03000000 0100000000000000 0800000000000000 ID 1000000000000000 0300000000000000 "
         "0400000000000000");
    say("06 00 0200 00000000 0102030405060708 0000000000000000 ID");
    completion_with(TP_OK);
    assert_int_equal(previous, 0x0807060504030201);

    tp_flush(puppet.peer, 0, NULL);
    hear("0a 00 0400 00000000 0000000000000000 0000000000000000 ID");
}

int main(void)
{
    static randombytes_implementation predictable;
    predictable = randombytes_sysrandom_implementation;
    const struct CMUnitTest records[] = {
        cmocka_unit_test_setup_teardown(messages, link_up, link_down),
        cmocka_unit_test_setup_teardown(one_sided_operations, link_up, link_down)};
    const struct CMUnitTest secrets[] = {cmocka_unit_test(a_card), cmocka_unit_test(route_tags),
                                         cmocka_unit_test(a_greeting)};
    int failed = cmocka_run_group_tests(records, NULL, NULL);
    predictable.buf = count_upwards;
    randombytes_set_implementation(&predictable);
    return failed + cmocka_run_group_tests(secrets, NULL, NULL);
}
