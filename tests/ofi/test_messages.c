/* Tagged and untagged messages, and their entries. */
#include "sides.h"

#include <stdlib.h>
#include <string.h>

enum { LARGE = 3 << 20 };
static char sent[LARGE], received[LARGE];
static struct fi_context sending, receiving;

#define MESSAGE(buffer, length, ...)                                                                         \
    (&(struct fi_msg_tagged){.msg_iov = &(struct iovec){(buffer), (length)}, .iov_count = 1, __VA_ARGS__})

static void every_size_arrives_with_its_tag_and_data(void **state)
{
    open_sides((struct choices){0});
    const size_t sizes[] = {0, 1, 256, 257, 70000, LARGE};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        pattern_fill(sent, sizes[i], i);
        post(fi_trecv(b.ep, received, LARGE, NULL, FI_ADDR_UNSPEC, 1ULL << 63, 0xff, &receiving));
        post(fi_tsenddata(a.ep, sent, sizes[i], NULL, 0xfedcba98, OTHER, 1ULL << 63 | i, &sending));
        struct fi_cq_tagged_entry entry = expect_entry(&b, &receiving);
        assert_int_equal(entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
        assert_int_equal(entry.len, sizes[i]);
        assert_int_equal(entry.tag, 1ULL << 63 | i);
        assert_int_equal(entry.data, 0xfedcba98);
        assert_pattern(received, sizes[i], i);
        assert_int_equal(expect_entry(&a, &sending).flags, FI_TAGGED | FI_SEND);
    }
}

static void untagged_messages_match_apart_from_tagged_ones(void **state)
{
    open_sides((struct choices){0});
    post(fi_trecv(b.ep, received, 8, NULL, FI_ADDR_UNSPEC, 0, ~0ULL, NULL));
    post(fi_send(a.ep, "one", 4, NULL, OTHER, &sending));
    post(fi_injectdata(a.ep, "two", 4, 2, OTHER));
    assert_int_equal(expect_entry(&a, &sending).flags, FI_MSG | FI_SEND);
    expect_silence(&b);
    post(fi_recv(b.ep, received, 8, NULL, OTHER, &receiving));
    assert_int_equal(expect_entry(&b, &receiving).flags, FI_MSG | FI_RECV);
    assert_string_equal(received, "one");
    post(fi_recv(b.ep, received, 8, NULL, OTHER, &receiving));
    assert_int_equal(expect_entry(&b, &receiving).data, 2);
    expect_silence(&a);
}

static void pieces_are_gathered_and_scattered(void **state)
{
    open_sides((struct choices){0});
    pattern_fill(sent, LARGE, 1);
    struct iovec out[] = {{sent, 5}, {NULL, 0}, {sent + 5, LARGE - 5}};
    struct iovec in[] = {{received, 100000}, {received + 100000, LARGE - 100000}};
    post(fi_trecvv(b.ep, in, NULL, 2, OTHER, 1, 0, &receiving));
    post(fi_tsendv(a.ep, out, NULL, 3, OTHER, 1, &sending));
    assert_int_equal(expect_entry(&b, &receiving).len, LARGE);
    assert_pattern(received, LARGE, 1);

    post(fi_recvv(b.ep, NULL, NULL, 0, OTHER, &receiving));
    post(fi_sendv(a.ep, NULL, NULL, 0, OTHER, &sending));
    assert_int_equal(expect_entry(&b, &receiving).len, 0);
}

static void truncation_fails_the_receive_alone(void **state)
{
    open_sides((struct choices){0});
    for (size_t size = 11; size < LARGE; size *= 50) {
        pattern_fill(sent, size, size);
        post(fi_trecv(b.ep, received, 10, NULL, OTHER, 3, 0, &receiving));
        post(fi_tsenddata(a.ep, sent, size, NULL, 9, OTHER, 3, &sending));
        struct fi_cq_err_entry entry = expect_error(&b, &receiving, FI_ETRUNC);
        assert_int_equal(entry.len, 10);
        assert_int_equal(entry.olen, size - 10);
        assert_int_equal(entry.tag, 3);
        assert_int_equal(entry.data, 9);
        assert_memory_equal(received, sent, 10);
        expect_entry(&a, &sending);
    }
}

