/* psm-bench [ROUNDS [PATTERN]] - the psm provider beside libpsm2's own tagged messages, on one host.
 *
 * libpsm2 allows one endpoint per process, so each has a pair of processes. The pairs take turns on the same
 * two CPUs, and only alike rounds are compared, since a virtual machine's CPUs move. */
#include <psm2.h>
#include <psm2_mq.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/endpoint.h"

struct pattern {
    const char *name, *unit;
    size_t length;
    int burst, repeats; /* a burst of messages, then one answer of 8 bytes */
};

static const struct pattern patterns[] = {{"latency:8", "us", 8, 1, 2000},
                                          {"rate:8", "M/s", 8, 64, 100},
                                          {"stream:65536", "GB/s", 65536, 16, 10},
                                          {"stream:1048576", "GB/s", 1 << 20, 16, 2}};

enum { BURST_MAX = 64, ROUNDS_MAX = 1000 };

struct stack {
    void (*connect)(struct child *other);
    void (*post)(bool sending, void *buffer, size_t length);
    void (*complete)(void);
};

static int pending;

static psm2_mq_t queue;
static psm2_epaddr_t address;
static psm2_mq_req_t requests[BURST_MAX + 1];

static void raw_connect(struct child *other)
{
    int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR;
    struct psm2_ep_open_opts options;
    psm2_ep_t endpoint;
    psm2_epid_t epid;
    psm2_error_t error;
    assert_int_equal(psm2_init(&major, &minor), PSM2_OK);
    psm2_ep_open_opts_get_defaults(&options);
    options.affinity = PSM2_EP_OPEN_AFFINITY_SKIP;
    assert_int_equal(psm2_ep_open((psm2_uuid_t){1}, &options, &endpoint, &epid), PSM2_OK);
    assert_int_equal(psm2_mq_init(endpoint, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &queue), PSM2_OK);
    tell(other, &epid, sizeof epid);
    hear(other, &epid, sizeof epid);
    assert_int_equal(psm2_ep_connect(endpoint, 1, &epid, NULL, &error, &address, 0), PSM2_OK);
    for (signal_step(other); !has_told(other);)
        psm2_poll(endpoint);
    await_step(other);
}

static void raw_post(bool sending, void *buffer, size_t length)
{
    psm2_mq_tag_t tag = {.tag = {1}}, mask = {.tag = {~0U, ~0U, ~0U}};
    if (sending && length <= 8)
        psm2_mq_send2(queue, address, 0, &tag, buffer, length);
    else if (sending)
        psm2_mq_isend2(queue, address, 0, &tag, buffer, length, NULL, &requests[pending++]);
    else
        psm2_mq_irecv2(queue, address, &tag, &mask, 0, buffer, length, NULL, &requests[pending++]);
}

static void raw_complete(void)
{
    for (int i = 0; i < pending; i++)
        psm2_mq_wait2(&requests[i], NULL);
    pending = 0;
}

static tp_endpoint *endpoint;
static tp_peer *peer;

static void our_connect(struct child *other)
{
    endpoint = open_endpoint(SETTINGS("TRANSPORT_PROVIDERS=psm"));
    peer = swap_cards(other, endpoint);
    finish(endpoint, tp_peer_connect(peer, NULL));
    signal_step(other);
    serve_until_step(other, endpoint);
}

static void our_post(bool sending, void *buffer, size_t length)
{
    int status = sending ? tp_send(peer, buffer, length, 1, 0, 0, NULL)
                         : tp_recv(endpoint, peer, buffer, length, 1, 0, 0, NULL);
    if (status < 0)
        fail_msg("%s", tp_last_error());
    pending += status == TP_PENDING;
}

static void our_complete(void)
{
    tp_completion done[16];
    while (pending)
        for (int count = tp_poll(endpoint, done, 16); count--; pending--)
            if (done[count].status != TP_OK)
                fail_msg("%s", done[count].error);
}

static const struct stack stacks[2] = {{raw_connect, raw_post, raw_complete},
                                       {our_connect, our_post, our_complete}};

