/* The libfabric route: the MPI's own libfabric layer loads our provider. */
#include <string.h>

#include "run.h"

#define OUR_PROVIDER                                                                                         \
    {"FI_PROVIDER_PATH", "", FOLDER}, {"FI_TRANSPORT_INJECT_SIZE", "0", TUNING},                             \
    {                                                                                                        \
        "FI_TRANSPORT_AWAIT_DELIVERY", "no", TUNING                                                          \
    }

/* FI_PROVIDER hides every other provider from the whole process, so it is set only for MPICH, which has no
 * other way to choose one. */

static const struct setting open_mpi_5[] = {
    OUR_PROVIDER,
    {"FI_PROVIDER", "transport", FILTER},
    {"OMPI_MCA_pml", "cm", REQUIRED},
    {"OMPI_MCA_mtl", "ofi", REQUIRED},
    {"OMPI_MCA_osc", "rdma,sm", REQUIRED},
    {"OMPI_MCA_btl", "self,ofi", REQUIRED},
    {"OMPI_MCA_opal_common_ofi_provider_include", "transport", REQUIRED},
    {"OMPI_MCA_mtl_ofi_provider_include", "transport", GUARDED},
    {"OMPI_MCA_btl_ofi_provider_include", "transport", GUARDED},
    NO_FOREIGN_COLLECTIVES,
    /* Its cache of registrations aborts a program that frees a window's memory before the window. */
    {"OMPI_MCA_mpi_leave_pinned", "0", TUNING},
    {0},
};

/* The libfabric BTL sleeps a second when it closes, also in MPI_Init once Open MPI has found no use for it.
 */
const struct route open_mpi_5_alone = {.settings =
                                           (const struct setting[]){{"OMPI_MCA_btl", "^ofi", TUNING}, {0}}};

static const struct setting mpich[] = {
    OUR_PROVIDER,
    {"FI_PROVIDER", "transport", REQUIRED},
    {"MPIR_CVAR_CH4_NETMOD", "ofi", REQUIRED},
    {"MPIR_CVAR_OFI_USE_PROVIDER", "transport", GUARDED},
    {"MPIR_CVAR_NOLOCAL", NULL, TUNING},
    {"MPIR_CVAR_NO_LOCAL", NULL, TUNING},
    {0},
};

static const struct setting intel_mpi[] = {
    OUR_PROVIDER,
    /* On libfabric's RMA it fails a put that is shorter than its target type, and writes to shared windows
       with a key that it never registered. */
    {"MPIR_CVAR_CH4_OFI_ENABLE_RMA", "0", TUNING},
    {"MPIR_CVAR_CH4_OFI_ENABLE_ATOMICS", "0", TUNING},
    {"FI_PROVIDER", "transport", GUARDED},
    {"I_MPI_OFI_PROVIDER", "transport", REQUIRED},
    {"I_MPI_FABRICS", "shm:ofi|ofi|ofi:ofi", GUARDED},
    {0},
};

/* The component is in the library or in a file of its own. ompi_info knows both, but takes half a second. */
static bool lacks_libfabric(const struct job *job)
{
    if (job->launcher != PRRTE || (job->library && file_holds(job->library, "mca_mtl_ofi_component")))
        return false;
    const char *build = output_of(beside(job->launcher_path, "ompi_info"), "--parsable");
    return strstr(build, "mca:pml:") && !strstr(build, "mca:mtl:ofi:");
}

const char *route_by_libfabric(const struct job *job, struct route *route)
{
    static const struct setting *const settings[MPI_COUNT] = {
        [OPEN_MPI_5] = open_mpi_5, [MPICH] = mpich, [INTEL_MPI] = intel_mpi};
    if (lacks_libfabric(job))
        return text_of("this Open MPI (%s) was built without libfabric, so it cannot load the provider: use "
                       "one configured --with-ofi",
                       job->launcher_path);
    *route = (struct route){.settings = settings[job->mpi], .folder = module_folder("ofi")};
    return missing_module(route->folder, "libtransport-fi.so", "libfabric-dev");
}