static void an_injected_buffer_is_free_at_once(void **state)
{
    open_sides((struct choices){0});
    assert_int_equal(fi_tinject(a.ep, sent, 257, OTHER, 0), -FI_EMSGSIZE);
    /* There is no link yet, so this one has to wait in a copy. */
    pattern_fill(sent, 256, 4);
    post(fi_tsendmsg(a.ep, MESSAGE(sent, 256, .context = &sending), FI_INJECT));
    memset(sent, 0, 256);
    post(fi_trecv(b.ep, received, 256, NULL, OTHER, 0, 0, &receiving));
    expect_entry(&b, &receiving);
    assert_pattern(received, 256, 4);
    expect_entry(&a, &sending);
}

/* Open MPI acknowledges a synchronous send this way, and may then compute for long. */
static void a_send_without_an_entry_leaves_without_polling(void **state)
{
    open_sides((struct choices){.cq_bind_flags = FI_SELECTIVE_COMPLETION, .rx_flags = FI_COMPLETION});
    post(fi_inject(a.ep, NULL, 0, OTHER));
    advance_for_ms(20);
    for (int i = 0; i < 3; i++) {
        post(fi_trecv(b.ep, NULL, 0, NULL, OTHER, 0, 0, &receiving));
        post(fi_tsendmsg(a.ep, &(struct fi_msg_tagged){.addr = OTHER}, 0));
    }
    struct fi_cq_tagged_entry entry;
    for (int i = 0; i < 3; i++)
        assert_int_equal(fi_cq_sread(b.cq, &entry, 1, NULL, PATIENCE_MS), 1);
}

static void selective_completion_still_counts_and_reports_errors(void **state)
{
    open_sides((struct choices){.cq_bind_flags = FI_SELECTIVE_COMPLETION});
    bind_counter(&a, FI_SEND);
    bind_counter(&b, FI_RECV);
    post(fi_tsend(a.ep, sent, LARGE, NULL, OTHER, 0, NULL));
    post(fi_tinject(a.ep, sent, 8, OTHER, 0));
    post(fi_trecv(b.ep, received, LARGE, NULL, OTHER, 0, 0, NULL));
    post(fi_trecv(b.ep, NULL, 0, NULL, OTHER, 0, 0, &receiving));
    expect_error(&b, &receiving, FI_ETRUNC);
    await(fi_cntr_read(a.counter) == 2 && fi_cntr_read(b.counter) == 1);
    assert_int_equal(fi_cntr_readerr(b.counter), 1);
    expect_silence(&a);
    expect_silence(&b);

    post(fi_tsendmsg(a.ep, MESSAGE(sent, 8, .context = &sending), FI_COMPLETION));
    expect_entry(&a, &sending);
    assert_ok(fi_control(&b.ep->fid, FI_SETOPSFLAG, &(uint64_t){FI_RECV | FI_COMPLETION}));
    post(fi_trecv(b.ep, received, 8, NULL, OTHER, 0, 0, &receiving));
    expect_entry(&b, &receiving);
}

/* So that a side acknowledges nothing until it is advanced. */
static void open_sides_without_threads(void)
{
    setenv("TRANSPORT_PROGRESS", "off", 1);
    open_sides((struct choices){.tx_flags = FI_DELIVERY_COMPLETE});
    unsetenv("TRANSPORT_PROGRESS");
}

static void completion_levels_are_kept(void **state)
{
    open_sides_without_threads();
    post(fi_tsendmsg(a.ep, MESSAGE(sent, 8, .tag = 1, .context = &sending), FI_MATCH_COMPLETE));
    expect_silence(&a);
    post(fi_trecv(b.ep, received, 8, NULL, OTHER, 1, 0, &receiving));
    expect_entry(&a, &sending);

    struct fi_cq_tagged_entry entry;
    post(fi_tsend(a.ep, sent, 8, NULL, OTHER, 2, &sending));
    assert_int_equal(fi_cq_sread(a.cq, &entry, 1, NULL, 20), -FI_EAGAIN);
    expect_entry(&a, &sending);
}

