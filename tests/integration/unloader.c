/* unloader LIBRARY: loads and unloads it as a plug-in's host does, with an endpoint closed and with one left
 * open, then forks and exits. */
#include <dlfcn.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <transport.h>
#include <unistd.h>

static bool use_once(const char *path, bool closes)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return false;
    __typeof__(tp_open) *open_endpoint = dlsym(library, "tp_open");
    __typeof__(tp_close) *close_endpoint = dlsym(library, "tp_close");
    static tp_endpoint *endpoint;
    return open_endpoint(NULL, &endpoint) == TP_OK && (!closes || close_endpoint(endpoint) == TP_OK) &&
           dlclose(library) == 0;
}

int main(int argc, char **argv)
{
    if (argc != 2 || !use_once(argv[1], true) || !use_once(argv[1], false))
        return 1;
    usleep(20000); /* for the endpoint's thread to take over */
    if (fork() == 0)
        _exit(0);
    int status;
    return wait(&status) < 0 || status != 0;
}
