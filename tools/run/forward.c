/* Makes each launcher carry the settings to the ranks on other nodes. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../commands.h"
#include "run.h"

/* The names of the variables that every rank must see, ending in NULL. */
static char **forwarded_names(void)
{
    static const char *const starts[] = {"TRANSPORT_",     "DAT_OVERRIDE=",         "TMI_CONFIG=",
                                         "FI_PROVIDER=",   "FI_PROVIDER_PATH=",     "FI_TRANSPORT_",
                                         "I_MPI_FABRICS=", "MPIR_CVAR_CH4_NETMOD=", "MPIR_CVAR_NOLOCAL="};
    char **names = keep_until_exit(calloc(count_words(environ) + 1, sizeof *names)), **next = names;
    for (char **variable = environ; *variable; variable++)
        for (size_t i = 0; i < sizeof starts / sizeof *starts; i++)
            if (strncmp(*variable, starts[i], strlen(starts[i])) == 0)
                *next++ = text_of("%.*s", (int)strcspn(*variable, "="), *variable);
    return names;
}

/* Puts "OPTION NAME=VALUE" for each variable after the launcher and, if asked, after each ":". */
static char **with_options(char **command, char *option, bool for_each_program)
{
    char **names = forwarded_names();
    size_t words = count_words(command);
    char **longer = keep_until_exit(calloc(words * (1 + 2 * count_words(names)) + 1, sizeof *longer)),
         **next = longer;
    for (size_t i = 0; i < words; i++) {
        *next++ = command[i];
        if (i > 0 && !(for_each_program && strcmp(command[i], ":") == 0))
            continue;
        for (char **name = names; *name; name++) {
            *next++ = option;
            *next++ = text_of("%s=%s", *name, getenv(*name));
        }
    }
    return longer;
}

/* `earlier` may be NULL. */
static char *with_names(const char *earlier, const char *separator)
{
    char *list = text_of("%s", earlier ? earlier : "");
    for (char **name = forwarded_names(); *name; name++) {
        const char *all = text_of("%s%s%s", separator, list, separator);
        if (!strstr(all, text_of("%s%s%s", separator, *name, separator)) &&
            !strstr(all, text_of("%s%s=", separator, *name)))
            list = text_of("%s%s%s", list, *list ? separator : "", *name);
    }
    return list;
}

/* Open MPI 4.1 takes either -x or a list, and refuses both together. */
static char **forward_through_orte(char **command)
{
    static const char variable[] = "OMPI_MCA_mca_base_env_list";
    if (find_option(command, "x") && !printing)
        return with_options(command, "-x", true);
    for (char **word = command; *word && word[1]; word++)
        if (strcmp(*word, "mca_base_env_list") == 0)
            word[1] = with_names(word[1], ";");
    if (*forwarded_names())
        set(variable, with_names(getenv(variable), ";"));
    return command;
}

int check_srun_exports(char **command)
{
    const char *exported = getenv("SRUN_EXPORT_ENV") ? getenv("SRUN_EXPORT_ENV") : getenv("SLURM_EXPORT_ENV");
    for (char **word = command; *word; word++) {
        if (strncmp(*word, "--export=", strlen("--export=")) == 0)
            exported = strchr(*word, '=') + 1;
        else if (is_option(*word, "export"))
            exported = word[1];
    }
    if (exported && !strcasestr(text_of(",%s,", exported), ",ALL,"))
        return command_failed(
            "srun would export only \"%s\", so the ranks would not use libtransport: give it --export=ALL",
            exported);
    return EXIT_GOOD;
}

char **forward(const struct job *job)
{
    char **command = job->command;
    enum launcher launcher = job->launcher;
    enum mpi mpi = job->mpi;
    if (launcher == ORTE) {
        command = forward_through_orte(command);
    } else if (launcher == HYDRA) {
        if (find_option(command, "genvnone") || find_option(command, "envnone") ||
            find_option(command, "genvlist") || find_option(command, "envlist"))
            command = with_options(command, "-genv", false);
    } else if (launcher != SRUN && mpi == OPEN_MPI_5) {
        static const char variable[] = "PMIX_MCA_pmdl_ompi_include_envars";
        set(variable, with_names(getenv(variable) ? getenv(variable) : "OMPI_*", ","));
    } else if (launcher != SRUN && mpi == OPEN_MPI_4) {
        forward_through_orte((char *[]){NULL});
    }
    return command;
}