static double measure(const struct stack *stack, const struct pattern *pattern, bool leads)
{
    static _Alignas(4096) char buffer[1 << 20], answer[8];
    memset(buffer, 1, pattern->length);
    double start = 0;
    for (int repeat = -1; repeat < pattern->repeats; repeat++) {
        if (repeat == 0)
            start = seconds_now();
        for (int i = 0; i < pattern->burst; i++)
            stack->post(leads, buffer, pattern->length);
        if (!leads)
            stack->complete();
        stack->post(!leads, answer, sizeof answer);
        if (leads)
            stack->complete();
    }
    stack->complete();
    double each = (seconds_now() - start) / pattern->repeats / pattern->burst;
    stack->post(leads, answer, sizeof answer); /* keeps the follower polling until the leader is done */
    stack->complete();
    return pattern->burst == 1    ? each / 2 * 1e6
           : pattern->length == 8 ? 1e-6 / each
                                  : (double)pattern->length / each / 1e9;
}

static void bind_to_cpu(int rank)
{
    cpu_set_t allowed, one;
    sched_getaffinity(0, sizeof allowed, &allowed);
    CPU_ZERO(&one);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && rank-- == 0)
            CPU_SET(cpu, &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
}

static void follow(struct child *leader, void *argument)
{
    const struct stack *stack = argument;
    bind_to_cpu(1);
    stack->connect(leader);
    for (const struct pattern *pattern;; measure(stack, pattern, false))
        hear(leader, &pattern, sizeof(const struct pattern *));
}

static void lead(struct child *driver, void *argument)
{
    const struct stack *stack = argument;
    struct child *follower = child_start(NULL, follow, argument);
    bind_to_cpu(0);
    stack->connect(follower);
    for (const struct pattern *pattern;;) {
        hear(driver, &pattern, sizeof(const struct pattern *));
        tell(follower, &pattern, sizeof(const struct pattern *));
        double figure = measure(stack, pattern, true);
        tell(driver, &figure, sizeof figure);
    }
}

struct round {
    double raw, ours, ratio;
};

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(const struct round *rounds, int count, size_t member)
{
    double figures[ROUNDS_MAX];
    for (int i = 0; i < count; i++)
        memcpy(&figures[i], (const char *)&rounds[i] + member, sizeof(double));
    qsort(figures, count, sizeof *figures, ascending);
    return figures[count / 2];
}

static double run(struct child *leader, const struct pattern *pattern)
{
    double figure;
    tell(leader, &pattern, sizeof(const struct pattern *));
    hear(leader, &figure, sizeof figure);
    return figure;
}

/* The hypervisor moves CPUs, which changes every figure. So a round counts only if libpsm2 gave the same
 * figure before and after ours, and rounds are grouped into rows by that figure. */
static void compare(struct child *raw, struct child *ours, const struct pattern *pattern, int count)
{
    static struct round rounds[ROUNDS_MAX];
    int kept = 0;
    for (double before = run(raw, pattern), after; count--; before = after) {
        double figure = run(ours, pattern);
        after = run(raw, pattern);
        if (after < 1.1 * before && before < 1.1 * after)
            rounds[kept++] = (struct round){(before + after) / 2, figure, figure * 2 / (before + after)};
    }
    qsort(rounds, kept, sizeof *rounds, ascending);
    for (int first = 0, alike; first < kept; first += alike) {
        for (alike = 1; first + alike < kept && rounds[first + alike].raw < 1.5 * rounds[first].raw;)
            alike++;
        printf("%-16s %-5s %9.3f %13.3f %7.2f %7d\n", pattern->name, pattern->unit,
               median(rounds + first, alike, offsetof(struct round, raw)),
               median(rounds + first, alike, offsetof(struct round, ours)),
               median(rounds + first, alike, offsetof(struct round, ratio)), alike);
    }
}

int main(int count, char **arguments)
{
    long rounds = count > 1 ? strtol(arguments[1], NULL, 10) : 200;
    if (rounds < 1 || rounds > ROUNDS_MAX) {
        fprintf(stderr, "usage: psm-bench [ROUNDS [PATTERN]], with 1 to %d rounds\n", ROUNDS_MAX);
        return 2;
    }
    struct child *raw = child_start(NULL, lead, (void *)&stacks[0]);
    struct child *ours = child_start(NULL, lead, (void *)&stacks[1]);
    printf("%-16s %-5s %9s %13s %7s %7s\n", "pattern", "unit", "libpsm2", "libtransport", "ratio", "rounds");
    for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++)
        if (count < 3 || !strcmp(arguments[2], patterns[i].name))
            compare(raw, ours, &patterns[i], (int)rounds);
    return support_teardown(NULL);
}
