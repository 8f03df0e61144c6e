#include "traffic.h"

#include <stdlib.h>
#include <string.h>

enum { MESSAGES = 12, PUTS = 3, ATOMICS = 4, LONGEST = 150000, KEY = 7 };

struct region {
    uint64_t counter;
    char slots[PUTS][LONGEST];
};

struct traffic {
    tp_endpoint *endpoint;
    tp_peer *peer;
    uint64_t seed, round, puts_heard;
    bool leads;
    void (*disturb)(void);
    unsigned pending;
    tp_completion received[MESSAGES];
    uint64_t previous[ATOMICS];
    struct region region;
    char (*sent)[LONGEST]; /* from tp_alloc(), which takes a path of its own */
    char plain[MESSAGES][LONGEST], buffers[MESSAGES][LONGEST], put[PUTS][LONGEST];
};

struct traffic *traffic_start(tp_endpoint *endpoint, tp_peer *peer, uint64_t seed, struct child *other)
{
    bool leads = other->pid != 0;
    struct traffic *traffic = calloc(1, sizeof *traffic);
    tp_region *region;
    assert_non_null(traffic);
    traffic->endpoint = endpoint;
    traffic->peer = peer;
    traffic->seed = seed;
    traffic->leads = leads;
    tp_region_spec spec = {sizeof spec, &traffic->region, sizeof traffic->region,
                           TP_REMOTE_READ | TP_REMOTE_WRITE | TP_CHOSEN_KEY |
                               (seed % 2 == leads ? TP_ASYNC_ACCESS : 0),
                           .key = KEY};
    assert_status(tp_register(endpoint, &spec, &region), TP_OK);
    assert_status(tp_alloc(endpoint, sizeof traffic->plain, (void **)&traffic->sent), TP_OK);
    /* Neither side may put before the other has its region. */
    signal_step(other);
    await_step(other);
    return traffic;
}

void traffic_disturb(struct traffic *traffic, void (*disturb)(void))
{
    traffic->disturb = disturb;
}

/* A number that both sides can work out for each item of a round. */
static uint64_t draw(const struct traffic *traffic, bool from_leader, unsigned item)
{
    uint64_t name = ((traffic->seed << 32) + traffic->round) * 128 + 2 * item + from_leader;
    name *= 0x9e3779b97f4a7c15;
    return (name ^ name >> 29) * 0x9e3779b97f4a7c15 >> 16;
}

static size_t length_of(uint64_t drawn)
{
    return (drawn >> 8) % (LONGEST >> drawn % 14);
}

static void post(struct traffic *traffic, int status)
{
    if (status != TP_OK)
        assert_status(status, TP_PENDING);
    traffic->pending += status == TP_PENDING;
}

static void take_completion(struct traffic *traffic)
{
    tp_completion completion = finish(traffic->endpoint, TP_PENDING);
    if (completion.flags & TP_REMOTE_PUT) {
        assert_int_equal(completion.data, (uint32_t)(traffic->puts_heard++ / PUTS));
        return;
    }
    assert_true(traffic->pending-- > 0);
    if (completion.flags & TP_RECEIVED)
        *(tp_completion *)completion.context = completion;
}

static void settle(struct traffic *traffic)
{
    while (traffic->pending)
        take_completion(traffic);
}

static void post_receives(struct traffic *traffic, unsigned first, unsigned end)
{
    for (unsigned i = first; i < end; i++) {
        struct iovec halves[] = {{traffic->buffers[i], 999}, {traffic->buffers[i] + 999, LONGEST - 999}};
        struct iovec whole = {traffic->buffers[i], LONGEST};
        bool split = draw(traffic, traffic->leads, i) % 5 == 0;
        tp_layout layout = {sizeof layout, split ? halves : &whole, .iov_count = split ? 2 : 1};
        post(traffic,
             tp_recvv(traffic->endpoint, traffic->peer, &layout, 0, UINT64_MAX, 0, &traffic->received[i]));
    }
}

