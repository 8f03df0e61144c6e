/* A job's JSON as sentences and tables. */

#include "report.h"

enum { RANGES_MAX = 12, ROWS_MAX = 32 };

#define NUMBER(number) COUNTED(number, NULL)

/* ---- Sentences ---- */

/* `ranges` is an array of [first, last]. */
static void add_ranks_sentence(json_t *sentences, const char *start, const json_t *ranges)
{
    char text[RANGES_MAX * 32] = "";
    size_t length = 0, shown = 0;
    json_int_t count = 0;
    FOR_EACH (range, ranges) {
        int first = (int)json_integer_value(json_array_get(range, 0)),
            last = (int)json_integer_value(json_array_get(range, 1));
        count += (json_int_t)last - first + 1;
        if (shown++ >= RANGES_MAX)
            continue;
        length += (size_t)sprintf(text + length, "%s%d", length ? ", " : "", first);
        length += last > first ? (size_t)sprintf(text + length, "-%d", last) : 0;
    }
    if (count > 0)
        json_array_append_new(sentences, json_sprintf("%s %s: %s%s", COUNTED(count, "rank"), start, text,
                                                      shown > RANGES_MAX ? ", ..." : ""));
}

static json_t *unclosed_ranks(const json_t *job)
{
    json_t *ranges = json_array(), *last = NULL;
    FOR_EACH (rank, json_object_get(job, "ranks")) {
        json_int_t number = integer(rank, "rank");
        if (json_is_true(json_object_get(rank, "closed")))
            continue;
        if (last && number <= json_integer_value(last) + 1)
            json_integer_set(last, number);
        else
            json_array_append_new(ranges, json_pack("[Io]", number, last = json_integer(number)));
    }
    return ranges;
}

json_t *job_sentences(const json_t *job)
{
    const char *name = member(job, "name");
    json_t *unclosed = unclosed_ranks(job),
           *sentences = json_pack(
               "[oo]",
               json_sprintf("Job %s%sof %s", name, *name ? " " : "", COUNTED(integer(job, "size"), "rank")),
               json_sprintf("Started %.19sZ, last change %.19sZ", member(job, "started"),
                            member(job, "changed")));
    add_ranks_sentence(sentences, "did not close (killed, aborted or still running)", unclosed);
    add_ranks_sentence(sentences, "left no report", json_object_get(job, "missing"));
    if (json_array_size(json_object_get(job, "routes")) == 0)
        json_array_append_new(sentences, json_string("No traffic went through libtransport"));
    if (json_array_size(json_object_get(job, "incidents")) == 0)
        json_array_append_new(sentences, json_string("No fallbacks, reconnects or failed peers"));
    json_decref(unclosed);
    return sentences;
}

/* ---- Tables ---- */

static void add_cells(json_t *rows, const char *const *cells)
{
    json_t *row = json_array();
    for (; *cells; cells++)
        json_array_append_new(row, json_string(*cells));
    json_array_append_new(rows, row);
}

#define ADD_ROW(rows, ...) add_cells(rows, (const char *const[]){__VA_ARGS__, NULL})

static json_int_t part(const json_t *object, const char *volume, const char *key)
{
    return integer(json_object_get(object, volume), key);
}

static void list_routes(json_t *rows, const json_t *job)
{
    ADD_ROW(rows, "route", "peers", "messages", "bytes", "unexpected", "one-sided", "one-sided bytes");
    FOR_EACH (route, json_object_get(job, "routes"))
        ADD_ROW(rows, member(route, "provider"), NUMBER(integer(route, "peers")),
                NUMBER(part(route, "sent", "messages")), BYTES(part(route, "sent", "bytes")),
                NUMBER(part(route, "unexpected", "messages")), NUMBER(part(route, "one_sided", "operations")),
                BYTES(part(route, "one_sided", "bytes")));
}

static void list_sizes(json_t *rows, const json_t *job)
{
    ADD_ROW(rows, "route", "length from", "messages", "bytes");
    FOR_EACH (route, json_object_get(job, "routes")) {
        FOR_EACH (size, json_object_get(route, "sizes"))
            ADD_ROW(rows, member(route, "provider"), BYTES(integer(size, "at_least")),
                    NUMBER(integer(size, "messages")), BYTES(integer(size, "bytes")));
    }
}

static void list_incidents(json_t *rows, const json_t *job)
{
    ADD_ROW(rows, "kind", "count", "first at rank", "with peer", "cause");
    FOR_EACH (incident, json_object_get(job, "incidents")) {
        if (json_array_size(rows) > ROWS_MAX) {
            ADD_ROW(rows, "...", "", "", "", "rarer causes, which --json lists");
            return;
        }
        ADD_ROW(rows, member(incident, "kind"), NUMBER(integer(incident, "count")),
                NUMBER(integer(incident, "rank")), member(incident, "peer"), member(incident, "cause"));
    }
}

static void list_pairs(json_t *rows, const json_t *job)
{
    ADD_ROW(rows, "from rank", "to rank", "messages", "bytes");
    FOR_EACH (pair, json_object_get(job, "busiest"))
        ADD_ROW(rows, NUMBER(integer(pair, "from")), NUMBER(integer(pair, "to")),
                NUMBER(integer(pair, "messages")), BYTES(integer(pair, "bytes")));
}

/* Lists the ranks only of a small job. */
static void list_ranks(json_t *rows, const json_t *job)
{
    const json_t *ranks = json_object_get(job, "ranks");
    ADD_ROW(rows, "rank", "host", "pid", "messages sent", "bytes sent", "messages received",
            "bytes received");
    FOR_EACH (rank, json_array_size(ranks) <= ROWS_MAX ? ranks : NULL)
        ADD_ROW(rows, NUMBER(integer(rank, "rank")), member(rank, "host"), NUMBER(integer(rank, "pid")),
                NUMBER(part(rank, "sent", "messages")), BYTES(part(rank, "sent", "bytes")),
                NUMBER(part(rank, "received", "messages")), BYTES(part(rank, "received", "bytes")));
}

json_t *job_tables(const json_t *job)
{
    static const struct {
        const char *title;
        void (*list)(json_t *rows, const json_t *job);
    } kinds[] = {{"Traffic by route", list_routes},
                 {"Messages by size", list_sizes},
                 {"Fallbacks, reconnects and failed peers", list_incidents},
                 {"Busiest pairs", list_pairs},
                 {"Ranks", list_ranks}};
    json_t *tables = json_array();
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        json_t *rows = json_array();
        kinds[i].list(rows, job);
        if (json_array_size(rows) > 1)
            json_array_append_new(tables, json_pack("{ss sO}", "title", kinds[i].title, "rows", rows));
        json_decref(rows);
    }
    return tables;
}
