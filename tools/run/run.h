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

/* Open MPI's collectives that bring their own transports. */
#define NO_FOREIGN_COLLECTIVES                                                                               \
    {"OMPI_MCA_coll_hcoll_enable", "0", REQUIRED},                                                           \
    {                                                                                                        \
        "OMPI_MCA_coll_ucc_enable", "0", REQUIRED                                                            \
    }

struct job {
    char **command; /* empty under `--print --mpi MPI` alone */
    enum mpi mpi;
    enum launcher launcher;
    const char *launcher_path; /* the command's first word without symbolic links, or NULL */
    const char *library;       /* the libmpi that the program links, without symbolic links, or NULL */
};

/* How an MPI loads libtransport. */
struct route {
    const struct setting *settings; /* ends at a NULL name */
    const char *folder;             /* holds the modules that it loads */
};

/* recognise.c: fills in a job that has a command. An MPI that is known already stays. */
int recognise(struct job *job);

/* components.c, libfabric.c: each fills in the route and returns NULL, or returns a sentence that says why
 * this job cannot take it and what to do. The components are only for Open MPI. */
const char *route_by_components(const struct job *job, struct route *route);
const char *route_by_libfabric(const struct job *job, struct route *route);

/* conflicts.c: fails if the environment, the command or a file of options that it names contradicts a
 * setting. */
int refuse_other_transports(char **command, const struct setting *settings, const char *folder);

/* settings.c */

extern bool printing;
void set(const char *name, const char *value);
void apply(const struct setting *settings, const char *folder);

/* lib/transport/NAME of this installation. */
const char *module_folder(const char *name);

/* NULL if the file is there, or else a sentence that names the package which its build needs. */
const char *missing_module(const char *folder, const char *file, const char *package);

/* forward.c */

int check_srun_exports(char **command);

/* Returns the command to run. */
char **forward(const struct job *job);

/* programs.c */

/* What a program prints on stdout; "" if it cannot be run. */
const char *output_of(const char *program, const char *argument);

/* Searches PATH, and resolves symbolic links. NULL if there is no such program. */
char *find_program(const char *name);

/* The path of `name` in the folder that holds `path`. */
const char *beside(const char *path, const char *name);

bool file_holds(const char *path, const char *text);

/* The MPI library that a program among these words links, without symbolic links; NULL if none is seen. */
const char *linked_library(char **command);

/* text.c */

/* Returns `memory`, which nobody need free. Exits if it is NULL. */
void *keep_until_exit(void *memory);

size_t count_words(char **words);

/* Whether a word is this option, written with one dash or two. */
bool is_option(const char *word, const char *name);

/* NULL if the command lacks it. */
char **find_option(char **command, const char *name);

/* Whether a colon list begins with this folder. */
bool starts_with_folder(const char *path, const char *folder);

/* As asprintf(), but the text lasts until exit, which is at once if there is no memory. */
char *text_of(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
