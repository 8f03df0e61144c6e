/* transportctl run --print: the variables as shell commands. */
#include <stdio.h>
#include <stdlib.h>

#include "run.h"

void print_variables(const struct variable *variables)
{
    for (const struct variable *variable = variables; variable; variable = variable->next) {
        printf("export %s='", variable->name);
        for (const char *letter = variable->value; *letter; letter++)
            *letter == '\'' ? fputs("'\\''", stdout) : putchar(*letter);
        puts("'");
    }
}

/* eval "$(...)" loses our exit status. An interactive shell is left open. */
static void print_failure(int status, void *unused)
{
    (void)unused;
    if (status)
        printf("case $- in *i*) (exit %d) ;; *) exit %d ;; esac\n", status, status);
}

void print_failure_at_exit(void)
{
    on_exit(print_failure, NULL);
}
