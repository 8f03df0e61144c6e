/* What the site default's two Open MPI components share. One module holds both. Any version of Open MPI may
 * load it, so it is built without Open MPI's headers and libraries. */
#ifndef SELECTION_OPENMPI_H
#define SELECTION_OPENMPI_H

#include <dlfcn.h>

#include "../mca_component.h"

enum { OPAL_ERR_NOT_AVAILABLE = -16 }; /* in both 4.1 and 5 */

struct component {
    struct mca_component base;
    char rest[512]; /* zeroes for the framework's own members */
};

/* Defines the component "transport" of a framework. Open MPI calls `start` to register its parameters.
 * `start` does all of the component's work, and returns OPAL_ERR_NOT_AVAILABLE to be unloaded. */
#define COMPONENT(project_name, framework_name, start)                                                       \
    __attribute__((visibility("default"))) struct component mca_##framework_name##_transport_component = {   \
        .base.version = {2, 1, 0},                                                                           \
        .base.project = #project_name,                                                                       \
        .base.framework = #framework_name,                                                                   \
        .base.interface_version = {1, 0, 0},                                                                 \
        .base.name = "transport",                                                                            \
        .base.register_parameters = (start)}

/* A handle for dlclose(), or NULL if this process is not a rank. */
static inline void *loaded_libmpi(void)
{
    return dlopen("libmpi.so.40", RTLD_LAZY | RTLD_NOLOAD);
}

/* In a rank, gives the user's variables that the launcher forwarded their own names again. A variable that is
 * set already keeps its value. */
void restore_forwarded_variables(void);

#endif
