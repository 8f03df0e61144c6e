/* How peers come and go. */
#include "side.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void one_card(struct side *side)
{
    open_endpoint(side, NULL);
    if (side->rank == 0) {
        char text[TP_CARD_TEXT_SIZE];
        tp_card card;
        tp_card_format(&side->stage->ranks[1].card, text);
        EXPECT(side, TP_OK, tp_card_parse(text, &card));
        EXPECT(side, TP_OK, tp_peer_add(side->endpoint, &card, &side->peer));
        REQUIRE_EQUAL(side, query(side, side->peer).status, TP_NONE);
        send_filled(side, side->peer, 100, 1, 0);
        send_filled(side, side->peer, 100, 2, 0);
        receive_filled(side, side->peer, 200 * KIB, 3);
        return;
    }
    tp_peer *unknown = receive_filled(side, NULL, 100, 2).peer;
    REQUIRE(side, tp_peer_next(side->endpoint, NULL) && tp_peer_context(unknown) == NULL);
    tp_peer_set_context(unknown, side);
    send_filled(side, unknown, 200 * KIB, 3, 0);
    REQUIRE(side, add_rank(side, 0) == unknown && tp_peer_context(unknown) == side);
    receive_filled(side, unknown, 100, 1);
}

static void crossed(struct side *side)
{
    enum { EACH = 3 };
    for (size_t round = 0; round < 1 + scaled(side, 8); round++) {
        struct op sends[MOST_RANKS][EACH], receive;
        open_endpoint(side, NULL);
        for (int rank = 0; rank < side->ranks; rank++)
            for (uint32_t i = 0; i < EACH; i++)
                POST(side, &sends[rank][i], tp_send(add_rank(side, rank), NULL, 0, 1, i, 0, &sends[rank][i]));
        if (round % 2)
            meet_idle(side);
        for (int rank = 0; rank < side->ranks; rank++)
            for (uint32_t i = 0; i < EACH; i++) {
                FINISH(side, TP_OK, &receive,
                       tp_recv(side->endpoint, side->peers[rank], NULL, 0, 1, 0, 0, &receive));
                REQUIRE_EQUAL(side, receive.result.data, i);
                await(side, &sends[rank][i]);
            }
        int peers = 0;
        for (tp_peer *peer = NULL; (peer = tp_peer_next(side->endpoint, peer));)
            peers++;
        REQUIRE_EQUAL(side, peers, side->ranks);
        meet(side);
        close_endpoint(side);
    }
}

static void two_endpoints(struct side *side)
{
    tp_endpoint *second = new_endpoint(side, 0, NULL);
    tp_peer *peers[2];
    tp_completion completion = {0};
    for (int rank = 0; rank < 2; rank++) {
        EXPECT(side, TP_OK, tp_peer_add(second, &side->stage->ranks[rank].card, &peers[rank]));
        EXPECT(side, TP_PENDING, tp_send(peers[rank], NULL, 0, 1, 0, TP_DELIVERED, NULL));
    }
    struct op ops[2];
    for (int i = 0; i < 2; i++)
        POST(side, &ops[i], tp_recv(side->endpoint, NULL, NULL, 0, 1, 0, 0, &ops[i]));
    while (side->stage->notes[0] < 4 || ops[0].pending || ops[1].pending) {
        advance(side, 0);
        if (CALL(side, tp_wait(second, &completion, 1, 1)) == 1) {
            require_status(side, completion.status, TP_OK, "the second endpoint's send", completion.error);
            side->stage->notes[0]++;
        }
    }
    await_all(side, ops, 2);
    REQUIRE(side, ops[0].result.peer != ops[1].result.peer);
    REQUIRE(side, ops[0].result.peer != side->peer && ops[1].result.peer != side->peer);
    require_routes(side, second);
    EXPECT(side, TP_OK, tp_close(second));
    tell(side, side->peer, 0);
    hear(side, side->peer);
}

