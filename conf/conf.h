/* One endpoint's configuration: the site files, the environment and the caller's settings. */
#ifndef CONF_CONF_H
#define CONF_CONF_H

#include <transport/provider.h>

struct conf;

/* The library's own settings, checked and converted. */
struct conf_values {
    tp_log_level log_level;         /* TRANSPORT_LOG, default warn */
    unsigned timeout_ms;            /* TRANSPORT_TIMEOUT, in seconds, default 30 */
    uint64_t unexpected_limit;      /* TRANSPORT_UNEXPECTED_LIMIT, default 64M */
    uint64_t eager_limit;           /* TRANSPORT_EAGER_LIMIT; UINT64_MAX for "auto", the default */
    uint16_t first_port, last_port; /* TRANSPORT_PORT_RANGE */
};

/* Fails through error_set(). Without a visitor, problems that a job can outlive are logged once per
 * process; with one, files and problems are reported to it instead. `settings` may be NULL. */
int conf_load(const char *const *settings, tp_visitor *visit, void *state, struct conf **conf);
void conf_free(struct conf *conf);

const struct conf_values *conf_values(const struct conf *conf);

/* As tp_host's setting() and number(), given the asking provider's declarations (or NULL). */
const char *conf_text(const struct conf *conf, const tp_setting *declared, const char *name);
uint64_t conf_number(const struct conf *conf, const tp_setting *declared, const char *name);

/* As tp_host's interface_allowed(). */
bool conf_interface_allowed(const struct conf *conf, const char *name, const struct sockaddr *address);

/* As tp_check_file(). */
int conf_check_file(const char *path, tp_visitor *visit, void *state);

#endif
