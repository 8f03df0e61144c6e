#include "endpoint.h"

#include <stdlib.h>

void assert_status_at(int actual, int expected, const char *error, const char *file, int line)
{
    if (actual == expected)
        return;
    print_error("\"%s\" instead of \"%s\": %s\n", tp_status_text(actual), tp_status_text(expected),
                error ? error : tp_last_error());
    _fail(file, line);
}

tp_endpoint *open_endpoint(const char *const *settings)
{
    return open_endpoint_with(0, settings);
}

tp_endpoint *open_endpoint_with(unsigned flags, const char *const *settings)
{
    tp_endpoint *endpoint = NULL;
    assert_status(tp_open(&(tp_options){sizeof(tp_options), flags, settings}, &endpoint), TP_OK);
    return endpoint;
}

tp_peer *add_peer(tp_endpoint *endpoint, const tp_card *card)
{
    tp_peer *peer = NULL;
    assert_status(tp_peer_add(endpoint, card, &peer), TP_OK);
    return peer;
}

void tell_card(struct child *other, tp_endpoint *endpoint)
{
    tell(other, tp_endpoint_card(endpoint), sizeof(tp_card));
}

tp_peer *hear_card(struct child *other, tp_endpoint *endpoint)
{
    tp_card card;
    hear(other, &card, sizeof card);
    return add_peer(endpoint, &card);
}

tp_peer *swap_cards(struct child *other, tp_endpoint *endpoint)
{
    tell_card(other, endpoint);
    return hear_card(other, endpoint);
}

tp_peer_info query_peer(tp_peer *peer)
{
    tp_peer_info info = {.size = sizeof info};
    assert_status(tp_peer_query(peer, &info), TP_OK);
    return info;
}

tp_completion await_completion(tp_endpoint *endpoint)
{
    tp_completion completion = {0};
    if (tp_wait(endpoint, &completion, 1, PATIENCE_MS) != 1)
        fail_msg("no completion has come in time");
    return completion;
}

tp_completion await_outcome(tp_endpoint *endpoint, int posted)
{
    if (posted == TP_PENDING)
        return await_completion(endpoint);
    return (tp_completion){.status = posted, .error = posted < 0 ? tp_last_error() : NULL};
}

tp_completion finish_at(tp_endpoint *endpoint, int posted, const char *file, int line)
{
    tp_completion completion = await_outcome(endpoint, posted);
    assert_status_at(completion.status, TP_OK, completion.error, file, line);
    return completion;
}

void send_pattern(tp_endpoint *endpoint, tp_peer *peer, size_t length, uint64_t tag)
{
    void *buffer = malloc(length + 1);
    pattern_fill(buffer, length, tag);
    finish(endpoint, tp_send(peer, buffer, length, tag, 0, 0, NULL));
    free(buffer);
}

tp_peer *receive_pattern(tp_endpoint *endpoint, tp_peer *peer, size_t length, uint64_t tag)
{
    void *buffer = calloc(length + 1, 1);
    tp_completion completion = finish(endpoint, tp_recv(endpoint, peer, buffer, length, tag, 0, 0, NULL));
    assert_int_equal(completion.length, length);
    assert_pattern(buffer, length, tag);
    free(buffer);
    return completion.peer;
}

void serve_until_step(struct child *other, tp_endpoint *endpoint)
{
    tp_completion completion;
    for (double end = deadline(); !has_told(other);) {
        assert_true(seconds_now() < end);
        assert_int_equal(tp_wait(endpoint, &completion, 1, 2), 0);
    }
    await_step(other);
}
