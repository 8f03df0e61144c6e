/* The indexed queues give what a plain search in order of age gives, at any depth and with any wildcards. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "engine/endpoint.h"

enum { ENTRIES = 300, STEPS = 20000, PEERS = 3, TAG_BITS = 6 };

static struct request requests[ENTRIES];
static tp_peer peers[PEERS];
static unsigned seed;

static struct pattern random_message(void)
{
    return (struct pattern){&peers[rand_r(&seed) % PEERS], rand_r(&seed) % (1 << TAG_BITS), 0};
}

static struct pattern random_receive(unsigned masks)
{
    struct pattern pattern = random_message();
    return (struct pattern){rand_r(&seed) % 4 ? pattern.peer : NULL, pattern.tag, rand_r(&seed) % masks};
}

static struct match_entry *search_plainly(const struct match_queue *queue, const struct pattern *sought)
{
    struct match_entry *entry;
    TAILQ_FOREACH (entry, &queue->all, by_age) {
        const struct pattern *receive = queue->posted ? &entry->pattern : sought,
                             *message = queue->posted ? sought : &entry->pattern;
        if (!((receive->tag ^ message->tag) & ~receive->ignore) &&
            (!receive->peer || receive->peer == message->peer))
            break;
    }
    return entry;
}

static struct match_entry *search_and_compare(struct match_queue *queue, unsigned masks)
{
    struct pattern sought = queue->posted ? random_message() : random_receive(masks);
    struct match_entry *found = queue->posted ? match_find_receive(queue, sought.peer, sought.tag)
                                              : match_find_message(queue, &sought);
    assert_ptr_equal(found, search_plainly(queue, &sought));
    return found;
}

static void look_up_and_compare(struct match_queue *queue, struct request *request)
{
    struct match_entry *oldest = TAILQ_FIRST(&queue->all);
    while (oldest && oldest->pattern.peer != request->posted.pattern.peer)
        oldest = TAILQ_NEXT(oldest, by_age);
    assert_ptr_equal(match_look_up_receive(queue, POSTED_BY_PEER, request->posted.pattern.peer), oldest);
    assert_ptr_equal(match_look_up_receive(queue, POSTED_BY_CONTEXT, request),
                     request->result.context ? &request->posted : NULL);
}

/* An entry is queued while its context is set. The queue fills and empties in turns. */
static void run(bool posted, unsigned masks)
{
    struct match_queue queue;
    match_init(&queue, posted);
    memset(requests, 0, sizeof requests);
    for (int step = 0; step < STEPS; step++) {
        struct request *request = &requests[rand_r(&seed) % ENTRIES];
        bool filling = step / 2000 % 2 == 0;
        if (filling && !request->result.context) {
            request->result.context = request;
            request->posted.pattern = posted ? random_receive(masks) : random_message();
            match_add(&queue, &request->posted);
        }
        if (posted && step % 50 == 0)
            look_up_and_compare(&queue, request);
        struct match_entry *found = search_and_compare(&queue, masks);
        if (found && (!filling || step % 3 == 0)) {
            match_remove(&queue, found);
            request_of(found)->result.context = NULL;
        }
    }
    match_free(&queue);
}

static void both_queues_find_the_oldest_match(void **state)
{
    (void)state;
    for (unsigned masks = 1; masks <= 32; masks *= 2) {
        seed = masks;
        run(true, masks);
        run(false, masks);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(both_queues_find_the_oldest_match)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
