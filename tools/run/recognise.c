/* Tells which launcher and which MPI a command uses. */
#include <stdlib.h>
#include <string.h>

#include "../commands.h"
#include "run.h"

#define NAME_THE_MPI "name the MPI with --mpi openmpi4, openmpi5, mpich or intel"

static int refuse_mpich(const char *evidence)
{
    return command_failed(
        "this MPICH (%s) was built without libfabric, so it cannot load libtransport: use one "
        "configured --with-device=ch4:ofi, such as conda-forge's, or Open MPI",
        evidence);
}

static int refuse_open_mpi(const char *evidence)
{
    return command_failed("this Open MPI (%s) cannot load libtransport: use version 4.1, or 5 or later",
                          evidence);
}

static int mpi_of_library(const char *library, enum mpi *mpi)
{
    if (file_holds(library, "Intel(R) MPI Library"))
        *mpi = INTEL_MPI;
    else if (file_holds(library, "MPICH Version"))
        *mpi = MPICH;
    else if (!file_holds(library, "Open MPI v"))
        return command_failed("%s is not an MPI that is known here: if it is derived from one, " NAME_THE_MPI,
                              library);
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

static int mpi_of_hydra(const char *program, const char *version, enum mpi *mpi)
{
    *mpi = strstr(version, "Intel(R) MPI") ? INTEL_MPI : MPICH;
    if (*mpi == INTEL_MPI)
        return EXIT_GOOD;
    const char *device = output_of(beside(program, "mpichversion"), "--device");
    if (!*device)
        return command_failed(
            "there is no mpichversion beside %s to say whether it has libfabric: " NAME_THE_MPI, program);
    return strstr(device, "ch4") && strstr(device, "ofi") ? EXIT_GOOD : refuse_mpich(program);
}

static int mpi_of_open_mpi(const char *program, const char *version, enum launcher launcher, enum mpi *mpi)
{
    *mpi = launcher == ORTE ? OPEN_MPI_4 : OPEN_MPI_5;
    if (launcher == ORTE && !strstr(version, ") 4.1."))
        return refuse_open_mpi(text_of("%s: %.*s", program, (int)strcspn(version, "\n"), version));
    return EXIT_GOOD;
}

/* Only what is named like a launcher is asked for its version: anything else might just run. */
static bool is_named_like_launcher(const char *path)
{
    static const char *const starts[] = {"mpirun", "mpiexec", "orterun", "prterun", "srun"};
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++)
        if (strncmp(basename(path), starts[i], strlen(starts[i])) == 0)
            return true;
    return false;
}

static enum launcher launcher_of(const char *version)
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
    return strncmp(version, "slurm", strlen("slurm")) == 0 ? SRUN : LAUNCHER_UNKNOWN;
}

int recognise(struct job *job)
{
    char **command = job->command;
    enum launcher *launcher = &job->launcher;
    enum mpi *mpi = &job->mpi;
    const char *program = job->launcher_path = find_program(command[0]);
    if (!program)
        return command_failed("%s: no such program; give the launcher's path, or put it on PATH", command[0]);
    if (strcmp(basename(command[0]), "prun") == 0 || find_option(command, "dvm") ||
        find_option(command, "hnp"))
        return command_failed(
            "a job sent to running daemons gets their settings, not ours: start the daemons with "
            "`transportctl run --mpi openmpi5 -- prte ...`, and submit without `transportctl run`");
    bool named = is_named_like_launcher(command[0]) || is_named_like_launcher(program);
    const char *version = named ? output_of(command[0], "--version") : "";
    /* srun reads its cluster's configuration even to tell its version. */
    *launcher = strcmp(basename(program), "srun") == 0 ? SRUN : launcher_of(version);
    const char *library = job->library = linked_library(command + (*launcher != LAUNCHER_UNKNOWN));
    if (*mpi != MPI_UNKNOWN)
        return EXIT_GOOD;
    if (*launcher == LAUNCHER_UNKNOWN)
        return command_failed(
            "%s is not a known launcher: use the mpirun or mpiexec of Open MPI, MPICH or Intel "
            "MPI, or srun; for a wrapper or a single process, " NAME_THE_MPI,
            command[0]);

    /* Hydra and srun start any MPI, so the program has the last word. */
    enum mpi linked = MPI_UNKNOWN;
    int status = library ? mpi_of_library(library, &linked) : EXIT_GOOD;
    if (status != EXIT_GOOD)
        return status;
    if (library && *launcher != SRUN && (*launcher == HYDRA) != (linked == MPICH || linked == INTEL_MPI))
        return command_failed("the program links %s, which %s cannot start: use that MPI's own launcher",
                              library, command[0]);
    if (*launcher == ORTE || *launcher == PRRTE)
        return mpi_of_open_mpi(program, version, *launcher, mpi);
    *mpi = linked;
    if (library)
        return EXIT_GOOD;
    return *launcher == HYDRA ? mpi_of_hydra(program, version, mpi)
                              : command_failed("no program after srun links an MPI library: " NAME_THE_MPI);
}
