/* Makes each launcher carry the settings to the ranks on other nodes. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../commands.h"
#include "run.h"

/* The end of the words that may assign to the launcher's environment, as in: env NAME=VALUE mpirun. If the
 * launcher is inside a script, only a leading env is known to come before it. */
static char **end_of_prefix(const struct job *job)
{
    char **word = job->command;
    if (job->launcher_word)
        return job->launcher_word;
    if (*word && strcmp(basename(*word), "env") == 0)
        for (word++;
             *word && (strchr(*word, '=') || **word == '-' || is_option(word[-1], "u unset C chdir"));)
            word++;
    return word;
}

/* The last word there that assigns to this variable, or NULL. */
static char **assignment_in_prefix(const struct job *job, const char *name)
{
    for (char **word = end_of_prefix(job); word > job->command;)
        if (starts_with(*--word, text_of("%s=", name)))
            return word;
    return NULL;
}

/* An assignment in the command would beat our variable, so it gets the value too. */
static void set_for_launcher(struct job *job, struct variable **variables, const char *name,
                             const char *value)
{
    char **assignment = assignment_in_prefix(job, name);
    if (assignment)
        *assignment = text_of("%s=%s", name, value);
    set_variable(variables, name, value);
}

static void add_if_users(struct variable **needed, const char *entry)
{
    int length = (int)strcspn(entry, "=");
    if (is_user_variable(entry))
        set_variable(needed, text_of("%.*s", length, entry), entry + length + 1);
}

/* Ours and the user's own for libtransport. Open MPI's launchers carry OMPI_* and PMIX_* by themselves. */
static struct variable *needed_by_ranks(const struct job *job, const struct variable *ours)
{
    struct variable *needed = NULL;
    for (char **entry = environ; *entry; entry++)
        add_if_users(&needed, *entry);
    for (char **word = job->command, **end = end_of_prefix(job); *word && word < end; word++)
        add_if_users(&needed, *word);
    for (; ours; ours = ours->next)
        if (!starts_with(ours->name, "OMPI_") && !starts_with(ours->name, "PMIX_"))
            set_variable(&needed, ours->name, ours->value);
    return needed;
}

/* Puts "OPTION NAME=VALUE" for each variable after the launcher and, if asked, after each ":". */
static char **with_options(char **command, char *option, const struct variable *needed, bool for_each_program)
{
    size_t words = count_words(command), added = 0;
    for (const struct variable *variable = needed; variable; variable = variable->next)
        added += 2;
    char **longer = keep_until_exit(calloc(words * (1 + added) + 1, sizeof *longer)), **next = longer;
    for (size_t i = 0; i < words; i++) {
        *next++ = command[i];
        if (i > 0 && !(for_each_program && strcmp(command[i], ":") == 0))
            continue;
        for (const struct variable *variable = needed; variable; variable = variable->next) {
            *next++ = option;
            *next++ = text_of("%s=%s", variable->name, variable->value);
        }
    }
    return longer;
}

/* `list` may be NULL, and may give a value with a name. */
static char *with_names(const char *list, char separator, const struct variable *needed)
{
    char *longer = text_of("%s", list ? list : "");
    for (; needed; needed = needed->next)
        if (!strstr(text_of("%c%s", separator, longer), text_of("%c%s=", separator, needed->name)))
            longer = list_with(longer, separator, needed->name);
    return longer;
}

/* Open MPI 4.1 takes either -x options or a list of names, and refuses both together. The command's -x does
 * not apply to an --app file's programs, but the parameter that holds a --tune file's -x does. */
static void forward_through_orte(struct job *job, const struct variable *needed, struct variable **variables)
{
    static const char list[] = "OMPI_MCA_mca_base_env_list";
    if (job->has_x_option && job->launcher == ORTE && !job->prints && !has_option(job, "app")) {
        job->command = with_options(job->command, "-x", needed, true);
    } else if (job->has_x_option) {
        set_variable(variables, "OMPI_MCA_mca_base_env_list_internal",
                     with_names(job->file_x_options, ';', needed));
    } else {
        const char *delimiter = chosen_value(job, "OMPI_MCA_mca_base_env_list_delimiter");
        char *names =
            with_names(chosen_value(job, list), *(delimiter && *delimiter ? delimiter : ";"), needed);
        for (struct launcher_option *option = job->options; option; option = option->next)
            if (option->value_count == 2 && strcmp(option->words[1], "mca_base_env_list") == 0)
                set_option_value(option, names);
        set_for_launcher(job, variables, list, names);
    }
}

