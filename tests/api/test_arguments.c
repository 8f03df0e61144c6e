/* Wrong arguments and damaged cards are refused with the cause, and leave the endpoint as it was. */
#include <stdio.h>
#include <string.h>

#include "tests/support/endpoint.h"

#define assert_refused(call, cause)                                                                          \
    (assert_status(call, TP_ERR_ARGUMENT), assert_contains(tp_last_error(), cause))

static tp_endpoint *endpoint, *other;
static tp_peer *self, *foreign;
static char bytes[TP_INJECT_MAX + 1];

static int open_two(void **state)
{
    (void)state;
    endpoint = open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=shm"));
    other = open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=shm"));
    self = add_peer(endpoint, tp_endpoint_card(endpoint));
    foreign = add_peer(other, tp_endpoint_card(endpoint));
    return 0;
}

static int still_works(void **state)
{
    tp_completion completion;
    (void)state;
    assert_int_equal(tp_poll(endpoint, &completion, 1), 0);
    send_pattern(endpoint, self, 100, 1);
    receive_pattern(endpoint, NULL, 100, 1);
    return tp_close(endpoint) | tp_close(other);
}

static void endpoints_and_peers(void **state)
{
    tp_endpoint *opened = endpoint;
    tp_peer *peer;
    (void)state;
    assert_refused(tp_open(NULL, NULL), "endpoint is NULL");
    assert_refused(tp_open(&(tp_options){0}, &opened), "size is not set");
    assert_null(opened);
    assert_refused(tp_open(&(tp_options){sizeof(tp_options), .flags = 1 << 20}, &opened), "flag");
    assert_status(tp_close(NULL), TP_OK);
    assert_refused(tp_peer_add(NULL, tp_endpoint_card(other), &peer), "endpoint is NULL");
    assert_refused(tp_peer_add(endpoint, NULL, &peer), "card is NULL");
    assert_refused(tp_peer_add(endpoint, tp_endpoint_card(other), NULL), "peer is NULL");
    assert_refused(tp_peer_connect(NULL, NULL), "peer is NULL");
    assert_refused(tp_peer_query(NULL, &(tp_peer_info){.size = sizeof(tp_peer_info)}), "peer is NULL");
    assert_refused(tp_peer_query(self, &(tp_peer_info){0}), "size is not set");
    assert_refused(tp_poll(NULL, NULL, 0), "endpoint is NULL");
    assert_refused(tp_poll(endpoint, NULL, 1), "completions is NULL");
    assert_refused(tp_wait(NULL, NULL, 0, 0), "endpoint is NULL");
    assert_refused(tp_wait(endpoint, NULL, 1, 0), "completions is NULL");
    assert_refused(tp_descriptor(NULL), "endpoint is NULL");
    assert_refused(tp_arm(NULL), "endpoint is NULL");
    assert_refused(tp_survey(NULL, NULL, NULL), "visit is NULL");
    assert_refused(tp_check_file(NULL, NULL, NULL), "path is NULL");
}

static void messages(void **state)
{
    tp_completion found;
    (void)state;
    assert_refused(tp_send(NULL, bytes, 1, 0, 0, 0, NULL), "peer is NULL");
    assert_refused(tp_send(self, NULL, 1, 0, 0, 0, NULL), "buffer is NULL");
    assert_refused(tp_send(self, bytes, 1, 0, 0, TP_CLAIM, NULL), "flag");
    assert_refused(tp_send(self, bytes, sizeof bytes, 0, 0, TP_INJECT, NULL), "at most 256");
    assert_refused(tp_send(self, bytes, 1, 0, 0, TP_INJECT | TP_SYNC, NULL), "TP_SYNC");
    assert_refused(tp_recv(NULL, NULL, bytes, 1, 0, 0, 0, NULL), "endpoint is NULL");
    assert_refused(tp_recv(endpoint, foreign, bytes, 1, 0, 0, 0, NULL), "not the peer's");
    assert_refused(tp_recv(endpoint, NULL, NULL, 1, 0, 0, 0, NULL), "buffer is NULL");
    assert_refused(tp_recv(endpoint, NULL, bytes, 1, 0, 0, TP_SYNC, NULL), "flag");
    assert_refused(tp_recv_multi(endpoint, foreign, bytes, 1, 0, NULL), "not the peer's");
    assert_refused(tp_recv_multi(endpoint, NULL, NULL, 1, 0, NULL), "buffer is NULL");
    assert_refused(tp_probe(endpoint, foreign, 0, 0, 0, &found, NULL), "not the peer's");
    assert_refused(tp_probe(endpoint, NULL, 0, 0, 0, NULL, NULL), "found is NULL");
    assert_refused(tp_probe(endpoint, NULL, 0, 0, TP_SILENT, &found, NULL), "flag");
    assert_refused(tp_probe(endpoint, NULL, 0, 0, TP_CLAIM, &found, NULL), "TP_CLAIM");
    assert_refused(tp_recv_claimed(NULL, NULL, 0, NULL), "message is NULL");
    assert_refused(tp_cancel(NULL, NULL), "endpoint is NULL");
}

