#include "conf/conf.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "conf/interfaces.h"
#include "conf/settings.h"
#include "conf/store.h"
#include "conf/text.h"

static const char well_known_dat_confs[] =
    "/etc/dat.conf:/etc/rdma/dat.conf:/etc/ofed/dat.conf:/etc/ofed/compat-dapl/dat.conf:"
    "/etc/rdma/compat-dapl/dat.conf:/etc/dat/dat.conf";
static const char well_known_tmi_conf[] = "/etc/tmi.conf";

static char library_folder[PATH_MAX];

/* At load time, because the loader's path may be relative and the program may change directory. */
__attribute__((constructor)) static void find_library_folder(void)
{
    Dl_info library;
    if (dladdr(library_folder, &library) && realpath(library.dli_fname, library_folder))
        *strrchr(library_folder, '/') = '\0';
    else
        library_folder[0] = '\0';
}

const char *conf_library_folder(void)
{
    return library_folder;
}

static int store_variable(struct conf *conf, const char *variable, enum origin origin)
{
    struct source *source = store_source(conf, variable, strlen(variable));
    if (!source)
        return TP_ERR_MEMORY;
    char *value = source->name, *name = strsep(&value, "=");
    value += strspn(value, " \t");
    for (char *end = strchr(value, '\0'); end > value && strchr(" \t\r\n", end[-1]);)
        *--end = '\0';
    /* An empty variable counts as unset: it is more often a script's mistake than a wish to undo
     * the site's setting. */
    if (origin == FROM_ENVIRONMENT && !*value)
        return TP_OK;
    bool stored = store_assignment(conf, (struct assignment){.name = name, .value = value, .origin = origin});
    return stored ? TP_OK : TP_ERR_MEMORY;
}

static int store_variables(struct conf *conf, const char *const *settings)
{
    int status = TP_OK;
    /* Walks the whole environment, to find mistyped names too. A set-user-ID program ignores the environment,
     * as with secure_getenv(). */
    for (char **next = getauxval(AT_SECURE) ? NULL : environ; status == TP_OK && next && *next; next++) {
        char name[128];
        word_copy(name, sizeof name, *next, strcspn(*next, "="));
        if (strchr(*next, '=') && variable_concerns_us(name))
            status = store_variable(conf, *next, FROM_ENVIRONMENT);
    }
    for (; status == TP_OK && settings && *settings; settings++) {
        if (!strchr(*settings, '='))
            return error_set(TP_ERR_CONFIG, "the caller's setting \"%.80s\" is not NAME=value", *settings);
        status = store_variable(conf, *settings, FROM_CALLER);
    }
    return status;
}

static int store_file_list(struct conf *conf, const char *list, const char *named_by,
                           struct problems *problems)
{
    int status = TP_OK;
    for (size_t length = 0; status == TP_OK && word_next(&list, &length, ":");)
        status = store_file(conf, list, length, named_by, problems);
    return status;
}

static int store_old_file(struct conf *conf, const char *setting, const char *well_known,
                          struct problems *problems)
{
    const char *path = conf_text(conf, NULL, setting);
    return *path ? store_file(conf, path, strlen(path), setting, problems)
                 : store_file_list(conf, well_known, NULL, problems);
}

static int store_site_files(struct conf *conf, struct problems *problems)
{
    const char *named = conf_text(conf, NULL, "TRANSPORT_CONF");
    if (*named)
        return store_file_list(conf, named, "TRANSPORT_CONF", problems);
    char relative[2 * PATH_MAX], shipped[PATH_MAX];
    snprintf(relative, sizeof relative, "%s/%s", library_folder, SHIPPED_CONF_FROM_LIBRARY);
    const char *path = realpath(relative, shipped) ? shipped : SHIPPED_CONF;
    int status = store_file(conf, path, strlen(path), NULL, problems);
    if (status == TP_OK)
        status = store_old_file(conf, "DAT_OVERRIDE", well_known_dat_confs, problems);
    return status == TP_OK ? store_old_file(conf, "TMI_CONFIG", well_known_tmi_conf, problems) : status;
}

static int convert_values(struct conf *conf)
{
    char problem[PROBLEM_SIZE];
    if (conf_refuses(conf, library_settings, problem))
        return error_set(TP_ERR_CONFIG, "%s", problem);
    for (const tp_setting *setting = library_settings; setting->name; setting++)
        setting_read(setting, conf_text(conf, NULL, setting->name), &conf->values, problem);
    return TP_OK;
}

int conf_load(const char *const *settings, tp_visitor *visit, void *state, struct conf **conf)
{
    struct problems problems = {.visit = visit, .state = state};
    if (!(*conf = calloc(1, sizeof **conf)))
        return error_set(TP_ERR_MEMORY, "out of memory for the configuration");
    int status = store_variables(*conf, settings);
    if (status == TP_OK)
        status = store_site_files(*conf, &problems);
    if (status == TP_OK)
        status = convert_values(*conf);
    if (status != TP_OK) {
        conf_free(*conf);
        *conf = NULL;
    } else if (problems.count && !visit) {
        log_line((*conf)->values.log_level, TP_LOG_WARN,
                 "%s; going on with the rest of the site files (see transportctl info)", problems.summary);
    }
    return status;
}

const struct conf_values *conf_values(const struct conf *conf)
{
    return &conf->values;
}

const struct site_entry *conf_entries(const struct conf *conf, size_t *count)
{
    *count = conf->entry_count;
    return conf->entries;
}

const char *conf_text(const struct conf *conf, const tp_setting *declared, const char *name)
{
    const tp_setting *setting = setting_named(declared, name);
    const struct assignment *assignment = setting ? store_find(conf, setting) : NULL;
    return assignment ? assignment->value : setting && setting->fallback ? setting->fallback : "";
}

uint64_t conf_number(const struct conf *conf, const tp_setting *declared, const char *name)
{
    uint64_t number;
    const tp_setting *setting = setting_named(declared, name);
    return setting && setting_number(setting, conf_text(conf, declared, name), &number) ? number : 0;
}

int conf_interface_preference(const struct conf *conf, const char *name, const struct sockaddr *address)
{
    return interfaces_preference(conf_text(conf, NULL, "TRANSPORT_INTERFACES"), name, address);
}

static void describe_origin(const struct assignment *assignment, char *text, size_t size)
{
    if (assignment && assignment->origin == FROM_FILE)
        snprintf(text, size, "at %s:%u", assignment->file, assignment->line);
    else
        snprintf(text, size, "%s",
                 !assignment                         ? "by default"
                 : assignment->origin == FROM_CALLER ? "by the caller"
                                                     : "in the environment");
}

void conf_origin(const struct conf *conf, const char *name, char *text, size_t size)
{
    describe_origin(store_find(conf, setting_named(NULL, name)), text, size);
}

bool conf_refuses(const struct conf *conf, const tp_setting *declared, char problem[PROBLEM_SIZE])
{
    for (; declared && declared->name; declared++) {
        const struct assignment *assignment = store_find(conf, declared);
        if (assignment && (!setting_accepts(declared, assignment->value, problem) || assignment->malformed)) {
            if (!*assignment->value)
                refuse(problem, "the line that sets %s is malformed", declared->name);
            char origin[PROBLEM_SIZE];
            describe_origin(assignment, origin, sizeof origin);
            text_append(problem, PROBLEM_SIZE, " ", "(set %s)", origin);
            return true;
        }
    }
    return false;
}
