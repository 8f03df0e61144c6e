#include "conf/store.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/error.h"
#include "conf/parse.h"
#include "conf/settings.h"
#include "conf/text.h"

enum { PROBLEMS_SUMMARISED = 3 };

void problem_add(struct problems *problems, const char *file, unsigned line, const char *message)
{
    if (++problems->count > PROBLEMS_SHOWN_MAX + 1)
        return;
    if (problems->count > PROBLEMS_SHOWN_MAX)
        message = "too many problems: this one and the rest are not shown";
    if (problems->visit)
        problems->visit(&(tp_fact){.size = sizeof(tp_fact),
                                   .kind = TP_FACT_PROBLEM,
                                   .file = file,
                                   .line = line,
                                   .message = message},
                        problems->state);
    char *summary = problems->summary;
    size_t size = sizeof problems->summary;
    if (problems->count == PROBLEMS_SUMMARISED + 1)
        text_append(summary, size, "; ", "and more");
    else if (problems->count <= PROBLEMS_SUMMARISED && line)
        text_append(summary, size, "; ", "%s:%u: %s", file, line, message);
    else if (problems->count <= PROBLEMS_SUMMARISED)
        text_append(summary, size, "; ", "%s%s%s", file ? file : "", file ? ": " : "", message);
}

static void *allocated(void *memory)
{
    if (!memory)
        error_set(TP_ERR_MEMORY, "out of memory while reading the configuration");
    return memory;
}

/* Makes room for one more element in an array that doubles. */
static void *grown(void *array, size_t count, size_t size)
{
    return powerof2(count) ? allocated(reallocarray(array, MAX(2 * count, 1), size)) : array;
}

struct source *store_source(struct conf *conf, const char *name, size_t length)
{
    struct source *source = allocated(calloc(1, sizeof *source + length + 1));
    if (source) {
        memcpy(source->name, name, length);
        source->next = conf->sources;
        conf->sources = source;
    }
    return source;
}

bool store_assignment(struct conf *conf, struct assignment assignment)
{
    struct assignment *all = grown(conf->assignments, conf->assignment_count, sizeof *all);
    if (all) {
        conf->assignments = all;
        all[conf->assignment_count++] = assignment;
    }
    return all;
}

static bool store_entry(struct conf *conf, const struct site_entry *entry)
{
    struct site_entry *all = grown(conf->entries, conf->entry_count, sizeof *all);
    if (all) {
        conf->entries = all;
        all[conf->entry_count++] = *entry;
    }
    return all;
}

const struct assignment *store_find(const struct conf *conf, const tp_setting *setting)
{
    const struct assignment *best = NULL;
    char problem[PROBLEM_SIZE];
    for (size_t i = conf->assignment_count; i-- > 0;) {
        const struct assignment *next = &conf->assignments[i];
        if ((!best || next->origin > best->origin) && strcmp(next->name, setting->name) == 0 &&
            (next->origin != FROM_FILE || next->malformed || !*next->value ||
             setting_accepts(setting, next->value, problem)))
            best = next;
    }
    return best && (*best->value || best->malformed) ? best : NULL;
}

/* Returns the length, or -1 and errno. The text has a spare byte at its end. */
static ssize_t read_all(int fd, char **text)
{
    for (size_t length = 0, room = 0; length <= FILE_BYTES_MAX;) {
        if (length == room) {
            room = MIN(MAX(2 * room, 16384), FILE_BYTES_MAX + 1);
            char *larger = realloc(*text, room);
            if (!larger)
                return -1;
            *text = larger;
        }
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, *text + length, room - length));
        if (count <= 0)
            return count < 0 ? -1 : (ssize_t)length;
        length += (size_t)count;
    }
    errno = EFBIG;
    return -1;
}

