/* Tells whether Open MPI 5's launcher knows of any host but this one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "run.h"

/* Covers options such as --hostfile and --map-by rankfile:file=F, and parameters such as
 * prte_default_dash_host. An --app or --tune file may hold any of them. */
static bool may_name_hosts(const char *text)
{
    static const char *const parts[] = {"host", "machinefile", "rankfile", "file=", "param_files"};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (strcasestr(text, parts[i]))
            return true;
    return is_option(text, "H app tune");
}

static bool is_any_text(const char *text)
{
    return text[strspn(text, " \t\r\n")] != '\0';
}

/* Leaves out comments. */
static bool has_line(const char *path, bool (*matches)(const char *line))
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    char *line = NULL;
    bool found = false;
    for (size_t size = 0; !found && getline(&line, &size, file) > 0;) {
        line[strcspn(line, "#")] = '\0';
        found = matches(line);
    }
    free(line);
    fclose(file);
    return found;
}

/* Only Slurm's allocations are counted: any other is taken to have several nodes. */
static bool batch_system_gives_hosts(void)
{
    static const char *const signs[] = {"PBS_JOBID", "COBALT_JOBID",    "LSB_JOBID",           "PE_HOSTFILE",
                                        "FLUX_URI",  "OMPI_ALPS_RESID", "BASIL_RESERVATION_ID"};
    for (size_t i = 0; i < sizeof signs / sizeof *signs; i++)
        if (getenv(signs[i]))
            return true;
    const char *nodes = getenv("SLURM_JOB_NUM_NODES");
    return getenv("SLURM_JOBID") && !(nodes && strcmp(nodes, "1") == 0);
}

static bool files_give_hosts(const struct job *job)
{
    const char *home = getenv("HOME");
    if (home && has_line(text_of("%s/.prte/mca-params.conf", home), may_name_hosts))
        return true;
    const char *const folders[] = {beside(job->launcher_path, "../etc"), "/etc", "/etc/prrte",
                                   "/etc/openmpi"};
    bool found_hostfile = false;
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++) {
        const char *hostfile = text_of("%s/prte-default-hostfile", folders[i]);
        found_hostfile |= access(hostfile, R_OK) == 0;
        if (has_line(hostfile, is_any_text) ||
            has_line(text_of("%s/prte-mca-params.conf", folders[i]), may_name_hosts))
            return true;
    }
    return !found_hostfile; /* the launcher keeps its files somewhere else */
}

bool stays_on_one_node(const struct job *job)
{
    if (job->launcher != PRRTE || job->prints || batch_system_gives_hosts())
        return false;
    for (const struct launcher_option *option = job->options; option; option = option->next)
        for (size_t i = 0; i <= option->value_count; i++)
            if (may_name_hosts(option->words[i]))
                return false;
    for (const struct choice *choice = job->choices; choice; choice = choice->next)
        if (strstr(choice->name, "_MCA_") && (may_name_hosts(choice->name) || may_name_hosts(choice->value)))
            return false;
    return !files_give_hosts(job);
}
