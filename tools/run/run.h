/* The parts of `transportctl run`. Functions that return an int return an exit status, having said why. */
#ifndef TOOLS_RUN_H
#define TOOLS_RUN_H

#include <stdbool.h>
#include <stddef.h>

#include "mpi/selection/choice.h"
#include "mpi/selection/settings.h"

enum mpi { MPI_UNKNOWN, OPEN_MPI_4, OPEN_MPI_5, MPICH, INTEL_MPI, MPI_COUNT };
enum launcher { LAUNCHER_UNKNOWN, ORTE, PRRTE, HYDRA, SRUN };

/* As --mpi takes them. */
extern const char *const mpi_names[MPI_COUNT];

enum format { SH, TCL, LUA, MCA, FORMAT_COUNT };

/* As --format takes them. */
extern const char *const format_names[FORMAT_COUNT];

/* A value that the user or the site gave to a variable. An MCA parameter has its variable's name. */
struct choice {
    const char *name, *value;
    const char *place; /* a file, "the command" or "the environment" */
    enum origin {
        PARAMETER_FILE, /* the environment beats it */
        ENVIRONMENT,    /* our value replaces it */
        ARGUMENT        /* it beats the environment */
    } origin;
    struct choice *next;
};

/* One of a launcher's options, where it stands in a command or in a file's line. */
struct launcher_option {
    char **words; /* the option, and then its values */
    size_t value_count;
    const char *value; /* the last of those, or what follows the '=' in --NAME=VALUE; or NULL */
    struct launcher_option *next;
};

struct job {
    char **command; /* empty under `--print --mpi MPI` alone */
    bool prints;    /* the command is not run, so nothing can be added to it */
    enum mpi mpi;
    enum launcher launcher;
    char **launcher_word;            /* where the command names a launcher, even after a wrapper; or NULL */
    struct launcher_option *options; /* those in the command */
    const char *launcher_path;       /* the command's first word without symbolic links, or NULL */
    const char *library;             /* the libmpi that the program links, without symbolic links, or NULL */

    struct choice *choices;     /* the one that wins comes first */
    bool has_x_option;          /* Open MPI's -x, in the command or in any file */
    const char *file_x_options; /* the arguments of those in parameter and --tune files, with ';' between */
    bool limits_environment;    /* Hydra is told to forward only part of the environment */
};

/* What an MPI loads to use libtransport: our Open MPI components, or our libfabric provider. */
struct plugin {
    const struct setting *settings; /* ends at a NULL name */
    const char *folder;             /* holds the modules that it loads */
    bool left_to_mpi;               /* the MPI's own path is faster for this job, so it is left to that */
};

/* The variables that `run` sets or prints, in order. */
struct variable {
    const char *name, *value;
    struct variable *next;
};

/* What a site default does to one variable. */
struct change {
    const char *name;
    char separator;           /* of a list, whose earlier items stay; '\0' if `last` is the whole value */
    const char *first, *last; /* the items before and after those; `first` may be NULL */
};

/* ---- recognise.c ---- */

/* Finds the launcher, its options and the MPI of a job that has a command. If the MPI is known already,
 * checks it. */
int recognise(struct job *job);

/* Whether the command runs srun, directly or as a wrapper's argument. */
bool uses_srun(const struct job *job);

/* From what a launcher prints for --version. */
enum launcher launcher_of(const char *version);

/* ---- options.c ---- */

/* Whether a word is one of these options, which have spaces between them. It may have one dash or two, and
 * may end in =VALUE. */
bool is_option(const char *word, const char *names);

/* The option that begins at words[0]. */
struct launcher_option option_at(enum launcher launcher, char **words);

/* The options among the words that follow a launcher: those before the program, at first and after each ":".
 */
struct launcher_option *parse_options(enum launcher launcher, char **words);

bool has_option(const struct job *job, const char *names);

/* Replaces `value`, in the command too. */
void set_option_value(struct launcher_option *option, char *value);

/* ---- choices.c ---- */

/* Reads the environment, the command, the files that it names, and Open MPI's parameter files. If the command
 * names a pipe as its app file, it gets a copy instead. */
void read_choices(struct job *job);

/* The value that the job would have without us, or NULL. */
const char *chosen_value(const struct job *job, const char *name);

/* ---- components.c, libfabric.c ---- */

/* Each fills in the plugin and returns NULL, or returns a sentence that says why this job cannot use it and
 * what to do. The components are only for Open MPI. */
const char *choose_components(const struct job *job, struct plugin *plugin);
const char *choose_libfabric(const struct job *job, struct plugin *plugin);

/* Loads nothing: the settings of a job that is left to Open MPI 5. */
extern const struct plugin open_mpi_5_alone;

/* ---- hosts.c ---- */

/* Whether the command is Open MPI 5's mpirun, and nothing gives that a second host. False if in doubt. */
bool stays_on_one_node(const struct job *job);

/* ---- conflicts.c ---- */

/* Fails if one of the job's choices contradicts a setting. */
int refuse_other_transports(const struct job *job, const struct plugin *plugin);

/* ---- settings.c ---- */

/* lib/transport/NAME of this installation. */
const char *module_folder(const char *name);

/* NULL if the file is there, or else a sentence that names the package which its build needs. */
const char *missing_module(const char *folder, const char *file, const char *package);

/* What makes the job load the plugin. */
struct variable *variables_for(const struct job *job, const struct plugin *plugin);

/* Appends a variable, or replaces its value. */
void set_variable(struct variable **variables, const char *name, const char *value);

/* ---- forward.c ---- */

/* Makes the launcher carry the variables, and the user's own for libtransport, to every rank. It may add
 * to the variables and to the command. */
int forward(struct job *job, struct variable **variables);

/* ---- print.c ---- */

void print_variables(const struct variable *variables);

/* The changes end at a NULL name. */
int print_changes(enum format format, const struct change *changes);

/* From now on, an exit with any status but 0 prints a command that stops the script which evaluates it. */
void print_failure_at_exit(void);

/* ---- site_default.c ---- */

/* For the job's MPI, or for all if it has none. */
int print_site_default(const struct job *job, enum format format);

/* ---- programs.c ---- */

/* What a forked child prints on stdout while it runs `body`. Its stdin and stderr are /dev/null. */
const char *output_of_child(void (*body)(const void *argument), const void *argument);

/* What a program prints on stdout; "" if it cannot be run. */
const char *output_of(const char *program, const char *argument);

/* Searches PATH, and resolves symbolic links. NULL if there is no such program. */
char *find_program(const char *name);

/* The path of `name` in the folder that holds `path`. */
const char *beside(const char *path, const char *name);

bool file_holds(const char *path, const char *text);

/* What ldd says of the first program among these words that links an MPI; "" if there is none. */
const char *libraries_of_mpi_program(char **command);

/* The MPI library in such a list, without symbolic links; NULL if there is none. */
const char *mpi_library_among(const char *libraries);

/* mpi_library_among() for the list that libraries_of_mpi_program() gives. */
const char *linked_library(char **command);

/* ---- text.c ---- */

/* Returns `memory`, which nobody need free. Exits if it is NULL. */
void *keep_until_exit(void *memory);

size_t count_words(char **words);

bool starts_with(const char *text, const char *start);

/* Whether a colon list begins with this folder. */
bool starts_with_folder(const char *path, const char *folder);

/* The list, which may be NULL, with the item at its end unless it has it already. */
char *list_with(const char *list, char separator, const char *item);

/* As asprintf(), but the text lasts until exit, which is at once if there is no memory. */
char *text_of(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
