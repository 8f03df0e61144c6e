/* The libfabric route: the MPI's own libfabric layer loads our provider. */
#include <string.h>

#include "run.h"

#define OUR_LIBFABRIC_PROVIDER                                                                               \
    {"FI_PROVIDER_PATH", "", FOLDER}, {"FI_TRANSPORT_INJECT_SIZE", "0", TUNING},                             \
        {"FI_TRANSPORT_AWAIT_DELIVERY", "no", TUNING},                                                       \
    {                                                                                                        \
        "FI_PROVIDER", "transport", REQUIRED                                                                 \
    }

static const struct setting open_mpi_5[] = {
    OUR_LIBFABRIC_PROVIDER,
    {"OMPI_MCA_pml", "cm", REQUIRED},
    {"OMPI_MCA_mtl", "ofi", REQUIRED},
    {"OMPI_MCA_osc", "rdma,sm", REQUIRED},
    {"OMPI_MCA_btl", "self,ofi", REQUIRED},
    {"OMPI_MCA_opal_common_ofi_provider_include", "transport", REQUIRED},
    {"OMPI_MCA_mtl_ofi_provider_include", "transport", GUARDED},
    {"OMPI_MCA_btl_ofi_provider_include", "transport", GUARDED},
    NO_FOREIGN_COLLECTIVES,
    {"OMPI_MCA_mpi_yield_when_idle", "0", TUNING}, /* tp_poll() gives way by itself */
    {0},
};

static const struct setting mpich[] = {
    OUR_LIBFABRIC_PROVIDER,
    {"MPIR_CVAR_CH4_NETMOD", "ofi", REQUIRED},
    {"MPIR_CVAR_NOLOCAL", "1", REQUIRED},
    {"MPIR_CVAR_NO_LOCAL", "1", GUARDED},
    {"MPIR_CVAR_OFI_USE_PROVIDER", "transport", GUARDED},
    {0},
};

static const struct setting intel_mpi[] = {
    OUR_LIBFABRIC_PROVIDER,
    {"I_MPI_FABRICS", "ofi", REQUIRED},
    {"I_MPI_OFI_PROVIDER", "transport", GUARDED},
    {0},
};

const char *route_by_libfabric(const struct job *job, struct route *route)
{
    static const struct setting *const settings[MPI_COUNT] = {
        [OPEN_MPI_5] = open_mpi_5, [MPICH] = mpich, [INTEL_MPI] = intel_mpi};
    const char *build =
        job->launcher == PRRTE ? output_of(beside(job->launcher_path, "ompi_info"), "--parsable") : "";
    if (strstr(build, "mca:pml:") && !strstr(build, "mca:mtl:ofi:"))
        return text_of("this Open MPI (%s) was built without libfabric, so it cannot load the provider: use "
                       "one configured --with-ofi",
                       job->launcher_path);
    *route = (struct route){settings[job->mpi], module_folder("ofi")};
    return missing_module(route->folder, "libtransport-fi.so", "libfabric-dev");
}
