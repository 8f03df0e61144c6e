/* Noting since when receives and unexpected messages have waited, and when the caller last polled. */
#include "engine/endpoint.h"

static void stamp_youngest(struct match_queue *queue, age_stamp now)
{
    struct match_entry *entry;
    TAILQ_FOREACH_REVERSE (entry, &queue->all, match_list, by_age) {
        age_stamp *since = queue->posted ? &request_of(entry)->since : &message_of(entry)->since;
        if (*since)
            return;
        *since = now;
    }
}

__attribute__((noinline)) void ages_stamp(tp_endpoint *endpoint)
{
    struct ages *ages = &endpoint->ages;
    ages->stamped = age_stamp_now();
    if (!endpoint->in_background) {
        ages->caller_seen = ages->stamped;
        ages->caller_asleep = false;
    }
    for (size_t space = 0; space < COUNT_OF(endpoint->matching.posted); space++) {
        stamp_youngest(&endpoint->matching.posted[space], ages->stamped);
        stamp_youngest(&endpoint->matching.unexpected[space], ages->stamped);
    }
}
