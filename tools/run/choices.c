/* Gathers the values that the user and the site have given to variables and to MCA parameters. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../commands.h"
#include "run.h"

#define MCA_PREFIX "OMPI_MCA_"
#define SITE_FILE "openmpi-mca-params.conf"

/* Where some words come from. */
struct source {
    struct job *job;
    const char *place;
    enum origin origin;
    bool has_parameters; /* a file of "NAME = VALUE" lines for MCA parameters */
};

/* Sources are read from the weakest to the strongest. */
static void add(const struct source *source, const char *name, const char *value)
{
    struct choice *choice = keep_until_exit(malloc(sizeof *choice));
    *choice = (struct choice){text_of("%s", name), text_of("%s", value), source->place, source->origin,
                              source->job->choices};
    source->job->choices = choice;
}

const char *chosen_value(const struct job *job, const char *name)
{
    const struct choice *choice = job->choices;
    while (choice && strcmp(choice->name, name) != 0)
        choice = choice->next;
    return choice ? choice->value : NULL;
}

static void read_assignment(const struct source *source, const char *word)
{
    const char *equals = strchr(word, '=');
    if (equals)
        add(source, text_of("%.*s", (int)(equals - word), word), equals + 1);
}

static void read_option(const struct source *source, const struct launcher_option *option)
{
    struct job *job = source->job;
    char **words = option->words;
    job->limits_environment |= is_option(words[0], "genvnone envnone genvlist envlist genvexcl envexcl");
    if (!option->value)
        return;
    if (option->value_count == 2 && is_option(words[0], "mca gmca omca gomca")) {
        add(source, text_of(MCA_PREFIX "%s", words[1]), option->value);
    } else if (option->value_count == 2 && is_option(words[0], "genv env")) {
        add(source, words[1], option->value);
    } else if (is_option(words[0], "x")) {
        job->has_x_option = true;
        if (source->has_parameters)
            job->file_x_options = list_with(job->file_x_options, ';', option->value);
        read_assignment(source, option->value);
    } else if (is_option(words[0], "export")) {
        for (char *rest = text_of("%s", option->value); rest;)
            read_assignment(source, strsep(&rest, ","));
    } else {
        read_assignment(source, option->value);
    }
}

/* Besides the launcher's options, env(1) or a container's --env may set variables, as in: mpirun env
 * NAME=VALUE ./app */
static void read_command(const struct source *source, char **words, const struct launcher_option *options)
{
    for (; options; options = options->next)
        read_option(source, options);
    for (bool after_env = false; *words; words++) {
        if (after_env)
            read_assignment(source, *words);
        bool belongs_to_env =
            after_env && (strchr(*words, '=') || **words == '-' || is_option(words[-1], "u unset C chdir"));
        after_env = belongs_to_env || strcmp(basename(*words), "env") == 0 || strcmp(*words, "--env") == 0;
    }
}

/* Splits in place, at blanks outside quotes, and drops the quotes. The list ends with NULL. */
static char **split_words(char *line)
{
    char **words = keep_until_exit(calloc(strlen(line) + 1, sizeof *words)), **next = words;
    while (*(line += strspn(line, " \t"))) {
        char *end = *next++ = line, quote = 0;
        for (; *line && (quote || !strchr(" \t", *line)); line++) {
            if (*line == quote)
                quote = '\0';
            else if (!quote && strchr("\"'", *line))
                quote = *line;
            else
                *end++ = *line;
        }
        line += *line != '\0';
        *end = '\0';
    }
    return words;
}

static void read_line(const struct source *source, char *line)
{
    char name[256];
    int value_start = 0;
    size_t length = strcspn(line, "#\r\n");
    while (length && strchr(" \t", line[length - 1]))
        length--;
    line[length] = '\0';
    if (source->has_parameters && sscanf(line, " %255[A-Za-z0-9_] = %n", name, &value_start) == 1 &&
        value_start) {
        add(source, text_of(MCA_PREFIX "%s", name), line + value_start);
        return;
    }
    char **words = split_words(line);
    enum launcher launcher = source->job->launcher;
    if (!source->has_parameters) {
        read_command(source, words, parse_options(launcher, words));
        return;
    }
    for (; *words; words++) { /* no program ends the options here */
        struct launcher_option option = option_at(launcher, words);
        if (**words == '-')
            read_option(source, &option);
    }
}

static mode_t type_of_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status.st_mode & S_IFMT : 0;
}

/* Reading anything but a regular file could leave nothing for the launcher. A file that cannot be read is for
 * the launcher to report. */
static void read_file(const struct source *source, const char *path)
{
    FILE *file = type_of_file(path) == S_IFREG ? fopen(path, "re") : NULL;
    if (!file)
        return;
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, file) > 0;)
        read_line(source, line);
    free(line);
    fclose(file);
}

