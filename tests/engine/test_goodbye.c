/* Leaving in the middle of a handshake does not look like a death. */
#include <pthread.h>

#include "connections/internal.h"
#include "engine/endpoint.h"
#include "tests/support/pair.h"
#include "tests/support/user.h"

/* Returns with our PROPOSE sent, and not yet read. A probe connects, but leaves no operation pending. */
static void propose(const struct pair *pair)
{
    assert_status(tp_probe(pair->ours, pair->them, 0, 0, 0, &(tp_completion){0}, NULL), TP_NONE);
    for (double end = deadline(); !pair->them->remote.connection->has_offered_link; assert_before(end)) {
        tp_poll(pair->theirs, NULL, 0);
        tp_poll(pair->ours, NULL, 0);
    }
}

/* Waits for a message that never comes, and so learns what has become of our endpoint. */
static int fate_seen_by_them(const struct pair *pair)
{
    return await_outcome(pair->theirs, tp_recv(pair->theirs, pair->us, NULL, 0, 0, 0, 0, NULL)).status;
}

static void *close_endpoint(void *endpoint)
{
    tp_close(endpoint);
    return NULL;
}

static int fate_seen_during_close(const struct pair *pair)
{
    pthread_t closer;
    assert_int_equal(pthread_create(&closer, NULL, close_endpoint, pair->ours), 0);
    sleep_ms(20); /* for the close to get as far as it can alone */
    int fate = fate_seen_by_them(pair);
    pthread_join(closer, NULL);
    return fate;
}

static void a_close_waits_for_the_answer_to_its_proposal(void)
{
    struct pair pair = pair_up(open_endpoint(NULL), open_endpoint(NULL));
    propose(&pair);
    assert_status(fate_seen_during_close(&pair), TP_ERR_PEER_CLOSED);
    assert_status(tp_close(pair.theirs), TP_OK);
}

static void so_does_a_removal(void)
{
    struct pair pair = pair_up(open_endpoint(NULL), open_endpoint(NULL));
    propose(&pair);
    for (double end = deadline(); query_peer(pair.us).status != TP_OK; assert_before(end))
        tp_poll(pair.theirs, NULL, 0);
    for (double end = deadline(); tp_peer_remove(pair.them) == TP_RETRY; assert_before(end)) {
        tp_poll(pair.ours, NULL, 0);
        tp_poll(pair.theirs, NULL, 0);
    }
    assert_status(fate_seen_by_them(&pair), TP_ERR_PEER_CLOSED);
    close_pair(&pair);
}

/* The close passes over the first peer, which has no link yet, and then waits for the second. */
static void a_peer_that_connects_during_a_close_gets_a_goodbye(void)
{
    struct pair late = pair_up(open_endpoint(NULL), open_endpoint(NULL));
    struct pair silent = pair_up(late.ours, open_endpoint(NULL));
    propose(&silent);
    assert_status(fate_seen_during_close(&late), TP_ERR_PEER_CLOSED);
    assert_status(tp_close(late.theirs), TP_OK);
    assert_status(tp_close(silent.theirs), TP_OK);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        without_thread(a_close_waits_for_the_answer_to_its_proposal),
        without_thread(so_does_a_removal),
        without_thread(a_peer_that_connects_during_a_close_gets_a_goodbye),
    };
    return run_tests_matching(tests, argc, argv);
}
