/* transportctl run: starts an MPI job on libtransport. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../commands.h"
#include "run.h"

static const char usage[] =
    "Usage: transportctl run [--print] [--mpi MPI] [--libfabric] -- LAUNCHER [ARGUMENT...]\n"
    "       transportctl run --print --format=FORMAT [--mpi MPI] [-- LAUNCHER]\n\n"
    "Runs an MPI job on libtransport. LAUNCHER is the mpirun or mpiexec of Open MPI 4.1 or 5, MPICH or\n"
    "Intel MPI, or srun. The settings that the MPI needs, and every TRANSPORT_* variable, reach all ranks.\n"
    "Within a node, MPICH and Intel MPI keep their own shared memory. So does a one-node job of an\n"
    "Open MPI 5 that the native components do not fit, unless TRANSPORT_PROVIDERS is set.\n"
    "As a launcher's own program (srun transportctl run -- ./app), it takes the application as LAUNCHER.\n"
    "It fails rather than let the job use another transport, unless TRANSPORT_DISABLE=1 asks for that.\n"
    "Otherwise the exit status is the launcher's.\n\n"
    "  --print     run nothing; print the settings as shell commands, for one job's script\n"
    "  --format FORMAT\n"
    "              with --print, print a site default, which leaves a job free to choose another transport:\n"
    "              sh for a shell's profile, tcl or lua for a module file, or mca for Open MPI's parameter\n"
    "              file. It serves every MPI, unless one is named\n"
    "  --mpi MPI   openmpi4, openmpi5, mpich or intel, where that cannot be told from the command;\n"
    "              LAUNCHER may then be any program, and with --print may be left out\n"
    "  --libfabric\n"
    "              use the libfabric provider for Open MPI 5, even where the native components fit,\n"
    "              and even on one node\n\n"
    "Example: transportctl run -- mpirun -n 2 ./app\n";

static bool names_cm(const struct job *job)
{
    const char *pml = chosen_value(job, "OMPI_MCA_pml");
    return pml && *pml != '^' && list_has(pml, ',', "cm");
}

static int choose_plugin(const struct job *job, bool libfabric_only, struct plugin *plugin)
{
    if (job->mpi == OPEN_MPI_4 && libfabric_only)
        return command_failed(
            "Open MPI 4.1 sends some datatypes wrongly through libfabric: leave out --libfabric");
    const char *no_components = NULL;
    if ((job->mpi == OPEN_MPI_4 || job->mpi == OPEN_MPI_5) && !libfabric_only) {
        no_components = choose_components(job, plugin);
        if (!no_components)
            return EXIT_GOOD;
        if (job->mpi == OPEN_MPI_4)
            return command_failed("%s", no_components);
    }
    const char *no_libfabric = choose_libfabric(job, plugin);
    if (no_libfabric && no_components)
        command_failed("%s", no_components);
    if (no_libfabric)
        return command_failed("%s", no_libfabric);
    const char *providers = chosen_value(job, "TRANSPORT_PROVIDERS");
    /* Open MPI's libfabric layer takes all of a job's traffic or none, and within a node it is slower than
     * Open MPI's own shared memory. */
    plugin->left_to_mpi =
        !libfabric_only && !(providers && *providers) && !names_cm(job) && stays_on_one_node(job);
    return EXIT_GOOD;
}

static int execute(char **command)
{
    execvp(command[0], command);
    return command_failed("%s: %m", command[0]);
}

static int launch(struct job *job, bool libfabric_only)
{
    struct plugin plugin = {0};
    if (is_disabled())
        return job->prints ? EXIT_GOOD : execute(job->command);
    if (*job->command && recognise(job) != EXIT_GOOD)
        return EXIT_PROBLEM;
    read_choices(job);
    if (choose_plugin(job, libfabric_only, &plugin) != EXIT_GOOD ||
        refuse_other_transports(job, &plugin) != EXIT_GOOD)
        return EXIT_PROBLEM;
    struct variable *variables = variables_for(job, plugin.left_to_mpi ? &open_mpi_5_alone : &plugin);
    if (forward(job, &variables) != EXIT_GOOD)
        return EXIT_PROBLEM;
    if (job->prints) {
        print_variables(variables);
        return EXIT_GOOD;
    }
    for (const struct variable *variable = variables; variable; variable = variable->next)
        putenv(text_of("%s=%s", variable->name, variable->value));
    return execute(job->command);
}

/* An MPI that is named must be able to load libtransport. */
static int make_default(struct job *job, enum format format)
{
    if (*job->command && recognise(job) != EXIT_GOOD)
        return EXIT_PROBLEM;
    read_choices(job);
    if (job->mpi && choose_plugin(job, false, &(struct plugin){0}) != EXIT_GOOD)
        return EXIT_PROBLEM;
    return print_site_default(job, format);
}

/* FORMAT_COUNT if there is none of that name. */
static enum format format_named(const char *name)
{
    enum format format = SH;
    while (format != FORMAT_COUNT && strcmp(format_names[format], name) != 0)
        format++;
    return format;
}

static enum mpi mpi_named(const char *name)
{
    enum mpi mpi = MPI_COUNT - 1;
    while (mpi != MPI_UNKNOWN && strcmp(mpi_names[mpi], name) != 0)
        mpi--;
    return mpi;
}

int command_run(int argc, char **argv)
{
    static const struct option options[] = {
        {"print", no_argument, NULL, 'p'},     {"format", required_argument, NULL, 'f'},
        {"mpi", required_argument, NULL, 'm'}, {"libfabric", no_argument, NULL, 'l'},
        {"help", no_argument, NULL, 'h'},      {0}};
    struct job job = {0};
    const char *mpi_name = NULL, *format_name = NULL;
    bool libfabric_only = false, misused = false;
    for (int option; (option = getopt_long(argc, argv, "+h", options, NULL)) != -1;) {
        if (option == 'h') {
            fputs(usage, stdout);
            return EXIT_GOOD;
        }
        job.prints |= option == 'p';
        libfabric_only |= option == 'l';
        misused |= option == '?';
        if (option == 'm')
            mpi_name = optarg;
        if (option == 'f')
            format_name = optarg;
    }
    enum format format = format_name ? format_named(format_name) : SH;
    if (job.prints && !format_name) /* a site default is saved as a profile, which must not end a login */
        print_failure_at_exit();
    if (misused)
        return command_bad_option();
    if (mpi_name && (job.mpi = mpi_named(mpi_name)) == MPI_UNKNOWN)
        return command_misused("--mpi takes openmpi4, openmpi5, mpich or intel, not \"%s\"", mpi_name);
    if (format == FORMAT_COUNT)
        return command_misused("--format takes sh, tcl, lua or mca, not \"%s\"", format_name);
    if (format_name && (!job.prints || libfabric_only))
        return command_misused("--format goes with --print, and not with --libfabric");
    job.command = argv + optind;
    if (format_name)
        return make_default(&job, format);
    if (!*job.command && !(job.prints && mpi_name))
        return command_misused("name the launcher, as in: transportctl run -- mpirun -n 2 ./app");
    return launch(&job, libfabric_only);
}