/* Moves a pipe's contents to a memory file that the launcher inherits, and returns the path of that. */
static char *copy_pipe(const char *path)
{
    char bytes[BUFSIZ];
    int from = open(path, O_RDONLY | O_CLOEXEC), to = memfd_create("app-file", 0);
    ssize_t count = -1;
    while (from >= 0 && to >= 0 && (count = read(from, bytes, sizeof bytes)) > 0 &&
           write(to, bytes, (size_t)count) == count) {
    }
    if (count != 0)
        exit(command_failed("cannot copy %s: %m", path));
    close(from);
    return text_of("/dev/fd/%d", to);
}

static void read_app_file(struct job *job, struct launcher_option *option)
{
    struct source source = {job, option->value, ARGUMENT, false};
    if (!job->prints && job->launcher != LAUNCHER_UNKNOWN && type_of_file(option->value) == S_IFIFO)
        set_option_value(option, copy_pipe(option->value));
    read_file(&source, option->value);
}

static void read_parameter_file(struct job *job, const char *path, enum origin origin)
{
    read_file(&(struct source){job, path, origin, true}, path);
}

/* The first file in the list wins. */
static void read_parameter_files(struct job *job, const char *list, enum origin origin)
{
    char *paths = text_of("%s", list);
    for (char *comma; (comma = strrchr(paths, ',')); *comma = '\0')
        read_parameter_file(job, comma + 1, origin);
    read_parameter_file(job, paths, origin);
}

static bool has_site_file(const char *folder)
{
    return access(text_of("%s/" SITE_FILE, folder), F_OK) == 0;
}

/* Open MPI's sysconfdir. ompi_info is asked last, because it takes a quarter of a second. */
static const char *site_folder(const struct job *job)
{
    if (getenv("OPAL_SYSCONFDIR"))
        return getenv("OPAL_SYSCONFDIR");
    const char *info = job->launcher == ORTE || job->launcher == PRRTE
                           ? beside(job->launcher_path, "ompi_info")
                           : find_program("ompi_info");
    if (!info)
        return "";
    if (has_site_file(beside(info, "../etc")))
        return beside(info, "../etc");
    if (strcmp(info, "/usr/bin/ompi_info") == 0 && has_site_file("/etc/openmpi"))
        return "/etc/openmpi";
    const char *line = strstr(output_of(info, "--all"), " Sysconfdir: ");
    const char *path = line ? line + strlen(" Sysconfdir: ") : "";
    return text_of("%.*s", (int)strcspn(path, "\n"), path);
}

/* The parameter files are the weakest source, but the others say which they are. */
static void read_open_mpi_files(struct job *job)
{
    const char *site = site_folder(job), *home = getenv("HOME");
    const char *named = chosen_value(job, MCA_PREFIX "mca_base_param_files");
    if (!named)
        named = chosen_value(job, MCA_PREFIX "mca_param_files");
    const char *tuning = chosen_value(job, MCA_PREFIX "mca_base_envar_file_prefix");
    struct choice *stronger = job->choices, **end = &stronger;
    job->choices = NULL;
    read_parameter_files(
        job, named ? named : text_of("%s/.openmpi/mca-params.conf,%s/" SITE_FILE, home ? home : "", site),
        PARAMETER_FILE);
    if (tuning)
        read_parameter_files(job, tuning, PARAMETER_FILE);
    while (*end)
        end = &(*end)->next;
    *end = job->choices;
    job->choices = stronger;
    read_parameter_file(job, text_of("%s/openmpi-mca-params-override.conf", site), ARGUMENT);
}

static bool is_set_to_other_than(const struct job *job, const char *name, const char *value)
{
    const char *actual = chosen_value(job, name);
    return actual && strcmp(actual, value) != 0;
}

void read_choices(struct job *job)
{
    for (char **variable = environ; *variable; variable++)
        read_assignment(&(struct source){job, "the environment", ENVIRONMENT, false}, *variable);
    for (struct launcher_option *option = job->options; option; option = option->next) {
        if (option->value && is_option(option->words[0], "app configfile"))
            read_app_file(job, option);
        else if (option->value && is_option(option->words[0], "tune"))
            read_parameter_files(job, option->value, ARGUMENT);
    }
    read_command(&(struct source){job, "the command", ARGUMENT, false}, job->command, job->options);
    job->limits_environment |=
        is_set_to_other_than(job, "HYDRA_ENV", "all") || is_set_to_other_than(job, "I_MPI_HYDRA_ENV", "all");
    if (job->mpi != MPICH && job->mpi != INTEL_MPI)
        read_open_mpi_files(job);
}
