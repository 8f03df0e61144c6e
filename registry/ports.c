#include "registry/ports.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "conf/text.h"
#include "registry/context.h"
#include "registry/module.h"
#include "registry/plan.h"

enum { MODULES_MAX = 64 };

struct opening {
    struct context *context;
    struct plan plan;
    void *tried; /* a tsearch() tree of candidates */
    struct declarer declarers[MODULES_MAX];
    size_t declarer_count;
    const char *hardware; /* the glob last looked for */
    bool hardware_found;
    char unusable[2 * PROBLEM_SIZE]; /* entries that someone wrote or named for us, and are wrong */
};

bool port_must_encrypt(const struct port *port)
{
    return port->context->settings.encrypt && !(port->public.flags & TP_PORT_LOCAL);
}

/* Appends the port to the list. */
static int open_port(struct context *context, const struct site_entry *entry, const tp_provider *provider,
                     char *problem)
{
    struct port *port = malloc(sizeof *port);
    if (!port) {
        refuse(problem, "out of memory");
        return TP_ERR_MEMORY;
    }
    const struct conf_values *values = &context->settings;
    *port =
        (struct port){.public = {.size = sizeof(tp_port),
                                 .host = &context->host,
                                 .identity = context->identity,
                                 .entry = port->entry,
                                 .device = port->device,
                                 /* dat.conf writes 0 where the device implies the port. */
                                 .device_port = entry->style == ENTRY_OLD && !entry->port ? -1 : entry->port,
                                 .arguments = entry->arguments,
                                 .first_port = values->first_port,
                                 .last_port = values->last_port,
                                 .timeout_ms = values->timeout_ms},
                      .provider = *provider,
                      .context = context,
                      .order = context->ports.count};
    word_copy(port->entry, sizeof port->entry, entry->name, SIZE_MAX);
    word_copy(port->device, sizeof port->device, entry->device, SIZE_MAX);
    int status = provider->open(&port->public);
    if (status != TP_OK) {
        status = status < 0 ? status : TP_ERR_CONFIG;
        refuse(problem, "%s", port->reason[0] ? port->reason : error_meaning(status));
    } else if (!module_port_valid(provider, &port->public, problem)) {
        provider->close(&port->public);
        status = TP_ERR_CONFIG;
    }
    if (status != TP_OK) {
        free(port);
        return status;
    }
    port->public.description[sizeof port->public.description - 1] = '\0';
    if (port_must_encrypt(port)) { /* its device must never reach the program's memory */
        port->provider.pin = NULL;
        port->provider.unpin = NULL;
    }
    context->ports.list[context->ports.count++] = port;
    return TP_OK;
}

/* The first open port of a provider; with an entry, only one on that entry's device and port. */
static const struct port *find_port(const struct ports *ports, const char *provider,
                                    const struct site_entry *entry)
{
    for (unsigned i = 0; i < ports->count; i++) {
        const struct port *port = ports->list[i];
        if (strcmp(port->provider.name, provider) == 0 &&
            (!entry ||
             (strcmp(port->public.device, entry->device) == 0 && port->public.device_port == entry->port)))
            return port;
    }
    return NULL;
}

void ports_add_auxiliary(struct context *context)
{
    struct ports *ports = &context->ports;
    if (find_port(ports, "sockets", NULL) || ports->count == PORTS_MAX)
        return;
    struct site_entry entry = plan_entry_for("sockets");
    tp_provider provider;
    char problem[PROBLEM_SIZE];
    if (module_load(context->conf, &entry, &provider, problem) == TP_OK &&
        !conf_refuses(context->conf, provider.settings, problem) &&
        open_port(context, &entry, &provider, problem) == TP_OK)
        ports->list[ports->count - 1]->auxiliary = true;
    else
        context_log(context, TP_LOG_WARN, "no socket can introduce peers or detect their death: %s", problem);
}

