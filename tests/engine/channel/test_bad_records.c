/* A peer that sends a malformed record fails alone, with the cause. */
#include <string.h>

#include "engine/endpoint.h"
#include "tests/support/violation.h"

enum { NEXT = 0xffff }; /* stands for the right sequence number */

static const struct bad_record {
    struct header header;
    size_t length; /* of the frame; 0 for that of its header */
    const char *cause;
} bad_records[] = {
    {{RECORD_SHORT, .sequence = NEXT}, 15, "shorter than any record"},
    {{0, .sequence = NEXT}, 0, "unknown type"},
    {{RECORD_TYPES, .sequence = NEXT}, 0, "unknown type"},
    {{RECORD_ATOMIC, .sequence = NEXT}, 40, "cut short"},
    {{RECORD_RTS, WIRE_REMOTE_KEY, .sequence = NEXT}, 0, "cut short"},
    {{RECORD_SHORT, .sequence = 999}, 0, ": record 999 came where "},
    {{RECORD_EAGER, .sequence = NEXT, .length = UINT64_MAX}, 0, "credit"},
    {{RECORD_EAGER, .sequence = NEXT, .length = 4}, 100, "longer than its record says"},
    {{RECORD_CTS, .sequence = NEXT, .length = 1, .id = UINT64_MAX}, 0, "not offered"},
    {{RECORD_DATA, .sequence = NEXT, .length = 8, .id = 1}, 48, "not asked for"},
    {{RECORD_FIN, .sequence = NEXT, .id = UINT64_C(1) << 32}, 0, "not waiting"},
    {{RECORD_ACK, .tag = 1000}, 0, "never sent"},
};

static void send_bad_record(tp_peer *peer, const void *detail)
{
    struct channel *channel = &peer->state->channel;
    const struct bad_record *record = detail;
    struct header header = record->header;
    size_t length = record->length ? record->length : header_size(header.type);
    char *frame = channel->provider->reserve(channel->link, length);
    assert_non_null(frame);
    if (header.sequence == NEXT)
        header.sequence = (uint16_t)channel->sent;
    char bytes[sizeof header] = {0};
    header_write(bytes, &header, header.sequence);
    memcpy(memset(frame, 0, length), bytes, MIN(length, sizeof bytes));
    channel->provider->commit(channel->link, length);
    if (!channel->immediate)
        assert_status(channel->provider->flush(channel->link), TP_OK);
}

static void each_wrong_record_is_named(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(bad_records); i++) {
        assert_violation_is_named(
            (struct violation){"TRANSPORT_PROVIDERS=shm", send_bad_record, &bad_records[i]},
            bad_records[i].cause);
        assert_violation_is_named(
            (struct violation){"TRANSPORT_PROVIDERS=sockets", send_bad_record, &bad_records[i]},
            bad_records[i].cause);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        support_test(each_wrong_record_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