/* Requires that an operation on a peer that is gone fails, at once or later. */
static void require_failure(struct side *side, struct op *op, int status, int wanted)
{
    if (status < 0) {
        expect_result(side, status, wanted, "an operation on a peer that is gone");
        return;
    }
    note_posted(side, op, status, "an operation on a peer that is gone");
    await_status(side, op, wanted);
}

static void require_gone(struct side *side, int status)
{
    struct op op;
    tp_completion event = await_event(side);
    REQUIRE(side, event.flags & TP_PEER_GONE && event.peer == side->peer && event.context == NULL);
    require_status(side, event.status, status, "the peer's event", event.error);
    REQUIRE_EQUAL(side, query(side, side->peer).status, status);
    require_failure(side, &op, CALL(side, tp_send(side->peer, NULL, 0, 9, 0, 0, &op)), status);
    require_failure(side, &op, CALL(side, tp_recv(side->endpoint, side->peer, NULL, 0, 9, 0, 0, &op)),
                    status);
    require_failure(side, &op, CALL(side, tp_put(side->peer, &op, 1, 9, 0, 0, 0, &op)), status);
}

static void closes(struct side *side)
{
    size_t count = scaled(side, 2000);
    if (side->rank == 1) {
        for (size_t i = 0; i < count; i++)
            send_filled(side, side->peer, i % TP_INJECT_MAX, i, 0);
        close_endpoint(side);
        return;
    }
    struct op never;
    require_failure(side, &never,
                    CALL(side, tp_recv(side->endpoint, side->peer, NULL, 0, ANY_TAG, 0, 0, &never)),
                    TP_ERR_PEER_CLOSED);
    for (size_t i = 0; i < count; i++)
        receive_filled(side, side->peer, i % TP_INJECT_MAX, i);
    require_gone(side, TP_ERR_PEER_CLOSED);
}

static void killed(struct side *side)
{
    struct op doomed[4], wildcard;
    if (side->rank == 1) {
        const void *bytes = scratch(side, side->large);
        POST(side, doomed, tp_send(side->peer, bytes, side->large, 2, 0, 0, doomed));
        send_filled(side, side->peer, 100, 1, TP_DELIVERED);
        meet_idle(side);
        pause();
    }
    if (side->rank == 2)
        POST(side, doomed, tp_recv(side->endpoint, side->peers[1], NULL, 0, 4, 0, 0, doomed));
    meet(side);
    if (side->rank == 2) {
        await_status(side, doomed, TP_ERR_PEER_DEAD);
        hear(side, side->peer);
        send_filled(side, side->peer, 0, 3, 0);
        return;
    }
    void *bytes = scratch(side, side->large);
    POST(side, &doomed[0], tp_recv(side->endpoint, side->peer, NULL, 0, 4, 0, 0, &doomed[0]));
    POST(side, &doomed[1], tp_send(side->peer, bytes, side->large, 4, 0, 0, &doomed[1]));
    POST(side, &doomed[2], tp_send(side->peer, NULL, 0, 4, 0, TP_SYNC, &doomed[2]));
    POST(side, &doomed[3], tp_get(side->peer, scratch(side, 8), 8, 4, 0, 0, &doomed[3]));
    POST(side, &wildcard, tp_recv(side->endpoint, NULL, NULL, 0, 3, 0, 0, &wildcard));
    side->stage->ranks[1].doomed = true;
    REQUIRE_EQUAL(side, kill(side->stage->ranks[1].pid, SIGKILL), 0);
    for (size_t i = 0; i < LENGTH_OF(doomed); i++)
        await_status(side, &doomed[i], TP_ERR_PEER_DEAD);
    require_gone(side, TP_ERR_PEER_DEAD);
    receive_filled(side, side->peer, 100, 1);
    require_failure(side, doomed,
                    CALL(side, tp_recv(side->endpoint, NULL, bytes, side->large, 2, 0, 0, doomed)),
                    TP_ERR_PEER_DEAD);
    tell(side, side->peers[2], 0);
    await(side, &wildcard);
    close_endpoint(side); /* before rank 2 does, which would be one more event */
}

