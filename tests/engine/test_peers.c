/* A peer's life: what it costs, how it is removed, and what its close means for receives. */
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/echo.h"
#include "tests/support/endpoint.h"
#include "tests/support/pair.h"
#include "tests/support/user.h"

static void a_card_costs_under_256_bytes(void **state)
{
    enum { CARDS = 100000, CHECKSUM_SIZE = 4 };
    (void)state;
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=shm,sockets"));
    tp_card card = *tp_endpoint_card(endpoint);
    int descriptors = count_descriptors(0), peers = 0;
    long before = resident_after_trim();
    double began = seconds_now();
    for (uint32_t i = 0; i < CARDS; i++) {
        unsigned char checksum[crypto_shorthash_BYTES], key[crypto_shorthash_KEYBYTES] = {0};
        memcpy(card.bytes + 1, &i, sizeof i);
        crypto_shorthash(checksum, card.bytes, TP_CARD_SIZE - CHECKSUM_SIZE, key);
        memcpy(card.bytes + TP_CARD_SIZE - CHECKSUM_SIZE, checksum, CHECKSUM_SIZE);
        add_peer(endpoint, &card);
    }
    double seconds = seconds_now() - began;
    long each = (resident_bytes() - before) / CARDS;
    print_message("%d cards: %.0f ms, and %ld bytes each\n", CARDS, seconds * 1e3, each);
    assert_in_range(each, TP_CARD_SIZE, 255);
    for (tp_peer *peer = NULL; (peer = tp_peer_next(endpoint, peer));)
        peers++;
    assert_int_equal(peers, CARDS);
    assert_int_equal(count_descriptors(0), descriptors);
    assert_status(tp_close(endpoint), TP_OK);
}

enum { UNUSED_TAG = 1 << 30 };

/* The removal of a connected peer waits until it has been told. */
static void remove_peer(tp_endpoint *endpoint, tp_peer *peer)
{
    int status;
    for (double end = deadline(); (status = tp_peer_remove(peer)) == TP_RETRY; assert_before(end))
        assert_int_equal(tp_wait(endpoint, &(tp_completion){0}, 1, 1), 0);
    assert_status(status, TP_OK);
}

static void a_peer_is_removed_once_nothing_names_it(void)
{
    struct echo echo = {0};
    echo_start(&echo);
    tp_endpoint *endpoint = open_endpoint(NULL);
    assert_status(tp_peer_remove(NULL), TP_ERR_ARGUMENT);
    assert_status(tp_peer_remove(add_peer(endpoint, &echo.card)), TP_OK);
    assert_null(tp_peer_next(endpoint, NULL));

    tp_peer *peer = add_peer(endpoint, &echo.card);
    assert_status(tp_recv(endpoint, peer, NULL, 0, UNUSED_TAG, 0, 0, &echo), TP_PENDING);
    assert_status(tp_peer_remove(peer), TP_RETRY);
    assert_status(tp_cancel(endpoint, &echo), TP_OK);
    assert_status(tp_peer_remove(peer), TP_RETRY); /* the completion names it */
    assert_ptr_equal(await_completion(endpoint).peer, peer);
    remove_peer(endpoint, peer);
    assert_null(tp_peer_next(endpoint, NULL));
    assert_status(tp_close(endpoint), TP_OK);
}

static void peers_that_removed_each_other_can_start_anew(void)
{
    struct pair pair = link_pair(TP_PEER_EVENTS, NULL);
    for (uint64_t round = 0; round < 3; round++) {
        tp_peer_set_context(pair.them, &pair);
        send_pattern(pair.theirs, pair.us, 8, round);
        receive_pattern(pair.ours, pair.them, 8, round);
        remove_peer(pair.theirs, pair.us);
        assert_status(await_completion(pair.ours).status, TP_ERR_PEER_CLOSED);
        remove_peer(pair.ours, pair.them);
        pair = pair_up(pair.ours, pair.theirs);
        assert_null(tp_peer_context(pair.them));
    }
    close_pair(&pair);
}

struct estrangement {
    bool remover_connects_first, remover_connects_again;
};

