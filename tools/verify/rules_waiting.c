/* Sleeping and waking, and threads. No sleep here has a timeout, so a lost wake-up is never hidden. */
#include "side.h"

#include <poll.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

enum { FALL_ASLEEP_US = 20000, THREADS = 3 };

typedef void sleeper(struct side *side);

static void sleep_in_wait(struct side *side)
{
    advance(side, -1);
}

static void sleep_on_descriptor(struct side *side)
{
    int status = CALL(side, tp_arm(side->endpoint));
    if (status != TP_RETRY) {
        struct pollfd descriptor = {.fd = tp_descriptor(side->endpoint), .events = POLLIN};
        REQUIRE_EQUAL(side, status, TP_OK);
        side->state->sleeping = true;
        REQUIRE_EQUAL(side, CALL(side, poll(&descriptor, 1, -1)), 1);
    }
    advance(side, 0);
}

static void sleep_until(struct side *side, sleeper *sleep_once, struct op *op)
{
    while (op->pending)
        sleep_once(side);
    await(side, op);
}

/* The delays fall before, during and after the other side's change from spinning to sleeping. */
static void wakes_for_messages(struct side *side, sleeper *sleep_once)
{
    void *buffer = scratch(side, side->large);
    for (size_t i = 0; i < 4 + scaled(side, 200); i++) {
        size_t length = i % 8 < 6 ? 8 : side->large;
        size_t delay = i < 4 ? FALL_ASLEEP_US : random_below(side, (size_t)2000 >> random_below(side, 6));
        struct op op;
        set_scene(side, "%zu bytes after %zu us", length, delay);
        if (i % 2 == (size_t)side->rank) {
            usleep((useconds_t)delay);
            POST(side, &op, tp_send(side->peer, buffer, length, 1, 0, i % 3 ? 0 : TP_SYNC, &op));
        } else {
            POST(side, &op, tp_recv(side->endpoint, NULL, buffer, length, 1, 0, 0, &op));
        }
        sleep_until(side, sleep_once, &op);
    }
}

static void wakes_for_room(struct side *side, sleeper *sleep_once)
{
    set_scene(side, "with the link full");
    struct flood flood = side->rank == 0 ? start_flood(side) : (struct flood){0};
    meet_idle(side);
    for (size_t i = 0; i < flood.count; i++)
        sleep_until(side, sleep_once, &flood.sends[i]);
    if (side->rank == 1) {
        usleep(FALL_ASLEEP_US);
        receive_flood(side);
    }
}

static void wakes(struct side *side, sleeper *sleep_once)
{
    struct op op;
    open_endpoint(side, NULL);
    set_scene(side, "on the first connection");
    if (side->rank == 0) {
        usleep(FALL_ASLEEP_US);
        POST(side, &op, tp_send(add_rank(side, 1), NULL, 0, 0, 0, TP_SYNC, &op));
    } else {
        POST(side, &op, tp_recv(side->endpoint, NULL, NULL, 0, 0, 0, 0, &op));
    }
    sleep_until(side, sleep_once, &op);
    connect_ranks(side);
    wakes_for_messages(side, sleep_once);
    meet(side);
    wakes_for_room(side, sleep_once);
}

static void wakes_from_wait(struct side *side)
{
    wakes(side, sleep_in_wait);
}

static void wakes_from_descriptor(struct side *side)
{
    wakes(side, sleep_on_descriptor);
}

static void rests(struct side *side)
{
    int period_ms = side->plan->small ? 1000 : 200;
    tp_completion completion;
    tell(side, side->peer, 0);
    hear(side, side->peer);
    double began = seconds_now();
    clock_t used = clock();
    EXPECT(side, 0, tp_wait(side->endpoint, &completion, 1, period_ms));
    used = clock() - used;
    REQUIRE(side, seconds_now() - began >= period_ms / 1e3 - 0.002);
    if (used > CLOCKS_PER_SEC / 1000 * period_ms / 2)
        fail(side, MISBEHAVES, "an idle wait of %d ms used the CPU for %ld ms", period_ms,
             (long)(used * 1000 / CLOCKS_PER_SEC));
}

static void *wake_soon(void *endpoint)
{
    usleep(FALL_ASLEEP_US);
    tp_wake(endpoint);
    return NULL;
}

static void woken(struct side *side)
{
    sleeper *const sleepers[] = {sleep_in_wait, sleep_on_descriptor};
    tp_wake(side->endpoint);
    sleep_in_wait(side);
    for (size_t i = 0; i < LENGTH_OF(sleepers); i++) {
        pthread_t thread;
        REQUIRE_EQUAL(side, pthread_create(&thread, NULL, wake_soon, side->endpoint), 0);
        sleepers[i](side);
        pthread_join(thread, NULL);
    }
}

/* A thread that plays with its twin in the other rank. */
struct player {
    struct side *side;
    struct team *team;
    pthread_t thread;
    uint64_t number;
    unsigned char *buffer;
    atomic_int pending;
};

struct team {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool someone_waits;
};

/* Sleeps on a condition unless it is this thread's turn to wait for everyone's completions, as in MPIs. */
static void await_in_team(struct player *player, struct op *op, int status)
{
    struct side *side = player->side;
    struct team *team = player->team;
    expect_result(side, status, status == TP_OK ? TP_OK : TP_PENDING, op->call);
    if (status == TP_OK)
        return;
    pthread_mutex_lock(&team->lock);
    while (op->pending) {
        tp_completion completion;
        if (team->someone_waits) {
            pthread_cond_wait(&team->changed, &team->lock);
            continue;
        }
        team->someone_waits = true;
        pthread_mutex_unlock(&team->lock);
        int count = CALL(side, tp_wait(side->endpoint, &completion, 1, -1));
        pthread_mutex_lock(&team->lock);
        team->someone_waits = false;
        if (count == 1)
            deliver(side, &completion);
        pthread_cond_broadcast(&team->changed);
    }
    pthread_mutex_unlock(&team->lock);
    require_status(side, op->result.status, TP_OK, op->call, op->result.error);
}