/* As read_all(). A file that was already read under another name has no text. */
static ssize_t read_source(struct source *source)
{
    /* O_NONBLOCK only so that a pipe with no writer cannot hang the open. */
    int fd = open(source->name, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return -1;
    struct stat status;
    ssize_t length = -1;
    if (fcntl(fd, F_SETFL, 0) == 0 && fstat(fd, &status) == 0) {
        source->device = status.st_dev;
        source->inode = status.st_ino;
        const struct source *same = source->next;
        while (same && (!same->inode || same->inode != source->inode || same->device != source->device))
            same = same->next;
        length = same ? 0 : read_all(fd, &source->text);
    }
    int saved_errno = errno;
    close(fd);
    errno = saved_errno;
    return length;
}

static bool setting_fits_file(struct line *line)
{
    const tp_setting *setting = setting_named(NULL, line->name);
    if (setting_names_files(line->name))
        return refuse(line->problem, "%s chooses the site files, so set it in the environment", line->name);
    if (strcmp(line->name, "TRANSPORT_DISABLE") == 0)
        return refuse(line->problem, "%s is read before any site file, so set it in the environment",
                      line->name);
    return !setting || !*line->value || setting_accepts(setting, line->value, line->problem);
}

/* Warns of a value that looks written for a shell script. The value is still used as it stands. */
static bool has_shell_syntax(struct line *line)
{
    if (fnmatch("* TRANSPORT_*=*", line->value, FNM_CASEFOLD) == 0)
        return !refuse(line->problem, "the value of %.80s holds another setting; give each a line of its own",
                       line->name);
    if (strchr(line->value, '$'))
        return !refuse(line->problem,
                       "the value of %.80s has a $, but variables are not expanded in this file", line->name);
    return false;
}

static int store_lines(struct conf *conf, struct source *source, size_t length, struct problems *problems)
{
    if (length >= 2 &&
        (memcmp(source->text, "\xff\xfe", 2) == 0 || memcmp(source->text, "\xfe\xff", 2) == 0)) {
        problem_add(problems, source->name, 1, "the file's encoding is UTF-16 or UTF-32; save it as UTF-8");
        return TP_OK;
    }
    struct parser parser = {.next = source->text, .end = source->text + length};
    struct line line;
    size_t items = 0;
    for (enum line_kind kind; (kind = parse_line(&parser, &line)) != LINE_END;) {
        if (++items > ITEMS_MAX) {
            refuse(line.problem, "too many entries and settings: the limit is %d, and the rest are not read",
                   ITEMS_MAX);
            problem_add(problems, source->name, parser.line, line.problem);
            break;
        }
        bool stored = true;
        if (kind == LINE_ENTRY) {
            line.entry.file = source->name;
            line.entry.line = parser.line;
            stored = store_entry(conf, &line.entry);
        } else if (kind == LINE_SETTING && setting_fits_file(&line)) {
            if (has_shell_syntax(&line))
                problem_add(problems, source->name, parser.line, line.problem);
            stored = store_assignment(conf, (struct assignment){line.name, line.value, FROM_FILE,
                                                                source->name, parser.line, false});
        } else {
            problem_add(problems, source->name, parser.line, line.problem);
            if (line.name && setting_confines(line.name))
                stored = store_assignment(
                    conf, (struct assignment){line.name, kind == LINE_SETTING ? line.value : "", FROM_FILE,
                                              source->name, parser.line, true});
        }
        if (!stored)
            return TP_ERR_MEMORY;
    }
    return TP_OK;
}

int store_file(struct conf *conf, const char *path, size_t length, const char *named_by,
               struct problems *problems)
{
    struct source *source = store_source(conf, path, length);
    if (!source)
        return TP_ERR_MEMORY;
    ssize_t size = read_source(source);
    if (size < 0) {
        if (!named_by && (errno == ENOENT || errno == ENOTDIR))
            return TP_OK;
        char problem[PROBLEM_SIZE];
        if (errno == EFBIG)
            refuse(problem, "the file is too large: the limit is %d MiB", FILE_BYTES_MAX >> 20);
        else
            refuse(problem, "the file cannot be read: %m");
        if (named_by && *named_by)
            return error_set(TP_ERR_CONFIG, "%s: %s; %s names it, so correct or unset that", source->name,
                             problem, named_by);
        problem_add(problems, source->name, 0, problem);
        return TP_OK;
    }
    if (!source->text)
        return TP_OK;
    if (problems->visit)
        problems->visit(&(tp_fact){.size = sizeof(tp_fact), .kind = TP_FACT_FILE, .file = source->name},
                        problems->state);
    return store_lines(conf, source, (size_t)size, problems);
}

void conf_free(struct conf *conf)
{
    if (!conf)
        return;
    for (struct source *source; (source = conf->sources); free(source)) {
        conf->sources = source->next;
        free(source->text);
    }
    free(conf->entries);
    free(conf->assignments);
    free(conf);
}
