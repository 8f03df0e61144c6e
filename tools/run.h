/* The parts of `transportctl run`. Functions that return an int return an exit status, having said why. */
#ifndef TOOLS_RUN_H
#define TOOLS_RUN_H

#include <stdbool.h>
#include <stddef.h>

enum mpi { MPI_UNKNOWN, OPEN_MPI_4, OPEN_MPI_5, MPICH, INTEL_MPI, MPI_COUNT };
enum launcher { LAUNCHER_UNKNOWN, ORTE, PRRTE, HYDRA, SRUN };

/* One variable that an MPI needs. */
struct setting {
    const char *name, *value;
    enum {
        REQUIRED, /* a user's other value chooses another transport */
        GUARDED,  /* as REQUIRED, but it need not be set */
        UNUSED,   /* as REQUIRED, but nothing travels by it, so a user's list of exclusions is harmless */
        TUNING,   /* only a default: a user's own value stands */
        FOLDER    /* the value is a folder of ours, which goes first in this search path */
    } rule;
};

/* Finds the command's launcher and, unless `*mpi` is known already, its MPI. */
int recognise(char **command, enum launcher *launcher, enum mpi *mpi);

/* Fails if the environment, the command or a file of options that it names contradicts a setting. */
int refuse_other_transports(char **command, const struct setting *settings, const char *folder);

/* Whether a word is this option, written with one dash or two. */
bool is_option(const char *word, const char *name);

/* NULL if the command lacks it. */
char **find_option(char **command, const char *name);

/* Whether a colon list begins with this folder. */
bool starts_with_folder(const char *path, const char *folder);

/* As asprintf(), but the text lasts until exit, which is at once if there is no memory. */
char *text_of(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
