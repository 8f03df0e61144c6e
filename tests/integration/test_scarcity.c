/* Each allocation and system call of a conversation fails in turn. Whatever is refused must say why,
 * whatever succeeds must be right, and nothing may hang or leak. */
#include <sched.h>
#include <string.h>

#include "scarcity.h"
#include "tests/support/endpoint.h"

enum { LONGEST = 100000, KEY = 5, QUEUED = 70 };

/* Two endpoints in this process. The first error ends the conversation. */
static struct conversation {
    tp_endpoint *endpoints[2];
    tp_peer *peers[2];
    int pending;
    bool must_succeed, failed;
} talk;

static char sent[LONGEST], received[LONGEST];

static void note_failure(int status, const char *sentence)
{
    if (talk.must_succeed || !sentence || !sentence[0] || status == TP_ERR_PROTOCOL) {
        scarcity_end();
        fail_msg("\"%s\" is not a fit answer: %s", tp_status_text(status), sentence);
    }
    talk.failed = true;
}

static void note(int status)
{
    if (status < 0)
        note_failure(status, tp_last_error());
    talk.pending += status == TP_PENDING;
}

#define STEP(call) (talk.failed ? (void)0 : note(call))

/* Returns whether everything has gone well so far. */
static bool settle(void)
{
    double deadline = seconds_now() + PATIENCE_MS / 1e3;
    for (unsigned turn = 0; talk.pending && !talk.failed; turn++) {
        tp_completion completion;
        if (tp_wait(talk.endpoints[turn % 2], &completion, 1, turn > 200) == 1) {
            talk.pending -= !(completion.flags & TP_PEER_GONE);
            if (completion.status < 0)
                note_failure(completion.status, completion.error);
        }
        if (seconds_now() > deadline)
            fail_msg("an operation has neither completed nor failed");
    }
    return !talk.failed;
}

static void check_received(size_t length)
{
    if (settle())
        assert_true(memcmp(received, sent, length) == 0);
    memset(received, 0, length);
}

static void exchange_messages(const char *source)
{
    static const size_t lengths[] = {8, 5000, LONGEST};
    for (size_t i = 0; i < 2 * sizeof lengths / sizeof *lengths; i++) {
        size_t length = lengths[i / 2];
        struct iovec halves[] = {{received, 3}, {received + 3, length - 3}};
        tp_layout layout = {sizeof layout, halves, .iov_count = 2};
        if (i % 2 == 0)
            STEP(tp_recvv(talk.endpoints[1], talk.peers[1], &layout, 1, 0, 0, NULL));
        STEP(tp_send(talk.peers[0], source, length, 1, 0, i % 2 ? TP_SYNC : 0, NULL));
        for (int poll = 0; poll < 3 && !talk.failed; poll++)
            tp_poll(talk.endpoints[1], NULL, 0);
        if (i % 2)
            STEP(tp_recv(talk.endpoints[1], talk.peers[1], received, length, 1, 0, 0, NULL));
        check_received(length);
    }
}

/* Enough at once to outgrow the first operations and to build the matching indexes. */
static void queue_deeply(void)
{
    for (int late = 0; late < 2; late++) {
        for (int i = 0; i < QUEUED && !late; i++)
            STEP(tp_recv(talk.endpoints[1], NULL, received + i, 1, i, 0, 0, NULL));
        for (int i = QUEUED; i-- > 0;)
            STEP(tp_send(talk.peers[0], sent + i, 1, i, 0, late && i == 0 ? TP_DELIVERED : 0, NULL));
        for (int i = 0; i < QUEUED && late && (i > 0 || settle()); i++)
            STEP(tp_recv(talk.endpoints[1], NULL, received + i, 1, i, 0, 0, NULL));
        check_received(QUEUED);
    }
}

static void use_region(void)
{
    static char target[LONGEST];
    tp_region *region;
    tp_region_spec spec = {sizeof spec, target, LONGEST, TP_REMOTE_READ | TP_REMOTE_WRITE | TP_CHOSEN_KEY,
                           .key = KEY};
    memset(target, 0, sizeof target);
    STEP(tp_register(talk.endpoints[1], &spec, &region));
    STEP(tp_put(talk.peers[0], sent, LONGEST, KEY, 0, 0, 0, NULL));
    STEP(tp_flush(talk.peers[0], 0, NULL));
    settle();
    STEP(tp_get(talk.peers[0], received, LONGEST, KEY, 0, 0, NULL));
    check_received(LONGEST);
}

static void talk_to_self(void)
{
    tp_peer *self = NULL;
    STEP(tp_peer_add(talk.endpoints[0], tp_endpoint_card(talk.endpoints[0]), &self));
    STEP(tp_send(self, sent, 999, 0, 0, TP_UNTAGGED | TP_DELIVERED, NULL));
    settle();
    STEP(tp_recv_multi(talk.endpoints[0], self, received, 1000, 2, NULL));
    check_received(999);
}

