/* Who waits for whom, and what may explain it. */
#include <string.h>

#include "status.h"

/* A wait that is younger is part of any healthy job. */
static const double LONG_WAIT_SECONDS = 1;
enum { MISSES_MAX = 5 };

static const char *scalar(const json_t *object, const char *key, char text[32])
{
    snprintf(text, 32, "%" JSON_INTEGER_FORMAT, integer(object, key));
    return json_is_string(json_object_get(object, key)) ? member(object, key) : text;
}

const char *describe_tag(const json_t *operation)
{
    static char text[160];
    char tag[32], communicator[32];
    const char *traffic = member(operation, "traffic"), *ignore = member(operation, "ignore");
    bool has_tag = json_object_get(operation, "tag"), in_one = json_object_get(operation, "communicator");
    snprintf(text, sizeof text, "%s%s%s%s%s%s", has_tag ? "tag " : traffic,
             has_tag ? scalar(operation, "tag", tag) : "", *ignore ? " ignoring " : "", ignore,
             in_one ? ", communicator " : "", in_one ? scalar(operation, "communicator", communicator) : "");
    return text;
}

static bool same(const json_t *a, const json_t *b, const char *key)
{
    const json_t *first = json_object_get(a, key), *second = json_object_get(b, key);
    return first == second || json_equal(first, second);
}

static bool is_long(const json_t *operation)
{
    return json_real_value(json_object_get(operation, "age")) >= LONG_WAIT_SECONDS;
}

/* ---- Names. `owners` maps an endpoint's id to its process if that was inspected, or else to a peer ---- */

static json_t *name_of(const json_t *owner)
{
    if (json_is_integer(json_object_get(owner, "rank")))
        return json_sprintf("rank %" JSON_INTEGER_FORMAT, integer(owner, "rank"));
    if (json_object_get(owner, "pid"))
        return json_sprintf("process %" JSON_INTEGER_FORMAT, integer(owner, "pid"));
    return json_string(owner ? member(owner, "name") : "any peer");
}

static json_t *find_owners(json_t *processes)
{
    json_t *owners = json_object();
    FOR_EACH (process, processes) {
        json_object_set_new(process, "name", name_of(process));
        FOR_EACH (peer, json_object_get(process, "peers")) {
            if (!json_is_integer(json_object_get(json_object_get(owners, member(peer, "id")), "rank")))
                json_object_set(owners, member(peer, "id"), peer);
        }
    }
    FOR_EACH (process, processes) {
        FOR_EACH (id, json_object_get(process, "endpoints"))
            json_object_set(owners, json_string_value(id), process);
    }
    return owners;
}

static void name_peers(const json_t *list, const json_t *owners)
{
    FOR_EACH (item, list) {
        const json_t *owner = json_object_get(owners, member(item, "id"));
        if (json_is_integer(json_object_get(owner, "rank")))
            json_object_set(item, "rank", json_object_get(owner, "rank"));
        json_object_set_new(item, "peer",
                            name_of(json_is_integer(json_object_get(item, "rank")) ? item : owner));
    }
}

/* ---- Waits ---- */

/* Adds a wait for each peer. MPIs keep untagged receives from anyone posted at all times. */
static void add_waits(json_t *waits, json_t *process, const json_t *owners)
{
    json_t *listed = json_object();
    for (size_t list = 0; list < LIST_COUNT; list++) {
        FOR_EACH (operation, json_object_get(process, list_names[list])) {
            const char *id = member(operation, "id"), *traffic = member(operation, "traffic");
            bool collective = strcmp(traffic, "collective") == 0;
            if (list == UNEXPECTED || (!*id && strcmp(traffic, "untagged") == 0))
                continue;
            json_t *wait = json_object_get(listed, id), *owner = json_object_get(owners, id);
            if (!wait) {
                wait = json_pack(
                    "{sO sO sO sO sO? sO? sb sb}", "pid", json_object_get(process, "pid"), "name",
                    json_object_get(process, "name"), "for", json_object_get(operation, "peer"), "for_rank",
                    json_object_get(operation, "rank"), "for_pid", json_object_get(owner, "pid"), "for_state",
                    json_object_get(owner, "state"), "in_collective", false, "long", false);
                json_object_set(listed, id, wait);
                json_array_append_new(waits, wait);
            }
            if (collective)
                json_object_set_new(wait, "in_collective", json_true());
            if (is_long(operation))
                json_object_set_new(wait, "long", json_true());
        }
    }
    json_decref(listed);
}

