/* Open MPI has no stable interface for components: its structures change with the version and with the
 * options of its configure script. Each class records its size, which tells most such builds apart. */
#include "pml.h"

#include "../coll/coll.h"

#include <ompi/win/win.h>
#include <stdio.h>

#define CLASS(type)                                                                                          \
    {                                                                                                        \
#type, OBJ_CLASS(type), sizeof(type), sizeof(type)                                                   \
    }

/* The classes whose members the components touch, also through Open MPI's inline functions. */
static const struct {
    const char *name;
    const opal_class_t *class;
    size_t least, most;
} classes[] = {
    CLASS(ompi_communicator_t),
    CLASS(ompi_datatype_t),
    CLASS(ompi_group_t),
    CLASS(ompi_message_t),
    CLASS(ompi_request_t),
    CLASS(ompi_win_t),
    CLASS(opal_free_list_t),
    CLASS(opal_mutex_t),
    {"opal_convertor_t", OBJ_CLASS(opal_convertor_t),
     offsetof(opal_convertor_t, static_stack) + DT_STATIC_STACK_SIZE * sizeof(dt_stack_t),
     sizeof(union convertor)},
    {"mca_coll_base_module_t", OBJ_CLASS(mca_coll_base_module_t), offsetof(mca_coll_base_module_t, base_data),
     offsetof(coll_module, state)},
};

const char *mca_pml_transport_misfit(void)
{
    static char sentence[400];
    char running[MPI_MAX_LIBRARY_VERSION_STRING], series[32], difference[100] = "another series";
    PMPI_Get_library_version(running, &(int){0});
    running[strcspn(running, ",")] = '\0';
    snprintf(series, sizeof series, "Open MPI v%d.%d.", OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION);
    bool fits = strncmp(running, series, strlen(series)) == 0;
    for (size_t i = 0; fits && i < sizeof classes / sizeof *classes; i++) {
        size_t size = classes[i].class->cls_sizeof;
        fits = classes[i].least <= size && size <= classes[i].most;
        snprintf(difference, sizeof difference, "its %s has %zu bytes, not %zu", classes[i].name, size,
                 classes[i].least);
    }
    snprintf(sentence, sizeof sentence,
             "the components were built for %s%d and do not fit this %.40s (%s): build libtransport with "
             "-DTRANSPORT_OPENMPI_TREES=DIR, where DIR is the folder in which this Open MPI was configured",
             series, OMPI_RELEASE_VERSION, running, difference);
    return fits ? NULL : sentence;
}
