/* Tells a launcher's options from the programs that it starts, and from their arguments. */
#include <stdlib.h>
#include <string.h>

#include "run.h"

/* An option that is not listed here is taken to have one value. If it has none, some of the program's
 * arguments pass for options, which is safer than missing one that chooses another transport. */
static const char mpirun_flags[] =
    /* Open MPI */
    "allow-run-as-root bind-to-core bind-to-socket bycore bynode byslot continuous d debug debug-daemons "
    "debug-daemons-file debug-devel disable-recovery display-allocation display-devel-allocation "
    "display-devel-map display-diffable-map display-map display-topo do-not-launch do-not-resolve "
    "enable-recovery fwd-mpirun-port get-stack-traces index-argv-by-rank leave-session-attached "
    "merge-stderr-to-stdout no-aggregate-help nolocal nooversubscribe noprefix novm oversubscribe pernode "
    "preload-binary q quiet report-bindings report-child-jobs-separately report-state-on-timeout "
    "set-cwd-to-session-dir show-progress tag-output timestamp-output tv use-hwthread-cpus v verbose xml "
    /* Hydra */
    "check_mpi disable-auto-cleanup disable-hostname-propagation disable-x enable-x envall envnone genvall "
    "genvnone l ordered-output pmi-port prepend-rank print-all-exitcodes print-rank-map rr skip-launch-node";
static const char srun_flags[] =
    "bcast compress contiguous disable-status exact exclusive hold immediate kill-on-bad-exit label "
    "multi-prog nice no-allocate no-kill overcommit overlap oversubscribe preserve-env propagate pty quiet "
    "quit-on-interrupt reboot resv-ports send-libs spread-job test-only unbuffered use-min-nodes verbose x11";
static const char srun_flag_letters[] = "EHIKOQXZklsuv";
static const char two_value_options[] =
    "mca gmca omca gomca pmixmca gpmixmca prtemca gprtemca append-env prepend-env";

bool is_option(const char *word, const char *names)
{
    if (word[0] != '-')
        return false;
    const char *name = word + (word[1] == '-' ? 2 : 1);
    return list_has(names, ' ', text_of("%.*s", (int)strcspn(name, "="), name));
}

/* How many of the following words belong to the option words[0]. */
static size_t count_values(enum launcher launcher, char **words)
{
    const char *option = words[0];
    if (!words[1] || words[1][0] == '-' || strchr(option, '='))
        return 0;
    if (launcher == SRUN && option[1] != '-') /* letters and a value may be joined, as in -ln2 */
        return strlen(option + 1 + strspn(option + 1, srun_flag_letters)) == 1;
    if (is_option(option, launcher == SRUN ? srun_flags : mpirun_flags))
        return 0;
    bool has_two =
        is_option(option, two_value_options) || (is_option(option, "genv env") && !strchr(words[1], '='));
    return has_two && words[2] ? 2 : 1;
}

struct launcher_option option_at(enum launcher launcher, char **words)
{
    size_t count = count_values(launcher, words);
    const char *equals = strchr(words[0], '=');
    return (struct launcher_option){words, count, count ? words[count] : equals ? equals + 1 : NULL, NULL};
}

struct launcher_option *parse_options(enum launcher launcher, char **words)
{
    struct launcher_option *options = NULL, **end = &options;
    for (bool in_program = false; *words; words++) {
        if (strcmp(*words, ":") == 0) {
            in_program = false;
        } else if (in_program || **words != '-' || strcmp(*words, "--") == 0) {
            /* A wrapper may have plain words of its own, as in: timeout 600 ./launch.sh -x NAME ./app */
            in_program =
                in_program || launcher != LAUNCHER_UNKNOWN || linked_library((char *[]){*words, NULL});
        } else {
            *end = keep_until_exit(malloc(sizeof **end));
            **end = option_at(launcher, words);
            words += (*end)->value_count;
            end = &(*end)->next;
        }
    }
    return options;
}

bool has_option(const struct job *job, const char *names)
{
    const struct launcher_option *option = job->options;
    while (option && !is_option(option->words[0], names))
        option = option->next;
    return option != NULL;
}

void set_option_value(struct launcher_option *option, char *value)
{
    char **last = &option->words[option->value_count];
    *last = option->value_count ? value : text_of("%.*s=%s", (int)strcspn(*last, "="), *last, value);
    option->value = value;
}
