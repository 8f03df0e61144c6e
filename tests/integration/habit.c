#include "habit.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { LARGE = 600 * KIB, KEY = 7 };

struct trial {
    const struct habit *habit;
    enum moment moment;
    bool on_shm, adopted;
    struct child other;
    tp_endpoint *endpoint;
    tp_peer *peer;
};

static void reach(struct trial *trial, enum moment moment)
{
    if (trial->moment != moment)
        return;
    trial->habit->adopt();
    trial->adopted = true;
}

static void complete(const struct trial *trial, int posted)
{
    if (trial->adopted && trial->habit->between)
        trial->habit->between();
    finish(trial->endpoint, posted);
}

static void swap(const struct trial *trial, void *out, void *in, size_t length)
{
    pattern_fill(out, length, length);
    memset(in, 0, length);
    assert_status(tp_recv(trial->endpoint, trial->peer, in, length, 0, 0, 0, NULL), TP_PENDING);
    int sent = tp_send(trial->peer, out, length, 0, 0, 0, NULL);
    complete(trial, TP_PENDING);
    complete(trial, sent);
    assert_pattern(in, length, length);
}

static void meet(const struct trial *trial)
{
    char out[4], in[4];
    swap(trial, out, in, sizeof out);
}

/* The sum of these two overflows, which a process may have asked to trap. */
static void add_huge_numbers(const struct trial *trial)
{
    static const double huge = 1e308;
    tp_atomic_spec spec = {sizeof spec, TP_ATOMIC_SWAP | TP_ATOMIC_FLOAT, sizeof huge, KEY, .address = 0};
    memcpy(&spec.operand, &huge, sizeof huge);
    complete(trial, tp_atomic(trial->peer, &spec, 0, NULL));
    spec.kind = TP_ATOMIC_ADD | TP_ATOMIC_FLOAT;
    complete(trial, tp_atomic(trial->peer, &spec, 0, NULL));
    double sum;
    complete(trial, tp_get(trial->peer, &sum, sizeof sum, KEY, 0, 0, NULL));
    assert_true(isinf(sum));
}

/* Not by a message, whose completion could come in the middle of the other's operations. */
static void keep_in_step(struct trial *trial)
{
    signal_step(&trial->other);
    serve_until_step(&trial->other, trial->endpoint);
}

static void use_memory(struct trial *trial, char *first, char *second)
{
    static const size_t lengths[] = {3000, 70 * KIB, LARGE};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
        swap(trial, first, second, lengths[i]);

    tp_region *region;
    tp_region_spec spec = {sizeof spec, second, LARGE,
                           TP_REMOTE_READ | TP_REMOTE_WRITE | TP_CHOSEN_KEY | TP_DIRECT_ACCESS, .key = KEY};
    assert_status(tp_register(trial->endpoint, &spec, &region), TP_OK);
    keep_in_step(trial);
    pattern_fill(first, LARGE, KEY);
    complete(trial, tp_put(trial->peer, first, LARGE, KEY, 0, 0, 0, NULL));
    memset(first, 0, LARGE);
    complete(trial, tp_get(trial->peer, first, LARGE, KEY, 0, 0, NULL));
    assert_pattern(first, LARGE, KEY);
    add_huge_numbers(trial);
    keep_in_step(trial);
    assert_status(tp_deregister(region), TP_OK);
}

static void *converse(void *argument)
{
    static _Alignas(double) char plain[2][LARGE];
    struct trial *trial = argument;
    const struct habit *habit = trial->habit;
    reach(trial, BEFORE_OPEN);
    /* In capitals, since the locale must not change what a word means. */
    trial->endpoint = open_endpoint(
        SETTINGS(trial->on_shm ? "TRANSPORT_PROVIDERS=SHM,SOCKETS,SCIF" : ONLY_SOCKETS,
                 "TRANSPORT_CONF=/dev/null", "TRANSPORT_SOCKETS_SEND=zero-copy", habit->setting));
    reach(trial, BEFORE_CONNECTING);
    trial->peer = swap_cards(&trial->other, trial->endpoint);
    meet(trial);
    reach(trial, WHEN_CONNECTED);

    use_memory(trial, plain[0], plain[1]);
    void *allocated[2];
    for (int i = 0; i < 2; i++)
        assert_status(tp_alloc(trial->endpoint, LARGE, &allocated[i]), TP_OK);
    use_memory(trial, allocated[0], allocated[1]);

    tp_peer_info info = query_peer(trial->peer);
    assert_string_equal(info.provider, !trial->on_shm          ? "sockets"
                                       : habit->instead_of_shm ? habit->instead_of_shm
                                                               : "shm");
    assert_int_equal(info.counters.reconnects, 0);
    keep_in_step(trial);
    assert_status(tp_close(trial->endpoint), TP_OK);
    return NULL;
}

static void side_main(struct child *parent, void *argument)
{
    (void)parent;
    struct trial *trial = argument;
    if (!trial->habit->stack_size) {
        converse(trial);
        return;
    }
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    assert_int_equal(pthread_attr_setstacksize(&attributes, trial->habit->stack_size), 0);
    assert_int_equal(pthread_create(&thread, &attributes, converse, trial), 0);
    pthread_join(thread, NULL);
}

static void try_once(const struct habit *habit, enum moment moment, bool on_shm)
{
    int ends[2];
    struct child *sides[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    for (int i = 0; i < 2; i++) {
        sides[i] =
            child_start(NULL, side_main, &(struct trial){habit, moment, on_shm, .other.socket = ends[i]});
        close(ends[i]);
    }
    child_join(sides[0]);
    child_join(sides[1]);
}

void assert_tolerated(const struct habit *habit)
{
    for (enum moment moment = BEFORE_OPEN; moment <= WHEN_CONNECTED; moment *= 2) {
        if (habit->moments & moment) {
            try_once(habit, moment, true);
            try_once(habit, moment, false);
        }
    }
}

void run_habit_test(void **state)
{
    assert_tolerated(*state);
}
