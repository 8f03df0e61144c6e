#include "violation.h"

#include "engine/endpoint.h"

enum { RING_FILLING_SENDS = 4096 };

tp_link *link_of(tp_peer *peer)
{
    return peer->state->channel.link;
}

static void violate_protocol(struct child *parent, void *argument)
{
    const struct violation *violation = argument;
    tp_endpoint *endpoint = open_endpoint(SETTINGS(violation->providers, NO_THREAD, "TRANSPORT_LOG=error"));
    tp_peer *peer = swap_cards(parent, endpoint);
    receive_pattern(endpoint, peer, 10, 1);
    send_pattern(endpoint, peer, 10, 2);
    await_step(parent); /* a message still in the ring when the violation is found is lost with the link */
    violation->act(peer, violation->detail);
    signal_step(parent);
    await_step(parent);
}

void assert_violation_is_named(struct violation violation, const char *cause)
{
    static char region[4096], untouched[sizeof region];
    struct child *offender = child_start(NULL, violate_protocol, &violation);
    tp_endpoint *endpoint = open_endpoint(SETTINGS(violation.providers));
    tp_region_spec spec = {sizeof spec, region, sizeof region, .flags = TP_REMOTE_WRITE};
    tp_region *registered;
    tp_peer *peer = swap_cards(offender, endpoint), *self = add_peer(endpoint, tp_endpoint_card(endpoint));
    assert_status(tp_register(endpoint, &spec, &registered), TP_OK);
    send_pattern(endpoint, peer, 10, 1);
    assert_status(tp_recv(endpoint, peer, NULL, 0, 3, 0, 0, NULL), TP_PENDING);
    tp_completion completion;
    for (double end = deadline(); tp_probe(endpoint, peer, 2, 0, 0, &completion, NULL) != TP_OK;)
        assert_true(seconds_now() < end);
    signal_step(offender);
    /* Sending makes the provider read the flow-control state, which the offender may have overwritten. */
    for (double end = deadline(); tp_wait(endpoint, &completion, 1, 1) == 0;) {
        for (int i = 0; i <= RING_FILLING_SENDS && has_told(offender); i++)
            tp_send(peer, NULL, 0, 4, 0, TP_INJECT, NULL);
        assert_true(seconds_now() < end);
    }
    assert_status(completion.status, TP_ERR_PROTOCOL);
    assert_contains(completion.error, "sent nonsense over");
    assert_contains(completion.error, cause);
    assert_status(tp_send(peer, NULL, 0, 1, 0, 0, NULL), TP_ERR_PROTOCOL);
    assert_memory_equal(region, untouched, sizeof region);
    receive_pattern(endpoint, peer, 10, 2);
    send_pattern(endpoint, self, 10, 5);
    receive_pattern(endpoint, self, 10, 5);
    assert_status(tp_close(endpoint), TP_OK);
    child_kill(offender);
}
