/* The libfabric plugin: the MPI's own libfabric layer loads our provider. */
#include <string.h>

#include "run.h"

/* The libfabric BTL sleeps a second when it closes, also in MPI_Init once Open MPI has found no use for it. A
 * site default must not take the job either. */
const struct plugin open_mpi_5_alone = {
    .settings = (const struct setting[]){
        {"OMPI_MCA_btl", "^ofi", TUNING}, {"TRANSPORT_DISABLE", "1", REQUIRED}, {0}}};

/* Open MPI's `ofi` MTL is in the library or in a file of its own. ompi_info knows both, but takes
 * half a second. */
static bool lacks_libfabric(const struct job *job)
{
    if (job->launcher != PRRTE || (job->library && file_holds(job->library, "mca_mtl_ofi_component")))
        return false;
    const char *build = output_of(beside(job->launcher_path, "ompi_info"), "--parsable");
    return strstr(build, "mca:pml:") && !strstr(build, "mca:mtl:ofi:");
}

const char *choose_libfabric(const struct job *job, struct plugin *plugin)
{
    static const struct setting *const settings[MPI_COUNT] = {[OPEN_MPI_5] = open_mpi_5_on_libfabric,
                                                              [MPICH] = mpich_on_libfabric,
                                                              [INTEL_MPI] = intel_mpi_on_libfabric};
    if (lacks_libfabric(job))
        return text_of("this Open MPI (%s) was built without libfabric, so it cannot load the provider: use "
                       "one configured --with-ofi",
                       job->launcher_path);
    *plugin = (struct plugin){.settings = settings[job->mpi], .folder = module_folder("ofi")};
    return missing_module(plugin->folder, "libtransport-fi.so", "libfabric-dev");
}
