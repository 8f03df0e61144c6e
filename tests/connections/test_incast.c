/* Very many peers connect to one rank at once. No healthy one may be turned away or given up. */
#include <stdlib.h>

#include "tests/support/crowd.h"
#include "tests/support/user.h"

#define SHORT_BACKLOG "net.core.somaxconn=16"

enum { BEYOND_THE_BACKLOG = 100 };

static tp_endpoint *start_incast(struct crowd *senders)
{
    tp_endpoint *root = open_endpoint(NULL);
    static tp_card card;
    card = *tp_endpoint_card(root);
    senders->root = &card;
    crowd_start(senders);
    return root;
}

static void end_incast(struct crowd *senders, tp_endpoint *root)
{
    crowd_end(senders, root);
    assert_status(tp_close(root), TP_OK);
}

/* The pause has the senders move in step, so that all are between connecting and their HELLO at once. */
static void a_thousand_senders_all_get_through(void)
{
    static struct crowd senders = {.size = 1000, .pause_ms = 50};
    tp_endpoint *root = start_incast(&senders);
    crowd_receive_all(&senders, root, 0);
    crowd_await_sends(&senders);
    end_incast(&senders, root);
}

static void sends_to_a_computing_rank_complete_beyond_its_backlog(void)
{
    static struct crowd senders = {.size = BEYOND_THE_BACKLOG, .pause_ms = 5};
    tp_endpoint *root = start_incast(&senders);
    crowd_await_sends(&senders);
    crowd_receive_all(&senders, root, 0);
    end_incast(&senders, root);
}

static void senders_beyond_the_backlog_wait_for_a_rank_that_computes_past_the_timeout(void)
{
    static struct crowd senders = {.size = BEYOND_THE_BACKLOG, .pause_ms = 5};
    setenv("TRANSPORT_TIMEOUT", "2", 1);
    tp_endpoint *root = start_incast(&senders);
    sleep_ms(2500);
    crowd_receive_all(&senders, root, 0);
    crowd_await_sends(&senders);
    end_incast(&senders, root);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        with_and_without_thread(a_thousand_senders_all_get_through),
        with_thread(sends_to_a_computing_rank_complete_beyond_its_backlog, SHORT_BACKLOG),
        without_thread(senders_beyond_the_backlog_wait_for_a_rank_that_computes_past_the_timeout,
                       SHORT_BACKLOG),
    };
    return run_tests_matching(tests, argc, argv);
}
