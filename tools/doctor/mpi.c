/* Whether the MPI on PATH would use libtransport without `transportctl run`. The MPI itself is asked. */
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "../run/run.h"
#include "doctor.h"

enum { PROBE_TIMEOUT_S = 60 };

static const char no_default[] = "nothing in this environment selects it";

/* In a child that is about to load an MPI: has libtransport's log join the output. */
static void begin_probe(void)
{
    dup2(STDOUT_FILENO, STDERR_FILENO);
    setenv("TRANSPORT_LOG", "debug", true);
    /* No report can be written there. An empty value would leave a site file's folder in force. */
    setenv("TRANSPORT_REPORT", "/dev/null", true);
    alarm(PROBE_TIMEOUT_S);
}

/* The rest of the first line that has this text, or NULL. */
static const char *line_after(const char *output, const char *text)
{
    const char *found = strstr(output, text);
    return found ? text_of("%.*s", (int)strcspn(found + strlen(text), "\n"), found + strlen(text)) : NULL;
}

/* ---- Open MPI ---- */

static void list_components(const void *ompi_info)
{
    begin_probe();
    execl(ompi_info, (const char *)ompi_info, "--parsable", NULL);
}

static bool has_linked_components(const char *ompi_info)
{
    const char *library = linked_library((char *[]){(char *)ompi_info, NULL}), *home = getenv("HOME");
    glob_t links =
        paths_like(library ? beside(library, "") : "", "{,openmpi/lib/}openmpi*/mca_hook_transport.so");
    bool found = links.gl_pathc > 0;
    globfree(&links);
    return found ||
           (home && access(text_of("%s/.openmpi/components/mca_hook_transport.so", home), F_OK) == 0);
}

/* NULL if it uses libtransport, or else why not. ompi_info is slow, so it is run only if it may load us. */
static const char *ask_open_mpi(struct job *job)
{
    job->mpi = job->launcher == ORTE ? OPEN_MPI_4 : OPEN_MPI_5;
    read_choices(job);
    const char *ompi_info = beside(job->launcher_path, "ompi_info");
    const char *provider = chosen_value(job, OFI_PROVIDER_LIST);
    if (provider && strcmp(provider, "transport") == 0 && getenv("FI_PROVIDER_PATH"))
        return NULL;
    if (!chosen_value(job, COMPONENT_PATH) && !chosen_value(job, DEFAULT_COMPONENT_PATH) &&
        !has_linked_components(ompi_info))
        return no_default;
    const char *output = output_of_child(list_components, ompi_info), *reason = line_after(output, DECLINED);
    return strstr(output, SELECTED) ? NULL : reason ? reason : no_default;
}

/* ---- MPICH and Intel MPI ---- */

/* As a job of one rank, also where doctor itself runs under a launcher. */
static void start_mpi(const void *launcher)
{
    begin_probe();
    for (size_t i = 0; environ[i];) {
        const char *name = text_of("%.*s", (int)strcspn(environ[i], "="), environ[i]);
        bool is_launchers =
            strchr(environ[i], '=') && (starts_with(name, "PMI") || starts_with(name, "I_MPI_PMI") ||
                                        starts_with(name, "SLURM_") || starts_with(name, "MPI_LOCAL"));
        if (!is_launchers || unsetenv(name) != 0)
            i++;
    }
    setenv("MPIR_CVAR_DEBUG_SUMMARY", "1", true);
    setenv("I_MPI_DEBUG", "1", true);
    execl(beside(launcher, "mpivars"), "mpivars", NULL);
    /* Intel MPI comes with no such program. */
    void *mpi = dlopen(beside(launcher, "../lib/libmpi.so.12"), RTLD_LAZY | RTLD_GLOBAL);
    if (!mpi)
        mpi = dlopen("libmpi.so.12", RTLD_LAZY | RTLD_GLOBAL);
    if (mpi && ((int (*)(int *, char ***))dlsym(mpi, "MPI_Init"))(NULL, NULL) == 0)
        ((int (*)(void))dlsym(mpi, "MPI_Finalize"))();
}

static const char *ask_mpich(const struct job *job)
{
    const char *path = getenv("FI_PROVIDER_PATH");
    if (!path || !strstr(path, "transport/ofi"))
        return no_default;
    const char *output = output_of_child(start_mpi, job->launcher_path);
    const char *provider = line_after(output, "libfabric provider: "), *reason = line_after(output, DECLINED);
    if (provider && starts_with(provider, "transport"))
        return NULL;
    if (reason)
        return reason;
    return provider ? text_of("it chose the libfabric provider %s", provider)
                    : "it did not start on libfabric";
}

void examine_mpi(struct doctor *doctor)
{
    const char *name = find_program("mpirun") ? "mpirun" : "mpiexec";
    struct job job = {.command = (char *[]){NULL}, .launcher_path = find_program(name)};
    if (job.launcher_path)
        job.launcher = launcher_of(output_of(name, "--version"));
    if (job.launcher != ORTE && job.launcher != PRRTE && job.launcher != HYDRA) {
        passed(doctor, "no launcher of Open MPI, MPICH or Intel MPI is on PATH");
        return;
    }
    const char *reason = job.launcher == HYDRA ? ask_mpich(&job) : ask_open_mpi(&job);
    if (!reason)
        passed(doctor, "the MPI of %s will use libtransport", job.launcher_path);
    else
        finding(doctor, NOTE,
                reason == no_default ? "start jobs with `transportctl run`, or load a site default from "
                                       "`transportctl run --print --format=sh`"
                                     : "if that is not meant, remove the cause",
                "the MPI of %s will not use libtransport: %s", job.launcher_path, reason);
}
