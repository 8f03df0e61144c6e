/* A peer that holds the card, and then sends nonsense: as frames, and straight into shared memory. It must
 * fail alone, with the cause. The liar reaches its own link through the engine's headers. */
#include "engine/engine.h"
#include "tests/support/endpoint.h"
#undef LIKELY
#undef UNLIKELY
#include "providers/shm/shm.h"

enum { NEXT = 0xffff }; /* stands for the right sequence number */

static const struct lie {
    struct head head;
    size_t length; /* of the frame; 0 for that of its head */
    const char *cause;
} lies[] = {
    {{RECORD_SHORT, .sequence = NEXT}, 15, "shorter than any record"},
    {{0, .sequence = NEXT}, 0, "unknown type"},
    {{RECORD_TYPES, .sequence = NEXT}, 0, "unknown type"},
    {{RECORD_ATOMIC, .sequence = NEXT}, 40, "cut short"},
    {{RECORD_OFFER, WIRE_WINDOW, .sequence = NEXT}, 0, "cut short"},
    {{RECORD_SHORT, .sequence = 999}, 0, ": record 999 came where "},
    {{RECORD_EAGER, .sequence = NEXT, .length = UINT64_MAX}, 0, "credit"},
    {{RECORD_EAGER, .sequence = NEXT, .length = 4}, 100, "longer than its record says"},
    {{RECORD_CLEAR, .sequence = NEXT, .length = 1, .id = UINT64_MAX}, 0, "not offered"},
    {{RECORD_DATA, .sequence = NEXT, .length = 8, .id = 1}, 48, "not asked for"},
    {{RECORD_DONE, .sequence = NEXT, .id = UINT64_C(1) << 32}, 0, "not waiting"},
    {{RECORD_ACK, .tag = 1000}, 0, "never sent"},
};

struct plot {
    const char *providers;
    void (*act)(struct conn *conn, const void *detail);
    const void *detail;
};

static void lie_to_parent(struct child *parent, void *argument)
{
    const struct plot *plot = argument;
    tp_endpoint *endpoint = open_endpoint(SETTINGS(plot->providers, "TRANSPORT_LOG=error"));
    tp_peer *peer = swap_cards(parent, endpoint);
    receive_pattern(endpoint, peer, 10, 1);
    send_pattern(endpoint, peer, 10, 2);
    await_step(parent); /* a message still in the ring when the lie is found is lost with the link */
    plot->act(peer->conn, plot->detail);
    signal_step(parent);
    await_step(parent);
}

/* The receive that names the liar fails, its earlier message outlives it, and the endpoint goes on. */
static void suffer(struct plot plot, const char *cause)
{
    static char region[4096], untouched[sizeof region];
    struct child *liar = child_start(NULL, lie_to_parent, &plot);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(plot.providers));
    tp_region_spec spec = {sizeof spec, region, sizeof region, .flags = TP_REMOTE_WRITE};
    tp_region *registered;
    tp_peer *peer = swap_cards(liar, endpoint), *self = add_peer(endpoint, tp_endpoint_card(endpoint));
    assert_status(tp_register(endpoint, &spec, &registered), TP_OK);
    send_pattern(endpoint, peer, 10, 1);
    assert_status(tp_recv(endpoint, peer, NULL, 0, 3, 0, 0, NULL), TP_PENDING);
    tp_completion completion;
    for (double end = seconds_now() + PATIENCE_MS / 1e3;
         tp_probe(endpoint, peer, 2, 0, 0, &completion, NULL) != TP_OK;)
        assert_true(seconds_now() < end);
    signal_step(liar);
    /* Traffic of our own makes the provider look at the link, and at what the liar wrote about that. */
    for (double end = seconds_now() + PATIENCE_MS / 1e3; tp_wait(endpoint, &completion, 1, 1) == 0;) {
        for (int i = 0; i <= SLOTS && has_told(liar); i++)
            tp_send(peer, NULL, 0, 4, 0, TP_INJECT, NULL);
        assert_true(seconds_now() < end);
    }
    assert_status(completion.status, TP_ERR_PROTOCOL);
    assert_contains(completion.error, "sent nonsense over");
    assert_contains(completion.error, cause);
    assert_status(tp_send(peer, NULL, 0, 1, 0, 0, NULL), TP_ERR_PROTOCOL);
    assert_memory_equal(region, untouched, sizeof region);
    receive_pattern(endpoint, peer, 10, 2);
    send_pattern(endpoint, self, 10, 5);
    receive_pattern(endpoint, self, 10, 5);
    assert_status(tp_close(endpoint), TP_OK);
    child_kill(liar);
}

static void send_lie(struct conn *conn, const void *detail)
{
    const struct lie *lie = detail;
    struct head head = lie->head;
    size_t length = lie->length ? lie->length : head_size(head.type);
    char *frame = conn->provider->reserve(conn->link, length);
    assert_non_null(frame);
    if (head.sequence == NEXT)
        head.sequence = (uint16_t)conn->sent;
    head = head_reorder(head);
    memcpy(memset(frame, 0, length), &head, MIN(length, sizeof head));
    conn->provider->commit(conn->link, length);
    if (!conn->immediate)
        assert_status(conn->provider->flush(conn->link), TP_OK);
}

static void each_wrong_record_is_named(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(lies); i++) {
        suffer((struct plot){"TRANSPORT_PROVIDERS=shm", send_lie, &lies[i]}, lies[i].cause);
        suffer((struct plot){"TRANSPORT_PROVIDERS=sockets", send_lie, &lies[i]}, lies[i].cause);
    }
}

static void point_outside_the_ring(struct conn *conn, const void *detail)
{
    const uint32_t *place = detail;
    struct outbound *out = &shm_link_of(conn->link)->out;
    struct slot *slot = &out->slots[out->sent % SLOTS];
    slot->offset = place[0];
    slot->length = place[1];
    slot->stamp = (out->sent + 1) << 8 | 0xff;
}

static void claim_unsent_frames(struct conn *conn, const void *detail)
{
    (void)detail;
    shm_link_of(conn->link)->ours->consumed += 100000;
}

static void scribble(struct conn *conn, const void *detail)
{
    struct shm_link *link = shm_link_of(conn->link);
    struct outbound *out = &link->out;
    uint64_t seed = *(const uint64_t *)detail;
    pattern_fill(out->data, DATA_SMALLEST, seed);
    for (uint32_t count = out->sent; count < out->sent + 8; count++) {
        struct slot *slot = &out->slots[count % SLOTS];
        pattern_fill(slot->frame, sizeof slot->frame, seed += 1000);
        slot->stamp = (count + 1) << 8 | (1 + (uint8_t)slot->frame[9] % 0xff);
    }
}

static void shared_memory_is_not_trusted(void **state)
{
    static const uint32_t places[][2] = {{DATA_LARGEST - 8, 64}, {UINT32_MAX, 2}, {0, UINT32_MAX}, {0, 0}};
    (void)state;
    for (size_t i = 0; i < COUNT_OF(places); i++)
        suffer((struct plot){"TRANSPORT_PROVIDERS=shm", point_outside_the_ring, places[i]},
               "outside the ring");
    suffer((struct plot){"TRANSPORT_PROVIDERS=shm", claim_unsent_frames, NULL}, "never sent");
    for (uint64_t seed = 0; seed < 20; seed++)
        suffer((struct plot){"TRANSPORT_PROVIDERS=shm", scribble, &seed}, "shm");
}

int main(void)
{
    const struct CMUnitTest tests[] = {support_test(each_wrong_record_is_named),
                                       support_test(shared_memory_is_not_trusted)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
