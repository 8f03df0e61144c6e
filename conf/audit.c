/* Finds mistyped setting names and bad values, once the loaded providers have declared their settings. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/log.h"
#include "conf/settings.h"
#include "conf/store.h"
#include "conf/text.h"

#define PROVIDER_SEPARATORS ",: \t"

static bool has_prefix(const char *name)
{
    return strncasecmp(name, SETTING_PREFIX, strlen(SETTING_PREFIX)) == 0;
}

static const char *nearest_setting(const char *name, const struct declarer *declarers, size_t count)
{
    /* A short name is allowed fewer typos: TF_CONFIG is no attempt at TMI_CONFIG. */
    size_t length = strlen(name);
    struct near_miss miss = {.typed = name,
                             .slips = length < 11   ? 1
                                      : length < 18 ? 2
                                                    : 3,
                             .by_prefix = has_prefix(name) && length > strlen(SETTING_PREFIX) + 2};
    for (size_t i = 0; i <= count; i++) {
        const tp_setting *setting = i == 0 ? library_settings : declarers[i - 1].settings;
        for (; setting && setting->name; setting++)
            near_miss_offer(&miss, setting->name);
    }
    return miss.best;
}

bool variable_concerns_us(const char *name)
{
    /* The prefix test comes first because it is cheap, and rules out most of the environment. */
    return has_prefix(name) ||
           ((strchr("TtDd", *name) || strcasestr(name, "SPORT")) && nearest_setting(name, NULL, 0));
}

static const tp_setting *declared_by(const struct declarer *declarers, size_t count, const char *name,
                                     const char **provider)
{
    const tp_setting *setting = setting_named(NULL, name);
    *provider = NULL;
    for (size_t i = 0; !setting && i < count; i++) {
        if ((setting = setting_named(declarers[i].settings, name)))
            *provider = declarers[i].provider;
    }
    return setting;
}

/* Whether the name has the provider's prefix. A hyphen ends the prefix: for verbs-cm
 * it is TRANSPORT_VERBS_. */
static bool may_belong(const char *name, const char *provider)
{
    size_t length = strcspn(provider, "-" PROVIDER_SEPARATORS);
    return has_prefix(name) && strncasecmp(name + strlen(SETTING_PREFIX), provider, length) == 0 &&
           name[strlen(SETTING_PREFIX) + length] == '_';
}

static void list_once(char list[PROBLEM_SIZE], const char *names)
{
    char item[PROBLEM_SIZE];
    snprintf(item, sizeof item, ",%s,", names);
    if (!strstr(list, item))
        text_append(list, PROBLEM_SIZE, "", "%s", item);
}

/* Lists the names of all providers that the configuration knows, loaded or not. */
static void list_providers(const struct conf *conf, char list[PROBLEM_SIZE])
{
    for (const struct built_in *provider = built_ins; provider->name; provider++)
        list_once(list, provider->name);
    for (size_t i = 0; i < conf->entry_count; i++) {
        if (conf->entries[i].style == ENTRY_MODULE)
            list_once(list, conf->entries[i].provider);
    }
    for (size_t i = 0; i < conf->assignment_count; i++) {
        if (strcmp(conf->assignments[i].name, "TRANSPORT_PROVIDERS") == 0)
            list_once(list, conf->assignments[i].value);
    }
}

/* Whether the name could be that of a setting of a provider that is not loaded. */
static bool may_be_declared(const char *name, const char *providers, const struct declarer *declarers,
                            size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (may_belong(name, declarers[i].provider))
            return false;
    }
    for (size_t length = 0; word_next(&providers, &length, PROVIDER_SEPARATORS);) {
        if (may_belong(name, providers))
            return true;
    }
    return false;
}

/* Fails if the caller mistyped a name. */
static int audit(const struct conf *conf, const struct declarer *declarers, size_t count,
                 struct problems *problems)
{
    int status = TP_OK;
    char providers[PROBLEM_SIZE] = "";
    list_providers(conf, providers);
    for (size_t i = 0; i < conf->assignment_count && problems->count <= PROBLEMS_SHOWN_MAX; i++) {
        const struct assignment *given = &conf->assignments[i];
        const char *provider;
        const tp_setting *setting = declared_by(declarers, count, given->name, &provider);
        char problem[PROBLEM_SIZE];
        if (setting) {
            if (given->origin == FROM_FILE && *given->value && !given->malformed &&
                !setting_accepts(setting, given->value, problem))
                problem_add(problems, given->file, given->line, problem);
            continue;
        }
        if (may_be_declared(given->name, providers, declarers, count))
            continue;
        const char *meant = nearest_setting(given->name, declarers, count);
        if (meant)
            refuse(problem, "%.80s is not a setting, and has no effect: did you mean %s?", given->name,
                   meant);
        else
            refuse(problem, "%.80s is not a setting, and has no effect: transportctl info lists them all",
                   given->name);
        if (meant && given->origin == FROM_CALLER)
            status = error_set(TP_ERR_CONFIG, "the caller's %.80s is not a setting: did you mean %s?",
                               given->name, meant);
        /* Other programs' variables may share our prefix. */
        else if (meant || given->origin != FROM_ENVIRONMENT)
            problem_add(problems, given->file, given->line, problem);
    }
    return status;
}