/* Only the best port that has siblings gets them, since each costs memory. */
static void open_siblings(struct context *context)
{
    struct ports *ports = &context->ports;
    struct port *const *first = ports->list;
    while (*first && !(*first)->public.siblings[0].device[0])
        first++;
    for (unsigned i = 0; *first && i < TP_SIBLINGS_MAX && i + 1 < context->settings.rails; i++) {
        const tp_sibling *sibling = &(*first)->public.siblings[i];
        if (!sibling->device[0] || ports->count == PORTS_MAX)
            break;
        struct site_entry entry = plan_entry_for((*first)->provider.name);
        char problem[PROBLEM_SIZE];
        word_copy(entry.device, sizeof entry.device, sibling->device, sizeof sibling->device);
        entry.port = sibling->device_port;
        if (open_port(context, &entry, &(*first)->provider, problem) == TP_OK)
            ports->list[ports->count - 1]->rail_only = true;
        else
            context_log(context, TP_LOG_DEBUG, "%s carries no rails: %s", entry.device, problem);
    }
}

static int load(struct opening *opening, const struct site_entry *entry, tp_provider *provider, char *problem)
{
    int status = module_load(opening->context->conf, entry, provider, problem);
    bool known = status != TP_OK || opening->declarer_count == MODULES_MAX;
    for (size_t i = 0; !known && i < opening->declarer_count; i++)
        known = opening->declarers[i].provider == provider->name;
    if (!known)
        opening->declarers[opening->declarer_count++] = (struct declarer){provider->name, provider->settings};
    return status;
}

static bool hardware_present(struct opening *opening, const struct built_in *provider)
{
    if (provider->hardware && provider->hardware != opening->hardware) {
        opening->hardware = provider->hardware;
        opening->hardware_found = device_exists(provider->hardware, NULL);
    }
    return !provider->hardware || opening->hardware_found;
}

static int compare_candidates(const void *left, const void *right)
{
    const struct site_entry *a = &((const struct candidate *)left)->entry;
    const struct site_entry *b = &((const struct candidate *)right)->entry;
    int order = a->port != b->port ? a->port - b->port : strcmp(a->device, b->device);
    if (order == 0)
        order = strcmp(a->provider, b->provider);
    if (order == 0)
        order = (a->style == ENTRY_MODULE) - (b->style == ENTRY_MODULE);
    if (order != 0 || a->style != ENTRY_MODULE)
        return order;
    /* Where a module fails, another copy of it may work, or other arguments. */
    order = strcmp(a->library, b->library);
    return order ? order : strcmp(a->arguments, b->arguments);
}

static void append_failure(char *text, size_t size, const struct site_entry *entry, const char *why)
{
    if (strstr(text, why))
        return;
    if (entry->file)
        text_append(text, size, "; ", "%s (%s:%u): %s", entry->name, entry->file, entry->line, why);
    else
        text_append(text, size, "; ", "%s: %s", entry->name, why);
}

/* TP_PENDING if the candidate is worth opening; otherwise what becomes of it. */
static int screen(struct opening *opening, struct candidate *candidate, char *why)
{
    const struct site_entry *entry = &candidate->entry;
    const struct built_in *built_in = built_in_named(entry->provider);
    const char *unfit;
    if (entry_standing(entry, &unfit) < 0) {
        refuse(why, "%s (%.200s)", unfit, entry->library);
        return TP_ERR_CONFIG;
    }
    if (built_in && built_in->costly && !candidate->asked && !hardware_present(opening, built_in)) {
        refuse(why, "this host has no RDMA device");
        return TP_ERR_ABSENT;
    }
    const struct port *port =
        find_port(&opening->context->ports, entry->provider, entry->style == ENTRY_BUILT_IN ? NULL : entry);
    struct candidate **first = tsearch(candidate, &opening->tried, compare_candidates);
    if (first && *first != candidate && (*first)->port)
        port = (*first)->port;
    if (port) {
        refuse(why, "served by the entry %s", port->public.entry);
        return TP_NONE;
    }
    if (first && *first != candidate) {
        refuse(why, "%s", (*first)->message ? (*first)->message : "");
        return (*first)->status;
    }
    /* The last place is kept for sockets, which always works. */
    if (opening->context->ports.count + (strcmp(entry->provider, "sockets") != 0) >= PORTS_MAX) {
        refuse(why, "an endpoint opens at most %d entries", PORTS_MAX);
        return TP_NONE;
    }
    return TP_PENDING;
}

