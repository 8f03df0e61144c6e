/* Whether to copy a large payload or to lend its pages. That turns on the caches, the distance between
 * CPUs, the round trip and how promptly the peer polls, so each link times both and keeps the faster.
 * A method's cost is the least of its latest two trials, since delays only ever add to it. */
#include <sys/param.h>

#include "sockets.h"

enum {
    TRIAL_BYTES = 4 << 20,
    RETRY_TRIALS = 48, /* before the slower method has another, multiplied by how much slower it was */
    SLOWDOWN_MAX = 64
};

enum method method_choose(struct chooser *chooser, uint64_t now_ns, size_t length)
{
    chooser->started_ns = now_ns;
    chooser->length = length;
    return chooser->method;
}

void method_finished(struct chooser *chooser, uint64_t now_ns)
{
    float cost = (float)(now_ns - chooser->started_ns + 1) / (float)chooser->length;
    float *latest = &chooser->trial_cost[chooser->trials % 2];
    *latest = chooser->trial_bytes ? MIN(*latest, cost) : cost;
    chooser->trial_bytes += chooser->length;
    chooser->length = 0;
    if (chooser->trial_bytes < TRIAL_BYTES)
        return;
    chooser->trial_bytes = 0;
    if (++chooser->trials < 2)
        return;
    cost = MIN(chooser->trial_cost[0], chooser->trial_cost[1]);
    float lead = chooser->rival_cost / cost;
    if (lead < 1 || (float)chooser->trials >= RETRY_TRIALS * MIN(lead, SLOWDOWN_MAX))
        *chooser = (struct chooser){.method = chooser->method == METHOD_COPY ? METHOD_LEND : METHOD_COPY,
                                    .rival_cost = cost};
}
