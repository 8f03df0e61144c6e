/* Preloaded, it shows Yama's ptrace scope as 1, and reports when a process lets others attach to it. */
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

FILE *fopen(const char *path, const char *mode)
{
    if (strcmp(path, "/proc/sys/kernel/yama/ptrace_scope") == 0)
        return fmemopen("1\n", 2, "r");
    return ((FILE * (*)(const char *, const char *)) dlsym(RTLD_NEXT, "fopen"))(path, mode);
}

int prctl(int option, ...)
{
    unsigned long values[4];
    va_list arguments;
    va_start(arguments, option);
    for (int i = 0; i < 4; i++)
        values[i] = va_arg(arguments, unsigned long);
    va_end(arguments);
    if (option != PR_SET_PTRACER)
        return (int)syscall(SYS_prctl, option, values[0], values[1], values[2], values[3]);
    fputs("others may attach\n", stderr);
    return 0;
}
