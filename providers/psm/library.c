#include "library.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

bool library_has_device(void)
{
    glob_t found;
    bool present = glob("/dev/hfi1_[0-9]*", GLOB_NOSORT, NULL, &found) == 0;
    globfree(&found);
    return present;
}

/* libpsm2 starts once per image, and the loader makes one image per file. The copy's descriptor stays open,
 * because the loader would take a later copy under the same name for this one. */
static void *load_copy(void *original)
{
    struct link_map *map;
    if (dlinfo(original, RTLD_DI_LINKMAP, &map) != 0)
        return NULL;
    int file = open(map->l_name, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return NULL;
    int copy = memfd_create("libpsm2", MFD_CLOEXEC);
    bool copied = copy >= 0 && sendfile(copy, file, NULL, INT_MAX) > 0;
    close(file);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", copy);
    void *handle = copied ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    if (!handle && copy >= 0)
        close(copy);
    return handle;
}

int library_load(tp_port *port, bool fresh, struct psm_library *library)
{
    void *handle = dlopen("libpsm2.so.2", RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return port->host->fail(port, TP_ERR_CONFIG, "%s; install libpsm2", dlerror());
    if (fresh && !(handle = load_copy(handle)))
        return port->host->fail(port, TP_ERR_SYSTEM, "cannot load libpsm2 again in a forked child: %s",
                                strerror(errno));
#define PSM_RESOLVE(name)                                                                                    \
    if (!(library->name = dlsym(handle, "psm2_" #name)))                                                     \
        return port->host->fail(port, TP_ERR_CONFIG, "libpsm2 lacks psm2_" #name "; upgrade it");
    PSM_FUNCTIONS(PSM_RESOLVE)
    return TP_OK;
}