static void converse(const char *providers, bool must_succeed)
{
    const char *timeout = must_succeed ? "TRANSPORT_TIMEOUT=30" : "TRANSPORT_TIMEOUT=0.2";
    const tp_options options = {
        sizeof options, TP_PEER_EVENTS,
        SETTINGS(providers, timeout, "TRANSPORT_LOG=error", "TRANSPORT_EAGER_LIMIT=64K")};
    void *allocated = NULL;
    talk = (struct conversation){.must_succeed = must_succeed};
    for (int i = 0; i < 2; i++)
        STEP(tp_open(&options, &talk.endpoints[i]));
    for (int i = 0; i < 2; i++)
        STEP(tp_peer_add(talk.endpoints[i], tp_endpoint_card(talk.endpoints[!i]), &talk.peers[i]));
    STEP(tp_peer_connect(talk.peers[0], NULL));
    exchange_messages(sent);
    if (!talk.failed) /* so the longest message took the rendezvous */
        assert_true(query_peer(talk.peers[0]).eager_limit < LONGEST);
    STEP(tp_alloc(talk.endpoints[0], LONGEST, &allocated));
    if (!talk.failed)
        exchange_messages(memcpy(allocated, sent, LONGEST));
    queue_deeply();
    use_region();
    talk_to_self();
    /* Neither endpoint polls while the other closes, so they first exchange their last acknowledgements. */
    for (int turn = 0; turn < 40 && talk.endpoints[1]; turn++)
        tp_arm(talk.endpoints[turn % 2]);
    for (int i = 0; i < 2; i++) {
        int status = tp_close(talk.endpoints[i]);
        if (status < 0)
            note_failure(status, tp_last_error());
    }
}

/* Most of the time goes on waiting for the library to give up, so several processes share the calls. */
enum { SHARES = 6 };

struct share {
    const char *providers;
    enum resource resource;
    unsigned long first, failures;
};

/* A child ends without the check at exit. */
extern int __lsan_do_recoverable_leak_check(void) __attribute__((weak));

static void fail_share(struct child *parent, void *argument)
{
    const struct share *share = argument;
    (void)parent;
    pattern_fill(sent, sizeof sent, 1);
    converse(share->providers, true); /* loads the module, whose loader is not on trial */
    int descriptors = count_descriptors(0);
    unsigned long spared = share->first, refusals = 0;
    bool struck;
    do {
        scarcity_begin(share->resource, spared, share->failures);
        converse(share->providers, share->resource == SIGNALS);
        struck = scarcity_end();
        assert_int_equal(count_descriptors(0), descriptors);
        refusals += struck && talk.failed;
        if (struck) /* otherwise a loaded machine used up the short timeout: try again */
            spared += SHARES + (share->resource == SIGNALS ? spared / 4 : 0);
    } while (struck || talk.failed);
    assert_true(spared > share->first && (refusals > 0 || share->resource == SIGNALS));
    assert_false(__lsan_do_recoverable_leak_check && __lsan_do_recoverable_leak_check());
}

static void fail_each_call(enum resource resource, unsigned long failures)
{
    struct child *children[2 * SHARES];
    for (int i = 0; i < 2 * SHARES; i++) {
        const char *providers = i < SHARES ? "TRANSPORT_PROVIDERS=shm" : "TRANSPORT_PROVIDERS=sockets";
        children[i] =
            child_start(NULL, fail_share, &(struct share){providers, resource, i % SHARES, failures});
    }
    for (int i = 0; i < 2 * SHARES; i++)
        child_join_within(children[i], 120000);
}

static void one_allocation_fails(void **state)
{
    (void)state;
    fail_each_call(MEMORY, 1);
}

static void several_allocations_fail(void **state)
{
    (void)state;
    fail_each_call(MEMORY, 5);
}

static void one_system_call_fails(void **state)
{
    (void)state;
    fail_each_call(KERNEL, 1);
}

static void interruptions_never_surface(void **state)
{
    (void)state;
    fail_each_call(SIGNALS, 7);
}

/* Otherwise each close waits for the kernel's delayed acknowledgement, hundreds of times. */
static int acknowledge_at_once(void **state)
{
    (void)state;
    assert_int_equal(unshare(CLONE_NEWNET), 0);
    shell("ip link set lo up && ip route change table local local 127.0.0.1 dev lo scope host quickack 1");
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        support_test(one_allocation_fails),
        support_test(several_allocations_fail),
        support_test(one_system_call_fails),
        support_test(interruptions_never_surface),
    };
    return cmocka_run_group_tests(tests, acknowledge_at_once, NULL);
}
