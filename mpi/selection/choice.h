/* What a job's environment says about its transport. */
#ifndef SELECTION_CHOICE_H
#define SELECTION_CHOICE_H

#include <stdbool.h>
#include <stddef.h>

/* Under TRANSPORT_LOG=debug, a site default that leaves a job to its MPI prints this and the reason. */
#define DECLINED "libtransport: the MPI keeps its own transport: "

/* Likewise, a site default that takes a job prints this and the plugin. */
#define SELECTED "libtransport: the site default selects "

/* Whether TRANSPORT_DISABLE is on. */
bool is_disabled(void);

bool list_has(const char *list, char separator, const char *item);

/* Whether a comma list lets an item through. "a,b" admits only a and b, and "^a,b" all others. NULL and
 * "" admit everything. */
bool list_admits(const char *list, const char *item);

struct setting;

/* Whether the setting's rule accepts a user's value. Callers judge a FOLDER's order, and lists of exclusions
 * other than a FILTER's, since those depend on what each caller can override. */
bool setting_allows(const struct setting *setting, const char *value);

/* Whether an entry of the environment, NAME=VALUE, is one of USER_VARIABLES. */
bool is_user_variable(const char *entry);

/* Prints `verdict`, which is DECLINED or SELECTED, and the detail. */
void log_verdict(const char *verdict, const char *detail);

/* Writes the path of lib/transport/NAME to `path`, which holds PATH_MAX bytes. The caller is a module in
 * another folder there, which may have been loaded through a symbolic link. False if there is
 * no such file. */
bool find_module(const char *name, char *path);

#endif
