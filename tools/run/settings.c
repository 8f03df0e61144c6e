/* Puts a route's settings into the environment, and finds its modules. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <transport.h>
#include <unistd.h>

#include "../commands.h"
#include "run.h"

bool printing;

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

void set(const char *name, const char *value)
{
    putenv(text_of("%s=%s", name, value));
    if (!printing)
        return;
    printf("export %s='", name);
    for (; *value; value++)
        *value == '\'' ? fputs("'\\''", stdout) : putchar(*value);
    puts("'");
}

void apply(const struct setting *settings, const char *folder)
{
    for (const struct setting *setting = settings; setting->name; setting++) {
        const char *earlier = getenv(setting->name);
        if (setting->rule == FOLDER) {
            const char *rest = earlier && *earlier ? earlier : setting->value;
            set(setting->name,
                starts_with_folder(rest, folder) ? rest : text_of("%s%s%s", folder, *rest ? ":" : "", rest));
        } else if (setting->rule == TUNING) {
            set(setting->name, earlier ? earlier : setting->value);
        } else if (setting->rule != GUARDED || earlier) {
            set(setting->name, setting->value);
        }
    }
}
