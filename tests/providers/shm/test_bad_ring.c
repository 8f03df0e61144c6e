/* A peer that writes garbage into shared memory fails alone, with the cause. */
#include "providers/shm/shm.h"
#include "tests/support/violation.h"

static void ring_doorbell(const struct shm_link *link)
{
    ((struct segment_head *)link->in.base)->doorbell[0] |= UINT64_C(1) << link->their_channel;
}

/* Publishes one slot: the low byte of its stamp, an offset and a length. */
static void refer_to(tp_peer *peer, const void *detail)
{
    const uint32_t *reference = detail;
    struct shm_link *link = shm_link_of(link_of(peer));
    struct slot *slot = &link->out.ring[link->out.sent & link->out.mask];
    slot->offset = reference[1];
    slot->length = reference[2];
    slot->stamp = stamp_of(link->out.sent) | reference[0];
    ring_doorbell(link);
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
    pattern_fill(out->base + link->segment->pool.offset, BLOCK, seed);
    for (uint32_t count = out->sent; count < out->sent + 8; count++) {
        struct slot *slot = &out->ring[count & out->mask];
        pattern_fill(slot->frame, sizeof slot->frame, seed += 1000);
        slot->stamp = stamp_of(count) | (1 + (uint8_t)slot->frame[9] % 0xff);
    }
    ring_doorbell(link);
}

static void shared_memory_is_not_trusted(void **state)
{
    static const uint32_t references[][3] = {{STAMP_ELSEWHERE, 1 << 30, 64},
                                             {STAMP_ELSEWHERE, UINT32_MAX, 2},
                                             {STAMP_ELSEWHERE, 0, UINT32_MAX},
                                             {STAMP_ELSEWHERE, 0, 0},
                                             {STAMP_JUMP, 1 << 30, 16},
                                             {STAMP_JUMP, 0, 1 << 30},
                                             {STAMP_JUMP, 0, 0},
                                             {STAMP_JUMP, 0, 24},
                                             {STAMP_JUMP, 2, 16}};
    (void)state;
    for (size_t i = 0; i < sizeof references / sizeof *references; i++)
        assert_violation_is_named((struct violation){ONLY_SHM, refer_to, references[i]},
                                  "outside its segment");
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
