/* What tp_close() promises about completed sends. */
#include <signal.h>
#include <sys/wait.h>

#include "tests/support/faults.h"

/* The sends complete, but the peer is stopped, and the fabric may go down too. */
static void close_with_sends_under_way(unsigned long down_after)
{
    struct faults faults = LAST_ROUTE;
    faults.down_after = down_after;
    struct child *child = child_start(NULL, be_cut_off, NULL);
    tp_endpoint *endpoint = open_faulty(&faults, true);
    tp_peer *peer = swap_cards(child, endpoint);
    finish(endpoint, tp_peer_connect(peer, NULL));
    assert_status(await_outcome(endpoint, tp_send(peer, NULL, 0, 1, 0, TP_DELIVERED, NULL)).status, TP_OK);
    assert_int_equal(kill(child->pid, SIGSTOP), 0);
    assert_int_equal(waitpid(child->pid, NULL, WUNTRACED), child->pid);
    for (int i = 0; i < 100; i++)
        assert_true(tp_send(peer, NULL, 0, 1, 0, 0, NULL) >= 0);
    capture_begin();
    int status = tp_close(endpoint);
    assert_contains(capture_end(), "may be lost");
    assert_status(status, TP_ERR_TIMEOUT);
    child_kill(child);
}

static void close_tells_if_a_completed_send_may_be_lost(void **state)
{
    (void)state;
    close_with_sends_under_way(0);
    close_with_sends_under_way(50);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        support_test(close_tells_if_a_completed_send_may_be_lost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
