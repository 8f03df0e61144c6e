/* Records, byte for byte: type, flags, sequence, data, tag; then length, id; then address; then the operands.
 * A change here needs a new protocol version, and a change to docs/protocol.md. */
#include "tests/support/hex.h"
#include "tests/support/mock_port.h"

static struct {
    unsigned char bytes[TP_FRAME_MIN];
    size_t length;
} heard[8];
static size_t heard_count, checked_count;
static struct mock_link *wire;

static void on_commit(struct mock_link *link, const unsigned char *frame, size_t length)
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
    tp_poll(mock.endpoint, NULL, 0);
    assert_true(checked_count < heard_count);
    const unsigned char *frame = heard[checked_count % COUNT_OF(heard)].bytes;
    if (strstr(hex, "ID"))
        sodium_bin2hex(last_id, sizeof last_id, frame + (frame[0] == RECORD_CTS ? 32 : 24), sizeof(uint64_t));
    assert_bytes(frame, heard[checked_count++ % COUNT_OF(heard)].length, with_id(hex));
}

static void say(const char *hex)
{
    unsigned char frame[TP_FRAME_MIN];
    mock_deliver(wire, frame, from_hex(with_id(hex), frame));
}

static tp_completion completion_with(int status)
{
    tp_completion completion;
    assert_int_equal(tp_poll(mock.endpoint, &completion, 1), 1);
    assert_int_equal(completion.status, status);
    return completion;
}

static int link_up(void **state)
{
    (void)state;
    mock_open(TP_PORT_UNBREAKABLE | TP_PORT_IMMEDIATE);
    mock.on_commit = on_commit;
    heard_count = checked_count = 0;
    wire = mock_activate(
        &(struct link_parameters){.eager_limit = MOCK_EAGER_LIMIT, .frame_size = MOCK_FRAME_SIZE});
    tp_poll(mock.endpoint, NULL, 0);
    memset(heard[0].bytes + 8, 0, 8); /* how much credit it gives at first is no part of the format */
    hear("0b 00 0000 00000000 0000000000000000");
    return 0;
}

static int link_down(void **state)
{
    (void)state;
    assert_int_equal(checked_count, heard_count);
    mock_close();
    assert_bytes(heard[checked_count % COUNT_OF(heard)].bytes, 2, "0f 00");
    return 0;
}

static void messages(void **state)
{
    static char bytes[4000] = "abc";
    (void)state;
    tp_send(mock.peer, bytes, 3, 0x1122334455667788, 0xa1a2a3a4, TP_DATA | TP_UNTAGGED, NULL);
    hear("01 03 0100 a4a3a2a1 8877665544332211 616263");
    tp_send(mock.peer, bytes, 2, 5, 0, TP_SYNC | TP_DELIVERED, NULL);
    hear("02 0c 0200 00000000 0500000000000000 0200000000000000 ID 6162");
    say("06 00 0000 00000000 0000000000000000 0000000000000000 ID");
    say("10 00 0000 00010000 0300000000000000");
    completion_with(TP_OK);

    tp_send(mock.peer, bytes, sizeof bytes, 6, 0, 0, NULL);
    hear("03 14 0300 00000000 0600000000000000 a00f000000000000 ID "
         "777777777777777777777777777777777777777777777777");
    say("04 00 0100 00000000 0000000000000000 0300000000000000 ID 2a00000000000000");
    hear("05 00 0400 00000000 0000000000000000 0300000000000000 2a00000000000000 0000000000000000 616263");
    completion_with(TP_OK);

    tp_send(mock.peer, bytes, 300, 7, 0, 0, NULL);
    hear("03 44 0500 00000000 0700000000000000 2c01000000000000 ID");
}

static void flow_control(void **state)
{
    (void)state;
    say("0b 00 0000 00000000 0010000000000000");
    say("0c 00 0100 00000000 0000000000000000");
    hear("0d 00 0100 00000000 0010000000000000");

    say("10 40 0000 00010000 0200000000000000");
    assert_int_equal(tp_send(mock.peer, "a", 1, 5, 0, TP_INJECT, NULL), TP_RETRY);
    hear("0e 00 0200 00000000 0000000000000000");
    assert_int_equal(tp_send(mock.peer, "a", 1, 5, 0, 0, NULL), TP_PENDING);
    hear("02 44 0300 00000000 0500000000000000 0100000000000000 ID 61");
    say("06 00 0200 00000000 0000000000000000 0000000000000000 ID");
    completion_with(TP_OK);
}

static void one_sided_operations(void **state)
{
    uint64_t previous = 0;
    char bytes[2];
    (void)state;
    tp_put(mock.peer, "xy", 2, 0x0b0a, 0x0d0c, 9, TP_DATA, NULL);
    hear("07 02 0100 09000000 0a0b000000000000 0200000000000000 ID 0c0d000000000000 7879");
    say("06 00 0000 01000000 0000000000000000 0000000000000000 ID");
    completion_with(TP_ERR_ACCESS);

    tp_get(mock.peer, bytes, 2, 1, 2, 0, NULL);
    hear("08 00 0200 00000000 0100000000000000 0200000000000000 ID 0200000000000000");
    say("05 00 0100 00000000 0000000000000000 0200000000000000 ID 0000000000000000 6f");
    say("6b");
    completion_with(TP_OK);
    assert_memory_equal(bytes, "ok", 2);

    tp_atomic(mock.peer,
              &(tp_atomic_spec){sizeof(tp_atomic_spec), TP_ATOMIC_COMPARE_SWAP, 8, 1, 16, 3, 4, &previous}, 0,
              NULL);
    hear("09 02 0300 03000000 0100000000000000 0800000000000000 ID 1000000000000000 0300000000000000 "
         "0400000000000000");
    say("06 00 0200 00000000 0102030405060708 0000000000000000 ID");
    completion_with(TP_OK);
    assert_int_equal(previous, 0x0807060504030201);

    tp_flush(mock.peer, 0, NULL);
    hear("0a 00 0400 00000000 0000000000000000 0000000000000000 ID");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(messages, link_up, link_down),
        cmocka_unit_test_setup_teardown(flow_control, link_up, link_down),
        cmocka_unit_test_setup_teardown(one_sided_operations, link_up, link_down)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
