/* Finds a user's own choice of another transport. */
#include <string.h>

#include "../commands.h"
#include "run.h"

/* A list such as "^ucx" chooses nothing, unless it leaves us out. */
static bool only_excludes(const char *value, const char *needed)
{
    if (*value++ != '^')
        return false;
    for (char *rest = text_of("%s", needed), *item; (item = strsep(&rest, ","));)
        if (list_has(value, ',', item))
            return false;
    return true;
}

static int check(const struct choice *choice, const struct setting *setting, const char *folder)
{
    bool replaced = choice->origin == ENVIRONMENT;
    if (choice->origin == PARAMETER_FILE || (replaced && !*choice->value))
        return EXIT_GOOD;
    if (setting->rule == FOLDER)
        return replaced || starts_with_folder(choice->value, folder)
                   ? EXIT_GOOD
                   : command_failed("%s=%s in %s hides libtransport: set it in the environment instead",
                                    choice->name, choice->value, choice->place);
    if (setting_allows(setting, choice->value) ||
        ((replaced || setting->rule == UNUSED) && only_excludes(choice->value, setting->value)))
        return EXIT_GOOD;
    return command_failed(
        "%s=%s in %s would let the job use another transport: remove it (libtransport needs %s), "
        "and choose a fabric with TRANSPORT_PROVIDERS",
        choice->name, choice->value, choice->place, setting->value);
}

int refuse_other_transports(const struct job *job, const struct plugin *plugin)
{
    for (const struct choice *choice = job->choices; choice; choice = choice->next)
        for (const struct setting *setting = plugin->settings; setting->name; setting++)
            if (strcmp(setting->name, choice->name) == 0 &&
                check(choice, setting, plugin->folder) != EXIT_GOOD)
                return EXIT_PROBLEM;
    return EXIT_GOOD;
}
