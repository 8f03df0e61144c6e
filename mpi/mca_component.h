/* How every component of Open MPI 4.1 and 5.0 begins, for code that builds without their headers. */
#ifndef MPI_MCA_COMPONENT_H
#define MPI_MCA_COMPONENT_H

#include <stdint.h>

struct mca_version {
    int major, minor, release;
};

/* mca_base_component_t, version 2.1. */
struct mca_component {
    struct mca_version version;
    char project[16];
    struct mca_version project_version;
    char framework[32];
    struct mca_version interface_version;
    char name[64];
    struct mca_version component_version;
    int (*open)(void), (*close)(void);
    void *query;
    int (*register_parameters)(void);
    int32_t flags;
    char reserved[28];
};

#endif
