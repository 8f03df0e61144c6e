/* Open MPI 4.1 leaves it to its transports to load the CUDA driver. Until one has, the convertor takes every
 * buffer for host memory. The loader is looked up at run time, since only CUDA-aware builds have it. */
#include "pml.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>

static const char loader_name[] = "mca_common_cuda_stage_one_init";

/* The loader is in libopen-pal, or else in a library of its own in the same folder. */
static void *find_loader(void)
{
    Dl_info opal;
    if (!dladdr(OBJ_CLASS(opal_convertor_t)->cls_name, &opal))
        return NULL;
    void *loader = dlsym(RTLD_DEFAULT, loader_name);
    if (loader)
        return loader;
    char path[PATH_MAX];
    const char *slash = strrchr(opal.dli_fname, '/');
    snprintf(path, sizeof path, "%.*slibmca_common_cuda.so.40", slash ? (int)(slash + 1 - opal.dli_fname) : 0,
             opal.dli_fname);
    void *library = dlopen(path, RTLD_LAZY);
    return library ? dlsym(library, loader_name) : NULL;
}

bool pml_load_cuda(void)
{
    int (*loader)(void) = (int (*)(void))find_loader();
    if (loader)
        loader(); /* without a driver, it turns Open MPI's device support off */
    return loader;
}
