#include "registry/plan.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "conf/text.h"
#include "registry/module.h"

bool device_exists(const char *pattern, char name[DEVICE_SIZE])
{
    glob_t found = {0};
    bool exists = glob(pattern, GLOB_BRACE, NULL, &found) == 0;
    if (exists && name)
        word_copy(name, DEVICE_SIZE, basename(found.gl_pathv[0]), SIZE_MAX);
    globfree(&found);
    return exists;
}

struct site_entry plan_entry_for(const char *provider)
{
    struct site_entry entry = {.name = provider, .arguments = "", .style = ENTRY_BUILT_IN, .port = -1};
    word_copy(entry.provider, sizeof entry.provider, provider, SIZE_MAX);
    return entry;
}

static struct candidate *add(struct plan *plan, struct site_entry entry)
{
    plan->all[plan->count] = (struct candidate){.entry = entry, .status = TP_PENDING};
    return &plan->all[plan->count++];
}

/* PSM2 cannot drive a True Scale card, so on a host with one, verbs serves the tmi.conf entries. */
static void redirect_true_scale(struct plan *plan)
{
    char card[DEVICE_SIZE] = "";
    for (size_t i = 0; i < plan->count; i++) {
        struct site_entry *entry = &plan->all[i].entry;
        if (entry->style != ENTRY_OLD || strcmp(entry->provider, "psm") != 0)
            continue;
        if (!*card && (!device_exists("/sys/class/infiniband/{qib,ipath}[0-9]*", card) ||
                       device_exists(built_in_named("psm")->hardware, NULL)))
            return;
        word_copy(entry->provider, sizeof entry->provider, "verbs-ucm", SIZE_MAX);
        word_copy(entry->device, sizeof entry->device, card, SIZE_MAX);
    }
}

static void enlist(struct plan *plan, struct candidate *candidate)
{
    if (!candidate->planned)
        plan->order[plan->planned++] = candidate;
    candidate->planned = true;
}

/* Plans the default entries of one style, for one provider or (NULL) for all. Returns whether
 * there were any. */
static bool enlist_style(struct plan *plan, enum entry_style style, const char *provider)
{
    bool any = false;
    for (struct candidate *next = plan->all; next < plan->all + plan->count; next++) {
        const char *why;
        if (next->entry.style == style && (!provider || strcasecmp(next->entry.provider, provider) == 0) &&
            entry_standing(&next->entry, &why) == TP_OK) {
            enlist(plan, next);
            any = true;
        }
    }
    return any;
}

static void plan_default(struct plan *plan)
{
    for (const struct built_in *provider = built_ins; provider->name; provider++) {
        enlist_style(plan, ENTRY_OLD, provider->name);
        enlist_style(plan, ENTRY_BUILT_IN, provider->name);
        if (provider == built_ins)
            enlist_style(plan, ENTRY_MODULE, NULL);
    }
}

static bool plan_name(struct plan *plan, const struct conf *conf, const char *name)
{
    bool found = false;
    for (struct candidate *next = plan->all; next < plan->all + plan->count; next++) {
        if (next->entry.style != ENTRY_BUILT_IN && strcasecmp(next->entry.name, name) == 0) {
            enlist(plan, next);
            found = next->named = true;
        }
    }
    for (enum entry_style style = ENTRY_MODULE; style <= ENTRY_OLD; style++)
        found |= enlist_style(plan, style, name);
    if (enlist_style(plan, ENTRY_BUILT_IN, name) || found)
        return true;

    struct site_entry entry = plan_entry_for(name);
    char path[PATH_MAX];
    if (strchr(name, '/') || strstr(name, ".so")) {
        entry.library = name;
        entry_classify(&entry);
        if (entry.style != ENTRY_MODULE)
            return false;
    } else if (strlen(name) >= PROVIDER_NAME_SIZE || !module_find(conf, &entry, path)) {
        return false;
    }
    struct candidate *module = add(plan, entry);
    if (entry.library)
        module->entry.name = module->entry.provider;
    module->named = true;
    enlist(plan, module);
    return true;
}

