/* Tells which launcher and which MPI a command uses. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../commands.h"
#include "run.h"

#define NAME_THE_MPI "name the MPI with --mpi openmpi4, openmpi5, mpich or intel"

const char *const mpi_names[MPI_COUNT] = {
    [OPEN_MPI_4] = "openmpi4", [OPEN_MPI_5] = "openmpi5", [MPICH] = "mpich", [INTEL_MPI] = "intel"};

static int refuse_mpich(const char *evidence)
{
    return command_failed(
        "this MPICH (%s) was built without libfabric, so it cannot load libtransport: use one "
        "configured --with-device=ch4:ofi, such as conda-forge's, or Open MPI",
        evidence);
}

static int refuse_open_mpi(const char *evidence)
{
    return command_failed("this Open MPI (%s) cannot load libtransport: use version 4.1 or 5.0", evidence);
}

/* MPI_UNKNOWN, and no failure, for the library of another vendor. */
static int mpi_of_library(const char *library, enum mpi *mpi)
{
    if (file_holds(library, "Intel(R) MPI Library"))
        *mpi = INTEL_MPI;
    else if (file_holds(library, "MPICH Version"))
        *mpi = MPICH;
    else if (!file_holds(library, "Open MPI v"))
        *mpi = MPI_UNKNOWN;
    else if (strstr(library, "libmpi.so.40.30."))
        *mpi = OPEN_MPI_4;
    else if (file_holds(library, "MPI_Session_init"))
        *mpi = OPEN_MPI_5;
    else
        return refuse_open_mpi(library);
    bool lacks_libfabric =
        *mpi == MPICH && !file_holds(library, "ch4:ofi") && !file_holds(library, "ch4:ucx ofi");
    return lacks_libfabric ? refuse_mpich(library) : EXIT_GOOD;
}

/* With no library to look at, the launcher's own installation is taken to be the program's. */
static int check_hydra_has_libfabric(const char *program)
{
    const char *device = output_of(beside(program, "mpichversion"), "--device");
    if (!*device)
        return command_failed(
            "there is no mpichversion beside %s to say whether it has libfabric: " NAME_THE_MPI, program);
    return strstr(device, "ch4") && strstr(device, "ofi") ? EXIT_GOOD : refuse_mpich(program);
}

static int mpi_of_launcher(const struct job *job, const char *version, enum mpi *mpi)
{
    if (job->launcher == HYDRA)
        *mpi = strstr(version, "Intel(R) MPI") ? INTEL_MPI : MPICH;
    else if (job->launcher == ORTE || job->launcher == PRRTE)
        *mpi = job->launcher == ORTE ? OPEN_MPI_4 : OPEN_MPI_5;
    bool tells_version = job->launcher == ORTE || strstr(version, "(Open MPI) ");
    if (tells_version && !strstr(version, ") 4.1.") && !strstr(version, ") 5.0."))
        return refuse_open_mpi(text_of("%s: %.*s", job->launcher_path, (int)strcspn(version, "\n"), version));
    return EXIT_GOOD;
}

/* Whole names, since a job script may well be called mpirun_job.sh or mpiexec.sh. */
static bool has_launcher_name(const char *path)
{
    return list_has("mpirun mpirun.openmpi mpirun.mpich mpiexec mpiexec.openmpi mpiexec.mpich mpiexec.hydra "
                    "orterun prterun srun",
                    ' ', basename(path));
}

enum launcher launcher_of(const char *version)
{
    const char *open_mpi = strstr(version, "(Open MPI) ");
    if (open_mpi)
        return strtol(open_mpi + strlen("(Open MPI) "), NULL, 10) >= 5 ? PRRTE : ORTE;
    if (strstr(version, "(OpenRTE) "))
        return ORTE;
    if (strstr(version, "(PRRTE) "))
        return PRRTE;
    if (strstr(version, "HYDRA") || strstr(version, "Intel(R) MPI"))
        return HYDRA;
    return starts_with(version, "slurm") ? SRUN : LAUNCHER_UNKNOWN;
}

/* Only a launcher is asked for its version: anything else would just run. Nor is srun, which reads its
 * cluster's configuration first. Returns what it printed. */
static const char *identify_launcher(struct job *job)
{
    if (strcmp(basename(job->launcher_path), "srun") == 0) {
        job->launcher = SRUN;
        return "";
    }
    bool named = has_launcher_name(job->command[0]) || has_launcher_name(job->launcher_path);
    const char *version = named ? output_of(job->command[0], "--version") : "";
    job->launcher = launcher_of(version);
    return version;
}

static int refuse_unreachable_jobs(const struct job *job, const char *libraries)
{
    const char *name = basename(job->launcher_word ? *job->launcher_word : job->command[0]);
    if (strcmp(name, "prun") == 0 || has_option(job, "dvm hnp"))
        return command_failed(
            "a job sent to running daemons gets their settings, not ours: start the daemons with "
            "`transportctl run --mpi openmpi5 -- prte ...`, and submit without `transportctl run`");
    if (starts_with(name, "oshrun") || starts_with(name, "shmemrun") || strstr(libraries, "\tliboshmem.so"))
        return command_failed("Open MPI's OpenSHMEM always uses UCX, never libtransport: start this job "
                              "without `transportctl run`");
    return EXIT_GOOD;
}

