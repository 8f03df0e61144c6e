#include "status.h"

#include <getopt.h>
#include <limits.h>
#include <string.h>

#include "../commands.h"

static const char usage[] =
    "Usage: transportctl status [--json] PID...\n\n"
    "Shows what live ranks on this host wait for: their peers and routes, posted receives, unexpected\n"
    "messages and pending sends, by MPI rank and tag, with their age. Given several ranks, it names who\n"
    "waits for whom. A rank may be computing or stopped, and is not disturbed. Only its owner or root\n"
    "may ask.\n\n"
    "  --json   print it as JSON, with longer lists\n";

enum { LINES_MAX = 32 };

static void print_peer(const json_t *peer, size_t list)
{
    (void)list;
    const char *provider = member(peer, "provider"), *detail = member(peer, "detail");
    print_line("  peer %s: %s%s%s, sent %s, received %s%s%s", member(peer, "name"), member(peer, "state"),
               *provider ? " via " : "", provider, COUNTED(integer(peer, "messages_sent"), "message"),
               COUNTED(integer(peer, "messages_received"), "message"), *detail ? "; " : "", detail);
}

static void print_operation(const json_t *operation, size_t list)
{
    static const char *const kinds[LIST_COUNT] = {"receive from", "probe for a message from",
                                                  "unexpected message from", "send to",
                                                  "one-sided operation on"};
    const char *detail = member(operation, "detail");
    bool has_length = json_is_integer(json_object_get(operation, "bytes"));
    char count[32] = "";
    if (integer(operation, "count") > 1)
        snprintf(count, sizeof count, " (%" JSON_INTEGER_FORMAT " alike)", integer(operation, "count"));
    print_line("  %s %s%s%s%s%s, age %s%.1f s%s%s%s", kinds[list], member(operation, "peer"),
               list == ONE_SIDED ? "" : ", ", describe_tag(operation), has_length ? ", " : "",
               has_length ? BYTES(integer(operation, "bytes")) : "",
               json_is_true(json_object_get(operation, "age_is_bound")) ? "at most " : "",
               json_real_value(json_object_get(operation, "age")), count, *detail ? ": " : "", detail);
}

static void print_list(const json_t *items, size_t list, void (*print)(const json_t *item, size_t list))
{
    size_t count = json_array_size(items);
    for (size_t i = 0; i < count && i < LINES_MAX; i++)
        print(json_array_get(items, i), list);
    if (count > LINES_MAX)
        print_line("  and %zu more of that kind, which --json lists", count - LINES_MAX);
}

static void print_process(const json_t *process)
{
    const char *state = member(process, "state");
    char away[48] = "";
    if (strcmp(state, "waiting") != 0)
        snprintf(away, sizeof away, ", last polled %.1f s ago",
                 json_real_value(json_object_get(process, "seconds_since_poll")));
    print_line("%s (pid %" JSON_INTEGER_FORMAT "): %s%s", member(process, "name"), integer(process, "pid"),
               state, away);
    print_list(json_object_get(process, "peers"), 0, print_peer);
    if (json_array_size(json_object_get(process, "peers")) == 0)
        print_line("  no peer has been used; what an MPI carries in its own shared memory is not seen");
    for (size_t list = 0; list < LIST_COUNT; list++)
        print_list(json_object_get(process, list_names[list]), list, print_operation);
    putchar('\n');
}

static void print_status(const json_t *status)
{
    FOR_EACH (process, json_object_get(status, "processes"))
        print_process(process);
    FOR_EACH (wait, json_object_get(status, "waits")) {
        const char *state = member(wait, "for_state");
        print_line("%s waits%s for %s%s%s%s", member(wait, "name"),
                   json_is_true(json_object_get(wait, "in_collective")) ? " in a collective" : "",
                   member(wait, "for"), *state ? " (" : "", state, *state ? ")" : "");
    }
    FOR_EACH (finding, json_object_get(status, "findings"))
        print_line("! %s", json_string_value(finding));
}

/* 0 if the text is not a pid. */
static int read_pid(const char *text)
{
    char *end;
    long pid = strtol(text, &end, 10);
    return *end || pid <= 0 || pid > INT_MAX ? 0 : (int)pid;
}

static void insert_by_rank(json_t *processes, json_t *process)
{
    size_t place = json_array_size(processes);
    while (place > 0 && integer(json_array_get(processes, place - 1), "rank") > integer(process, "rank"))
        place--;
    json_array_insert_new(processes, place, process);
}

int command_status(int argc, char **argv)
{
    bool json = false;
    int result = report_options(argc, argv, usage, &json, NULL);
    if (result >= 0)
        return result;
    if (optind == argc)
        return command_misused("name at least one process, as in: transportctl status $(pgrep -x app)");
    for (int i = optind; i < argc; i++) {
        if (!read_pid(argv[i]))
            return command_misused("\"%s\" is not a process ID", argv[i]);
    }
    json_t *processes = json_array(), *problems = json_array(),
           *status = json_pack("{so so}", "processes", processes, "problems", problems);
    result = EXIT_GOOD;
    for (int i = optind; i < argc; i++) {
        json_t *process = gather_process(read_pid(argv[i]));
        if (process) {
            insert_by_rank(processes, process);
            continue;
        }
        json_array_append_new(
            problems, json_pack("{si so}", "pid", read_pid(argv[i]), "message", json_text(tp_last_error())));
        result = command_failed("%s", tp_last_error());
    }
    find_waits(status);
    (json ? print_json : print_status)(status);
    json_decref(status);
    return result;
}