/* It outlasts the partition, and so still has the link that the parent has forgotten. */
static void remember_the_link(struct child *parent, void *argument)
{
    const struct estrangement *estrangement = argument;
    tp_endpoint *endpoint = open_endpoint(SETTINGS(ONLY_SOCKETS, "TRANSPORT_TIMEOUT=600"));
    tp_peer *peer = swap_cards(parent, endpoint);
    if (estrangement->remover_connects_first)
        serve_until_step(parent, endpoint);
    send_pattern(endpoint, peer, 8, 1);
    serve_until_step(parent, endpoint);
    if (!estrangement->remover_connects_again)
        assert_true(await_outcome(endpoint, tp_send(peer, NULL, 0, 2, 0, TP_DELIVERED, NULL)).status < 0);
    signal_step(parent);
    serve_until_step(parent, endpoint);
}

static void assert_no_link_resumes(int node_number, struct estrangement estrangement)
{
    struct node *node = node_create(node_number);
    struct child *child = child_start(node, remember_the_link, &estrangement);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(ONLY_SOCKETS, "TRANSPORT_TIMEOUT=2"));
    tp_card card;
    tell_card(child, endpoint);
    hear(child, &card, sizeof card);
    tp_peer *peer = add_peer(endpoint, &card);
    if (estrangement.remover_connects_first) {
        finish(endpoint, tp_peer_connect(peer, NULL));
        signal_step(child);
    }
    receive_pattern(endpoint, peer, 8, 1);
    node_set_connected(node, false);
    assert_true(await_outcome(endpoint, tp_send(peer, NULL, 0, 2, 0, TP_DELIVERED, NULL)).status < 0);
    assert_int_not_equal(tp_peer_remove(peer), TP_RETRY);
    node_set_connected(node, true);

    peer = add_peer(endpoint, &card);
    if (estrangement.remover_connects_again)
        assert_status(await_outcome(endpoint, tp_peer_connect(peer, NULL)).status, TP_ERR_UNREACHABLE);
    signal_step(child);
    serve_until_step(child, endpoint);
    assert_contains(query_peer(peer).detail, "was removed, and has not removed this endpoint");
    assert_int_equal(query_peer(peer).counters.messages_received, 0);
    child_kill(child);
    assert_status(tp_close(endpoint), TP_OK);
}

/* It would send again the messages that were delivered before the removal. */
static void a_removed_peer_cannot_resume_its_link(void **state)
{
    (void)state;
    for (int i = 0; i < 4; i++)
        assert_no_link_resumes(i + 1, (struct estrangement){i & 1, i & 2});
}

static void a_region_is_left_alone_once_deregistered_during_a_removal(void **state)
{
    enum { LENGTH = 64 * MIB, UNREAD = 0, REGISTERED = 1, REUSED = 2 };
    (void)state;
    struct pair pair = pair_up(open_endpoint(SETTINGS(ONLY_SOCKETS, "TRANSPORT_PROGRESS=off")),
                               open_endpoint(SETTINGS(ONLY_SOCKETS, "TRANSPORT_PROGRESS=on")));
    char *memory = memset(malloc(LENGTH), REGISTERED, LENGTH), *copy = calloc(1, LENGTH);
    tp_region_spec spec = {sizeof spec, memory, LENGTH, .flags = TP_REMOTE_READ | TP_DIRECT_ACCESS};
    tp_region *region;
    assert_status(tp_register(pair.ours, &spec, &region), TP_OK);
    assert_status(tp_get(pair.us, copy, LENGTH, spec.key, 0, 0, NULL), TP_PENDING);
    for (double end = deadline(); *(volatile char *)copy == UNREAD; assert_before(end))
        tp_poll(pair.ours, NULL, 0);

    int removal = tp_peer_remove(pair.them);
    assert_status(tp_deregister(region), TP_OK);
    memset(memory, REUSED, LENGTH);
    if (removal == TP_RETRY)
        remove_peer(pair.ours, pair.them);
    await_completion(pair.theirs);
    assert_null(memchr(copy, REUSED, LENGTH));
    close_pair(&pair);
    free(memory);
    free(copy);
}