static void forward_through_prrte(struct job *job, const struct variable *needed, struct variable **variables)
{
    const char *list = chosen_value(job, PMIX_FORWARDED_LIST);
    set_for_launcher(job, variables, PMIX_FORWARDED_LIST,
                     with_names(list ? list : PMIX_FORWARDED_DEFAULT, ',', needed));
}

static int forward_through_hydra(struct job *job, const struct variable *needed)
{
    if (!job->limits_environment)
        return EXIT_GOOD;
    if (job->prints || job->launcher != HYDRA)
        return command_failed(
            "HYDRA_ENV, I_MPI_HYDRA_ENV or an option such as -genvnone keeps the settings from the ranks: "
            "remove it, or put `transportctl run --` directly before mpiexec");
    job->command = with_options(job->command, "-genv", needed, false);
    return EXIT_GOOD;
}

static bool exports_all(const char *list)
{
    return strcasestr(text_of(",%s,", list), ",ALL,");
}

/* `sbatch --export` leaves its list in this variable, and srun then exports only that. */
static const char *slurm_export_variable(void)
{
    return getenv("SRUN_EXPORT_ENV") ? "SRUN_EXPORT_ENV" : "SLURM_EXPORT_ENV";
}

/* `exported` is the list that applies unless the command has one, or NULL. */
static int check_exports(const char *slurm_command, const struct launcher_option *options,
                         const char *exported)
{
    for (const struct launcher_option *option = options; option; option = option->next)
        if (is_option(option->words[0], "export"))
            exported = option->value;
    if (exported && !exports_all(exported))
        return command_failed(
            "%s would export only \"%s\", so the ranks would not use libtransport: give it --export=ALL",
            slurm_command, exported);
    return EXIT_GOOD;
}

/* The list that the command itself puts in srun's environment, or NULL. */
static const char *exports_in_prefix(const struct job *job)
{
    char **assignment = assignment_in_prefix(job, "SRUN_EXPORT_ENV");
    if (!assignment)
        assignment = assignment_in_prefix(job, slurm_export_variable());
    return assignment ? strchr(*assignment, '=') + 1 : NULL;
}

/* For an srun that a job script or a wrapper runs out of our sight. */
static void make_srun_export_all(struct variable **variables)
{
    const char *exported = getenv(slurm_export_variable());
    if (exported && !exports_all(exported))
        set_variable(variables, slurm_export_variable(),
                     strchr(exported, '=') ? text_of("ALL,%s", exported) : "ALL");
}

int forward(struct job *job, struct variable **variables)
{
    if (job->launcher == SRUN && job->prints)
        make_srun_export_all(variables);
    if (job->launcher == SRUN)
        return check_exports("srun", job->options, job->prints ? NULL : getenv(slurm_export_variable()));
    if (uses_srun(job) && check_exports("srun", job->options, exports_in_prefix(job)) != EXIT_GOOD)
        return EXIT_PROBLEM;
    if (!job->prints && strcmp(basename(job->command[0]), "sbatch") == 0 &&
        check_exports("sbatch", parse_options(SRUN, job->command + 1), getenv("SBATCH_EXPORT")) != EXIT_GOOD)
        return EXIT_PROBLEM;
    const struct variable *needed = needed_by_ranks(job, *variables);
    if (job->prints || job->launcher == LAUNCHER_UNKNOWN)
        make_srun_export_all(variables);
    if (job->mpi == MPICH || job->mpi == INTEL_MPI)
        return forward_through_hydra(job, needed);
    if (needed && job->mpi == OPEN_MPI_4)
        forward_through_orte(job, needed, variables);
    else if (needed)
        forward_through_prrte(job, needed, variables);
    return EXIT_GOOD;
}