static void a_setting_spares_messages_the_default_level(void **state)
{
    setenv("FI_TRANSPORT_AWAIT_DELIVERY", "no", 1);
    open_sides_without_threads();
    unsetenv("FI_TRANSPORT_AWAIT_DELIVERY");
    post(fi_inject(a.ep, NULL, 0, OTHER));
    advance_for_ms(20);
    struct fi_cq_tagged_entry entry;
    post(fi_tsend(a.ep, sent, 8, NULL, OTHER, 0, &sending));
    assert_int_equal(fi_cq_sread(a.cq, &entry, 1, NULL, PATIENCE_MS), 1);
    post(fi_tsendmsg(a.ep, MESSAGE(sent, 8, .context = &sending), FI_DELIVERY_COMPLETE));
    assert_int_equal(fi_cq_sread(a.cq, &entry, 1, NULL, 20), -FI_EAGAIN);
    expect_entry(&a, &sending);
}

static void peek_claim_and_discard(void **state)
{
    open_sides((struct choices){0});
    struct fi_context claims[2];
    post(fi_trecvmsg(b.ep, &(struct fi_msg_tagged){.tag = 1, .context = &receiving}, FI_PEEK));
    expect_error(&b, &receiving, FI_ENOMSG);
    pattern_fill(sent, LARGE, 5);
    for (uint64_t data = 0; data < 4; data++)
        post(fi_tsenddata(a.ep, sent, LARGE - data, NULL, data, OTHER, 1, &sending));
    post(fi_tinject(a.ep, NULL, 0, OTHER, 2));
    post(fi_trecv(b.ep, NULL, 0, NULL, OTHER, 2, 0, &receiving));
    expect_entry(&b, &receiving);

    const struct {
        uint64_t flags;
        struct fi_context *context;
        uint64_t found;
    } steps[] = {{0, &receiving, 0},
                 {FI_CLAIM, &claims[0], 0},
                 {FI_DISCARD, &receiving, 1},
                 {FI_CLAIM, &claims[1], 2},
                 {0, &receiving, 3}};
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        post(fi_trecvmsg(b.ep, &(struct fi_msg_tagged){.tag = 1, .context = steps[i].context},
                         FI_PEEK | steps[i].flags));
        struct fi_cq_tagged_entry entry = expect_entry(&b, steps[i].context);
        assert_int_equal(entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
        assert_int_equal(entry.data, steps[i].found);
        assert_int_equal(entry.len, LARGE - steps[i].found);
    }
    post(fi_trecvmsg(b.ep, &(struct fi_msg_tagged){.context = &claims[1]}, FI_CLAIM | FI_DISCARD));
    expect_entry(&b, &claims[1]);
    post(fi_trecvmsg(b.ep, MESSAGE(received, LARGE, .context = &claims[0]), FI_CLAIM));
    assert_int_equal(expect_entry(&b, &claims[0]).len, LARGE);
    assert_pattern(received, LARGE, 5);
    for (int i = 0; i < 3; i++)
        expect_entry(&a, &sending);
    assert_int_equal(fi_trecvmsg(b.ep, MESSAGE(NULL, 0, .tag = 1), FI_DISCARD), -FI_EBADFLAGS);
}

static void cancel_gives_exactly_one_entry(void **state)
{
    open_sides((struct choices){0});
    static struct fi_context contexts[1000];
    for (uint64_t i = 0; i < 1000; i++)
        post(fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, i, 0, &contexts[i]));
    assert_ok(fi_cancel(&b.ep->fid, &contexts[500]));
    assert_ok(fi_cancel(&b.ep->fid, &contexts[500]));
    assert_true(expect_error(&b, &contexts[500], FI_ECANCELED).flags & FI_RECV);

    post(fi_tinject(a.ep, NULL, 0, OTHER, 500));
    post(fi_tinject(a.ep, NULL, 0, OTHER, 7));
    await(fi_cq_read(b.cq, NULL, 0) == 0);
    assert_ok(fi_cancel(&b.ep->fid, &contexts[7]));
    expect_entry(&b, &contexts[7]);
    expect_silence(&b);
}

static void post_multi(size_t length, size_t min_free)
{
    assert_ok(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &min_free, sizeof min_free));
    struct fi_msg buffer = {&(struct iovec){received, length}, NULL, 1, FI_ADDR_UNSPEC, &receiving, 0};
    post(fi_recvmsg(b.ep, &buffer, FI_MULTI_RECV));
}

