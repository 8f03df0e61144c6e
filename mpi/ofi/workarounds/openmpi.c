/* Finds Open MPI 5, and wraps its libfabric MTL, which carries messages, and its libfabric BTL. */
#include "openmpi.h"

#include <stdlib.h>
#include <string.h>

#include "../fabric.h"
#include "library.h"

enum { MPI_ANY_SOURCE = -1, MPI_ANY_TAG = -1 };

struct openmpi openmpi;
_Thread_local struct openmpi_call openmpi_call;
struct mtl stock_mtl;

/* The MTL receives a matched message for a type with gaps into a buffer of its own, and frees that without
 * unpacking it. */
static int imrecv_and_unpack(struct mtl *mtl, void *convertor, void **message, void *request)
{
    openmpi_call.convertor = convertor;
    int error = stock_mtl.imrecv(mtl, convertor, message, request);
    openmpi_call.convertor = NULL;
    return error;
}

/* For a type without gaps, `bytes` is the user's buffer, and Open MPI copies it onto itself. Rewinding lets
 * a release that unpacks by itself do so again. */
void openmpi_unpack(void *convertor, void *bytes, size_t length)
{
    if (!length)
        return;
    openmpi.opal_convertor_unpack(convertor, &(struct iovec){bytes, length}, &(uint32_t){1}, &length);
    openmpi.opal_convertor_set_position_nocheck(convertor, &(size_t){0});
}

/* The next communicator reuses this one's context id, and would get the messages that nobody received. Only
 * the MTL knows the tags, so it is made to probe. That probe must not poll: we may be inside a completion. */
static int discard_and_del_comm(struct mtl *mtl, void *comm)
{
    openmpi_call.discards = true;
    mtl->iprobe(mtl, comm, MPI_ANY_SOURCE, MPI_ANY_TAG, &(int){0}, NULL);
    openmpi_call.discards = false;
    return stock_mtl.del_comm(mtl, comm);
}

static bool has_version(struct mca_version version, int major, int minor)
{
    return version.major == major && version.minor == minor;
}

/* Whether a component is of Open MPI 5.0, and has this version of its framework's interface. */
static bool is_known(const struct mca_component *component, int major, int minor)
{
    return component && has_version(component->version, 2, 1) &&
           has_version(component->component_version, 5, 0) &&
           has_version(component->interface_version, major, minor);
}

static bool find_symbols(const void *caller)
{
    bool complete = true;
#define FIND_VARIABLE(name) complete &= (openmpi.name = library_symbol(caller, #name)) != NULL;
#define FIND_FUNCTION(result, name, parameters) FIND_VARIABLE(name)
    OPENMPI_FUNCTIONS(FIND_FUNCTION)
    OPENMPI_VARIABLES(FIND_VARIABLE)
    return complete;
}

/* Before 5.0.10 only the ob1 PML starts the BTLs, so that no window could be made beside the MTL. They must
 * start while the MTL does, which is before the ranks exchange addresses. */
void openmpi_start_btls(const void *caller)
{
    const struct mca_component *mtl = library_symbol(caller, "mca_mtl_ofi_component");
    if (!in_same_library(mtl, caller) || !is_known(mtl, 2, 0) || mtl->component_version.release >= 10)
        return;
    int (*start)(bool progress_threads, bool mpi_threads) = library_symbol(caller, "mca_bml_base_init");
    const bool *thread_multiple = library_symbol(caller, "ompi_mpi_thread_multiple");
    if (start && thread_multiple)
        start(false, *thread_multiple);
}

/* The MTL's format for a provider with CQ data and directed receives, unless mtl_ofi_tag_mode asks
 * for another format. */
tp_tag_format openmpi_tag_format(const void *caller)
{
    const char *mode = getenv("OMPI_MCA_mtl_ofi_tag_mode");
    if (!in_same_library(library_symbol(caller, "mca_mtl_ofi_component"), caller) ||
        (mode && strcmp(mode, "auto") != 0 && strcmp(mode, "ofi_tag_full") != 0))
        return (tp_tag_format){0};
    return (tp_tag_format){.tag = INT32_MAX,
                           .communicator = UINT64_MAX << 34,
                           .collective = 1U << 31,
                           .acknowledgement = UINT64_C(1) << 33};
}

void openmpi_install_workarounds(const void *caller, struct domain *domain)
{
    struct mca_component **component = library_symbol(caller, "ompi_mtl_base_selected_component");
    struct mtl **selected = library_symbol(caller, "ompi_mtl");
    struct mtl *mtl = selected && component && is_known(*component, 2, 0) ? *selected : NULL;
    if (!mtl || !in_same_library(mtl->add_procs, caller))
        return;
    if (!find_symbols(caller)) {
        explain("this Open MPI lacks symbols that the provider needs to work around its faults: use the "
                "native components");
        return;
    }
    WRAP_MTL(mtl, imrecv, imrecv_and_unpack);
    WRAP_MTL(mtl, del_comm, discard_and_del_comm);
    separate_idups(mtl, library_symbol(caller, "ompi_comm_idup_with_info_context_t_class"));

    threads_prepare(mtl, domain, is_known(library_symbol(caller, "mca_pml_cm_component"), 2, 1));

    /* The BTL's own close function calls opal_common_ofi_close(), and then sleeps a second for the sake of
     * another provider. So it is replaced. */
    struct mca_component *btl = library_symbol(caller, "mca_btl_ofi_component");
    int (*close_libfabric)(void) = library_symbol(caller, "opal_common_ofi_close");
    if (is_known(btl, 3, 3) && close_libfabric)
        btl->close = close_libfabric;

    struct mca_component *rdma = library_symbol(caller, "mca_osc_rdma_component");
    if (is_known(rdma, 3, 0))
        windows_wrap(rdma);
}
