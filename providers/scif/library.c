#include "library.h"

#include <dlfcn.h>
#include <unistd.h>

int library_load(tp_port *port, struct scif_library *library)
{
    void *handle = dlopen("libscif.so.0", RTLD_NOW | RTLD_LOCAL);
    if (!handle && (access("/dev/mic/scif", F_OK) == 0 || access("/dev/scif", F_OK) == 0))
        return port->host->fail(port, TP_ERR_CONFIG, "%s; install libscif from Intel's MPSS", dlerror());
    if (!handle)
        return port->host->fail(port, TP_ERR_ABSENT, "no SCIF device (/dev/mic/scif or /dev/scif)");
#define SCIF_RESOLVE(result, name, parameters)                                                               \
    if (!(library->scif_##name = dlsym(handle, "scif_" #name)))                                              \
        return port->host->fail(port, TP_ERR_CONFIG, "libscif.so.0 lacks scif_" #name "; upgrade it");
    SCIF_FUNCTIONS(SCIF_RESOLVE)
    return TP_OK;
}
