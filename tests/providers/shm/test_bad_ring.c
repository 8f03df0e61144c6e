/* A peer that writes garbage into shared memory fails alone, with the cause. */
#include "providers/shm/shm.h"
#include "tests/support/violation.h"

static void point_outside_the_ring(tp_peer *peer, const void *detail)
{
    const uint32_t *place = detail;
    struct outbound *out = &shm_link_of(link_of(peer))->out;
    struct slot *slot = &out->slots[out->sent % SLOTS];
    slot->offset = place[0];
    slot->length = place[1];
    slot->stamp = (out->sent + 1) << 8 | 0xff;
}

static void claim_unsent_frames(tp_peer *peer, const void *detail)
{
    (void)detail;
    shm_link_of(link_of(peer))->ours->consumed += 100000;
}

static void scribble(tp_peer *peer, const void *detail)
{
    struct shm_link *link = shm_link_of(link_of(peer));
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
    for (size_t i = 0; i < sizeof places / sizeof *places; i++)
        assert_violation_is_named(
            (struct violation){"TRANSPORT_PROVIDERS=shm", point_outside_the_ring, places[i]},
            "outside the ring");
    assert_violation_is_named((struct violation){"TRANSPORT_PROVIDERS=shm", claim_unsent_frames, NULL},
                              "never sent");
    for (uint64_t seed = 0; seed < 20; seed++)
        assert_violation_is_named((struct violation){"TRANSPORT_PROVIDERS=shm", scribble, &seed}, "shm");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        support_test(shared_memory_is_not_trusted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
