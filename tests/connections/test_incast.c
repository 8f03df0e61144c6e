/* Very many peers connect to one rank at once. No healthy one may be turned away or given up. */
#include <signal.h>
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

static void send_from_another_host(struct child *root, void *unused)
{
    (void)unused;
    tp_card card;
    hear(root, &card, sizeof card);
    static struct crowd senders = {.size = BEYOND_THE_BACKLOG, .pause_ms = 5};
    senders.root = &card;
    crowd_start(&senders);
    signal_step(root);
    crowd_await_sends(&senders);
    crowd_end(&senders, open_endpoint(NULL));
}

static void receive_when_continued(struct child *parent, void *unused)
{
    (void)unused;
    tp_endpoint *endpoint = open_endpoint(NULL);
    tell_card(parent, endpoint);
    for (int i = 0; i < BEYOND_THE_BACKLOG; i++)
        finish(endpoint, tp_recv(endpoint, NULL, &(uint64_t){0}, sizeof(uint64_t), 0, 0, 0, NULL));
    serve_until_step(parent, endpoint);
    assert_status(tp_close(endpoint), TP_OK);
}

/* The state is a command that leaves the root's node with one kind of address. */
static void senders_on_another_host_wait_for_a_stopped_rank_beyond_its_backlog(void **state)
{
    setenv("TRANSPORT_TIMEOUT", "2", 1);
    struct node *node = node_create(1);
    node_shell(node, "sysctl -qw " SHORT_BACKLOG " && %s", (const char *)*state);
    shell("ip address add fd77::fe/64 dev switch nodad");
    struct child *root = child_start(node, receive_when_continued, NULL);
    struct child *senders = child_start(NULL, send_from_another_host, NULL);
    tp_card card;
    hear(root, &card, sizeof card);
    child_stop(root);
    tell(senders, &card, sizeof card);
    await_step(senders);
    sleep_ms(2500);
    kill(root->pid, SIGCONT);
    child_join(senders);
    signal_step(root);
    child_join(root);
    unsetenv("TRANSPORT_TIMEOUT");
}

#define with_addresses(command)                                                                              \
    cmocka_unit_test_prestate_setup_teardown(                                                                \
        senders_on_another_host_wait_for_a_stopped_rank_beyond_its_backlog, NULL, support_teardown, command)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        with_and_without_thread(a_thousand_senders_all_get_through),
        with_thread(sends_to_a_computing_rank_complete_beyond_its_backlog, SHORT_BACKLOG),
        without_thread(senders_beyond_the_backlog_wait_for_a_rank_that_computes_past_the_timeout,
                       SHORT_BACKLOG),
        with_addresses("true"),
        with_addresses("ip -4 address flush eth0 && ip address add fd77::1/64 dev eth0 nodad"),
    };
    return run_tests_matching(tests, argc, argv);
}
