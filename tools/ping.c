#include <float.h>
#include <getopt.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "clock.h"
#include "commands.h"
#include "output.h"

static const char usage[] =
    "Usage: transportctl ping --listen\n"
    "       transportctl ping [--seconds N] [--json] CARD\n\n"
    "With --listen, prints its card as the first line, serves one client and exits. With that CARD\n"
    "(- reads it from standard input), exchanges checked messages of many sizes, then says which route\n"
    "they took, why not a better one, and its best latency and bandwidth.\n"
    "A listener with no client gives up soon after its output's reader has gone, and otherwise after\n"
    "10 minutes, unless its output is a terminal.\n\n"
    "  --seconds N   go on for N seconds (default 1)\n"
    "  --json        print the report as JSON\n";

/* A message's tag says what the server does with it; its data is its number. */
enum request { ECHO = 0x70696e67, SWALLOW, LAST_ECHO };

enum {
    LARGE = 1 << 20,
    BUFFER_SIZE = 2 * LARGE,
    SMALL = 8,
    LATENCY_EXCHANGES = 200,
    STREAM_MESSAGES = 8,
    PATIENCE_MS = 5000,
    LISTEN_MS = 10 * 60 * 1000,
    SECONDS_MAX = 1000000
};

struct session {
    tp_endpoint *endpoint;
    tp_peer *peer;
    uint32_t number; /* of the next message from the client */
    double latency_us, bandwidth_gbs;
    bool said_waiting;
    char error[2048];
    uint64_t out[BUFFER_SIZE / sizeof(uint64_t)], in[BUFFER_SIZE / sizeof(uint64_t)];
};

static bool fail(struct session *session, const char *why)
{
    snprintf(session->error, sizeof session->error, "%s", why);
    return false;
}

/* A client that fails to connect cannot tell the listener, and their pipeline would never end. ssh hides that
 * the reader has gone, hence the time limit. */
static bool may_get_client(struct session *session, long waited_ms)
{
    struct pollfd output = {.fd = STDOUT_FILENO};
    if (poll(&output, 1, 0) == 1 && output.revents & (POLLERR | POLLHUP))
        return fail(session, "no client came, and the reader of the card has gone");
    return waited_ms < LISTEN_MS || isatty(STDOUT_FILENO) || fail(session, "no client came in 10 minutes");
}

/* Waits for the operation that a call has just posted. Only one is ever under way. */
static bool finish(struct session *session, int posted, tp_completion *done)
{
    if (posted != TP_PENDING)
        return posted == TP_OK || fail(session, tp_last_error());
    for (long waited_ms = 0;;) {
        int count = tp_wait(session->endpoint, done, 1, PATIENCE_MS);
        if (count < 0)
            return fail(session, tp_last_error());
        /* Only after a whole wait, as a reader such as `head -n 1` leaves before the client starts. */
        if (count == 0 && !session->peer && !may_get_client(session, waited_ms += PATIENCE_MS))
            return false;
        if (count == 0 && session->peer && !session->said_waiting) {
            fputs("transportctl ping: still waiting for the peer, which may be busy or stopped\n", stderr);
            session->said_waiting = true;
        }
        /* A peer event matters only until the peer is known. After that, the operation itself fails if the
         * peer goes. */
        if (count == 1 && !(done->flags & TP_PEER_GONE && session->peer))
            return done->status == TP_OK || fail(session, done->error);
    }
}

static bool send_message(struct session *session, const void *bytes, size_t length, uint64_t request)
{
    tp_completion done;
    return finish(session, tp_send(session->peer, bytes, length, request, session->number, TP_DATA, NULL),
                  &done);
}

static bool receive_message(struct session *session, tp_completion *done)
{
    int posted = tp_recv(session->endpoint, session->peer, session->in, BUFFER_SIZE, 0, UINT64_MAX, 0, NULL);
    return finish(session, posted, done) &&
           (done->data == session->number || fail(session, "a message was lost, doubled or out of order"));
}

