/* Preloaded, it makes Open MPI look as if configure had given its communicators one more member. */
#include <ompi_config.h>

#include <ompi/communicator/communicator.h>

__attribute__((constructor)) static void grow_communicators(void)
{
    OBJ_CLASS(ompi_communicator_t)->cls_sizeof += sizeof(void *);
}
