/* The site files, the entries and the variables. */
#include <string.h>
#include <unistd.h>

#include "doctor.h"

static void examine_problems(struct doctor *doctor)
{
    const json_t *problems = json_object_get(doctor->survey, "problems");
    for (size_t i = 0; i < json_array_size(problems); i++) {
        const json_t *problem = json_array_get(problems, i);
        finding(doctor, PROBLEM,
                *member(problem, "file") ? "correct the file, then run transportctl check on it"
                                         : "correct the variable's name, or unset it",
                "%s%s%s", place_of(problem), after_place(problem), member(problem, "message"));
    }
    if (*member(doctor->survey, "error"))
        finding(doctor, PROBLEM, "correct what the message names, until transportctl info lists a provider",
                "a job would not start: %s", member(doctor->survey, "error"));
}

static bool provider_is_used(const json_t *entries, const char *provider)
{
    /* The used entries come first. */
    for (size_t i = 0; strcmp(member(json_array_get(entries, i), "state"), "usable") == 0; i++) {
        if (strcmp(member(json_array_get(entries, i), "provider"), provider) == 0)
            return true;
    }
    return false;
}

static void report_only_shm(struct doctor *doctor)
{
    const char *asked = member(surveyed(doctor, "settings", "TRANSPORT_PROVIDERS"), "value");
    finding(doctor, strcasecmp(asked, "shm") == 0 ? NOTE : PROBLEM,
            *asked ? "end TRANSPORT_PROVIDERS with sockets, or unset it"
                   : "see in transportctl info why sockets is not used",
            "a job would use only shm, so it cannot leave this host");
}

static void examine_entries(struct doctor *doctor)
{
    const json_t *entries = json_object_get(doctor->survey, "entries");
    json_t *causes = json_object();
    char used[LINE_SIZE] = "";
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        const char *state = member(entry, "state"), *why = member(entry, "message");
        if (strcmp(state, "usable") == 0)
            snprintf(used + strlen(used), sizeof used - strlen(used), "%s%s", *used ? ", " : "",
                     member(entry, "name"));
        if (strcmp(state, "failed") != 0 || json_object_get(causes, why))
            continue;
        json_object_set_new(causes, why, json_true());
        /* A stock dat.conf lists the second port of every adapter, cabled or not. */
        bool spare = !strstr(member(entry, "library"), "libtransport-") &&
                     provider_is_used(entries, member(entry, "provider"));
        finding(doctor, spare ? NOTE : PROBLEM,
                "remove that cause, or else remove the entry or leave it out of TRANSPORT_PROVIDERS",
                "%s%sthe entry %s does not work: %s", place_of(entry), after_place(entry),
                member(entry, "name"), why);
    }
    if (strcmp(used, "shm") == 0)
        report_only_shm(doctor);
    else if (*used)
        passed(doctor, "a job would use %s", used);
    json_decref(causes);
}

static bool named_in_a_problem(const struct doctor *doctor, const char *name)
{
    const json_t *problems = json_object_get(doctor->survey, "problems");
    for (size_t i = 0; i < json_array_size(problems); i++) {
        if (strncmp(member(json_array_get(problems, i), "message"), name, strlen(name)) == 0)
            return true;
    }
    return false;
}

/* The library warns only of names close to a setting's, since other programs may use the prefix TRANSPORT_.
 * doctor notes all others. */
static void examine_unknown_variables(struct doctor *doctor)
{
    if (json_array_size(json_object_get(doctor->survey, "settings")) == 0)
        return;
    for (char **variable = environ; *variable; variable++) {
        char name[128];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(*variable, "="), *variable);
        if (strncmp(name, "TRANSPORT_", strlen("TRANSPORT_")) == 0 && !surveyed(doctor, "settings", name) &&
            !named_in_a_problem(doctor, name))
            finding(doctor, NOTE,
                    "unset it, unless another program reads it; transportctl info lists the settings",
                    "%s is not a setting of the library or of a provider in use", name);
    }
}

void examine_configuration(struct doctor *doctor)
{
    examine_problems(doctor);
    examine_entries(doctor);
    examine_unknown_variables(doctor);
}