static void stopped(struct side *side)
{
    int timeout_seconds = side->plan->small ? 4 : 1;
    char setting[32];
    snprintf(setting, sizeof setting, "TRANSPORT_TIMEOUT=%d", timeout_seconds);
    open_endpoint(side, setting);
    connect_ranks(side);
    meet_idle(side);
    if (side->rank == 1) {
        meet_idle(side);
        receive_flood(side);
        send_filled(side, side->peer, 0, 2, 0);
        return;
    }
    struct op reply;
    REQUIRE_EQUAL(side, kill(side->stage->ranks[1].pid, SIGSTOP), 0);
    POST(side, &reply, tp_recv(side->endpoint, side->peer, NULL, 0, 2, 0, 0, &reply));
    struct flood flood = start_flood(side);
    linger(side, timeout_seconds * 1300);
    REQUIRE_EQUAL(side, kill(side->stage->ranks[1].pid, SIGCONT), 0);
    meet(side);
    await_all(side, flood.sends, flood.count);
    await(side, &reply);
}

static void forks(struct side *side)
{
    unsigned char *bytes = filled(side, side->large, 1);
    struct op op;
    if (side->rank == 0)
        POST(side, &op, tp_send(side->peer, bytes, side->large, 1, 0, 0, &op));
    pid_t child = fork();
    if (child == 0) {
        memset(bytes, 0, side->large);
        _exit(tp_close(side->endpoint) != TP_OK);
    }
    int child_status = -1;
    REQUIRE(side, child > 0 && CALL(side, waitpid(child, &child_status, 0)) == child);
    REQUIRE_EQUAL(side, child_status, 0);
    meet(side);
    if (side->rank == 0)
        await(side, &op);
    else
        receive_filled(side, side->peer, side->large, 1);
    tell(side, side->peer, 0);
    hear(side, side->peer);
}

struct descriptors {
    int open, inheritable;
};

static struct descriptors count_descriptors(struct side *side)
{
    struct descriptors count = {0};
    DIR *folder = opendir("/proc/self/fd");
    REQUIRE(side, folder != NULL);
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.') {
            count.open++;
            count.inheritable += !(fcntl((int)strtol(entry->d_name, NULL, 10), F_GETFD) & FD_CLOEXEC);
        }
    closedir(folder);
    return count;
}

/* Only the second endpoint counts, since a vendor's library may keep what it opened for the first. */
static void tidy(struct side *side)
{
    for (int round = 0; round < 2; round++) {
        struct descriptors before = count_descriptors(side);
        open_endpoint(side, NULL);
        connect_ranks(side);
        if (side->rank == 0)
            send_filled(side, side->peer, side->large, 1, 0);
        else
            receive_filled(side, side->peer, side->large, 1);
        struct descriptors during = count_descriptors(side);
        meet(side);
        close_endpoint(side);
        if (round) {
            REQUIRE_EQUAL(side, during.inheritable, before.inheritable);
            REQUIRE_EQUAL(side, count_descriptors(side).open, before.open);
        }
    }
}

const struct rule peer_rules[] = {
    {"one-card", "one side holding the other's card is enough", one_card, .starts_unopened = true},
    {"crossed", "peers that connect to each other at once lose nothing", crossed, .ranks = 4,
     .starts_unopened = true},
    {"endpoints", "a process may have several endpoints, which reach each other", .play = two_endpoints},
    {"close", "completed sends outlive their sender's close, which the peer hears of", closes,
     .first_rank_flags = TP_PEER_EVENTS},
    {"killed", "a killed peer fails what names it, and nothing else", killed, .ranks = 3,
     .first_rank_flags = TP_PEER_EVENTS, .without_thread = true},
    {"stopped", "a peer stopped for longer than the timeout is not dead", stopped, .starts_unopened = true},
    {"fork", "a forked child that closes the endpoint does its parent no harm", .play = forks},
    {"tidy", "descriptors close on exec, and with the endpoint", tidy, .starts_unopened = true},
    {0}};
