/* The variables that put each MPI on libtransport. `transportctl run` sets them before a job starts, and the
 * modules of a site default set them inside each rank. */
#ifndef SELECTION_SETTINGS_H
#define SELECTION_SETTINGS_H

/* One variable that matters to an MPI's choice of transport. */
struct setting {
    const char *name;
    const char *value; /* under GUARDED, '|' separates the values that are allowed */
    enum {
        REQUIRED, /* a user's other value chooses another transport */
        GUARDED,  /* as REQUIRED, but it need not be set */
        UNUSED,   /* as REQUIRED, but nothing travels by it, so a user's list of exclusions is harmless */
        FILTER,   /* never set: a user's own list stands, provided that it lets the value through */
        TUNING,   /* only a default, or none if NULL: a user's own value stands, and reaches every rank */
        FOLDER    /* the value is a folder of ours, which goes first in this search path */
    } rule;
};

/* The Open MPI components that count traffic and pass it on to others. */
#define MONITORING "monitoring"

/* The user's variables that every rank needs, as patterns. */
#define USER_VARIABLES "TRANSPORT_*,FI_TRANSPORT_*,DAT_OVERRIDE,TMI_CONFIG"

/* What Open MPI 5 forwards unless it is told otherwise. */
#define PMIX_FORWARDED_LIST "PMIX_MCA_pmdl_ompi_include_envars"
#define PMIX_FORWARDED_DEFAULT "OMPI_*,OPAL_*"

#define OFI_PROVIDER_LIST "OMPI_MCA_opal_common_ofi_provider_include"

#define COMPONENT_PATH "OMPI_MCA_mca_base_component_path"
#define COMPONENT_PATH_DEFAULT "SYSTEM_DEFAULT:USER_DEFAULT"

/* The same parameter's long name, which beats the short one, and which Open MPI 5's launcher does not hand to
 * PMIx. A site default cannot set PMIx's path instead, since PMIx 3 would lose its own components. */
#define DEFAULT_COMPONENT_PATH "OMPI_MCA_opal_mca_base_component_path"

// clang-format off

/* Open MPI's collectives that bring their own transports. */
#define NO_FOREIGN_COLLECTIVES \
    {"OMPI_MCA_coll_hcoll_enable", "0", REQUIRED}, \
    {"OMPI_MCA_coll_ucc_enable", "0", REQUIRED}

/* Open MPI need not yield, since tp_poll() does on a shared CPU. */
#define OUR_COMPONENTS \
    {COMPONENT_PATH, COMPONENT_PATH_DEFAULT, FOLDER}, \
    {"OMPI_MCA_pml", "transport", REQUIRED}, \
    {"OMPI_MCA_osc", "transport,sm", REQUIRED}, \
    {"OMPI_MCA_btl", "self", UNUSED}, \
    {"OMPI_MCA_coll_sm_priority", "0", GUARDED}, \
    {"OMPI_MCA_mpi_yield_when_idle", "0", TUNING}, \
    NO_FOREIGN_COLLECTIVES

#define OUR_PROVIDER \
    {"FI_PROVIDER_PATH", "", FOLDER}, \
    {"FI_TRANSPORT_INJECT_SIZE", "0", TUNING}, \
    {"FI_TRANSPORT_AWAIT_DELIVERY", "no", TUNING}

// clang-format on

/* Each table ends at a NULL name. */

static const struct setting open_mpi_4_on_components[] = {OUR_COMPONENTS, {0}};

static const struct setting open_mpi_5_on_components[] = {
    OUR_COMPONENTS,
    /* Without this variable, the launcher hands Open MPI's path to PMIx too, and PMIx warns of every file
     * that it finds there. */
    {"PMIX_MCA_mca_base_component_path", ":", TUNING},
    {0},
};

/* FI_PROVIDER hides every other provider from the whole process, so it is set only for MPICH, which has no
 * other way to choose one. */

static const struct setting open_mpi_5_on_libfabric[] = {
    OUR_PROVIDER,
    {"FI_PROVIDER", "transport", FILTER},
    {"OMPI_MCA_pml", "cm", REQUIRED},
    {"OMPI_MCA_mtl", "ofi", REQUIRED},
    {"OMPI_MCA_osc", "rdma,sm", REQUIRED},
    {"OMPI_MCA_btl", "self,ofi", REQUIRED},
    {OFI_PROVIDER_LIST, "transport", REQUIRED},
    {"OMPI_MCA_mtl_ofi_provider_include", "transport", GUARDED},
    {"OMPI_MCA_btl_ofi_provider_include", "transport", GUARDED},
    NO_FOREIGN_COLLECTIVES,
    /* Open MPI's cache of registrations aborts a program that frees a window's memory before the window. */
    {"OMPI_MCA_mpi_leave_pinned", "0", TUNING},
    {0},
};

static const struct setting mpich_on_libfabric[] = {
    OUR_PROVIDER,
    {"FI_PROVIDER", "transport", REQUIRED},
    {"MPIR_CVAR_CH4_NETMOD", "ofi", REQUIRED},
    {"MPIR_CVAR_OFI_USE_PROVIDER", "transport", GUARDED},
    {"MPIR_CVAR_NOLOCAL", NULL, TUNING},
    {"MPIR_CVAR_NO_LOCAL", NULL, TUNING},
    {0},
};

static const struct setting intel_mpi_on_libfabric[] = {
    OUR_PROVIDER,
    /* On libfabric's RMA, Intel MPI fails a put that is shorter than its target type, and writes to shared
     * windows with a key that it never registered. */
    {"MPIR_CVAR_CH4_OFI_ENABLE_RMA", "0", TUNING},
    {"MPIR_CVAR_CH4_OFI_ENABLE_ATOMICS", "0", TUNING},
    {"FI_PROVIDER", "transport", GUARDED},
    {"I_MPI_OFI_PROVIDER", "transport", REQUIRED},
    {"I_MPI_FABRICS", "shm:ofi|ofi|ofi:ofi", GUARDED},
    {0},
};

#endif