/* Sets the candidate's status and message. Fails only if a job must not go on. */
static int try_candidate(struct opening *opening, struct candidate *candidate)
{
    const struct site_entry *entry = &candidate->entry;
    const struct built_in *built_in = built_in_named(entry->provider);
    char why[PROBLEM_SIZE] = "";
    tp_provider provider;
    int status = screen(opening, candidate, why);
    bool wrong = entry->style == ENTRY_FOREIGN || entry->kernel, worth_opening = status == TP_PENDING;
    if (worth_opening && (status = load(opening, entry, &provider, why)) != TP_OK) {
        wrong = !built_in || (entry->style == ENTRY_MODULE && strchr(entry->library, '/'));
        if (wrong || hardware_present(opening, built_in))
            status = TP_ERR_CONFIG;
    } else if (worth_opening) {
        if (conf_refuses(opening->context->conf, provider.settings, why))
            return error_set(TP_ERR_CONFIG, "%s", why);
        status = open_port(opening->context, entry, &provider, why);
        if (status == TP_OK)
            candidate->port = opening->context->ports.list[opening->context->ports.count - 1];
    }
    candidate->status = status;
    if (!(candidate->message = strdup(candidate->port ? candidate->port->public.description : why)))
        return error_set(TP_ERR_MEMORY, "out of memory while opening %s", entry->name);
    context_log(opening->context, TP_LOG_DEBUG, "entry %s %s: %s", entry->name,
                candidate->port ? "is open" : "is not used", candidate->message);
    if (wrong) {
        append_failure(opening->unusable, sizeof opening->unusable, entry, why);
        candidate->reported = true;
    }
    return TP_OK;
}

/* Old-style entries of one provider have no order of their own: the file lists every likely device. */
static bool are_equals(const struct candidate *a, const struct candidate *b)
{
    return a->entry.style == ENTRY_OLD && b->entry.style == ENTRY_OLD && !a->named && !b->named &&
           strcmp(a->entry.provider, b->entry.provider) == 0;
}

static void sort_by_distance(struct port **list, unsigned count)
{
    for (unsigned i = 1; i < count; i++) {
        for (unsigned j = i; j > 0 && list[j - 1]->public.distance > list[j]->public.distance; j--) {
            struct port *nearer = list[j];
            list[j] = list[j - 1];
            list[j - 1] = nearer;
            nearer->order--;
            list[j]->order++;
        }
    }
}

static void note_failure(struct ports *ports, const struct candidate *candidate)
{
    if (candidate->status >= 0 || candidate->status == TP_ERR_ABSENT || candidate->reported)
        return;
    if (!ports->failures[0])
        ports->ahead_of_failure = ports->count;
    append_failure(ports->failures, sizeof ports->failures, &candidate->entry, candidate->message);
}

static int open_planned(struct opening *opening)
{
    struct ports *ports = &opening->context->ports;
    struct candidate **order = opening->plan.order;
    for (size_t first = 0, next = 0; first < opening->plan.planned; first = next) {
        unsigned before = ports->count;
        do {
            int status = try_candidate(opening, order[next++]);
            if (status != TP_OK)
                return status;
        } while (next < opening->plan.planned && are_equals(order[first], order[next]));
        sort_by_distance(ports->list + before, ports->count - before);
        /* Failures are noted after the whole group of equal entries, so that an uncabled port does not make a
         * working one of the group count as a fallback. */
        for (size_t i = first; i < next; i++)
            note_failure(ports, order[i]);
    }
    return TP_OK;
}

/* Sets the error that says why no entry opened, and returns the status of the first cause in it. */
static int refuse_all(const struct opening *opening)
{
    char reasons[3 * PROBLEM_SIZE] = "", origin[PROBLEM_SIZE];
    int status = TP_ERR_CONFIG;
    /* Faults first, then what was asked for by name, and a stale file's absent devices last. */
    for (int pass = 0; pass < 3; pass++) {
        for (size_t i = 0; i < opening->plan.planned; i++) {
            const struct candidate *next = opening->plan.order[i];
            if (pass != (next->status != TP_ERR_ABSENT ? 0 : next->named || !next->entry.file ? 1 : 2))
                continue;
            status = *reasons ? status : next->status;
            append_failure(reasons, sizeof reasons, &next->entry, next->message);
        }
    }
    const char *asked = conf_text(opening->context->conf, NULL, "TRANSPORT_PROVIDERS");
    if (!*asked)
        return error_set(status, "no provider works on this host: %s. See transportctl doctor", reasons);
    conf_origin(opening->context->conf, "TRANSPORT_PROVIDERS", origin, sizeof origin);
    return error_set(status,
                     "%s. TRANSPORT_PROVIDERS=%.200s, set %s, allows nothing else: add to it or unset it",
                     reasons, asked, origin);
}