static void a_multi_receive_buffer_fills_and_is_released(void **state)
{
    open_sides((struct choices){0});
    post_multi(350, 100);
    for (size_t i = 0; i < 3; i++) {
        pattern_fill(sent, 100, i);
        post(fi_inject(a.ep, sent, 100, OTHER));
        struct fi_cq_tagged_entry entry = expect_entry(&b, &receiving);
        assert_int_equal(entry.flags, FI_MSG | FI_RECV | (i == 2 ? FI_MULTI_RECV : 0));
        assert_ptr_equal(entry.buf, received + 100 * i);
        assert_pattern(entry.buf, entry.len, i);
    }

    post_multi(150, 10);
    post(fi_inject(a.ep, sent, 100, OTHER));
    expect_entry(&b, &receiving);
    post(fi_inject(a.ep, sent, 101, OTHER));
    assert_int_equal(expect_entry(&b, &receiving).flags, FI_MULTI_RECV);
    post_multi(500, 10);
    assert_int_equal(expect_entry(&b, &receiving).len, 101);
    assert_ok(fi_cancel(&b.ep->fid, &receiving));
    assert_true(expect_error(&b, &receiving, FI_ECANCELED).flags & FI_MULTI_RECV);
}

static fi_addr_t source_of_next_message(void)
{
    struct fi_cq_tagged_entry entry;
    fi_addr_t source;
    post(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
    await(fi_cq_readfrom(b.cq, &entry, 1, &source) == 1);
    return source;
}

static void sources_are_named_and_filtered(void **state)
{
    open_sides((struct choices){0});
    struct fid_ep *third = open_endpoint(&a, 0);
    post(fi_inject(third, NULL, 0, OTHER));
    assert_int_equal(source_of_next_message(), FI_ADDR_NOTAVAIL);
    fi_addr_t address = insert_name(&b, third);
    post(fi_recv(b.ep, NULL, 0, NULL, OTHER, &receiving));
    post(fi_inject(third, NULL, 0, OTHER));
    assert_int_equal(source_of_next_message(), address);
    close_endpoint(third, &b);
}

static void the_source_is_ignored_without_directed_receives(void **state)
{
    open_sides((struct choices){.caps = FI_MSG});
    post(fi_recv(b.ep, NULL, 0, NULL, 12345, &receiving));
    post(fi_inject(a.ep, NULL, 0, OTHER));
    expect_entry(&b, &receiving);
}

static void a_small_format_fills_only_its_own_bytes(void **state)
{
    open_sides((struct choices){.format = FI_CQ_FORMAT_MSG});
    bind_counter(&b, FI_RECV);
    for (size_t i = 1; i <= 3; i++) {
        post(fi_recv(b.ep, received, 8, NULL, OTHER, &receiving));
        post(fi_inject(a.ep, sent, i, OTHER));
    }
    await(fi_cntr_read(b.counter) == 3);
    struct fi_cq_msg_entry entries[3] = {0};
    assert_int_equal(fi_cq_read(b.cq, entries, 2), 2);
    assert_int_equal(entries[1].len, 2);
    assert_null(entries[2].op_context);
}

static void entries_outlive_their_endpoint(void **state)
{
    open_sides((struct choices){0});
    post(fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
    post(fi_recv(b.ep, NULL, 0, NULL, OTHER, &receiving));
    post(fi_inject(a.ep, NULL, 0, OTHER));
    await(fi_cq_read(b.cq, NULL, 0) == 0);
    close_endpoint(b.ep, &a);
    b.ep = NULL;
    struct fi_cq_tagged_entry entries[2];
    fi_addr_t sources[2];
    assert_int_equal(fi_cq_readfrom(b.cq, entries, 2, sources), 1);
    assert_ptr_equal(entries[0].op_context, &receiving);
}

static void poll_until_killed(struct child *parent, void *argument)
{
    open_side(&b, (struct choices){0});
    tell(parent, b.card, CARD_SIZE);
    advance_for_ms(PATIENCE_MS);
}

/* Opens `a`, and fails two of its receives by killing its peer. Begins a capture. */
static void lose_peer_with_two_receives(void)
{
    struct child *child = child_start(NULL, poll_until_killed, NULL);
    char card[CARD_SIZE];
    hear(child, card, sizeof card);
    open_side(&a, (struct choices){.tx_flags = FI_TRANSMIT_COMPLETE});
    assert_int_equal(fi_av_insert(a.av, card, 1, NULL, 0, NULL), 1);
    post(fi_send(a.ep, NULL, 0, NULL, OTHER, &sending));
    expect_entry(&a, &sending);
    post(fi_recv(a.ep, NULL, 0, NULL, OTHER, &receiving));
    post(fi_recv(a.ep, NULL, 0, NULL, OTHER, &receiving));
    capture_begin();
    child_kill(child);
}

static void a_dead_peer_is_an_error_with_a_sentence(void **state)
{
    char text[1024], described[1024];
    lose_peer_with_two_receives();
    expect_error(&a, &receiving, FI_ECONNRESET);

    struct fi_cq_err_entry entry = {.err_data = text, .err_data_size = sizeof text};
    await(fi_cq_readerr(a.cq, &entry, 0) == 1);
    assert_ptr_equal(entry.err_data, text);
    assert_true(strlen(text) > 10);
    assert_string_equal(fi_cq_strerror(a.cq, entry.prov_errno, text, described, sizeof described), text);
    assert_int_equal(fi_inject(a.ep, NULL, 0, OTHER), -FI_ECONNRESET);
    assert_int_equal(count_occurrences(capture_end(), text), 1);
}

static void an_error_entry_may_be_passed_in_again(void **state)
{
    char first[1024];
    lose_peer_with_two_receives();
    struct fi_cq_err_entry entry = expect_error(&a, &receiving, FI_ECONNRESET);
    fi_cq_strerror(a.cq, entry.prov_errno, entry.err_data, first, sizeof first);
    await(fi_cq_readerr(a.cq, &entry, 0) == 1);
    capture_end();
    assert_string_equal(entry.err_data, first);
}

static void an_error_without_a_sentence_leaves_the_callers_buffer(void **state)
{
    open_sides((struct choices){0});
    post(fi_recv(b.ep, NULL, 0, NULL, OTHER, &receiving));
    assert_ok(fi_cancel(&b.ep->fid, &receiving));
    char text[] = "stale";
    struct fi_cq_err_entry entry = {.err_data = text, .err_data_size = sizeof text};
    await(fi_cq_readerr(b.cq, &entry, 0) == 1);
    assert_ptr_equal(entry.err_data, text);
    assert_int_equal(entry.err_data_size, 0);
    assert_contains(fi_cq_strerror(b.cq, entry.prov_errno, entry.err_data, NULL, 0), "cancelled");
}

static void a_receive_may_ask_for_transmit_completion(void **state)
{
    open_sides((struct choices){0});
    char received = 0;
    struct fi_msg message = {
        .msg_iov = &(struct iovec){&received, 1}, .iov_count = 1, .addr = OTHER, .context = &b};
    post(fi_recvmsg(b.ep, &message, FI_TRANSMIT_COMPLETE));
    post(fi_inject(a.ep, "x", 1, OTHER));
    expect_entry(&b, &b);
    assert_int_equal(received, 'x');
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sides_test(every_size_arrives_with_its_tag_and_data),
        sides_test(untagged_messages_match_apart_from_tagged_ones),
        sides_test(pieces_are_gathered_and_scattered),
        sides_test(truncation_fails_the_receive_alone),
        sides_test(an_injected_buffer_is_free_at_once),
        sides_test(a_send_without_an_entry_leaves_without_polling),
        sides_test(selective_completion_still_counts_and_reports_errors),
        sides_test(completion_levels_are_kept),
        sides_test(a_setting_spares_messages_the_default_level),
        sides_test(peek_claim_and_discard),
        sides_test(cancel_gives_exactly_one_entry),
        sides_test(a_multi_receive_buffer_fills_and_is_released),
        sides_test(sources_are_named_and_filtered),
        sides_test(the_source_is_ignored_without_directed_receives),
        sides_test(a_small_format_fills_only_its_own_bytes),
        sides_test(entries_outlive_their_endpoint),
        sides_test(a_dead_peer_is_an_error_with_a_sentence),
        sides_test(an_error_entry_may_be_passed_in_again),
        sides_test(an_error_without_a_sentence_leaves_the_callers_buffer),
        sides_test(a_receive_may_ask_for_transmit_completion),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