static bool can_start(enum launcher launcher, enum mpi mpi)
{
    if (launcher == HYDRA)
        return mpi == MPICH || mpi == INTEL_MPI;
    return launcher == ORTE ? mpi == OPEN_MPI_4 : launcher != PRRTE || mpi == OPEN_MPI_5;
}

/* As in `srun transportctl run -- ./app`. A batch script has no step. */
static bool is_started_by_launcher(void)
{
    return getenv("SLURM_STEP_ID") || getenv("PMIX_RANK") || getenv("PMI_RANK");
}

/* The shell of `srun --pty` or salloc is a step's task, so its commands inherit a rank's variables. Unlike
 * srun's ranks, they have a terminal without being the task. So do mpirun's local ranks, which it marks. */
static bool is_in_interactive_step(void)
{
    const char *task = getenv("SLURM_TASK_PID");
    if (!task || strtol(task, NULL, 10) == getpid() || getenv("OMPI_COMM_WORLD_RANK") ||
        getenv("MPI_LOCALRANKID"))
        return false;
    int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (terminal >= 0)
        close(terminal);
    return terminal >= 0;
}

static char **find_launcher_word(const struct job *job)
{
    if (job->launcher != LAUNCHER_UNKNOWN)
        return job->command;
    if (linked_library((char *[]){job->command[0], NULL}))
        return NULL;
    for (char **word = job->command + 1; *word; word++)
        if (has_launcher_name(*word) ||
            (list_has("prun oshrun shmemrun", ' ', basename(*word)) && find_program(*word)))
            return word;
    return NULL;
}

bool uses_srun(const struct job *job)
{
    return job->launcher == SRUN ||
           (job->launcher_word && strcmp(basename(*job->launcher_word), "srun") == 0);
}

/* A wrapper either has the launcher among its arguments, or is taken to pass its own options on to one. */
static struct launcher_option *find_options(const struct job *job)
{
    char **command = job->command;
    if (job->launcher != LAUNCHER_UNKNOWN)
        return parse_options(job->launcher, command + 1);
    if (job->launcher_word) /* every mpirun's options are parsed alike */
        return parse_options(uses_srun(job) ? SRUN : ORTE, job->launcher_word + 1);
    bool is_rank = is_started_by_launcher() && !is_in_interactive_step();
    if (is_rank || linked_library((char *[]){command[0], NULL}))
        return NULL;
    return parse_options(LAUNCHER_UNKNOWN, command + 1);
}

/* Hydra and srun start more than one MPI, so the program's library counts before the launcher. */
static int settle_mpi(struct job *job, enum mpi of_launcher, enum mpi of_library)
{
    const char *launcher = job->command[0];
    enum mpi seen = of_library ? of_library : of_launcher;
    if (of_library && !can_start(job->launcher, of_library))
        return command_failed("the program links %s, which %s cannot start: use that MPI's own launcher",
                              job->library, launcher);
    if (job->mpi && seen && job->mpi != seen)
        return command_failed("--mpi names %s, but %s belongs to %s: leave --mpi out, or correct it",
                              mpi_names[job->mpi], of_library ? job->library : launcher, mpi_names[seen]);
    if (job->mpi)
        return EXIT_GOOD;
    if (job->launcher == LAUNCHER_UNKNOWN && !is_started_by_launcher())
        return command_failed(
            "%s is not a known launcher: use the mpirun or mpiexec of Open MPI, MPICH or Intel "
            "MPI, or srun; for a wrapper or a single process, " NAME_THE_MPI,
            launcher);
    if (job->library && !of_library)
        return command_failed("%s is not an MPI that is known here: if it is derived from one, " NAME_THE_MPI,
                              job->library);
    if (!seen)
        return command_failed("no program in the command links an MPI library: " NAME_THE_MPI);
    job->mpi = seen;
    return seen == MPICH && !of_library ? check_hydra_has_libfabric(job->launcher_path) : EXIT_GOOD;
}

int recognise(struct job *job)
{
    char **command = job->command;
    job->launcher_path = find_program(command[0]);
    if (!job->launcher_path)
        return command_failed("%s: no such program; give the launcher's path, or put it on PATH", command[0]);
    const char *version = identify_launcher(job);
    job->launcher_word = find_launcher_word(job);
    job->options = find_options(job);
    const char *libraries = libraries_of_mpi_program(command + (job->launcher != LAUNCHER_UNKNOWN));
    job->library = mpi_library_among(libraries);

    enum mpi of_launcher = MPI_UNKNOWN, of_library = MPI_UNKNOWN;
    int status = refuse_unreachable_jobs(job, libraries);
    if (status == EXIT_GOOD)
        status = mpi_of_launcher(job, version, &of_launcher);
    if (status == EXIT_GOOD && job->library)
        status = mpi_of_library(job->library, &of_library);
    return status == EXIT_GOOD ? settle_mpi(job, of_launcher, of_library) : status;
}
