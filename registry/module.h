/* Finding, loading and checking provider modules. They are never unloaded. */
#ifndef REGISTRY_MODULE_H
#define REGISTRY_MODULE_H

#include <limits.h>

#include "conf/conf.h"

/* Finds the entry's module. A library with a slash in it is a path, from the site file's folder if it is
 * relative; any other is sought on TRANSPORT_MODULE_PATH and then among the installed modules. With a
 * NULL `conf`, that setting is the environment's. */
bool module_find(const struct conf *conf, const struct site_entry *entry, char path[PATH_MAX]);

/* Copies the table of the entry's module, with NULL for what an older module lacks. TP_ERR_ABSENT if the
 * module or a library that it needs cannot be loaded; TP_ERR_CONFIG if it is refused. */
int module_load(const struct conf *conf, const struct site_entry *entry, tp_provider *provider,
                char problem[PROBLEM_SIZE]);

/* Whether what open() set keeps the contract. */
bool module_port_valid(const tp_provider *provider, const tp_port *port, char problem[PROBLEM_SIZE]);

#endif
