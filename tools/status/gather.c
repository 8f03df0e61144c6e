/* Turning what tp_inspect() sees of one process into JSON, in its MPI's terms. */
#include <inttypes.h>
#include <string.h>

#include "status.h"

enum { GROUPS_MAX = 10000 };
/* A caller that has not polled for so long is taken to be computing. */
static const double AWAY_SECONDS = 0.5;

const char *const list_names[LIST_COUNT] = {"receives", "probes", "unexpected", "sends", "one_sided"};

struct gathering {
    json_t *process;
    json_t *groups; /* its operations, by all that they have in common */
    tp_tag_format format;
    double away;
    json_int_t omitted;
};

static json_t *json_hex(uint64_t number)
{
    return json_sprintf("%016" PRIx64, number);
}

static json_t *json_rank(int rank)
{
    return rank < 0 ? json_null() : json_integer(rank);
}

static json_t *json_field(uint64_t tag, uint64_t mask)
{
    uint64_t field = (tag & mask) >> __builtin_ctzll(mask);
    return field > INT64_MAX ? json_sprintf("%#" PRIx64, field) : json_integer((json_int_t)field);
}

static void add_tag(json_t *operation, const tp_observation *seen, const tp_tag_format *format)
{
    uint64_t tag = seen->tag & ~seen->ignore, mask = format->tag ? format->tag : UINT64_MAX;
    const char *traffic = seen->flags & TP_UNTAGGED ? "untagged"

                          : tag & format->collective ? "collective"
                                                     : "tagged";
    json_object_set_new(operation, "traffic", json_string(traffic));
    if (format->communicator && !(seen->flags & TP_UNTAGGED))
        json_object_set_new(operation, "communicator", json_field(tag, format->communicator));
    if (strcmp(traffic, "tagged") != 0)
        return;
    /* MPI has one wildcard, but an MPI may ignore flags of its own in the tag's top bits. */
    bool any = format->tag ? seen->ignore & mask & -mask : seen->ignore == UINT64_MAX;
    json_object_set_new(operation, "tag", any ? json_string("any") : json_field(tag, mask));
    if (!format->tag && !any && seen->ignore)
        json_object_set_new(operation, "ignore", json_sprintf("%#" PRIx64, seen->ignore));
}

static void add_operation(struct gathering *gathering, const tp_observation *seen)
{
    /* A receive of an MPI's acknowledgement counts as a send: it is all that remains of a synchronous send
     * whose message has left. */
    bool is_send =
        seen->kind == TP_SEEN_RECEIVE && (seen->tag & ~seen->ignore & gathering->format.acknowledgement);
    char key[160];
    snprintf(key, sizeof key, "%d %u %" PRIx64 " %" PRIx64 " %" PRIx64 " %zx %p", seen->kind,
             seen->flags & TP_UNTAGGED, seen->id, seen->tag, seen->ignore, seen->length,
             (void *)seen->detail);
    json_t *count = json_object_get(json_object_get(gathering->groups, key), "count"),
           *list = json_object_get(gathering->process,
                                   list_names[is_send ? SENDS : seen->kind - TP_SEEN_RECEIVE]);
    if (count) {
        json_integer_set(count, json_integer_value(count) + 1);
        return;
    }
    if (json_array_size(list) == GROUPS_MAX) {
        gathering->omitted++;
        return;
    }
    json_t *operation = json_pack(
        "{so so so si sf sb so}", "id", seen->id ? json_hex(seen->id) : json_null(), "rank",
        json_rank(seen->rank), "bytes",
        is_send || seen->kind == TP_SEEN_PROBE ? json_null() : json_integer((json_int_t)seen->length),
        "count", 1, "age", seen->age, "age_is_bound", (seen->flags & TP_SEEN_AT_MOST) != 0, "detail",
        json_text(is_send ? "the peer has not received it" : seen->detail));
    if (seen->kind != TP_SEEN_ONE_SIDED)
        add_tag(operation, seen, &gathering->format);
    json_object_set(gathering->groups, key, operation);
    json_array_append_new(list, operation);
}

static json_t *json_peer(const tp_observation *seen)
{
    const tp_counters *counters = seen->counters;
    const char *state = seen->status == TP_OK                ? "connected"
                        : seen->status == TP_PENDING         ? "connecting"
                        : seen->status == TP_ERR_PEER_CLOSED ? "closed"
                        : seen->status < 0                   ? "failed"
                                                             : "not connected";
    return json_pack(
        "{so so so so ss so sI sI sI sI sI sI}", "id", json_hex(seen->id), "rank", json_rank(seen->rank),
        "name", json_text(seen->name), "provider", json_text(seen->provider), "state", state, "detail",
        json_text(seen->detail), "messages_sent", (json_int_t)counters->messages_sent, "bytes_sent",
        (json_int_t)counters->bytes_sent, "messages_received", (json_int_t)counters->messages_received,
        "bytes_received", (json_int_t)counters->bytes_received, "reconnects",
        (json_int_t)counters->reconnects, "fallbacks", (json_int_t)counters->fallbacks);
}

static void observe(const tp_observation *seen, void *state)
{
    struct gathering *gathering = state;
    if (seen->kind == TP_SEEN_ENDPOINT) {
        double away = seen->flags & TP_SEEN_ASLEEP ? 0 : seen->age;
        gathering->away = gathering->away < 0 || away < gathering->away ? away : gathering->away;
        gathering->format = seen->tag_format;
        json_object_set_new(gathering->process, "rank", json_rank(seen->rank));
        json_array_append_new(json_object_get(gathering->process, "endpoints"), json_hex(seen->id));
    } else if (seen->kind == TP_SEEN_PEER) {
        json_array_append_new(json_object_get(gathering->process, "peers"), json_peer(seen));
    } else {
        add_operation(gathering, seen);
    }
}

/* Whether a signal or a debugger has stopped the process. The state follows the program's name, which may
 * have brackets of its own. */
static bool is_stopped(int pid)
{
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    FILE *file = fopen(text, "re");
    if (!file)
        return false;
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    const char *end = strrchr(text, ')');
    return end && (strncmp(end, ") T", 3) == 0 || strncmp(end, ") t", 3) == 0);
}

json_t *gather_process(int pid)
{
    json_t *process = json_pack("{si sn sn sn s[] s[]}", "pid", pid, "rank", "state", "seconds_since_poll",
                                "endpoints", "peers");
    for (size_t i = 0; i < LIST_COUNT; i++)
        json_object_set_new(process, list_names[i], json_array());
    struct gathering gathering = {.process = process, .groups = json_object(), .away = -1};
    int status = tp_inspect(pid, observe, &gathering);
    json_decref(gathering.groups);
    if (status != TP_OK) {
        json_decref(process);
        return NULL;
    }
    const char *state = is_stopped(pid)                  ? "stopped"
                        : gathering.away >= AWAY_SECONDS ? "computing"
                                                         : "waiting";
    if (strcmp(state, "computing") == 0) /* a probe has returned, and is not pending */
        json_array_clear(json_object_get(process, list_names[PROBES]));
    json_object_set_new(process, "state", json_string(state));
    json_object_set_new(process, "seconds_since_poll", json_real(gathering.away));
    json_object_set_new(process, "omitted", json_integer(gathering.omitted));
    return process;
}
