/* The native route: Open MPI loads our components. */
#include "run.h"

static const struct setting open_mpi_4[] = {
    {"OMPI_MCA_mca_base_component_path", "SYSTEM_DEFAULT:USER_DEFAULT", FOLDER},
    {"OMPI_MCA_pml", "transport", REQUIRED},
    {"OMPI_MCA_osc", "transport,sm", REQUIRED},
    {"OMPI_MCA_btl", "self", UNUSED},
    {"OMPI_MCA_coll_sm_priority", "0", GUARDED},
    NO_FOREIGN_COLLECTIVES,
    {"OMPI_MCA_mpi_yield_when_idle", "0", TUNING}, /* tp_poll() gives way by itself */
    {0},
};

const char *route_by_components(const struct job *job, struct route *route)
{
    if (job->mpi != OPEN_MPI_4)
        return "there are no components for Open MPI 5";
    *route = (struct route){open_mpi_4, module_folder("openmpi")};
    return missing_module(route->folder, "mca_pml_transport.so", "libopenmpi-dev");
}