static void *play_in_team(void *argument)
{
    struct player *player = argument;
    struct side *side = player->side;
    for (uint64_t i = 0; i < scaled(side, 400); i++) {
        size_t length = i % 16 < 14 ? i : side->large;
        uint64_t seed = i * THREADS + player->number;
        struct op op = {.call = "a thread's send or receive", .pending = true};
        tp_completion found;
        if (i % 2 == (uint64_t)side->rank) {
            fill(player->buffer, length, seed);
            await_in_team(player, &op, tp_send(side->peer, player->buffer, length, seed, 0, 0, &op));
            REQUIRE_EQUAL(side, tp_probe(side->endpoint, NULL, ANY_TAG, 0, 0, &found, NULL), TP_NONE);
        } else {
            await_in_team(player, &op,
                          tp_recv(side->endpoint, NULL, player->buffer, length, seed, 0, 0, &op));
            require_filled(side, player->buffer, length, seed);
        }
    }
    return NULL;
}

/* Takes anyone's completion. Each context is the count of operations that its thread has pending. */
static void poll_for_all(struct side *side, atomic_int *pending, int status)
{
    expect_result(side, status, status == TP_OK ? TP_OK : TP_PENDING, "a thread's operation");
    *pending += status == TP_PENDING;
    for (unsigned turn = 0; *pending > 0; turn++) {
        tp_completion completion;
        int count = turn % 64 < 63 ? tp_poll(side->endpoint, &completion, 1)
                                   : tp_wait(side->endpoint, &completion, 1, 1);
        if (count == 1) {
            require_status(side, completion.status, TP_OK, "a thread's operation", completion.error);
            --*(atomic_int *)completion.context;
        }
    }
}

static void *play_freely(void *argument)
{
    struct player *player = argument;
    struct side *side = player->side;
    tp_endpoint *endpoint = side->endpoint;
    atomic_int *pending = &player->pending;
    for (uint64_t i = 0; i < scaled(side, 24); i++) {
        uint64_t tag = i * THREADS + player->number, key = 0;
        tp_region_spec spec = {sizeof spec, .length = side->large, .flags = TP_REMOTE_WRITE};
        tp_region *region;
        tp_peer *peer;
        REQUIRE_EQUAL(side, tp_peer_add(endpoint, &side->stage->ranks[!side->rank].card, &peer), TP_OK);
        REQUIRE_EQUAL(side, tp_alloc(endpoint, spec.length, &spec.base), TP_OK);
        REQUIRE_EQUAL(side, tp_register(endpoint, &spec, &region), TP_OK);
        poll_for_all(side, pending, tp_send(peer, &spec.key, sizeof key, tag, 0, 0, pending));
        poll_for_all(side, pending, tp_recv(endpoint, peer, &key, sizeof key, tag, 0, 0, pending));
        fill(player->buffer, spec.length, tag);
        poll_for_all(side, pending, tp_put(peer, player->buffer, spec.length, key, 0, 0, 0, pending));
        poll_for_all(side, pending, tp_send(peer, NULL, 0, tag, 0, 0, pending));
        poll_for_all(side, pending, tp_recv(endpoint, peer, NULL, 0, tag, 0, 0, pending));
        REQUIRE_EQUAL(side, tp_deregister(region), TP_OK);
        require_filled(side, spec.base, spec.length, tag);
        REQUIRE_EQUAL(side, tp_free(endpoint, spec.base), TP_OK);
        REQUIRE_EQUAL(side, tp_cancel(endpoint, pending), TP_NONE);
        REQUIRE(side, query(side, peer).status >= 0);
    }
    return NULL;
}

static void run_players(struct side *side, void *(*play)(void *))
{
    struct team team = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    struct player players[THREADS];
    side->state->sleeping = true;
    for (size_t i = 0; i < THREADS; i++) {
        players[i] = (struct player){side, &team, .number = i, .buffer = scratch(side, side->large)};
        if (i > 0)
            REQUIRE_EQUAL(side, pthread_create(&players[i].thread, NULL, play, &players[i]), 0);
    }
    play(&players[0]);
    for (size_t i = 1; i < THREADS; i++)
        pthread_join(players[i].thread, NULL);
}

static void threads_take_turns(struct side *side)
{
    run_players(side, play_in_team);
}

static void threads_mix(struct side *side)
{
    run_players(side, play_freely);
}

const struct rule waiting_rules[] = {
    {"wait", "tp_wait wakes for a connection, a message and room to send", wakes_from_wait,
     .starts_unopened = true, .without_thread = true},
    {"descriptor", "so does a sleeper on the armed descriptor", wakes_from_descriptor,
     .starts_unopened = true, .without_thread = true},
    {"rest", "an idle wait sleeps, and lasts as long as it was told", .play = rests},
    {"wake", "tp_wake ends a sleep, from any thread", .play = woken},
    {"threads", "threads post and probe while another one waits", threads_take_turns,
     .endpoint_flags = TP_THREAD_SAFE},
    {"thread-mix", "threads poll, wait, register and put, all at once", threads_mix,
     .endpoint_flags = TP_THREAD_SAFE},
    {0}};
