/* transportctl run: starts an MPI job on libtransport. */
#include <dlfcn.h>
#include <getopt.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <transport.h>
#include <unistd.h>

#include "commands.h"
#include "run.h"

static const char usage[] =
    "Usage: transportctl run [--print] [--mpi MPI] -- LAUNCHER [ARGUMENT...]\n\n"
    "Runs an MPI job on libtransport. LAUNCHER is the mpirun or mpiexec of Open MPI 4.1 or 5, MPICH or\n"
    "Intel MPI, or srun. The settings that the MPI needs, and every TRANSPORT_* variable, reach all ranks.\n"
    "It fails rather than let the job use another transport. Otherwise the exit status is the launcher's.\n\n"
    "  --print     run nothing; print the settings as shell commands, for a job script or module file\n"
    "  --mpi MPI   openmpi4, openmpi5, mpich or intel, where that cannot be told from the command;\n"
    "              LAUNCHER may then be any program, and with --print may be left out\n\n"
    "Example: transportctl run -- mpirun -n 2 ./app\n";

/* These bring their own transports to collectives. */
#define NO_FOREIGN_COLLECTIVES                                                                               \
    {"OMPI_MCA_coll_hcoll_enable", "0", REQUIRED},                                                           \
    {                                                                                                        \
        "OMPI_MCA_coll_ucc_enable", "0", REQUIRED                                                            \
    }
#define OUR_LIBFABRIC_PROVIDER                                                                               \
    {"FI_PROVIDER_PATH", "", FOLDER}, {"FI_TRANSPORT_INJECT_SIZE", "0", TUNING},                             \
        {"FI_TRANSPORT_AWAIT_DELIVERY", "no", TUNING},                                                       \
    {                                                                                                        \
        "FI_PROVIDER", "transport", REQUIRED                                                                 \
    }

static const struct setting open_mpi_4[] = {
    {"OMPI_MCA_mca_base_component_path", "SYSTEM_DEFAULT:USER_DEFAULT", FOLDER},
    {"OMPI_MCA_pml", "transport", REQUIRED},
    {"OMPI_MCA_osc", "transport,sm", REQUIRED},
    {"OMPI_MCA_btl", "self", UNUSED},
    {"OMPI_MCA_coll_sm_priority", "0", GUARDED},
    NO_FOREIGN_COLLECTIVES,
    {"OMPI_MCA_mpi_yield_when_idle", "0", TUNING}, /* tp_poll() gives way by itself */
    {0},
};

static const struct setting open_mpi_5[] = {
    OUR_LIBFABRIC_PROVIDER,
    {"OMPI_MCA_pml", "cm", REQUIRED},
    {"OMPI_MCA_mtl", "ofi", REQUIRED},
    {"OMPI_MCA_osc", "rdma,sm", REQUIRED},
    {"OMPI_MCA_btl", "self,ofi", REQUIRED},
    {"OMPI_MCA_opal_common_ofi_provider_include", "transport", REQUIRED},
    {"OMPI_MCA_mtl_ofi_provider_include", "transport", GUARDED},
    {"OMPI_MCA_btl_ofi_provider_include", "transport", GUARDED},
    NO_FOREIGN_COLLECTIVES,
    {"OMPI_MCA_mpi_yield_when_idle", "0", TUNING}, /* tp_poll() gives way by itself */
    {0},
};

static const struct setting mpich[] = {
    OUR_LIBFABRIC_PROVIDER,
    {"MPIR_CVAR_CH4_NETMOD", "ofi", REQUIRED},
    {"MPIR_CVAR_NOLOCAL", "1", REQUIRED},
    {"MPIR_CVAR_NO_LOCAL", "1", GUARDED},
    {"MPIR_CVAR_OFI_USE_PROVIDER", "transport", GUARDED},
    {0},
};

static const struct setting intel_mpi[] = {
    OUR_LIBFABRIC_PROVIDER,
    {"I_MPI_FABRICS", "ofi", REQUIRED},
    {"I_MPI_OFI_PROVIDER", "transport", GUARDED},
    {0},
};

static const struct recipe {
    const char *name;
    const struct setting *settings;
    const char *folder, *module, *package;
} recipes[MPI_COUNT] = {
    [OPEN_MPI_4] = {"openmpi4", open_mpi_4, "openmpi", "mca_pml_transport.so", "libopenmpi-dev"},
    [OPEN_MPI_5] = {"openmpi5", open_mpi_5, "ofi", "libtransport-fi.so", "libfabric-dev"},
    [MPICH] = {"mpich", mpich, "ofi", "libtransport-fi.so", "libfabric-dev"},
    [INTEL_MPI] = {"intel", intel_mpi, "ofi", "libtransport-fi.so", "libfabric-dev"},
};

