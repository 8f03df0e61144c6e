/* Looks at programs and libraries. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "run.h"

static const char *read_and_close(int descriptor)
{
    FILE *stream = fdopen(descriptor, "r");
    char *output = NULL;
    size_t size = 0;
    const char *kept = stream && getdelim(&output, &size, '\0', stream) > 0 ? text_of("%s", output) : "";
    free(output);
    if (stream)
        fclose(stream);
    return kept;
}

const char *output_of_child(void (*body)(const void *argument), const void *argument)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return "";
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], STDOUT_FILENO);
        int null = open("/dev/null", O_RDWR);
        dup2(null, STDIN_FILENO);
        dup2(null, STDERR_FILENO);
        body(argument);
        fflush(NULL);
        _exit(0);
    }
    close(ends[1]);
    const char *output = read_and_close(ends[0]);
    if (child > 0)
        waitpid(child, NULL, 0);
    return output;
}

static void execute(const void *command)
{
    char *const *words = command;
    execvp(words[0], words);
}

const char *output_of(const char *program, const char *argument)
{
    return output_of_child(execute, (const char *[]){program, argument, NULL});
}

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

char *find_program(const char *name)
{
    const char *path = strchr(name, '/') ? name : NULL;
    char *folders = text_of("%s", getenv("PATH") ? getenv("PATH") : "/bin:/usr/bin");
    for (const char *folder; !path && (folder = strsep(&folders, ":"));) {
        const char *candidate = text_of("%s/%s", *folder ? folder : ".", name);
        path = is_program(candidate) ? candidate : NULL;
    }
    char real[PATH_MAX];
    return path && is_program(path) && realpath(path, real) ? text_of("%s", real) : NULL;
}

const char *beside(const char *path, const char *name)
{
    return text_of("%.*s/%s", (int)(strrchr(path, '/') - path), path, name);
}

bool file_holds(const char *path, const char *text)
{
    struct stat status;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    size_t size = fstat(descriptor, &status) == 0 ? (size_t)status.st_size : 0;
    void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    close(descriptor);
    if (bytes == MAP_FAILED)
        return false;
    bool found = memmem(bytes, size, text, strlen(text));
    munmap(bytes, size);
    return found;
}

static const char *line_of_mpi_library(const char *libraries)
{
    const char *line = strstr(libraries, "\tlibmpi.so");
    return line ? line : strstr(libraries, "\tlibmpich.so");
}

const char *libraries_of_mpi_program(char **command)
{
    for (char **word = command; *word; word++) {
        const char *program =
            is_program(*word) ? text_of("%s%s", **word == '/' ? "" : "./", *word) : find_program(*word);
        const char *libraries = program ? output_of("ldd", program) : "";
        if (line_of_mpi_library(libraries))
            return libraries;
    }
    return "";
}

const char *mpi_library_among(const char *libraries)
{
    const char *line = line_of_mpi_library(libraries);
    char path[4096], real[PATH_MAX];
    if (!line || sscanf(line, "%*s => %4095[^\n]", path) != 1 || !strrchr(path, '('))
        return NULL;
    strrchr(path, '(')[-1] = '\0';
    return realpath(path, real) ? text_of("%s", real) : NULL;
}

const char *linked_library(char **command)
{
    return mpi_library_among(libraries_of_mpi_program(command));
}
