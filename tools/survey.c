#include "survey.h"

#include <limits.h>

json_t *survey_new(void)
{
    return json_pack("{s[]s[]s[]s[]}", "files", "entries", "problems", "settings");
}

static const char *entry_state(int status)
{
    switch (status) {
    case TP_OK:
        return "usable";
    case TP_NONE:
        return "unused";
    case TP_ERR_ABSENT:
        return "absent";
    case TP_ERR_UNSUPPORTED:
        return "unsupported";
    default:
        return "failed";
    }
}

void survey_add_fact(const tp_fact *fact, void *report)
{
    const char *array = "problems";
    json_t *object;
    if (fact->kind == TP_FACT_FILE) {
        json_array_append_new(json_object_get(report, "files"), json_text(fact->file));
        return;
    }
    if (fact->kind == TP_FACT_ENTRY) {
        array = "entries";
        object = json_pack("{so so so so so ss so}", "name", json_text(fact->name), "provider",
                           json_text(fact->provider), "device", json_text(fact->device), "port",
                           fact->port < 0 ? json_null() : json_integer(fact->port), "library",
                           json_text(fact->library), "state", entry_state(fact->status), "message",
                           json_text(fact->message));
    } else if (fact->kind == TP_FACT_SETTING) {
        array = "settings";
        object =
            json_pack("{so so ss so so so}", "name", json_text(fact->name), "value", json_text(fact->value),
                      "origin", fact->origin, "default", json_text(fact->fallback), "help",
                      json_text(fact->message), "provider", json_text(fact->provider));
    } else {
        object = json_pack("{so}", "message", json_text(fact->message));
    }
    json_object_set_new(object, "file", json_text(fact->file));
    json_object_set_new(object, "line", fact->file ? json_integer(fact->line) : json_null());
    json_array_append_new(json_object_get(report, array), object);
}

json_t *survey_host(void)
{
    json_t *report = survey_new();
    if (tp_survey(NULL, survey_add_fact, report) != TP_OK)
        json_object_set_new(report, "error", json_text(tp_last_error()));
    return report;
}

const char *place_of(const json_t *object)
{
    static char place[PATH_MAX + 16];
    json_int_t line = integer(object, "line");
    if (line == 0)
        return member(object, "file");
    snprintf(place, sizeof place, "%s:%" JSON_INTEGER_FORMAT, member(object, "file"), line);
    return place;
}

const char *after_place(const json_t *object)
{
    return *member(object, "file") ? ": " : "";
}

void print_problems(const json_t *report)
{
    FOR_EACH (problem, json_object_get(report, "problems"))
        print_line("%s%s%s", place_of(problem), after_place(problem), member(problem, "message"));
}
