/* One endpoint's configuration: the site files, the environment and the caller's settings. */
#ifndef CONF_CONF_H
#define CONF_CONF_H

#include <transport/provider.h>

#include "conf/entry.h"

struct conf;

/* The library's own settings, checked and converted. */
struct conf_values {
    tp_log_level log_level;         /* TRANSPORT_LOG */
    unsigned timeout_ms;            /* TRANSPORT_TIMEOUT, which users give in seconds */
    uint64_t unexpected_limit;      /* TRANSPORT_UNEXPECTED_LIMIT */
    uint64_t eager_limit;           /* TRANSPORT_EAGER_LIMIT; UINT64_MAX for "auto" */
    unsigned rendezvous;            /* TRANSPORT_RENDEZVOUS: 0 for auto, 1 for fetch, 2 for push */
    unsigned rails;                 /* TRANSPORT_RAILS */
    bool encrypt;                   /* TRANSPORT_ENCRYPT */
    bool progress_thread;           /* TRANSPORT_PROGRESS */
    const char *report_folder;      /* TRANSPORT_REPORT, or "" */
    uint16_t first_port, last_port; /* TRANSPORT_PORT_RANGE */
};

/* Fails through error_set(). Without a visitor, problems that do not stop a job are logged once per process;
 * with one, files and problems are reported to it instead. `settings` may be NULL. */
int conf_load(const char *const *settings, tp_visitor *visit, void *state, struct conf **conf);
void conf_free(struct conf *conf);

const struct conf_values *conf_values(const struct conf *conf);

/* As tp_host's setting() and number(), given the asking provider's declarations (or NULL). */
const char *conf_text(const struct conf *conf, const tp_setting *declared, const char *name);
uint64_t conf_number(const struct conf *conf, const tp_setting *declared, const char *name);

/* As tp_host's interface_preference(), or -1 if the address is not allowed. */
int conf_interface_preference(const struct conf *conf, const char *name, const struct sockaddr *address);

/* The site files' entries, in the order read. */
const struct site_entry *conf_entries(const struct conf *conf, size_t *count);

/* Where a setting's value came from, for a message: "in the environment", "at FILE:LINE". */
void conf_origin(const struct conf *conf, const char *name, char *text, size_t size);

/* The folder that holds libtransport.so, as an absolute path. */
const char *conf_library_folder(void);

/* A loaded provider and its settings. */
struct declarer {
    const char *provider;
    const tp_setting *settings;
};

/* Reports each setting that nobody declares, with the name probably meant, and each bad value of a provider's
 * setting: to the visitor, or else in the log. Fails, through error_set(), if a job must not go on. */
int conf_audit(const struct conf *conf, const struct declarer *declarers, size_t count, tp_visitor *visit,
               void *state);

/* Tells the visitor every setting, with its value and origin. */
void conf_report_settings(const struct conf *conf, const struct declarer *declarers, size_t count,
                          tp_visitor *visit, void *state);

/* Whether one of these settings has a value that must stop a job. If so, `problem` says what is wrong and
 * where it was set. A bad value in a site file is passed over instead, unless setting_confines(). */
bool conf_refuses(const struct conf *conf, const tp_setting *declared, char problem[PROBLEM_SIZE]);

/* As tp_check_file(), given the providers whose settings are known. */
int conf_check(const char *path, const struct declarer *declarers, size_t count, tp_visitor *visit,
               void *state);

#endif
