/* transportctl run: starts an MPI job on libtransport. */
#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "../commands.h"
#include "run.h"

static const char usage[] =
    "Usage: transportctl run [--print] [--mpi MPI] [--libfabric] -- LAUNCHER [ARGUMENT...]\n\n"
    "Runs an MPI job on libtransport. LAUNCHER is the mpirun or mpiexec of Open MPI 4.1 or 5, MPICH or\n"
    "Intel MPI, or srun. The settings that the MPI needs, and every TRANSPORT_* variable, reach all ranks.\n"
    "It fails rather than let the job use another transport. Otherwise the exit status is the launcher's.\n\n"
    "  --print     run nothing; print the settings as shell commands, for a job script or module file\n"
    "  --mpi MPI   openmpi4, openmpi5, mpich or intel, where that cannot be told from the command;\n"
    "              LAUNCHER may then be any program, and with --print may be left out\n"
    "  --libfabric use the libfabric provider for Open MPI 5, even where the native components fit\n\n"
    "Example: transportctl run -- mpirun -n 2 ./app\n";

static const char *const mpi_names[MPI_COUNT] = {
    [OPEN_MPI_4] = "openmpi4", [OPEN_MPI_5] = "openmpi5", [MPICH] = "mpich", [INTEL_MPI] = "intel"};

static int choose_route(const struct job *job, bool libfabric_only, struct route *route)
{
    if (job->mpi == OPEN_MPI_4 && libfabric_only)
        return command_failed(
            "Open MPI 4.1 sends some datatypes wrongly through libfabric: leave out --libfabric");
    const char *no_components = NULL;
    if ((job->mpi == OPEN_MPI_4 || job->mpi == OPEN_MPI_5) && !libfabric_only) {
        no_components = route_by_components(job, route);
        if (!no_components)
            return EXIT_GOOD;
        if (job->mpi == OPEN_MPI_4)
            return command_failed("%s", no_components);
    }
    const char *no_libfabric = route_by_libfabric(job, route);
    if (no_libfabric && no_components)
        command_failed("%s", no_components);
    return no_libfabric ? command_failed("%s", no_libfabric) : EXIT_GOOD;
}

static int launch(struct job *job, bool libfabric_only)
{
    struct route route = {0};
    int status = *job->command ? recognise(job) : EXIT_GOOD;
    if (status == EXIT_GOOD)
        status = choose_route(job, libfabric_only, &route);
    if (status == EXIT_GOOD)
        status = refuse_other_transports(job->command, route.settings, route.folder);
    if (status == EXIT_GOOD && job->launcher == SRUN)
        status = check_srun_exports(job->command);
    if (status != EXIT_GOOD)
        return status;

    apply(route.settings, route.folder);
    char **command = forward(job);
    if (printing || !*command)
        return EXIT_GOOD;
    execvp(command[0], command);
    return command_failed("%s: %m", command[0]);
}

int command_run(int argc, char **argv)
{
    static const struct option options[] = {{"print", no_argument, NULL, 'p'},
                                            {"mpi", required_argument, NULL, 'm'},
                                            {"libfabric", no_argument, NULL, 'l'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    enum mpi mpi = MPI_UNKNOWN;
    bool libfabric_only = false;
    for (int option; (option = getopt_long(argc, argv, "+h", options, NULL)) != -1;) {
        if (option == 'p') {
            printing = true;
        } else if (option == 'm') {
            for (mpi = MPI_COUNT - 1; mpi != MPI_UNKNOWN && strcmp(mpi_names[mpi], optarg) != 0;)
                mpi--;
            if (mpi == MPI_UNKNOWN)
                return command_misused("--mpi takes openmpi4, openmpi5, mpich or intel, not \"%s\"", optarg);
        } else if (option == 'l') {
            libfabric_only = true;
        } else if (option == 'h') {
            fputs(usage, stdout);
            return EXIT_GOOD;
        } else {
            return command_bad_option();
        }
    }
    if (optind == argc && !(printing && mpi != MPI_UNKNOWN))
        return command_misused("name the launcher, as in: transportctl run -- mpirun -n 2 ./app");
    return launch(&(struct job){.command = argv + optind, .mpi = mpi}, libfabric_only);
}