static bool printing;

static void *lasting(void *memory)
{
    static struct kept {
        struct kept *earlier;
        void *memory;
    } * all;
    struct kept *kept = memory ? malloc(sizeof *kept) : NULL;
    if (!kept)
        exit(command_failed("out of memory"));
    *kept = (struct kept){all, memory};
    all = kept;
    return memory;
}

char *text_of(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return lasting(length < 0 ? NULL : text);
}

static void set(const char *name, const char *value)
{
    putenv(text_of("%s=%s", name, value));
    if (!printing)
        return;
    printf("export %s='", name);
    for (; *value; value++)
        *value == '\'' ? fputs("'\\''", stdout) : putchar(*value);
    puts("'");
}

static int find_folder(const struct recipe *recipe, const char **folder)
{
    Dl_info library;
    char path[PATH_MAX];
    if (!dladdr(tp_version(), &library) || !realpath(library.dli_fname, path))
        return command_failed("cannot tell where libtransport.so is");
    *strrchr(path, '/') = '\0';
    *folder = text_of("%s/transport/%s", path, recipe->folder);
    if (strchr(*folder, ':'))
        return command_failed("%s cannot go in a search path: install libtransport under a name without ':'",
                              *folder);
    if (access(text_of("%s/%s", *folder, recipe->module), R_OK) != 0)
        return command_failed("%s/%s: %m; install %s and build libtransport again", *folder, recipe->module,
                              recipe->package);
    return EXIT_GOOD;
}

static void apply(const struct setting *settings, const char *folder)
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

static size_t count_words(char **words)
{
    size_t count = 0;
    while (words[count])
        count++;
    return count;
}

/* The names of the variables that every rank must see, ending in NULL. */
static char **forwarded_names(void)
{
    static const char *const starts[] = {"TRANSPORT_",     "DAT_OVERRIDE=",         "TMI_CONFIG=",
                                         "FI_PROVIDER=",   "FI_PROVIDER_PATH=",     "FI_TRANSPORT_",
                                         "I_MPI_FABRICS=", "MPIR_CVAR_CH4_NETMOD=", "MPIR_CVAR_NOLOCAL="};
    char **names = lasting(calloc(count_words(environ) + 1, sizeof *names)), **next = names;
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
    char **longer = lasting(calloc(words * (1 + 2 * count_words(names)) + 1, sizeof *longer)),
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

static int check_srun_exports(char **command)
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

static int launch(char **command, enum mpi mpi)
{
    enum launcher launcher = LAUNCHER_UNKNOWN;
    const char *folder = NULL;
    int status = *command ? recognise(command, &launcher, &mpi) : EXIT_GOOD;
    if (status == EXIT_GOOD)
        status = find_folder(&recipes[mpi], &folder);
    if (status == EXIT_GOOD)
        status = refuse_other_transports(command, recipes[mpi].settings, folder);
    if (status == EXIT_GOOD && launcher == SRUN)
        status = check_srun_exports(command);
    if (status != EXIT_GOOD)
        return status;

    apply(recipes[mpi].settings, folder);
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
    if (printing || !*command)
        return EXIT_GOOD;
    execvp(command[0], command);
    return command_failed("%s: %m", command[0]);
}

int command_run(int argc, char **argv)
{
    static const struct option options[] = {{"print", no_argument, NULL, 'p'},
                                            {"mpi", required_argument, NULL, 'm'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    enum mpi mpi = MPI_UNKNOWN;
    for (int option; (option = getopt_long(argc, argv, "+h", options, NULL)) != -1;) {
        if (option == 'p') {
            printing = true;
        } else if (option == 'm') {
            for (mpi = MPI_COUNT - 1; mpi != MPI_UNKNOWN && strcmp(recipes[mpi].name, optarg) != 0;)
                mpi--;
            if (mpi == MPI_UNKNOWN)
                return command_misused("--mpi takes openmpi4, openmpi5, mpich or intel, not \"%s\"", optarg);
        } else if (option == 'h') {
            fputs(usage, stdout);
            return EXIT_GOOD;
        } else {
            return command_bad_option();
        }
    }
    if (optind == argc && !(printing && mpi != MPI_UNKNOWN))
        return command_misused("name the launcher, as in: transportctl run -- mpirun -n 2 ./app");
    return launch(argv + optind, mpi);
}
