/* Puts a module in front of Open MPI's own on each intracommunicator. */
#include "coll.h"

#include "../pml/pml.h"

static int priority = COLL_PRIORITY;

static void construct(coll_module *module)
{
    memset((char *)module + sizeof module->base, 0, sizeof *module - sizeof module->base);
}

/* MPI_Finalize destroys MPI_COMM_NULL, and then, by number, the communicators that the program has left. */
static bool is_freeing_leftovers(void)
{
    return !ompi_mpi_comm_null.comm.c_local_group;
}

static void destruct(coll_module *module)
{
    coll_retire(module);
    /* Releasing `han` would free its own communicators, and those with lower numbers are gone already. */
    if (is_freeing_leftovers())
        return;
#define RELEASE_STOCK(name)                                                                                  \
    if (module->stock_##name##_module)                                                                       \
        OBJ_RELEASE(module->stock_##name##_module);
    FOR_EACH_COLLECTIVE(RELEASE_STOCK)
}

static OBJ_CLASS_INSTANCE(coll_module, mca_coll_base_module_t, construct, destruct);

/* Modules are enabled in order of rising priority, so the communicator now has the best of the others. */
static int enable(mca_coll_base_module_t *base, ompi_communicator_t *comm)
{
    coll_module *module = (coll_module *)base;
#define DISPLACE_STOCK(name)                                                                                 \
    if (!comm->c_coll->coll_##name)                                                                          \
        return OMPI_ERR_NOT_FOUND;                                                                           \
    module->stock_##name = comm->c_coll->coll_##name;                                                        \
    module->stock_##name##_module = comm->c_coll->coll_##name##_module;                                      \
    OBJ_RETAIN(module->stock_##name##_module);                                                               \
    base->coll_##name = coll_##name;
    FOR_EACH_COLLECTIVE(DISPLACE_STOCK)
    return OMPI_SUCCESS;
}

static mca_coll_base_module_t *offer_module(ompi_communicator_t *comm, int *offered_priority)
{
    if (!pml_endpoint || priority < 0 || OMPI_COMM_IS_INTER(comm) || ompi_comm_size(comm) == 1)
        return NULL;
    coll_module *module = OBJ_NEW(coll_module);
    if (!module)
        return NULL;
    module->base.coll_module_enable = enable;
    *offered_priority = priority;
    return &module->base;
}

static int accept_threads(bool progress_threads, bool mpi_threads)
{
    (void)progress_threads, (void)mpi_threads;
    return OMPI_SUCCESS;
}

static int register_priority(void);

OMPI_DECLSPEC COLL_COMPONENT mca_coll_transport_component = {
    .collm_version = {COLL_INTERFACE_VERSION, COMPONENT_NAME_AND_VERSION,
                      .mca_register_component_params = register_priority},
    .collm_init_query = accept_threads,
    .collm_comm_query = offer_module,
};

static int register_priority(void)
{
    int index = mca_base_component_var_register(
        &mca_coll_transport_component.collm_version, "priority", "Priority of libtransport's collectives",
        MCA_BASE_VAR_TYPE_INT, NULL, 0, 0, OPAL_INFO_LVL_6, MCA_BASE_VAR_SCOPE_ALL_EQ, &priority);
    return MIN(index, OMPI_SUCCESS);
}