int conf_audit(const struct conf *conf, const struct declarer *declarers, size_t count, tp_visitor *visit,
               void *state)
{
    struct problems problems = {.visit = visit, .state = state};
    int status = audit(conf, declarers, count, &problems);
    if (problems.count && !visit)
        log_line(conf->values.log_level, TP_LOG_WARN, "in the settings: %s", problems.summary);
    return status;
}

static void report_setting(const tp_setting *setting, const char *provider, const struct assignment *given,
                           tp_visitor *visit, void *state)
{
    static const char *const origins[] = {"file", "environment", "caller"};
    const char *fallback = !setting ? NULL : setting->fallback ? setting->fallback : "";
    visit(&(tp_fact){.size = sizeof(tp_fact),
                     .kind = TP_FACT_SETTING,
                     .name = setting ? setting->name : given->name,
                     .file = given ? given->file : NULL,
                     .line = given ? given->line : 0,
                     .message = setting ? setting->help : NULL,
                     .provider = provider,
                     .value = given ? given->value : fallback,
                     .fallback = fallback,
                     .origin = given ? origins[given->origin] : "default"},
          state);
}

void conf_report_settings(const struct conf *conf, const struct declarer *declarers, size_t count,
                          tp_visitor *visit, void *state)
{
    for (const tp_setting *setting = library_settings; setting->name; setting++)
        report_setting(setting, NULL, store_find(conf, setting), visit, state);
    for (size_t i = 0; i < count; i++) {
        for (const tp_setting *setting = declarers[i].settings; setting && setting->name; setting++) {
            const char *earlier;
            if (!declared_by(declarers, i, setting->name, &earlier))
                report_setting(setting, declarers[i].provider, store_find(conf, setting), visit, state);
        }
    }
}

/* A name in TRANSPORT_PROVIDERS may be that of an entry in another file, such as psm2. So checking one file
 * can find only misspellings of a built-in provider's name. */
static void audit_providers(const struct conf *conf, struct problems *problems)
{
    const struct assignment *given = store_find(conf, setting_named(NULL, "TRANSPORT_PROVIDERS"));
    if (!given)
        return;
    const char *word = given->value;
    for (size_t length = 0, count = 0; count < ASKED_MAX && word_next(&word, &length, PROVIDER_SEPARATORS);
         count++) {
        char name[ENTRY_NAME_MAX + 1], problem[PROBLEM_SIZE];
        word_copy(name, sizeof name, word, length);
        const char *meant = built_in_near(name).best;
        for (size_t i = 0; meant && i < conf->entry_count; i++) {
            if (!strcasecmp(conf->entries[i].name, name) || !strcasecmp(conf->entries[i].provider, name))
                meant = NULL;
        }
        if (meant && strncasecmp(name, meant, strlen(meant)) != 0) {
            refuse(problem,
                   "TRANSPORT_PROVIDERS names \"%s\", which is no provider and no entry of this file: did "
                   "you mean %s?",
                   name, meant);
            problem_add(problems, given->file, given->line, problem);
        }
    }
}

static void report_file(const struct conf *conf, const struct declarer *declarers, size_t count,
                        tp_visitor *visit, void *state)
{
    for (size_t i = 0; i < conf->entry_count; i++) {
        const char *why;
        int standing = entry_standing(&conf->entries[i], &why);
        entry_report(&conf->entries[i], standing, why, visit, state);
    }
    for (size_t i = 0; i < conf->assignment_count; i++) {
        const char *provider;
        const tp_setting *setting = declared_by(declarers, count, conf->assignments[i].name, &provider);
        if (!conf->assignments[i].malformed)
            report_setting(setting, provider, &conf->assignments[i], visit, state);
    }
}

int conf_check(const char *path, const struct declarer *declarers, size_t count, tp_visitor *visit,
               void *state)
{
    struct problems problems = {.visit = visit, .state = state};
    struct conf *conf = calloc(1, sizeof *conf);
    if (!conf)
        return error_set(TP_ERR_MEMORY, "out of memory for checking %s", path);
    int status = store_file(conf, path, strlen(path), "", &problems);
    if (status == TP_OK) {
        audit(conf, declarers, count, &problems);
        audit_providers(conf, &problems);
        report_file(conf, declarers, count, visit, state);
    }
    conf_free(conf);
    return status == TP_OK && problems.count ? error_set(TP_ERR_CONFIG, "%s", problems.summary) : status;
}
