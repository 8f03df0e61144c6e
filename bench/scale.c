/* transport-scale: one rank and very many peers, for longer than a test may take. */
#include <err.h>
#include <malloc.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <transport.h>
#include <unistd.h>

#include "clock.h"

enum { SENDERS_PER_PROCESS = 100, POLL_PAUSE_US = 50000, SILENCE_MS = 120000, REPORTS = 10, EXIT_USAGE = 2 };

static const char usage[] =
    "usage: transport-scale incast [SENDERS [SECONDS]]\n"
    "       transport-scale clients [COUNT]\n\n"
    "incast:  SENDERS endpoints (10000) each send to one rank, which first computes for SECONDS (60).\n"
    "clients: COUNT clients (100000) connect, send and close, and the server prints its memory as it "
    "goes.\n\n"
    "TRANSPORT_PROVIDERS chooses the route. To run it with a short backlog and few descriptors:\n"
    "  tests/isolated sh -c 'sysctl net.core.somaxconn=128; ulimit -n 1024; transport-scale incast'";

/* What the rank shares with the processes of its peers. */
static struct {
    tp_card card;
    _Atomic long opened, completed;
} * shared;

static int checked(int status)
{
    if (status < 0)
        errx(EXIT_FAILURE, "%s", tp_last_error());
    return status;
}

static tp_endpoint *open_endpoint(unsigned flags)
{
    tp_endpoint *endpoint;
    checked(tp_open(&(tp_options){.size = sizeof(tp_options), .flags = flags}, &endpoint));
    return endpoint;
}

static void send_to_rank(tp_endpoint *endpoint, uint32_t number, unsigned flags)
{
    tp_peer *peer;
    checked(tp_peer_add(endpoint, &shared->card, &peer));
    checked(tp_send(peer, NULL, 0, 0, number, flags, NULL)); /* pending, since there is no link yet */
}

static void post_receive(tp_endpoint *endpoint)
{
    checked(tp_recv(endpoint, NULL, NULL, 0, 0, 0, 0, NULL));
}

/* A peer's clean close is the one failure that may come. */
static tp_completion await(tp_endpoint *endpoint)
{
    tp_completion completion;
    if (checked(tp_wait(endpoint, &completion, 1, SILENCE_MS)) == 0)
        errx(EXIT_FAILURE, "nothing has completed for %d s", SILENCE_MS / 1000);
    if (completion.status != (completion.flags & TP_PEER_GONE ? TP_ERR_PEER_CLOSED : TP_OK))
        errx(EXIT_FAILURE, "%s", completion.error);
    return completion;
}

static void end_with_failed_child(int signal_number)
{
    (void)signal_number;
    _exit(EXIT_FAILURE);
}

