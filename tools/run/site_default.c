/* transportctl run --print --format: shows each MPI the module that decides for it (mpi/selection). */
#include <string.h>

#include "../commands.h"
#include "run.h"

enum { CHANGES_MAX = 4 };

/* A variable hides the site's own path in a parameter file, so that path is repeated. */
static const char *component_path_in_files(const struct job *job, const char *folder)
{
    for (const struct choice *choice = job->choices; choice; choice = choice->next)
        if (choice->origin == PARAMETER_FILE && strcmp(choice->name, COMPONENT_PATH) == 0 &&
            !list_has(choice->value, ':', folder))
            return choice->value;
    return COMPONENT_PATH_DEFAULT;
}

int print_site_default(const struct job *job, enum format format)
{
    struct change changes[CHANGES_MAX + 1] = {0}, *next = changes;
    bool is_open_mpi = job->mpi == OPEN_MPI_4 || job->mpi == OPEN_MPI_5;
    if (format == MCA && job->mpi && !is_open_mpi)
        return command_failed("only Open MPI reads MCA files: use --format=sh, tcl or lua");

    const char *folder = module_folder("openmpi-default");
    const char *missing = missing_module(folder, "mca_hook_transport.so", "libtransport-openmpi");
    if (!missing && (is_open_mpi || !job->mpi)) {
        *next++ = (struct change){DEFAULT_COMPONENT_PATH, ':', folder, component_path_in_files(job, folder)};
        *next++ =
            (struct change){PMIX_FORWARDED_LIST, ',', .last = PMIX_FORWARDED_DEFAULT "," USER_VARIABLES};
    }
    if (!is_open_mpi && format != MCA) {
        folder = module_folder("ofi-default");
        missing = missing_module(folder, "libtransport-default-fi.so", "libfabric-dev");
        if (!missing)
            *next++ = (struct change){"FI_PROVIDER_PATH", ':', .last = folder};
        if (!missing && job->mpi != INTEL_MPI)
            *next++ = (struct change){"MPIR_CVAR_CH4_NETMOD", .last = "ofi"};
    }
    return next == changes ? command_failed("%s", missing) : print_changes(format, changes);
}
