/* A test between two processes on the two Soft-RoCE devices. */
#ifndef TESTS_VERBS_SIDES_H
#define TESTS_VERBS_SIDES_H

#include "fabric.h"

/* One end of a test between two processes: the parent on rail 0, the child on rail 1. */
struct side {
    struct child *other;
    tp_endpoint *endpoint;
    tp_peer *peer;
};

static inline struct side meet(struct child *other, const char *const *settings)
{
    tp_endpoint *endpoint = open_rail(other->pid == 0, settings);
    return (struct side){other, endpoint, swap_cards(other, endpoint)};
}

static inline void part(struct side side)
{
    signal_step(side.other);
    serve_until_step(side.other, side.endpoint);
    assert_status(tp_close(side.endpoint), TP_OK);
    if (side.other->pid)
        child_join(side.other);
}

static inline bool is_parent(struct side side)
{
    return side.other->pid != 0;
}

/* From the parent to the child. */
static inline void pass_pattern(struct side side, size_t length, uint64_t tag)
{
    if (is_parent(side))
        send_pattern(side.endpoint, side.peer, length, tag);
    else
        receive_pattern(side.endpoint, side.peer, length, tag);
}

static inline void pass_buffer(struct side side, void *buffer, size_t length, uint64_t seed)
{
    if (is_parent(side)) {
        pattern_fill(buffer, length, seed);
        finish(side.endpoint, tp_send(side.peer, buffer, length, 0, 0, TP_SYNC, NULL));
    } else {
        finish(side.endpoint, tp_recv(side.endpoint, side.peer, buffer, length, 0, 0, 0, NULL));
        assert_pattern(buffer, length, seed);
    }
}

/* Makes a test of a function that both processes run. */
#define BOTH_SIDES(name)                                                                                     \
    static void name##_side(struct child *other, void *argument);                                            \
    static void name(void **state)                                                                           \
    {                                                                                                        \
        (void)state;                                                                                         \
        name##_side(child_start(NULL, name##_side, NULL), NULL);                                             \
    }                                                                                                        \
    static void name##_side(struct child *other, __attribute__((unused)) void *argument)

#endif