/* Returns the peer once its echo of an empty message with UNUSED_TAG + 1 has arrived, unreceived. */
static tp_peer *add_peer_with_unreceived_message(tp_endpoint *endpoint, struct echo *echo)
{
    echo_start(echo);
    tp_peer *peer = add_peer(endpoint, &echo->card);
    send_pattern(endpoint, peer, 0, UNUSED_TAG + 1);
    assert_echo(endpoint, peer, 8);
    return peer;
}

static void a_dead_peers_messages_go_with_it(void)
{
    struct echo echo = {0};
    tp_completion found;
    tp_endpoint *endpoint = open_endpoint_with(TP_PEER_EVENTS, NULL);
    tp_peer *peer = add_peer_with_unreceived_message(endpoint, &echo);
    child_kill(echo.child);
    assert_status(await_completion(endpoint).status, TP_ERR_PEER_DEAD);
    assert_status(tp_probe(endpoint, NULL, 0, UINT64_MAX, 0, &found, NULL), TP_OK);
    assert_status(tp_peer_remove(peer), TP_OK);
    assert_status(tp_probe(endpoint, NULL, 0, UINT64_MAX, 0, &found, NULL), TP_NONE);
    assert_status(tp_close(endpoint), TP_OK);
}

enum { WARM_UP_CLIENTS = 200, CLIENTS = 1000 };

static void come_and_go(struct child *parent, void *server)
{
    (void)parent;
    for (int i = 0; i < WARM_UP_CLIENTS + CLIENTS; i++) {
        tp_endpoint *endpoint = open_endpoint(NULL);
        finish(endpoint, tp_send(add_peer(endpoint, server), NULL, 0, 0, 0, TP_SYNC, NULL));
        assert_status(tp_close(endpoint), TP_OK);
    }
}

/* Returns what the server's heap has grown by for each client. */
static long serve_clients(bool removes)
{
    tp_endpoint *endpoint = open_endpoint_with(TP_PEER_EVENTS, NULL);
    tp_card card = *tp_endpoint_card(endpoint);
    struct child *clients = child_start(NULL, come_and_go, &card);
    long before = 0;
    assert_status(tp_recv(endpoint, NULL, NULL, 0, 0, 0, 0, NULL), TP_PENDING);
    for (int gone = 0; gone < WARM_UP_CLIENTS + CLIENTS;) {
        tp_completion completion = await_completion(endpoint);
        if (!(completion.flags & TP_PEER_GONE)) {
            assert_status(tp_recv(endpoint, NULL, NULL, 0, 0, 0, 0, NULL), TP_PENDING);
            continue;
        }
        assert_status(completion.status, TP_ERR_PEER_CLOSED);
        if (removes)
            assert_status(tp_peer_remove(completion.peer), TP_OK);
        if (++gone == WARM_UP_CLIENTS)
            before = heap_bytes();
    }
    long each = (heap_bytes() - before) / CLIENTS;
    print_message("%ld bytes for each client\n", each);
    for (double end = deadline(); !has_told(clients); assert_before(end)) /* until it ends */
        tp_wait(endpoint, NULL, 0, 1);
    child_join(clients);
    assert_status(tp_close(endpoint), TP_OK);
    return each;
}

static void removed_clients_leave_nothing_behind(void)
{
    assert_true(serve_clients(true) <
                32); /* less than any allocation, with room for the last client's link */
}

static void departed_clients_cost_little_until_removed(void)
{
    assert_true(serve_clients(false) <= 512);
}

static void a_close_can_be_made_to_leave_receives_posted(void)
{
    struct echo echo = {0};
    tp_completion found;
    int earlier, later;
    tp_endpoint *endpoint = open_endpoint_with(TP_IGNORE_CLOSED, NULL);
    tp_peer *peer = add_peer_with_unreceived_message(endpoint, &echo);
    assert_status(tp_recv(endpoint, peer, NULL, 0, UNUSED_TAG, 0, 0, &earlier), TP_PENDING);
    echo_dismiss(endpoint, peer);
    for (double end = deadline(); query_peer(peer).status != TP_ERR_PEER_CLOSED; assert_before(end))
        assert_int_equal(tp_wait(endpoint, &found, 1, 1), 0);
    child_join(echo.child);

    assert_status(tp_probe(endpoint, peer, UNUSED_TAG + 2, 0, 0, &found, NULL), TP_NONE);
    assert_status(tp_recv(endpoint, peer, NULL, 0, UNUSED_TAG, 0, 0, &later), TP_PENDING);
    assert_int_equal(tp_wait(endpoint, &found, 1, 50), 0);
    receive_pattern(endpoint, peer, 0, UNUSED_TAG + 1);
    void *contexts[] = {&later, &earlier};
    for (int i = 0; i < 2; i++) {
        assert_status(tp_cancel(endpoint, contexts[i]), TP_OK);
        found = await_completion(endpoint);
        assert_ptr_equal(found.context, contexts[i]);
        assert_status(found.status, TP_ERR_CANCELLED);
    }
    assert_status(tp_close(endpoint), TP_OK);
}

