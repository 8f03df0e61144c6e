#include "base/launcher.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static const char *const RANK_VARIABLES[] = {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID", "PMIX_RANK", NULL};
static const char *const SLURM_RANK_VARIABLES[] = {"SLURM_PROCID", NULL};
static const char *const SIZE_VARIABLES[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS",
                                             NULL};

static atomic_int rank = -1;

static int first_number(const char *const *variables)
{
    for (; *variables; variables++) {
        const char *text = getenv(*variables);
        char *end;
        long number = text && *text ? strtol(text, &end, 10) : -1;
        if (number >= 0 && number < INT_MAX && !*end)
            return (int)number;
    }
    return -1;
}

/* A launcher's own variables come before those that it may have inherited from Slurm. A batch script has
 * SLURM_PROCID too, but no step. */
void launcher_read_rank(void)
{
    int found = first_number(RANK_VARIABLES);
    rank = found < 0 && getenv("SLURM_STEP_ID") ? first_number(SLURM_RANK_VARIABLES) : found;
}

int launcher_rank(void)
{
    return rank;
}

int launcher_size(void)
{
    return first_number(SIZE_VARIABLES);
}

/* Slurm's step ID is left out, because the ranks on mpirun's own node belong to no step. */
void launcher_job_name(char name[JOB_NAME_SIZE])
{
    const char *slurm = getenv("SLURM_JOB_ID"), *launcher = getenv("PMIX_NAMESPACE");
    launcher = launcher ? launcher : getenv("I_MPI_HYDRA_UUID");
    snprintf(name, JOB_NAME_SIZE, "%s%s%s", slurm ? slurm : "", slurm && launcher ? " " : "",
             launcher ? launcher : "");
}
