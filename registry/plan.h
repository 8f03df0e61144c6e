/* Which entries an endpoint tries, and in what order. */
#ifndef REGISTRY_PLAN_H
#define REGISTRY_PLAN_H

#include "conf/conf.h"

struct candidate {
    struct site_entry entry;
    bool planned;
    bool asked;    /* TRANSPORT_PROVIDERS chose it, by its own name or its provider's */
    bool named;    /* it was chosen by its own name */
    bool reported; /* listed as a wrong entry, so not listed again as a failed fabric */
    int status;    /* as tp_fact's; TP_PENDING until it is tried */
    char *message;
    struct port *port;
};

struct plan {
    struct candidate *all; /* the files' entries, the built-in ones, then the modules asked for */
    struct candidate **order;
    size_t count, planned;
    char *words; /* TRANSPORT_PROVIDERS, split */
};

/* Fails, through error_set(), if TRANSPORT_PROVIDERS names something unknown. Free it even then. */
int plan_make(struct plan *plan, const struct conf *conf);
void plan_free(struct plan *plan);

/* The entry that a provider's name alone stands for. */
struct site_entry plan_entry_for(const char *provider);

/* Whether a path matches the glob; the first match's file name goes to `name`, which may be NULL. */
bool device_exists(const char *pattern, char name[DEVICE_SIZE]);

#endif
