/* The psm provider's links, driven by the mock host, on the mock of libpsm2. It runs under with-fake-hfi. */
#include <stdlib.h>
#include <string.h>

#include "providers/psm/psm.h"
#include "tests/support/mock_host.h"
#include "tests/support/support.h"

static void accept_links(struct child *parent, void *unused)
{
    (void)unused;
    tp_port port = {0};
    unsigned char route[sizeof(struct wire_route)];
    assert_int_equal(host_open(&port), TP_OK);
    assert_int_equal(provider->route(&port, route, sizeof route), sizeof route);
    tell(parent, route, sizeof route);
    tell(parent, port.identity, TP_IDENTITY_SIZE);
    for (;; sleep_ms(1))
        provider->progress(&port);
}

static void open_links(tp_port *port, struct child *to, tp_link **links, int count)
{
    unsigned char route[sizeof(struct wire_route)], identity[TP_IDENTITY_SIZE];
    hear(to, route, sizeof route);
    hear(to, identity, sizeof identity);
    for (int i = 0; i < count; i++) {
        assert_int_equal(provider->connect(port, identity, route, sizeof route, 0, &links[i]), TP_OK);
        for (double end = deadline(); !psm_link_of(links[i])->accepted; assert_before(end))
            host_poll(1);
    }
}

static void closing_links_to_the_dead_leaves_descriptors_for_the_living(void **state)
{
    (void)state;
    enum { LINKS = 20 };
    struct child *dead = child_start(NULL, accept_links, NULL),
                 *living = child_start(NULL, accept_links, NULL);
    tp_port port = {0};
    tp_link *links[LINKS];
    assert_int_equal(host_open(&port), TP_OK);
    open_links(&port, dead, links, LINKS);
    child_kill(dead);
    for (int i = 0; i < LINKS; i++)
        provider->disconnect(links[i]);
    open_links(&port, living, links, 1);
    provider->disconnect(links[0]);
    host_close(&port);
}

/* Between two ports of one process, a link is left waiting for a tagged message. */
static void polling_passes_over_idle_links(void **state)
{
    (void)state;
    tp_port sender = {0}, receiver = {0};
    tp_link *out[2], *in[2];
    assert_int_equal(host_open(&sender), TP_OK);
    assert_int_equal(host_open(&receiver), TP_OK);
    for (int i = 0; i < 2; i++) {
        out[i] = host_connect(&sender, &receiver, 0);
        for (double end = deadline(); !psm_link_of(out[i])->accepted; assert_before(end))
            provider->progress(&receiver), provider->progress(&sender);
        in[i] = host_accepted;
    }
    static char bytes[1 << 16];
    assert_int_equal(provider->send_direct(out[0], bytes, sizeof bytes), 0);
    for (double end = deadline(); !psm_link_of(in[0])->incoming.request; assert_before(end))
        provider->progress(&receiver);

    struct psm_link *idle = psm_link_of(in[1]), saved = *idle;
    memset(idle, 0x55, sizeof *idle); /* following any of its pointers now faults */
    assert_int_equal(provider->progress(&receiver), 0);
    *idle = saved;

    for (int i = 0; i < 2; i++) {
        host_disconnect(in[i]);
        host_disconnect(out[i]);
    }
    host_close(&sender);
    host_close(&receiver);
}

int main(int count, char **arguments)
{
    setenv("PSM2_NUM_SEND_BUFFERS", "27", 1); /* 8 descriptors */
    setenv("PSM2_KASSIST_MODE", "none", 1);
    const struct CMUnitTest tests[] = {
        support_test(closing_links_to_the_dead_leaves_descriptors_for_the_living),
        support_test(polling_passes_over_idle_links),
    };
    return run_tests_matching(tests, count, arguments);
}