static void ignoring_closes_does_not_hide_a_death(void)
{
    struct echo echo = {0};
    tp_endpoint *endpoint = open_endpoint_with(TP_IGNORE_CLOSED, NULL);
    tp_peer *peer = add_peer_with_unreceived_message(endpoint, &echo);
    assert_status(tp_recv(endpoint, peer, NULL, 0, UNUSED_TAG, 0, 0, NULL), TP_PENDING);
    child_kill(echo.child);
    assert_status(await_completion(endpoint).status, TP_ERR_PEER_DEAD);
    assert_status(tp_probe(endpoint, peer, UNUSED_TAG, 0, 0, &(tp_completion){0}, NULL), TP_ERR_PEER_DEAD);
}

static void a_connected_peers_name_follows_its_rank(void **state)
{
    (void)state;
    struct pair pair = link_over_shm(0);
    tp_peer_info unranked = query_peer(pair.them);
    char process[32];
    snprintf(process, sizeof process, ":%d (rank 7, ", getpid());
    tp_peer_set_rank(pair.them, 7);
    assert_contains(query_peer(pair.them).name, process);
    tp_peer_set_rank(pair.them, -1);
    assert_string_equal(query_peer(pair.them).name, unranked.name);

    tp_peer_set_rank(pair.them, 8);
    assert_status(tp_recv(pair.ours, pair.them, NULL, 0, UNUSED_TAG, 0, 0, NULL), TP_PENDING);
    assert_status(tp_close(pair.theirs), TP_OK);
    assert_contains(await_completion(pair.ours).error, "(rank 8, ");
    assert_status(tp_close(pair.ours), TP_OK);
}

static void a_probe_can_leave_the_polling_to_its_caller(void **state)
{
    (void)state;
    tp_completion found;
    struct pair pair =
        link_pair(0, (const char *const[]){"TRANSPORT_PROVIDERS=shm", "TRANSPORT_PROGRESS=off", NULL});
    assert_status(tp_send(pair.us, NULL, 0, UNUSED_TAG, 0, TP_INJECT, NULL), TP_OK);
    tp_poll(pair.theirs, NULL, 0);
    assert_status(tp_probe(pair.ours, NULL, UNUSED_TAG, 0, TP_NO_POLL, &found, NULL), TP_NONE);
    assert_status(tp_probe(pair.ours, NULL, UNUSED_TAG, 0, 0, &found, NULL), TP_OK);
    assert_status(tp_probe(pair.ours, NULL, UNUSED_TAG, 0, TP_NO_POLL, &found, NULL), TP_OK);
    close_pair(&pair);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        support_test(a_card_costs_under_256_bytes),
        support_test(a_connected_peers_name_follows_its_rank),
        with_thread(a_peer_is_removed_once_nothing_names_it),
        with_thread(peers_that_removed_each_other_can_start_anew),
        support_test(a_removed_peer_cannot_resume_its_link),
        support_test(a_region_is_left_alone_once_deregistered_during_a_removal),
        support_test(a_probe_can_leave_the_polling_to_its_caller),
        with_thread(a_dead_peers_messages_go_with_it),
        with_thread(removed_clients_leave_nothing_behind),
        with_thread(departed_clients_cost_little_until_removed),
        with_thread(a_close_can_be_made_to_leave_receives_posted),
        with_thread(ignoring_closes_does_not_hide_a_death),
    };
    return run_tests_matching(tests, argc, argv);
}
