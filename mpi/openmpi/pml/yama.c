/* Under Yama's ptrace scope 1, ranks can read each other's memory only if they allow it. Open MPI's own
 * shared memory does allow it, so a job must not lose that by moving to libtransport. */
#include "pml.h"

#include <stdio.h>
#include <string.h>

#define PTRACER_SETTING "TRANSPORT_SHM_PTRACER"

static bool is_ptrace_restricted(void)
{
    FILE *file = fopen("/proc/sys/kernel/yama/ptrace_scope", "re");
    if (!file)
        return false;
    bool restricted = fgetc(file) == '1';
    fclose(file);
    return restricted;
}

static void note_if_unset(const tp_fact *fact, void *unset)
{
    if (fact->kind == TP_FACT_SETTING && strcmp(fact->name, PTRACER_SETTING) == 0)
        *(bool *)unset = strcmp(fact->origin, "default") == 0;
}

const char *const *pml_ptracer_settings(void)
{
    static const char *const allow[] = {PTRACER_SETTING "=on", NULL};
    bool unset = false;
    if (is_ptrace_restricted())
        tp_survey(NULL, note_if_unset, &unset);
    return unset ? allow : NULL;
}
