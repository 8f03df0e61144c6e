/* Gathers the values that the user and the site have given to variables and to MCA parameters. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

static bool is_one_of(const char *word, const char *options)
{
    return word[0] == '-' && list_has(options, ' ', word + (word[1] == '-' ? 2 : 1));
}

static void read_words(const struct source *source, char **words)
{
    struct job *job = source->job;
    for (char **word = words; *word; word++) {
        bool has_pair = word[1] && word[2];
        job->limits_environment |= is_one_of(*word, "genvnone envnone genvlist envlist genvexcl envexcl");
        if (has_pair && is_one_of(*word, "mca gmca omca gomca")) {
            add(source, text_of(MCA_PREFIX "%s", word[1]), word[2]);
        } else if (has_pair && is_one_of(*word, "genv env") && !strchr(word[1], '=')) {
            add(source, word[1], word[2]);
        } else if (word[1] && is_option(*word, "x")) {
            job->has_x_option = true;
            if (source->has_parameters)
                job->file_x_options = list_with(job->file_x_options, ';', word[1]);
        } else if (starts_with(*word, "--export=") || (word[1] && is_option(*word, "export"))) {
            char *rest = text_of("%s", strchr(*word, '=') ? strchr(*word, '=') + 1 : word[1]);
            while (rest)
                read_assignment(source, strsep(&rest, ","));
        } else {
            read_assignment(source, *word);
        }
    }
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
    char **words = keep_until_exit(calloc(length + 1, sizeof *words)), **next = words;
    while ((*next = strtok_r(line, " \t\"'", &line)))
        next++;
    read_words(source, words);
}

/* A file that cannot be read is for the launcher to report. */
static void read_file(struct job *job, const char *path, enum origin origin, bool has_parameters)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, file) > 0;)
        read_line(&(struct source){job, path, origin, has_parameters}, line);
    free(line);
    fclose(file);
}

/* The first file in the list wins. */
static void read_parameter_files(struct job *job, const char *list, enum origin origin)
{
    char *paths = text_of("%s", list);
    for (char *comma; (comma = strrchr(paths, ',')); *comma = '\0')
        read_file(job, comma + 1, origin, true);
    read_file(job, paths, origin, true);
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
    read_file(job, text_of("%s/openmpi-mca-params-override.conf", site), ARGUMENT, true);
}

static bool is_set_to_other_than(const char *name, const char *value)
{
    const char *actual = getenv(name);
    return actual && strcmp(actual, value) != 0;
}

void read_choices(struct job *job)
{
    for (char **variable = environ; *variable; variable++)
        read_assignment(&(struct source){job, "the environment", ENVIRONMENT, false}, *variable);
    job->limits_environment =
        is_set_to_other_than("HYDRA_ENV", "all") || is_set_to_other_than("I_MPI_HYDRA_ENV", "all");
    for (char **word = job->command; *word && word[1]; word++) {
        if (is_one_of(*word, "app configfile"))
            read_file(job, word[1], ARGUMENT, false);
        else if (is_option(*word, "tune"))
            read_parameter_files(job, word[1], ARGUMENT);
    }
    read_words(&(struct source){job, "the command", ARGUMENT, false}, job->command);
    if (job->mpi != MPICH && job->mpi != INTEL_MPI)
        read_open_mpi_files(job);
}