/* Keeps the waits whose one end is the other end of some wait. Returns whether it dropped any. */
static bool prune(json_t *waits, const char *end, const char *other_end)
{
    char pid[32];
    json_t *ends = json_object();
    size_t before = json_array_size(waits);
    FOR_EACH (wait, waits)
        json_object_set_new(ends, scalar(wait, other_end, pid), json_true());
    for (size_t i = before; i-- > 0;) {
        if (!json_object_get(ends, scalar(json_array_get(waits, i), end, pid)))
            json_array_remove(waits, i);
    }
    json_decref(ends);
    return json_array_size(waits) < before;
}

static void find_cycles(json_t *findings, const json_t *all_waits)
{
    json_t *waits = json_array();
    FOR_EACH (wait, all_waits) {
        if (json_is_true(json_object_get(wait, "long")) && strcmp(member(wait, "for_state"), "waiting") == 0)
            json_array_append(waits, wait);
    }
    while (prune(waits, "for_pid", "pid") || prune(waits, "pid", "for_pid")) {
    }
    json_t *names = NULL;
    for (size_t i = 0; i < json_array_size(waits); i++) {
        const json_t *wait = json_array_get(waits, i);
        if (i > 0 && same(wait, json_array_get(waits, i - 1), "pid"))
            continue;
        json_t *longer = json_sprintf("%s%s%s", names ? json_string_value(names) : "", names ? ", " : "",
                                      member(wait, "name"));
        json_decref(names);
        names = longer;
    }
    if (names)
        json_array_append_new(findings, json_sprintf("a cycle of waits, which may be a deadlock: %s",
                                                     json_string_value(names)));
    json_decref(names);
    json_decref(waits);
}

/* ---- A message that has missed a receive ---- */

static const json_t *near_miss(const json_t *process, const json_t *receive)
{
    FOR_EACH (message, json_object_get(process, list_names[UNEXPECTED])) {
        if (strcmp(member(message, "traffic"), "tagged") == 0 && is_long(message) &&
            (!*member(receive, "id") || same(receive, message, "id")) &&
            (same(receive, message, "communicator") || same(receive, message, "tag")))
            return message;
    }
    return NULL;
}

static void find_misses(json_t *findings, const json_t *process)
{
    unsigned count = 0;
    for (size_t list = RECEIVES; list <= PROBES; list++) {
        FOR_EACH (receive, json_object_get(process, list_names[list])) {
            bool unmatched = json_object_get(receive, "tag") && !*member(receive, "detail");
            const json_t *message =
                unmatched && is_long(receive) && count < MISSES_MAX ? near_miss(process, receive) : NULL;
            if (!message)
                continue;
            char wanted[160];
            snprintf(wanted, sizeof wanted, "%s", describe_tag(receive));
            json_array_append_new(findings,
                                  json_sprintf("%s wants %s from %s, but what has come from %s has %s",
                                               member(process, "name"), wanted, member(receive, "peer"),
                                               member(message, "peer"), describe_tag(message)));
            count++;
        }
    }
}

void find_waits(json_t *status)
{
    json_t *processes = json_object_get(status, "processes"), *owners = find_owners(processes),
           *waits = json_array(), *findings = json_array();
    FOR_EACH (process, processes) {
        name_peers(json_object_get(process, "peers"), owners);
        for (size_t list = 0; list < LIST_COUNT; list++)
            name_peers(json_object_get(process, list_names[list]), owners);
        if (strcmp(member(process, "state"), "computing") == 0)
            continue;
        add_waits(waits, process, owners);
        find_misses(findings, process);
    }
    find_cycles(findings, waits);
    json_object_set_new(status, "waits", waits);
    json_object_set_new(status, "findings", findings);
    json_decref(owners);
}