static void layouts(void **state)
{
    const struct iovec hollow[] = {{bytes, 1}, {NULL, 1}}, endless[] = {{bytes, SIZE_MAX}, {bytes, 1}};
    const struct iovec long_pair[] = {{bytes, 200}, {bytes, 200}};
    const struct {
        tp_layout layout;
        const char *cause;
    } wrong[] = {{{0}, "size is not set"},
                 {{sizeof(tp_layout), .iov_count = 1}, "no list"},
                 {{sizeof(tp_layout), hollow, .iov_count = 2}, "piece 1"},
                 {{sizeof(tp_layout), endless, .iov_count = 2}, "piece 1"}};
    tp_completion found;
    tp_message *claimed;
    (void)state;
    send_pattern(endpoint, self, 0, 9);
    assert_status(tp_probe(endpoint, self, 9, 0, TP_CLAIM, &found, &claimed), TP_OK);
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        assert_refused(tp_sendv(self, &wrong[i].layout, 0, 0, 0, NULL), wrong[i].cause);
        assert_refused(tp_recvv(endpoint, NULL, &wrong[i].layout, 0, 0, 0, NULL), wrong[i].cause);
        assert_refused(tp_recv_claimed(claimed, &wrong[i].layout, 0, NULL), wrong[i].cause);
    }
    assert_refused(
        tp_sendv(self, &(tp_layout){sizeof(tp_layout), long_pair, .iov_count = 2}, 0, 0, TP_INJECT, NULL),
        "at most 256");
    assert_refused(tp_recv_claimed(claimed, NULL, TP_SYNC, NULL), "flag");
    finish(endpoint, tp_recv_claimed(claimed, NULL, 0, NULL));
}

static void memory_and_one_sided_operations(void **state)
{
    const size_t size = sizeof(tp_region_spec), atomic_size = sizeof(tp_atomic_spec);
    tp_region *region;
    void *memory;
    (void)state;
    assert_refused(tp_alloc(endpoint, 1, NULL), "memory is NULL");
    assert_status(tp_alloc(endpoint, SIZE_MAX, &memory), TP_ERR_MEMORY);
    assert_status(tp_alloc(endpoint, PTRDIFF_MAX / 2, &memory), TP_ERR_MEMORY);
    assert_status(tp_alloc(endpoint, 0, &memory), TP_OK);
    assert_refused(tp_free(endpoint, (char *)memory + 1), "did not come from tp_alloc()");
    assert_refused(tp_free(other, memory), "did not come from tp_alloc()");
    assert_status(tp_free(endpoint, memory), TP_OK);
    assert_refused(tp_free(endpoint, memory), "did not come from tp_alloc()");
    assert_status(tp_free(endpoint, NULL), TP_OK);
    assert_refused(tp_register(endpoint, &(tp_region_spec){0}, &region), "size is not set");
    assert_refused(tp_register(endpoint, &(tp_region_spec){size, .length = 1}, &region), "bounded");
    assert_refused(tp_register(endpoint, &(tp_region_spec){size, bytes, .length = SIZE_MAX}, &region),
                   "bounded");
    assert_refused(tp_register(endpoint, &(tp_region_spec){size, bytes, .flags = 1 << 9}, &region), "flag");
    assert_status(tp_register(endpoint, &(tp_region_spec){size, bytes, .memory_type = 1}, &region),
                  TP_ERR_UNSUPPORTED);
    assert_refused(tp_deregister(NULL), "region is NULL");
    assert_refused(tp_put(self, NULL, 1, 0, 0, 0, 0, NULL), "buffer is NULL");
    assert_refused(tp_put(self, bytes, sizeof bytes, 0, 0, 0, TP_INJECT, NULL), "at most 256");
    assert_refused(tp_put(self, bytes, 1, 0, 0, 0, TP_SYNC, NULL), "flag");
    assert_refused(tp_get(self, NULL, 1, 0, 0, 0, NULL), "buffer is NULL");
    assert_refused(tp_get(self, bytes, 1, 0, 0, TP_INJECT, NULL), "flag");
    assert_refused(tp_atomic(self, NULL, 0, NULL), "spec is NULL");
    assert_refused(tp_atomic(self, &(tp_atomic_spec){atomic_size, .width = 3}, 0, NULL), "4 or 8");
    assert_refused(tp_atomic(self, &(tp_atomic_spec){atomic_size, 99, .width = 8}, 0, NULL), "kind");
    assert_refused(tp_flush(NULL, 0, NULL), "peer is NULL");
    assert_refused(tp_flush(self, TP_DATA, NULL), "flag");
}

