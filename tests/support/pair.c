#include "pair.h"

#include <poll.h>

tp_completion await_at(tp_endpoint *endpoint, tp_endpoint *other)
{
    tp_completion completion;
    for (double end = deadline(); tp_poll(endpoint, &completion, 1) == 0;) {
        assert_true(seconds_now() < end);
        tp_poll(other, NULL, 0);
    }
    assert_status(completion.status, TP_OK);
    return completion;
}

struct pair pair_up(tp_endpoint *ours, tp_endpoint *theirs)
{
    return (struct pair){ours, theirs, add_peer(ours, tp_endpoint_card(theirs)),
                         add_peer(theirs, tp_endpoint_card(ours))};
}

struct pair link_over_shm(unsigned our_flags)
{
    return link_pair(our_flags, SETTINGS(ONLY_SHM));
}

struct pair link_pair(unsigned our_flags, const char *const *settings)
{
    tp_endpoint *ours = open_endpoint_with(our_flags, settings);
    struct pair pair = pair_up(ours, open_endpoint(settings));
    assert_status(tp_peer_connect(pair.them, NULL), TP_PENDING);
    await_at(pair.ours, pair.theirs);
    return pair;
}

void close_pair(const struct pair *pair)
{
    assert_status(tp_close(pair->ours), TP_OK);
    assert_status(tp_close(pair->theirs), TP_OK);
}

bool becomes_readable(tp_endpoint *endpoint, int timeout_ms)
{
    return poll(&(struct pollfd){tp_descriptor(endpoint), POLLIN, 0}, 1, timeout_ms) == 1;
}
