#include "conf/entry.h"

#include <stdlib.h>
#include <string.h>

#include "conf/text.h"

const struct built_in built_ins[] = {
    {"shm", NULL, false},
    {"scif", "/dev/{,mic/}scif", false},
    {"psm", "/dev/hfi1*", false},
    {"verbs-ucm", "/sys/class/infiniband/*", true},
    {"verbs-cm", "/sys/class/infiniband/*", true},
    {"sockets", NULL, false},
    {0},
};

static const struct {
    const char *library, *provider;
} old_libraries[] = {
    {"libdaplcma", "verbs-cm"},  {"libdaplofa", "verbs-cm"},   {"libdaploucm", "verbs-ucm"},
    {"libdaplscm", "verbs-ucm"}, {"libdaploscm", "verbs-ucm"}, {"libdaplomcm", "verbs-ucm"},
    {"libtmip_psm", "psm"},      {"libtmip_psm2", "psm"},
};

const struct built_in *built_in_named(const char *name)
{
    for (const struct built_in *provider = built_ins; provider->name; provider++) {
        if (strcasecmp(provider->name, name) == 0)
            return provider;
    }
    return NULL;
}

struct near_miss built_in_near(const char *name)
{
    if (strcasecmp(name, "tcp") == 0)
        return (struct near_miss){.typed = name, .best = "sockets"};
    struct near_miss miss = {.typed = name, .slips = strlen(name) < 5 ? 1 : 2, .by_prefix = strlen(name) > 3};
    for (const struct built_in *provider = built_ins; provider->name; provider++)
        near_miss_offer(&miss, provider->name);
    return miss;
}

void entry_classify(struct site_entry *entry)
{
    static const char prefix[] = "libtransport-";
    const char *file = basename(entry->library);
    size_t stem = strcspn(file, ".");
    entry->style = ENTRY_FOREIGN;
    for (size_t i = 0; i < sizeof old_libraries / sizeof *old_libraries; i++) {
        if (word_is(file, stem, old_libraries[i].library)) {
            entry->style = ENTRY_OLD;
            word_copy(entry->provider, sizeof entry->provider, old_libraries[i].provider, SIZE_MAX);
        }
    }
    if (strncmp(file, prefix, strlen(prefix)) != 0)
        return;
    const char *name = file + strlen(prefix), *suffix = strstr(name, ".so");
    if (suffix && suffix > name && suffix - name < PROVIDER_NAME_SIZE &&
        !suffix[3 + strspn(suffix + 3, ".0123456789")]) {
        entry->style = ENTRY_MODULE;
        word_copy(entry->provider, sizeof entry->provider, name, (size_t)(suffix - name));
    }
}

static bool set_device(struct site_entry *entry, const char *word, size_t length, char *problem)
{
    if (length >= sizeof entry->device)
        return refuse(problem, "the device's name is longer than %d bytes", DEVICE_SIZE - 1);
    word_copy(entry->device, sizeof entry->device, word, length);
    return true;
}

static bool set_port(struct site_entry *entry, const char *word, size_t length, char *problem)
{
    char *end;
    long port = strtol(word, &end, 0);
    if (length == 0 || end != word + length || port < 0 || port > UINT16_MAX)
        return refuse(problem, "the port must be a number from 0 to 65535, not \"%.*s\"", shown(length),
                      word);
    entry->port = (int)port;
    return true;
}

static bool read_device_and_port(struct site_entry *entry, char *problem)
{
    const char *word = entry->arguments;
    size_t length = 0;
    if (word_next(&word, &length, " \t") && !set_device(entry, word, length, problem))
        return false;
    if (word_next(&word, &length, " \t") && !set_port(entry, word, length, problem))
        return false;
    return !word_next(&word, &length, " \t") ||
           refuse(problem, "\"%.80s\" follows the device and the port", word);
}

static bool read_keys(struct site_entry *entry, char *problem)
{
    const char *word = entry->arguments;
    for (size_t length = 0; word_next(&word, &length, " \t,");) {
        size_t key = strcspn(word, "= \t,"), skipped = key + (word[key] == '=');
        bool good = true;
        if (word_is(word, key, "device"))
            good = set_device(entry, word + skipped, length - skipped, problem);
        else if (word_is(word, key, "port"))
            good = set_port(entry, word + skipped, length - skipped, problem);
        else if (built_in_named(entry->provider))
            good = refuse(problem, "%s takes the arguments device=NAME and port=NUMBER, not \"%.*s\"",
                          entry->provider, shown(length), word);
        if (!good)
            return false;
    }
    return true;
}

bool entry_read_arguments(struct site_entry *entry, bool from_dat_conf, char problem[PROBLEM_SIZE])
{
    bool keyed = strchr(entry->arguments, '=');
    entry->port = -1;
    if (entry->style == ENTRY_FOREIGN) {
        /* Another vendor's arguments may mean anything. */
        if (!from_dat_conf || keyed || !read_device_and_port(entry, problem)) {
            entry->device[0] = '\0';
            entry->port = -1;
        }
        return true;
    }
    if (entry->style == ENTRY_OLD && !from_dat_conf)
        return true;
    if (!keyed && (from_dat_conf || built_in_named(entry->provider)))
        return read_device_and_port(entry, problem);
    return !keyed || read_keys(entry, problem);
}

int entry_standing(const struct site_entry *entry, const char **why)
{
    *why = NULL;
    if (entry->style == ENTRY_FOREIGN)
        *why = "its library is foreign, and is never loaded: no provider stands in for it";
    else if (entry->kernel)
        *why = "it is for the kernel's DAT interface, not for programs";
    if (*why)
        return TP_ERR_UNSUPPORTED;
    if (!entry->nondefault)
        return TP_OK;
    *why = "it is nondefault: used only if TRANSPORT_PROVIDERS names it";
    return TP_NONE;
}

void entry_report(const struct site_entry *entry, int status, const char *message, tp_visitor *visit,
                  void *state)
{
    visit(&(tp_fact){.size = sizeof(tp_fact),
                     .kind = TP_FACT_ENTRY,
                     .name = entry->name,
                     .file = entry->file,
                     .line = entry->line,
                     .message = message,
                     .provider = entry->provider[0] ? entry->provider : NULL,
                     .library = entry->library,
                     .device = entry->device[0] ? entry->device : NULL,
                     .port = entry->port,
                     .status = status},
          state);
}
