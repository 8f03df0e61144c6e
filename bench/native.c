/* The rounds' calls, on libtransport. */
#include "native.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

enum { COMPLETIONS_MAX = 64 };

const char *library_version(void)
{
    return tp_version();
}

int checked(int status)
{
    if (status < 0)
        errx(EXIT_FAILURE, "%s", tp_last_error());
    return status;
}

tp_endpoint *open_endpoint(const struct rank *rank)
{
    tp_options options = {.size = sizeof options, .flags = rank->options->thread_safe ? TP_THREAD_SAFE : 0};
    tp_endpoint *endpoint;
    checked(tp_open(&options, &endpoint));
    return endpoint;
}

tp_peer *add_peer(tp_endpoint *endpoint, const tp_card *card)
{
    tp_peer *peer;
    checked(tp_peer_add(endpoint, card, &peer));
    return peer;
}

void posted(struct rank *rank, int status)
{
    rank->pending += checked(status) == TP_PENDING;
}

static void count_completions(struct rank *rank, const tp_completion *completions, int count)
{
    checked(count);
    for (int i = 0; i < count; i++)
        require(completions[i].status == TP_OK, completions[i].error);
    rank->pending -= (size_t)count;
}

void advance_endpoint(struct rank *rank, tp_endpoint *endpoint)
{
    tp_completion completions[COMPLETIONS_MAX];
    count_completions(rank, completions, tp_poll(endpoint, completions, COMPLETIONS_MAX));
}

void advance(struct rank *rank)
{
    advance_endpoint(rank, rank->endpoint);
}

void complete(struct rank *rank)
{
    tp_completion completions[COMPLETIONS_MAX];
    while (rank->pending && rank->options->blocking)
        count_completions(rank, completions, tp_wait(rank->endpoint, completions, COMPLETIONS_MAX, -1));
    while (rank->pending)
        advance(rank);
}

void post_send(struct rank *rank, const void *bytes, size_t length, uint64_t tag)
{
    posted(rank, tp_send(rank->peer, bytes, length, tag, 0, 0, NULL));
}

void post_receive(struct rank *rank, void *bytes, size_t length, uint64_t tag)
{
    posted(rank, tp_recv(rank->endpoint, rank->peer, bytes, length, tag, 0, 0, NULL));
}

void library_open(struct rank *rank)
{
    rank->endpoint = open_endpoint(rank);
    *card_of(rank, rank->number) = *tp_endpoint_card(rank->endpoint);
}

void *library_allocate(struct rank *rank, size_t length)
{
    void *memory;
    checked(tp_alloc(rank->endpoint, length, &memory));
    return memory;
}

void library_connect(struct rank *rank, const struct pattern *pattern)
{
    if (pattern->one_sided) {
        tp_region_spec spec = {.size = sizeof spec,
                               .base = rank->in,
                               .length = rank->length,
                               .flags = TP_REMOTE_READ | TP_REMOTE_WRITE | TP_CHOSEN_KEY,
                               .key = REGION_KEY};
        tp_region *region;
        checked(tp_register(rank->endpoint, &spec, &region));
    }
    if (rank->count == 1)
        return;
    rank->peer = add_peer(rank->endpoint, card_of(rank, rank->number == 0));
    posted(rank, tp_peer_connect(rank->peer, NULL));
    complete(rank);
    tp_peer_info info = {.size = sizeof info};
    checked(tp_peer_query(rank->peer, &info));
    if (rank->number == 0)
        memcpy(rank->board->result.provider, info.provider, sizeof info.provider);
}