static bool serve(struct session *session)
{
    char card[TP_CARD_TEXT_SIZE];
    tp_card_format(tp_endpoint_card(session->endpoint), card);
    if (puts(card) < 0 || fflush(stdout) != 0)
        return fail(session, "the card could not be written");
    for (tp_completion got = {0}; got.tag != LAST_ECHO; session->number++) {
        if (!receive_message(session, &got))
            return false;
        session->peer = got.peer;
        if (got.tag != SWALLOW && !send_message(session, session->in, got.length, got.tag))
            return false;
    }
    return true;
}

/* Differs between messages and between places in one, so that stale or misplaced bytes show. */
static uint64_t pattern(uint32_t number, size_t word)
{
    return (((uint64_t)number << 32) + word + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

static bool exchange(struct session *session, size_t length, enum request request)
{
    for (size_t word = 0; word * sizeof(uint64_t) < length; word++)
        session->out[word] = pattern(session->number, word);
    tp_completion got = {0};
    if (!send_message(session, session->out, length, request) || !receive_message(session, &got))
        return false;
    session->number++;
    if (got.tag == request && got.length == length && memcmp(session->in, session->out, length) == 0)
        return true;
    snprintf(session->error, sizeof session->error, "a message of %zu bytes came back corrupt", length);
    return false;
}

static bool exchange_many_sizes(struct session *session)
{
    for (size_t power = 1; power <= LARGE; power *= 2) {
        size_t between = power + (pattern(session->number, 0) >> 32) % power;
        if (!exchange(session, power - 1, ECHO) || !exchange(session, power, ECHO) ||
            !exchange(session, between, ECHO))
            return false;
    }
    return true;
}

static bool measure_latency(struct session *session)
{
    double start = seconds_now();
    for (int i = 0; i < LATENCY_EXCHANGES; i++) {
        if (!exchange(session, SMALL, ECHO))
            return false;
    }
    double latency_us = (seconds_now() - start) * 1e6 / (2 * LATENCY_EXCHANGES);
    session->latency_us = MIN(session->latency_us, latency_us);
    return true;
}

static bool measure_bandwidth(struct session *session)
{
    double start = seconds_now();
    for (int i = 0; i < STREAM_MESSAGES; i++, session->number++) {
        if (!send_message(session, session->out, LARGE, SWALLOW))
            return false;
    }
    if (!exchange(session, 0, ECHO))
        return false;
    double bandwidth_gbs = STREAM_MESSAGES * LARGE * 1e-9 / (seconds_now() - start);
    session->bandwidth_gbs = MAX(session->bandwidth_gbs, bandwidth_gbs);
    return true;
}

static bool add_peer(struct session *session, const char *text)
{
    char line[8 * TP_CARD_TEXT_SIZE];
    if (strcmp(text, "-") == 0 && !(text = fgets(line, sizeof line, stdin)))
        return fail(session, "there is no card on standard input");
    tp_card card;
    if (text != line && strlen(text) < TP_CARD_TEXT_SIZE / 2)
        return fail(session,
                    "that is no card. ping takes no host name, but the line that `transportctl ping "
                    "--listen` prints there: ssh HOST transportctl ping --listen | transportctl ping -");
    return (tp_card_parse(text, &card) == TP_OK &&
            tp_peer_add(session->endpoint, &card, &session->peer) == TP_OK) ||
           fail(session, tp_last_error());
}

static bool run_client(struct session *session, const char *card, double seconds, tp_peer_info *peer)
{
    if (!add_peer(session, card) || !exchange(session, 0, ECHO))
        return false;
    bool show_progress = seconds > 2 && isatty(STDERR_FILENO);
    session->latency_us = DBL_MAX;
    for (double start = seconds_now(), elapsed = 0; elapsed < seconds || session->bandwidth_gbs == 0;) {
        if (!exchange_many_sizes(session) || !measure_latency(session) || !measure_bandwidth(session))
            return false;
        long before = (long)elapsed;
        elapsed = seconds_now() - start;
        if (show_progress && (long)elapsed > before)
            fprintf(stderr, "%ld of %g s\r", (long)elapsed, seconds);
    }
    /* The peer is queried before the last message, after which the server goes away. */
    return (tp_peer_query(session->peer, peer) == TP_OK || fail(session, tp_last_error())) &&
           exchange(session, 0, LAST_ECHO);
}

static void print_result(const struct session *session, const tp_peer_info *peer, bool json)
{
    const tp_counters *counters = &peer->counters;
    if (json) {
        json_t *report = json_pack(
            "{so sf sf so so so sI sI sI}", "provider", json_text(peer->provider), "latency_us",
            session->latency_us, "bandwidth_gbs", session->bandwidth_gbs, "entry", json_text(peer->entry),
            "peer", json_text(peer->name), "passed_over", json_text(*peer->detail ? peer->detail : NULL),
            "messages", (json_int_t)counters->messages_received, "reconnects",
            (json_int_t)counters->reconnects, "fallbacks", (json_int_t)counters->fallbacks);
        print_json(report);
        json_decref(report);
        return;
    }
    print_line("peer         %s", peer->name);
    print_line("route        via %s (entry %s)", peer->provider, peer->entry);
    if (*peer->detail)
        print_line("passed over  %s", peer->detail);
    if (counters->reconnects || counters->fallbacks)
        print_line("recovered    reconnects: %ju, fallbacks: %ju", (uintmax_t)counters->reconnects,
                   (uintmax_t)counters->fallbacks);
    print_line("checked      %ju messages, from empty to 2 MiB: all came back intact",
               (uintmax_t)counters->messages_received);
    print_line("latency      %.2f us one way, at 8 bytes", session->latency_us);
    print_line("bandwidth    %.3g GB/s, at 1 MiB", session->bandwidth_gbs);
}

/* A NULL card makes it the server. */
static int ping(const char *card, double seconds, bool json)
{
    static struct session session;
    tp_options options = {.size = sizeof options, .flags = card ? 0 : TP_PEER_EVENTS};
    tp_peer_info peer = {.size = sizeof peer};
    bool good = tp_open(&options, &session.endpoint) == TP_OK || fail(&session, tp_last_error());
    good = good && (card ? run_client(&session, card, seconds, &peer) : serve(&session));
    if (tp_close(session.endpoint) != TP_OK && good)
        good = fail(&session, tp_last_error());
    if (good && card)
        print_result(&session, &peer, json);
    if (!good && card && json) {
        json_t *report = json_pack("{sn sn sn so}", "provider", "latency_us", "bandwidth_gbs", "error",
                                   json_text(session.error));
        print_json(report);
        json_decref(report);
    }
    return good ? EXIT_GOOD : command_failed("%s", session.error);
}

int command_ping(int argc, char **argv)
{
    static const struct option options[] = {{"listen", no_argument, NULL, 'l'},
                                            {"seconds", required_argument, NULL, 's'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    bool listen = false, json = false;
    double seconds = 1;
    char *end;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (option) {
        case 'l':
            listen = true;
            break;
        case 'j':
            json = true;
            break;
        case 's':
            seconds = strtod(optarg, &end);
            if (end == optarg || *end || !(seconds >= 0 && seconds <= SECONDS_MAX))
                return command_misused("--seconds takes a number from 0 to %d, not \"%s\"", SECONDS_MAX,
                                       optarg);
            break;
        case 'h':
            fputs(usage, stdout);
            return EXIT_GOOD;
        default:
            return command_bad_option();
        }
    }
    if (argc - optind != (listen ? 0 : 1))
        return command_misused("give either --listen or one card");
    return ping(listen ? NULL : argv[optind], seconds, json);
}