static void post_send(struct traffic *traffic, unsigned index, bool go_on)
{
    static const unsigned kinds[] = {0, 0, 0, 0, 0, TP_SYNC, TP_DELIVERED};
    uint64_t drawn = draw(traffic, traffic->leads, index);
    size_t length = length_of(drawn);
    char *bytes = drawn % 3 ? traffic->plain[index] : traffic->sent[index];
    struct iovec halves[] = {{bytes, length / 3}, {bytes + length / 3, length - length / 3}};
    tp_layout layout = {sizeof layout, halves, .iov_count = 2};
    unsigned flags = kinds[(drawn >> 4) % 7];
    pattern_fill(bytes, length, drawn);
    int status = TP_RETRY;
    if (length <= TP_INJECT_MAX && !flags)
        status = tp_send(traffic->peer, bytes, length, drawn, go_on, TP_INJECT, NULL);
    if (status == TP_RETRY)
        status = drawn % 11 ? tp_send(traffic->peer, bytes, length, drawn, go_on, flags, NULL)
                            : tp_sendv(traffic->peer, &layout, drawn, go_on, flags, NULL);
    post(traffic, status);
    if (status == TP_OK)
        memset(bytes, 0, length);
}

static void post_one_sided(struct traffic *traffic, bool fetch)
{
    for (unsigned i = 0; i < PUTS; i++) {
        uint64_t drawn = draw(traffic, traffic->leads, MESSAGES + i);
        uint64_t address = offsetof(struct region, slots) + (uint64_t)i * LONGEST;
        pattern_fill(traffic->put[i], length_of(drawn), fetch ? 0 : drawn);
        post(traffic, fetch ? tp_get(traffic->peer, traffic->put[i], length_of(drawn), KEY, address, 0, NULL)
                            : tp_put(traffic->peer, traffic->put[i], length_of(drawn), KEY, address,
                                     (uint32_t)traffic->round, TP_DATA, NULL));
    }
    for (unsigned i = 0; i < ATOMICS && fetch; i++) {
        tp_atomic_spec add = {sizeof add, TP_ATOMIC_ADD, 8,
                              KEY,        .operand = 1,  .previous = &traffic->previous[i]};
        assert_status(tp_atomic(traffic->peer, &add, TP_SILENT, NULL), TP_PENDING);
    }
    post(traffic, tp_flush(traffic->peer, 0, NULL));
}

static void check_round(const struct traffic *traffic)
{
    for (unsigned i = 0; i < MESSAGES; i++) {
        uint64_t drawn = draw(traffic, !traffic->leads, i);
        assert_int_equal(traffic->received[i].tag, drawn);
        assert_int_equal(traffic->received[i].length, length_of(drawn));
        assert_pattern(traffic->buffers[i], length_of(drawn), drawn);
    }
    for (unsigned i = 0; i < PUTS; i++) {
        uint64_t drawn = draw(traffic, traffic->leads, MESSAGES + i);
        assert_pattern(traffic->put[i], length_of(drawn), drawn);
    }
    for (unsigned i = 0; i < ATOMICS; i++)
        assert_int_equal(traffic->previous[i], traffic->round * ATOMICS + i);
}

bool traffic_round(struct traffic *traffic, bool go_on)
{
    unsigned early = draw(traffic, traffic->leads, MESSAGES + PUTS) % (MESSAGES + 1);
    post_receives(traffic, 0, early);
    for (unsigned i = 0; i < MESSAGES; i++) {
        post_send(traffic, i, go_on);
        if (i == MESSAGES / 2)
            post_one_sided(traffic, false);
    }
    take_completion(traffic);
    if (traffic->disturb)
        traffic->disturb();
    post_receives(traffic, early, MESSAGES);
    settle(traffic);
    post_one_sided(traffic, true);
    settle(traffic);
    check_round(traffic);
    traffic->round++;
    return traffic->leads ? go_on : traffic->received[0].data;
}

void traffic_end(struct traffic *traffic, struct child *other)
{
    while (traffic->puts_heard < traffic->round * PUTS)
        take_completion(traffic);
    assert_true(query_peer(traffic->peer).eager_limit < LONGEST / 2);
    signal_step(other);
    serve_until_step(other, traffic->endpoint);
    assert_int_equal(traffic->region.counter, traffic->round * ATOMICS);
    assert_status(tp_close(traffic->endpoint), TP_OK);
    free(traffic);
}
