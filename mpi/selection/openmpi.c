/* The site default for Open MPI: a component that decides, as a rank starts, whether the job goes on
 * libtransport. If so, it shows Open MPI the real components and sets what `transportctl run` would have set.
 * If not, it changes nothing. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "choice.h"
#include "openmpi.h"
#include "settings.h"

#define MCA_PREFIX "OMPI_MCA_"

/* Open MPI's constants, which are the same in 4.1 and 5. */
enum { VAR_TYPE_INT = 0, VAR_TYPE_STRING = 5 };
enum { VAR_SOURCE_DEFAULT = 0, VAR_SCOPE_ALL_EQ = 6 };
enum { VERSION_TEXT_SIZE = 256, REASON_SIZE = 1024 };

/* The rank's libmpi. */
static void *open_mpi;

#define CALL(name, parameters, ...) ((int(*) parameters)dlsym(open_mpi, #name))(__VA_ARGS__)

/* ---- Open MPI's parameters ---- */

/* The storage of a parameter that is registered, or NULL. */
static void *find_parameter(const char *name, int *source)
{
    int index;
    void *storage = NULL;
    if (CALL(mca_base_var_find_by_name, (const char *, int *), name, &index) == 0)
        CALL(mca_base_var_get_value, (int, void *, int *, const char **), index, &storage, source, NULL);
    return storage;
}

/* Writes what the user or the site has chosen for FRAMEWORK or FRAMEWORK_COMPONENT_NAME, in any of Open MPI's
 * ways. A parameter that its owner has not registered yet is registered for just this moment. */
static void read_parameter(const char *framework, const char *component, const char *name, int type,
                           char value[REASON_SIZE])
{
    union {
        char *text;
        int number;
    } temporary = {0}, *storage;
    snprintf(value, REASON_SIZE, name ? "%s_%s_%s" : "%s", framework, component, name);
    int index = -1;
    if (!(storage = find_parameter(value, NULL))) {
        storage = &temporary;
        index = CALL(mca_base_var_register,
                     (const char *, const char *, const char *, const char *, const char *, int, void *, int,
                      int, int, int, void *),
                     strcmp(framework, "btl") == 0 ? "opal" : "ompi", framework, component, name, NULL, type,
                     NULL, 0, 0, 0, VAR_SCOPE_ALL_EQ, storage);
    }
    if (type == VAR_TYPE_INT)
        snprintf(value, REASON_SIZE, "%d", storage->number);
    else
        snprintf(value, REASON_SIZE, "%s", storage->text ? storage->text : "");
    if (index >= 0)
        CALL(mca_base_var_deregister, (int), index);
}

static bool is_monitored(void)
{
    char level[REASON_SIZE];
    read_parameter("pml", MONITORING, "enable", VAR_TYPE_INT, level);
    return strcmp(level, "0") != 0;
}

/* Zeroes a parameter that is still at its default. This is for those that Open MPI reads before it loads any
 * component, when it is too late to set a variable. */
static void clear_unless_chosen(const char *name, size_t size)
{
    int source;
    void *storage = find_parameter(name, &source);
    if (storage && source == VAR_SOURCE_DEFAULT)
        memset(storage, 0, size);
}

/* ---- Settings ---- */

/* The same for Open MPI 4.1 and 5: what `transportctl run` adds for 5 concerns only the launcher. */
static const struct setting rank_on_components[] = {OUR_COMPONENTS, {0}};

static bool names_components(const struct setting *setting)
{
    return list_has("OMPI_MCA_pml OMPI_MCA_mtl OMPI_MCA_osc OMPI_MCA_btl", ' ', setting->name);
}

/* Beyond what the setting allows, a site default overrules the lists that let libtransport through: a list of
 * excluded components, and any list of providers. */
static bool agrees_with(const struct setting *setting, const char *chosen)
{
    if (!chosen || !*chosen || setting_allows(setting, chosen))
        return true;
    return ((names_components(setting) && *chosen == '^') || strstr(setting->name, "provider_include")) &&
           list_admits(chosen, "transport");
}

/* NULL, or the choice of the user's that these settings would overrule. */
static const char *find_other_choice(const struct setting *settings)
{
    static char reason[2 * REASON_SIZE];
    for (const struct setting *setting = settings; setting->name; setting++) {
        char parameter[REASON_SIZE];
        const char *chosen = getenv(setting->name);
        if (names_components(setting)) {
            read_parameter(setting->name + strlen(MCA_PREFIX), NULL, NULL, VAR_TYPE_STRING, parameter);
            chosen = parameter;
        }
        if (!agrees_with(setting, chosen)) {
            snprintf(reason, sizeof reason, "%s=%s is set, in the environment or in a parameter file",
                     setting->name, chosen);
            return reason;
        }
    }
    return NULL;
}

static void apply(const struct setting *settings)
{
    bool monitored = is_monitored();
    for (const struct setting *setting = settings; setting->name; setting++) {
        char value[64];
        bool adds_monitoring = monitored && list_has("OMPI_MCA_pml OMPI_MCA_osc", ' ', setting->name);
        snprintf(value, sizeof value, "%s%s", setting->value, adds_monitoring ? "," MONITORING : "");
        if (setting->rule == REQUIRED || setting->rule == UNUSED || setting->rule == TUNING)
            setenv(setting->name, value, setting->rule != TUNING);
    }
}

static bool is_selected_already(void)
{
    const char *pml = getenv("OMPI_MCA_pml");
    return pml && *pml != '^' && list_has(pml, ',', "transport");
}