/* Runs `run` in a child that stays until this process ends. One that ends earlier has failed and said why. */
static void start_peers(void (*run)(long first, long count), long first, long count)
{
    signal(SIGCHLD, end_with_failed_child);
    pid_t child = fork();
    if (child < 0)
        err(EXIT_FAILURE, "fork");
    if (child > 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    run(first, count);
    for (;;)
        pause();
}

/* ---- Incast ---- */

static void be_senders(long first, long count)
{
    /* Senders stand for other hosts. Here their thousands of threads would leave the rank no CPU time. */
    setenv("TRANSPORT_PROGRESS", "off", 1);
    tp_endpoint *endpoints[SENDERS_PER_PROCESS];
    for (long i = 0; i < count; i++)
        endpoints[i] = open_endpoint(0);
    for (long i = 0; i < count; i++)
        send_to_rank(endpoints[i], (uint32_t)(first + i), 0);
    shared->opened += count;
    /* They go on polling afterwards, so that the rank can close their idle links. */
    for (;; usleep(POLL_PAUSE_US)) {
        for (long i = 0; i < count; i++) {
            tp_completion completion;
            if (checked(tp_poll(endpoints[i], &completion, 1)) == 0)
                continue;
            if (completion.status != TP_OK)
                errx(EXIT_FAILURE, "sender %ld: %s", first + i, completion.error);
            shared->completed++;
        }
    }
}

static void incast(tp_endpoint *endpoint, long senders, long busy_seconds)
{
    for (long first = 0; first < senders; first += SENDERS_PER_PROCESS)
        start_peers(be_senders, first, MIN(senders - first, SENDERS_PER_PROCESS));
    while (shared->opened < senders)
        usleep(POLL_PAUSE_US);
    sleep((unsigned)busy_seconds);
    printf("%ld of %ld sends completed while the rank was away for %ld s\n", shared->completed, senders,
           busy_seconds);

    char *heard = calloc((size_t)senders, 1);
    if (!heard)
        err(EXIT_FAILURE, "calloc");
    double start = seconds_now();
    for (long i = 0; i < senders; i++) {
        post_receive(endpoint);
        uint32_t number = await(endpoint).data;
        if (number >= senders || heard[number]++)
            errx(EXIT_FAILURE, "a message from sender %u was not expected", number);
    }
    free(heard);
    while (shared->completed < senders)
        tp_wait(endpoint, NULL, 0, 1);
    struct rusage used;
    getrusage(RUSAGE_SELF, &used);
    printf("all had arrived and completed %.1f s after its return; its peak memory was %ld MiB\n",
           seconds_now() - start, used.ru_maxrss >> 10);
}

/* ---- Clients that come and go ---- */

static void be_clients(long first, long count)
{
    for (long number = first; number < first + count; number++) {
        tp_endpoint *endpoint = open_endpoint(0);
        send_to_rank(endpoint, (uint32_t)number, TP_SYNC);
        await(endpoint);
        checked(tp_close(endpoint));
    }
}

static void serve_clients(tp_endpoint *endpoint, long clients)
{
    start_peers(be_clients, 0, clients);
    double start = seconds_now();
    printf("%10s %10s %10s %14s\n", "clients", "seconds", "heap KiB", "peak RSS KiB");
    post_receive(endpoint);
    for (long gone = 0; gone < clients;) {
        tp_completion completion = await(endpoint);
        if (!(completion.flags & TP_PEER_GONE)) {
            post_receive(endpoint);
            continue;
        }
        if (checked(tp_peer_remove(completion.peer)) != TP_OK)
            errx(EXIT_FAILURE, "a client that has gone cannot be removed");
        if (++gone % MAX(clients / REPORTS, 1) == 0) {
            struct rusage used;
            getrusage(RUSAGE_SELF, &used);
#if __GLIBC_PREREQ(2, 33)
            struct mallinfo2 heap = mallinfo2();
#else
            struct mallinfo heap = mallinfo();
#endif
            printf("%10ld %10.1f %10zu %14ld\n", gone, seconds_now() - start,
                   (size_t)(heap.uordblks + heap.hblkhd) >> 10, used.ru_maxrss);
        }
    }
}

static long number_argument(int argc, char **argv, int index, long least, long otherwise)
{
    if (index >= argc)
        return otherwise;
    char *end;
    long number = strtol(argv[index], &end, 10);
    if (*end || end == argv[index] || number < least || number > INT32_MAX)
        errx(EXIT_USAGE, "\"%s\" is not a number from %ld to %d", argv[index], least, INT32_MAX);
    return number;
}

int main(int argc, char **argv)
{
    bool is_incast = argc > 1 && argc <= 4 && strcmp(argv[1], "incast") == 0;
    if (!is_incast && !(argc > 1 && argc <= 3 && strcmp(argv[1], "clients") == 0)) {
        fprintf(stderr, "%s\n", usage);
        return EXIT_USAGE;
    }
    long peers = number_argument(argc, argv, 2, 1, is_incast ? 10000 : 100000);
    long busy_seconds = number_argument(argc, argv, 3, 0, 60);
    setvbuf(stdout, NULL, _IOLBF, 0);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        err(EXIT_FAILURE, "mmap");
    tp_endpoint *endpoint = open_endpoint(is_incast ? 0 : TP_PEER_EVENTS);
    shared->card = *tp_endpoint_card(endpoint);
    if (is_incast)
        incast(endpoint, peers, busy_seconds);
    else
        serve_clients(endpoint, peers);
    return checked(tp_close(endpoint));
}
