/* Finds a user's own choice of another transport. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../commands.h"
#include "run.h"

struct check {
    const struct setting *settings;
    const char *folder;
    const char *place;
    bool can_replace; /* our value wins over one in the environment, but not over an argument */
};

/* An Open MPI list such as "^ucx" chooses nothing, unless it leaves us out. */
static bool only_excludes(const char *value, const char *needed)
{
    if (*value++ != '^')
        return false;
    const char *excluded = text_of(",%s,", value);
    for (char *rest = text_of("%s", needed), *item; (item = strsep(&rest, ","));)
        if (strstr(excluded, text_of(",%s,", item)))
            return false;
    return true;
}

static int check_value(const struct check *check, const char *name, const char *value)
{
    const struct setting *setting = check->settings;
    while (setting->name && strcmp(setting->name, name) != 0)
        setting++;
    if (!setting->name || setting->rule == TUNING || strcmp(value, setting->value) == 0 ||
        (check->can_replace && !*value))
        return EXIT_GOOD;
    if (setting->rule == FOLDER)
        return check->can_replace || starts_with_folder(value, check->folder)
                   ? EXIT_GOOD
                   : command_failed("%s=%s in %s hides libtransport: set it in the environment instead", name,
                                    value, check->place);
    if ((check->can_replace || setting->rule == UNUSED) && only_excludes(value, setting->value))
        return EXIT_GOOD;
    return command_failed(
        "%s=%s in %s would let the job use another transport: remove it (libtransport needs %s), "
        "and choose a fabric with TRANSPORT_PROVIDERS",
        name, value, check->place, setting->value);
}

static int check_assignment(const struct check *check, const char *word)
{
    char *value = text_of("%s", word);
    const char *name = strsep(&value, "=");
    return name && value ? check_value(check, name, value) : EXIT_GOOD;
}

static int check_words(const struct check *check, char **words)
{
    static const char export[] = "--export=";
    int status = EXIT_GOOD;
    for (char **word = words; *word && status == EXIT_GOOD; word++) {
        bool has_pair = word[1] && word[2];
        bool joined = strncmp(*word, export, strlen(export)) == 0;
        if (has_pair && (is_option(*word, "mca") || is_option(*word, "gmca") || is_option(*word, "omca") ||
                         is_option(*word, "gomca"))) {
            status = check_value(check, text_of("OMPI_MCA_%s", word[1]), word[2]);
        } else if (has_pair && (is_option(*word, "genv") || is_option(*word, "env"))) {
            status = check_value(check, word[1], word[2]);
        } else if (joined || (word[1] && is_option(*word, "export"))) {
            char *rest = text_of("%s", joined ? *word + strlen(export) : word[1]);
            while (rest && status == EXIT_GOOD)
                status = check_assignment(check, strsep(&rest, ","));
        } else {
            status = check_assignment(check, *word);
        }
    }
    return status;
}

/* One that cannot be read is for the launcher to report. */
static int check_file(struct check check, const char *path)
{
    enum { WORDS_PER_LINE = 4096 };
    FILE *file = fopen(path, "re");
    if (!file)
        return EXIT_GOOD;
    check.place = path;
    int status = EXIT_GOOD;
    char *line = NULL;
    for (size_t size = 0; status == EXIT_GOOD && getline(&line, &size, file) > 0;) {
        char *words[WORDS_PER_LINE + 1], *rest = line;
        size_t count = 0;
        line[strcspn(line, "#")] = '\0';
        while (count < WORDS_PER_LINE && (words[count] = strtok_r(rest, " \t\r\n\"'", &rest)))
            count++;
        words[count] = NULL;
        status = check_words(&check, words);
    }
    free(line);
    fclose(file);
    return status;
}

int refuse_other_transports(char **command, const struct setting *settings, const char *folder)
{
    struct check check = {settings, folder, "the environment", true};
    int status = EXIT_GOOD;
    for (const struct setting *setting = settings; setting->name && status == EXIT_GOOD; setting++) {
        const char *value = getenv(setting->name);
        if (value)
            status = check_value(&check, setting->name, value);
    }
    check = (struct check){settings, folder, "the command", false};
    for (char **word = command; *word && word[1] && status == EXIT_GOOD; word++)
        if (is_option(*word, "app") || is_option(*word, "configfile") || is_option(*word, "tune"))
            status = check_file(check, word[1]);
    return status == EXIT_GOOD ? check_words(&check, command) : status;
}
