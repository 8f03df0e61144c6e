/* Finds a plugin's modules, and turns its settings into variables. */
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <transport.h>
#include <unistd.h>

#include "../commands.h"
#include "run.h"

const char *module_folder(const char *name)
{
    Dl_info library;
    char path[PATH_MAX];
    if (!dladdr(tp_version(), &library) || !realpath(library.dli_fname, path))
        exit(command_failed("cannot tell where libtransport.so is"));
    const char *folder = beside(path, text_of("transport/%s", name));
    if (strchr(folder, ':'))
        exit(command_failed("%s cannot go in a search path: install libtransport under a name without ':'",
                            folder));
    return folder;
}

const char *missing_module(const char *folder, const char *file, const char *package)
{
    const char *path = text_of("%s/%s", folder, file);
    return access(path, R_OK) == 0
               ? NULL
               : text_of("%s: %m; install %s and build libtransport again", path, package);
}

void set_variable(struct variable **variables, const char *name, const char *value)
{
    while (*variables && strcmp((*variables)->name, name) != 0)
        variables = &(*variables)->next;
    if (!*variables)
        *variables = keep_until_exit(calloc(1, sizeof **variables));
    (*variables)->name = name;
    (*variables)->value = value;
}

/* Naming Open MPI's components leaves out all others, so the monitoring components must be named too if the
 * user wants them. */
static bool is_monitored(const struct job *job, const char *name)
{
    const char *level = chosen_value(job, "OMPI_MCA_pml_monitoring_enable");
    return level && *level && strcmp(level, "0") != 0 && list_has("OMPI_MCA_pml OMPI_MCA_osc", ' ', name);
}

/* NULL if the variable need not be set. */
static const char *value_for(const struct job *job, const struct setting *setting, const char *folder)
{
    const char *chosen = chosen_value(job, setting->name);
    switch (setting->rule) {
    case FOLDER: {
        const char *rest = chosen && *chosen ? chosen : setting->value;
        return starts_with_folder(rest, folder) ? rest : text_of("%s%s%s", folder, *rest ? ":" : "", rest);
    }
    case TUNING:
        return chosen ? chosen : setting->value;
    case FILTER:
        return chosen;
    case GUARDED:
        if (!chosen || list_has(setting->value, '|', chosen))
            return chosen;
        return text_of("%.*s", (int)strcspn(setting->value, "|"), setting->value);
    default:
        return is_monitored(job, setting->name) ? list_with(setting->value, ',', MONITORING) : setting->value;
    }
}

struct variable *variables_for(const struct job *job, const struct plugin *plugin)
{
    struct variable *variables = NULL;
    for (const struct setting *setting = plugin->settings; setting->name; setting++) {
        const char *value = value_for(job, setting, plugin->folder);
        if (value)
            set_variable(&variables, setting->name, value);
    }
    return variables;
}