static void every_flipped_bit_of_a_card_is_noticed(void **state)
{
    tp_peer *peer;
    (void)state;
    for (unsigned bit = 0; bit < 8 * TP_CARD_SIZE; bit++) {
        tp_card card = *tp_endpoint_card(other);
        char text[TP_CARD_TEXT_SIZE];
        card.bytes[bit / 8] ^= 1 << bit % 8;
        assert_status(tp_peer_add(endpoint, &card, &peer), TP_ERR_CARD);
        assert_contains(tp_last_error(), "damaged");
        tp_card_format(&card, text);
        assert_status(tp_card_parse(text, &card), TP_ERR_CARD);
    }
    assert_status(tp_peer_add(endpoint, &(tp_card){0}, &peer), TP_ERR_CARD);
    assert_null(tp_peer_next(endpoint, self));
}

static void damaged_text_is_noticed_and_never_quoted(void **state)
{
    char text[TP_CARD_TEXT_SIZE], damaged[2 * TP_CARD_TEXT_SIZE + 8], secret[17] = "";
    tp_card card;
    (void)state;
    tp_card_format(tp_endpoint_card(other), text);
    memcpy(secret, text + 4, sizeof secret - 1);
    for (int length = 0; length < TP_CARD_TEXT_SIZE - 1; length++) {
        snprintf(damaged, sizeof damaged, "%.*s", length, text);
        assert_status(tp_card_parse(damaged, &card), TP_ERR_CARD);
        snprintf(damaged, sizeof damaged, "%.*s\xff%s", length, text, text + length + 1);
        assert_status(tp_card_parse(damaged, &card), TP_ERR_CARD);
        assert_null(strstr(tp_last_error(), secret));
    }
    snprintf(damaged, sizeof damaged, "%s%s", text, text);
    assert_status(tp_card_parse(damaged, &card), TP_ERR_CARD);
    assert_refused(tp_card_parse(NULL, &card), "text is NULL");
    snprintf(damaged, sizeof damaged, " \t%s\r\n", text);
    assert_status(tp_card_parse(damaged, &card), TP_OK);
    assert_memory_equal(&card, tp_endpoint_card(other), sizeof card);
}

static void every_status_has_its_words(void **state)
{
    char version[32];
    (void)state;
#define CHECK_STATUS(name, value, meaning) assert_string_equal(tp_status_text(value), meaning);
    TP_STATUSES(CHECK_STATUS)
    assert_non_null(tp_status_text(INT32_MIN));
    snprintf(version, sizeof version, "%d.%d.%d", TP_VERSION_MAJOR, TP_VERSION_MINOR, TP_VERSION_PATCH);
    assert_string_equal(tp_version(), version);
}

#define argument_test(function) cmocka_unit_test_setup_teardown(function, open_two, still_works)

int main(void)
{
    const struct CMUnitTest tests[] = {argument_test(endpoints_and_peers),
                                       argument_test(messages),
                                       argument_test(layouts),
                                       argument_test(memory_and_one_sided_operations),
                                       argument_test(every_flipped_bit_of_a_card_is_noticed),
                                       argument_test(damaged_text_is_noticed_and_never_quoted),
                                       cmocka_unit_test(every_status_has_its_words)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