static int refuse_name(const struct conf *conf, const char *name)
{
    char origin[PROBLEM_SIZE], files[2 * PROBLEM_SIZE] = "", providers[128] = "", entries[PROBLEM_SIZE] = "";
    conf_origin(conf, "TRANSPORT_PROVIDERS", origin, sizeof origin);
    if (strchr(name, '/'))
        return error_set(TP_ERR_CONFIG,
                         "TRANSPORT_PROVIDERS, set %s, names %.400s, which is not loaded: a module's file is "
                         "named libtransport-NAME.so",
                         origin, name);
    for (const struct built_in *provider = built_ins; provider->name; provider++)
        text_append(providers, sizeof providers, ", ", "%s", provider->name);
    struct near_miss miss = built_in_near(name);
    const struct site_entry *meant = NULL;
    size_t count;
    const struct site_entry *all = conf_entries(conf, &count);
    for (size_t i = 0; i < count; i++) {
        near_miss_offer(&miss, all[i].name);
        meant = miss.best == all[i].name ? &all[i] : meant;
        if (i == 0 || all[i].file != all[i - 1].file)
            text_append(files, sizeof files, ", ", "%s", all[i].file);
        text_append(entries, sizeof entries / 2, ", ", "%s", all[i].name);
    }
    error_set(TP_ERR_CONFIG, "TRANSPORT_PROVIDERS, set %s, names \"%.80s\", which is no provider or entry.",
              origin, name);
    if (meant)
        error_set(TP_ERR_CONFIG, "%s Did you mean %s (%s:%u)?", error_last(), meant->name, meant->file,
                  meant->line);
    else if (miss.best)
        error_set(TP_ERR_CONFIG, "%s Did you mean %s?", error_last(), miss.best);
    error_set(TP_ERR_CONFIG, "%s The providers are %s", error_last(), providers);
    return count ? error_set(TP_ERR_CONFIG, "%s; the entries in %s are %s", error_last(), files, entries)
                 : error_set(TP_ERR_CONFIG, "%s; no site file has an entry", error_last());
}

static int plan_asked(struct plan *plan, const struct conf *conf)
{
    char *rest = plan->words;
    unsigned count = 0;
    for (char *name; (name = strtok_r(NULL, ",:", &rest));) {
        /* A path may have spaces in it; names may also be separated by them. */
        char *more = name + strspn(name, " \t");
        for (const char *blanks = strchr(name, '/') ? "" : " \t"; (name = strtok_r(NULL, blanks, &more));) {
            if (++count > ASKED_MAX)
                return error_set(TP_ERR_CONFIG, "TRANSPORT_PROVIDERS has more than %d names", ASKED_MAX);
            if (!plan_name(plan, conf, name))
                return refuse_name(conf, name);
        }
    }
    for (size_t i = 0; i < plan->planned; i++)
        plan->order[i]->asked = true;
    return count ? TP_OK : error_set(TP_ERR_CONFIG, "TRANSPORT_PROVIDERS names nothing: correct or unset it");
}

int plan_make(struct plan *plan, const struct conf *conf)
{
    size_t count;
    const struct site_entry *entries = conf_entries(conf, &count);
    const char *asked = conf_text(conf, NULL, "TRANSPORT_PROVIDERS");
    size_t room = count + strnlen(asked, ASKED_MAX);
    for (const struct built_in *provider = built_ins; provider->name; provider++)
        room++;
    *plan = (struct plan){.all = reallocarray(NULL, room, sizeof(struct candidate)),
                          .order = reallocarray(NULL, room, sizeof(struct candidate *)),
                          .words = strdup(asked)};
    if (!plan->all || !plan->order || !plan->words)
        return error_set(TP_ERR_MEMORY, "out of memory for %zu entries", count);
    for (size_t i = 0; i < count; i++)
        add(plan, entries[i]);
    for (const struct built_in *provider = built_ins; provider->name; provider++)
        add(plan, plan_entry_for(provider->name));
    redirect_true_scale(plan);
    if (*asked)
        return plan_asked(plan, conf);
    plan_default(plan);
    return TP_OK;
}

void plan_free(struct plan *plan)
{
    for (size_t i = 0; i < plan->count; i++)
        free(plan->all[i].message);
    free(plan->all);
    free(plan->order);
    free(plan->words);
}