static void report_entries(const struct opening *opening, tp_visitor *visit, void *state)
{
    const struct plan *plan = &opening->plan;
    for (unsigned i = 0; i < opening->context->ports.count; i++) {
        for (const struct candidate *next = plan->all; next < plan->all + plan->count; next++) {
            if (next->port == opening->context->ports.list[i])
                entry_report(&next->entry, TP_OK, next->message, visit, state);
        }
    }
    for (const struct candidate *next = plan->all; next < plan->all + plan->count; next++) {
        const char *why = next->message;
        int status = next->status;
        if (status == TP_PENDING && (status = entry_standing(&next->entry, &why)) == TP_OK) {
            status = TP_NONE;
            why = next->planned || opening->context->ports.count == 0 ? "not tried"
                                                                      : "TRANSPORT_PROVIDERS leaves it out";
        }
        if (!next->port)
            entry_report(&next->entry, status, why, visit, state);
    }
}

/* Loads every built-in module to learn its settings. A job loads only the modules that it tries. */
static void load_built_ins(struct opening *opening)
{
    for (const struct built_in *built_in = built_ins; built_in->name; built_in++) {
        struct site_entry entry = plan_entry_for(built_in->name);
        tp_provider provider;
        char problem[PROBLEM_SIZE];
        load(opening, &entry, &provider, problem);
    }
}

static bool needs_socket(const struct ports *ports)
{
    for (unsigned i = 0; i < ports->count; i++) {
        if (ports->list[i]->public.flags & TP_PORT_NEEDS_WITNESS || ports->list[i]->provider.meet)
            return true;
    }
    return false;
}

static void free_nothing(void *candidate)
{
    (void)candidate;
}

int ports_open(struct context *context, tp_visitor *visit, void *state)
{
    struct ports *ports = &context->ports;
    struct opening opening = {.context = context};
    if (visit)
        load_built_ins(&opening);
    int status = plan_make(&opening.plan, context->conf);
    if (status == TP_OK)
        status = open_planned(&opening);
    if (status == TP_OK && ports->count == 0)
        status = refuse_all(&opening);
    /* The visitor may call the library, and so replace the error. */
    char error[ERROR_SIZE];
    word_copy(error, sizeof error, error_last(), SIZE_MAX);
    int audited = conf_audit(context->conf, opening.declarers, opening.declarer_count, visit, state);
    if (status == TP_OK && audited != TP_OK) {
        status = audited;
        word_copy(error, sizeof error, error_last(), SIZE_MAX);
    }
    if (visit) {
        report_entries(&opening, visit, state);
        conf_report_settings(context->conf, opening.declarers, opening.declarer_count, visit, state);
    } else if (status == TP_OK && opening.unusable[0]) {
        context_log(context, TP_LOG_WARN, "going on without %s", opening.unusable);
    }
    tdestroy(opening.tried, free_nothing);
    plan_free(&opening.plan);
    if (status != TP_OK) {
        ports_close(ports);
        return error_set(status, "%s", error);
    }
    if (needs_socket(ports))
        ports_add_auxiliary(context);
    if (!visit)
        open_siblings(context);
    return TP_OK;
}

void ports_close(struct ports *ports)
{
    while (ports->count > 0) {
        struct port *port = ports->list[--ports->count];
        port->provider.close(&port->public);
        free(port);
        ports->list[ports->count] = NULL;
    }
}

int ports_check_file(const char *path, tp_visitor *visit, void *state)
{
    struct opening opening = {.context = &(struct context){.conf = NULL}};
    load_built_ins(&opening);
    return conf_check(path, opening.declarers, opening.declarer_count, visit, state);
}
