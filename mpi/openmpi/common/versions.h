/* What differs between Open MPI 4.1 and 5. No other file asks for the version. */
#ifndef COMMON_VERSIONS_H
#define COMMON_VERSIONS_H

#include <ompi_config.h>

#include <ompi/communicator/communicator.h>
#include <ompi/runtime/mpiruntime.h>

#if OMPI_MAJOR_VERSION == 4

#include <opal/mca/pmix/pmix.h>
#include <opal/runtime/opal_params.h>

#define PML_INTERFACE_VERSION MCA_PML_BASE_VERSION_2_0_0
#define MPOOL_INTERFACE_VERSION MCA_MPOOL_BASE_VERSION_3_0_0
#define COLL_INTERFACE_VERSION MCA_COLL_BASE_VERSION_2_0_0
#define COLL_COMPONENT mca_coll_base_component_2_0_0_t
#define COLL_PRIORITY 31 /* just above `tuned`, so that a component that the user has raised still wins */
#define PML_FLAGS 0
#define MODEX_SCOPE OPAL_PMIX_GLOBAL
#define CONVERTOR_ON_DEVICE CONVERTOR_CUDA
#define CONVERTOR_ROUNDS_STRIDES false
#define PML_MUST_LOAD_CUDA opal_cuda_support
#define HAS_SESSIONS false
typedef int32_t modex_size;
typedef char *info_text;

/* Whether Open MPI is freeing what the program left behind. */
static inline bool is_finalizing(void)
{
    return ompi_mpi_state >= OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT;
}

/* Whether a buffer may be in a GPU's memory. */
static inline bool has_device_support(void)
{
    return opal_cuda_support;
}

/* Whether the job asked to outlive its failed ranks. */
static inline bool is_fault_tolerant(void)
{
    return false;
}

/* Whether a later communicator may get this one's context. */
static inline bool has_reusable_context(const ompi_communicator_t *comm)
{
    return !OMPI_COMM_IS_INTRINSIC(comm);
}

/* The number by which every member knows a communicator. */
static inline uint32_t context_of(const ompi_communicator_t *comm)
{
    return comm->c_contextid;
}

/* The alignment that the program asks of memory from MPI_Win_allocate. */
static inline size_t window_alignment(opal_info_t *info)
{
    (void)info;
    return _Alignof(max_align_t);
}

#else

#include <ompi/instance/instance.h>
#include <ompi/mca/osc/base/base.h>
#include <opal/mca/accelerator/base/base.h>
#include <opal/mca/pmix/pmix-internal.h>

#define PML_INTERFACE_VERSION MCA_PML_BASE_VERSION_2_1_0
#define MPOOL_INTERFACE_VERSION MCA_MPOOL_BASE_VERSION_3_1_0
#define COLL_INTERFACE_VERSION MCA_COLL_BASE_VERSION_2_4_0
#define COLL_COMPONENT mca_coll_base_component_2_4_0_t
#define COLL_PRIORITY 36 /* just above `han` */
#define PML_FLAGS MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID
#define MODEX_SCOPE PMIX_GLOBAL
#define CONVERTOR_ON_DEVICE CONVERTOR_ACCELERATOR
#define CONVERTOR_ROUNDS_STRIDES true
#define PML_MUST_LOAD_CUDA false
#define HAS_SESSIONS true
typedef size_t modex_size;
typedef const char *info_text;

static inline bool is_finalizing(void)
{
    return ompi_instance_count == 0;
}

static inline bool has_device_support(void)
{
    return strcmp(opal_accelerator_base_selected_component.base_version.mca_component_name, "null") != 0;
}

static inline bool is_fault_tolerant(void)
{
#if OPAL_ENABLE_FT_MPI
    return ompi_ftmpi_enabled;
#else
    return false;
#endif
}

static inline bool has_reusable_context(const ompi_communicator_t *comm)
{
    return OMPI_COMM_IS_GLOBAL_INDEX(comm) && !OMPI_COMM_IS_INTRINSIC(comm);
}

/* A communicator made from a group alone, as in a session, has a different index on each rank. Its members
 * share only an extended id: a base that PMIx draws from one counter for all jobs of a launcher, and a
 * second part that is set only when an intercommunicator takes its leaders' base. Indexes stay below 2^31,
 * which leaves the upper half of the contexts to these. */
static inline uint32_t context_of(const ompi_communicator_t *comm)
{
    if (OMPI_COMM_IS_GLOBAL_INDEX(comm))
        return comm->c_index;
    return 1U << 31 | (uint32_t)comm->c_contextid.cid_base << 1 | (comm->c_contextid.cid_sub.u64 != 0);
}

static inline size_t window_alignment(opal_info_t *info)
{
    size_t alignment = _Alignof(max_align_t);
    if (info)
        ompi_osc_base_set_memory_alignment(info, &alignment);
    return alignment;
}

#endif
#endif
