/* The site default's component for Open MPI 4.1's mpirun, which carries the user's variables to every rank.
 * That mpirun has no pattern for variables to forward, and its list of them rules out -x. So they travel
 * under a prefix that it forwards by itself. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "choice.h"
#include "openmpi.h"

#define FORWARDED_PREFIX "OMPI_"

/* Copies each user's variable whose name has the prefix `from` to the name with the prefix `to`. */
static void copy_user_variables(const char *from, const char *to, bool overwrite)
{
    /* setenv() may move the array, but keeps the order. */
    for (size_t i = 0; environ[i]; i++) {
        char name[256];
        if (strncmp(environ[i], from, strlen(from)) != 0 || !is_user_variable(environ[i] + strlen(from)))
            continue;
        const char *entry = environ[i] + strlen(from), *equals = strchr(entry, '=');
        snprintf(name, sizeof name, "%s%.*s", to, (int)(equals - entry), entry);
        setenv(name, equals + 1, overwrite);
    }
}

void restore_forwarded_variables(void)
{
    copy_user_variables(FORWARDED_PREFIX, "", false);
}

static int start_launcher(void)
{
    void *in_rank = loaded_libmpi();
    if (in_rank)
        dlclose(in_rank);
    else
        copy_user_variables("", FORWARDED_PREFIX, true);
    return OPAL_ERR_NOT_AVAILABLE;
}

COMPONENT(orte, schizo, start_launcher);