static bool holds_components(const char *path)
{
    for (const char *folder = path; *folder; folder += strspn(folder, ":")) {
        char file[PATH_MAX];
        int length = (int)strcspn(folder, ":");
        snprintf(file, sizeof file, "%.*s/mca_pml_transport.so", length, folder);
        if (access(file, R_OK) == 0)
            return true;
        folder += length;
    }
    return false;
}

/* Takes back the settings of a job script's `transportctl run --print`. */
static void withdraw_components(void)
{
    if (!is_selected_already())
        return;
    for (const struct setting *setting = rank_on_components; setting->name; setting++)
        if (setting->rule == REQUIRED || setting->rule == UNUSED)
            unsetenv(setting->name);
}

/* ---- Plugins. Each function returns NULL if it took the job, or else why it did not. ---- */

static const char *select_components(const char *series)
{
    static char reason[REASON_SIZE];
    char folder[PATH_MAX], file[PATH_MAX + 32];
    if (!find_module(series, folder))
        return "libtransport was built without components for this series of Open MPI";
    snprintf(file, sizeof file, "%s/mca_pml_transport.so", folder);
    void *module = dlopen(file, RTLD_NOW);
    const char *(*misfit)(void) =
        module ? (const char *(*)(void))dlsym(module, "mca_pml_transport_misfit") : NULL;
    if (!misfit) {
        snprintf(reason, sizeof reason, "the components do not fit this Open MPI (%s)", dlerror());
        return reason;
    }
    if (misfit())
        return misfit();
    CALL(mca_base_component_repository_add, (const char *), folder);
    apply(rank_on_components);
    clear_unless_chosen("mpi_yield_when_idle", sizeof(bool));
    log_verdict(SELECTED, "the native components");
    return NULL;
}

/* Open MPI's `ofi` MTL is in libmpi or in a file of its own. */
static bool has_libfabric_layer(void)
{
    char file[PATH_MAX];
    char **folder = dlsym(open_mpi, "mca_base_system_default_path");
    snprintf(file, sizeof file, "%s/mca_mtl_ofi.so", folder && *folder ? *folder : "");
    return dlsym(open_mpi, "mca_mtl_ofi_component") || access(file, R_OK) == 0;
}

/* Asks Slurm, not the job's layout: a job that starts on one node may spawn ranks on others. */
static bool stays_on_one_node(void)
{
    const char *nodes = getenv("SLURM_JOB_NUM_NODES");
    return nodes && strcmp(nodes, "1") == 0;
}

static const char *select_libfabric(const char *no_components)
{
    char folder[PATH_MAX], *path;
    if (!has_libfabric_layer() || !find_module("ofi", folder))
        return no_components;
    const char *other = find_other_choice(open_mpi_5_on_libfabric), *rest = getenv("FI_PROVIDER_PATH");
    if (other)
        return other;
    const char *providers = getenv("TRANSPORT_PROVIDERS");
    if (stays_on_one_node() && !(providers && *providers))
        return "no native components fit, and on one node Open MPI's shared memory beats its libfabric layer";
    if (!rest || !list_has(rest, ':', folder)) {
        if (asprintf(&path, "%s:%s", folder, rest ? rest : "") < 0)
            return "out of memory";
        setenv("FI_PROVIDER_PATH", path, true);
        free(path);
    }
    apply(open_mpi_5_on_libfabric);
    clear_unless_chosen("mpi_leave_pinned", sizeof(int));
    log_verdict(SELECTED, "the libfabric provider");
    return NULL;
}

static const char *select_plugin(void)
{
    char version[VERSION_TEXT_SIZE] = "";
    /* The site default's component path overrides the user's own and that of `transportctl run`, so the
     * overridden path is added here. */
    const char *own_path = getenv(COMPONENT_PATH);
    if (open_mpi && own_path && *own_path && getenv(DEFAULT_COMPONENT_PATH))
        CALL(mca_base_component_repository_add, (const char *), own_path);
    if (is_disabled()) {
        withdraw_components();
        return "TRANSPORT_DISABLE is set";
    }
    /* A spawned rank may inherit its parent's choice without the path to the components. */
    if (own_path && holds_components(own_path) && is_selected_already()) {
        log_verdict(SELECTED, "what `transportctl run` has set");
        return NULL;
    }
    if (open_mpi)
        CALL(PMPI_Get_library_version, (char *, int *), version, &(int){0});
    bool is_4 = strstr(version, "Open MPI v4.1.") == version;
    if (!is_4 && strstr(version, "Open MPI v5.0.") != version)
        return "this Open MPI is neither 4.1 nor 5.0";
    const bool *fault_tolerant = dlsym(open_mpi, "ompi_ftmpi_enabled");
    if (fault_tolerant && *fault_tolerant)
        return "the job asks for fault tolerance";
    /* A spawned rank inherits its parent's MCA parameters, but not the provider's path. */
    const char *provider = getenv(OFI_PROVIDER_LIST);
    if (!is_4 && provider && strcmp(provider, "transport") == 0)
        return select_libfabric("this Open MPI has no libfabric");
    const char *other = find_other_choice(rank_on_components);
    if (other)
        return other;
    const char *no_components = select_components(is_4 ? "openmpi" : "openmpi5");
    return no_components && !is_4 ? select_libfabric(no_components) : no_components;
}

/* ---- The entry point ---- */

static int start_rank(void)
{
    restore_forwarded_variables();
    open_mpi = loaded_libmpi();
    const char *reason = select_plugin();
    if (reason)
        log_verdict(DECLINED, reason);
    if (open_mpi)
        dlclose(open_mpi);
    return OPAL_ERR_NOT_AVAILABLE;
}

COMPONENT(ompi, hook, start_rank);
