#include "conf/parse.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "conf/text.h"

enum dat_field { NAME, VERSION, THREADS, DEFAULT, LIBRARY, LIBRARY_VERSION, ARGUMENTS, PLATFORM, DAT_FIELDS };
enum tmi_field { TMI_LIBRARY = VERSION + 1, TMI_ARGUMENTS, TMI_FIELDS };
enum { FIELDS_MAX = 32 };

/* The fields lie end to end, each with its NUL, so that neighbours can be joined. */
struct fields {
    char *text[FIELDS_MAX];
    bool quoted[FIELDS_MAX];
    unsigned count;
};

static bool begins(const char *text, const char *start)
{
    return strncasecmp(text, start, strlen(start)) == 0;
}

/* The length in bytes of the white space here, or 0. Pasted and concatenated files also hold no-break spaces
 * and byte-order marks. */
static size_t blank_at(const char *text)
{
    static const char no_break_space[] = "\xc2\xa0", byte_order_mark[] = "\xef\xbb\xbf", dos_end = '\x1a';
    if (*text == ' ' || *text == '\t' || *text == '\f' || *text == '\v' || *text == dos_end)
        return 1;
    if ((unsigned char)*text < 0x80)
        return 0;
    return begins(text, no_break_space) ? 2 : begins(text, byte_order_mark) ? 3 : 0;
}

static char *skip_blanks(char *text)
{
    for (size_t length; (length = blank_at(text));)
        text += length;
    return text;
}

static bool copy_quoted(char **from, char **to, char *problem)
{
    char quote = *(*from)++;
    for (; **from != quote; *(*to)++ = *(*from)++) {
        *from += **from == '\\';
        if (!**from)
            return refuse(problem, "a quote (%c) is never closed", quote);
        if (blank_at(*from) > 1) {
            *from += blank_at(*from) - 1;
            **from = ' ';
        }
    }
    ++*from;
    return true;
}

static bool copy_bare(char **from, char **to, char *problem)
{
    if (**from == '\\' && !*skip_blanks(*from + 1))
        return refuse(problem, "a backslash does not continue a line: write the entry on one line");
    for (; **from && !blank_at(*from); *(*to)++ = *(*from)++) {
        if (**from == '"')
            return refuse(problem, "a quote (\") is inside a field: put quotes around the whole field");
        if (**from == '\xe2' && (begins(*from, "\xe2\x80\x9c") || begins(*from, "\xe2\x80\x9d") ||
                                 begins(*from, "\xe2\x80\x98") || begins(*from, "\xe2\x80\x99")))
            return refuse(problem, "the quotes are typographic: retype them as plain \"");
    }
    return true;
}

/* Stops at FIELDS_MAX, which is more than any line may have. */
static bool split(char *text, struct fields *fields, char *problem)
{
    char *from = skip_blanks(text), *to = from;
    for (fields->count = 0; *from && *from != '#' && fields->count < FIELDS_MAX; fields->count++) {
        bool quoted = *from == '"' || *from == '\'';
        fields->text[fields->count] = to;
        fields->quoted[fields->count] = quoted;
        if (!(quoted ? copy_quoted : copy_bare)(&from, &to, problem))
            return false;
        from = skip_blanks(from);
        *to++ = '\0';
    }
    return true;
}

/* Joins field `first` and the next, with a space between them. */
static void join(struct fields *fields, unsigned first)
{
    fields->text[first + 1][-1] = ' ';
    fields->count--;
    for (unsigned i = first + 1; i < fields->count; i++) {
        fields->text[i] = fields->text[i + 1];
        fields->quoted[i] = fields->quoted[i + 1];
    }
}

static bool is_version(const char *text)
{
    size_t major = strspn(text, "0123456789");
    if (major == 0 || text[major] != '.')
        return false;
    size_t minor = strspn(text + major + 1, "0123456789");
    return minor > 0 && !text[major + 1 + minor];
}

static bool is_dat_version(const char *text)
{
    return (begins(text, "u") || begins(text, "k")) && is_version(text + 1);
}

static bool holds_several_entries(const struct fields *fields)
{
    for (unsigned i = TMI_FIELDS; i + 1 < fields->count; i++) {
        if (is_dat_version(fields->text[i]) || is_version(fields->text[i]))
            return true;
    }
    return false;
}

static bool read_dat_fields(struct fields *fields, struct site_entry *entry, char *problem)
{
    char **text = fields->text;
    /* A device and port typed without their quotes. */
    if (fields->count > PLATFORM && !fields->quoted[PLATFORM] && !strchr(text[ARGUMENTS], ' ') &&
        (isdigit((unsigned char)text[PLATFORM][0]) || begins(text[PLATFORM], "port=")))
        join(fields, ARGUMENTS);
    if (fields->count < PLATFORM || fields->count > DAT_FIELDS)
        return refuse(problem,
                      "too %s fields: this line has %u, and a dat.conf entry has 8 (name, version, thread "
                      "safety, default, library, library version, \"device port\", \"\")",
                      fields->count < PLATFORM ? "few" : "many", fields->count);
    /* DAPL matches its keywords by prefix, so files with "defaults" exist. */
    if (!begins(text[THREADS], "threadsafe") && !begins(text[THREADS], "nonthreadsafe"))
        return refuse(problem, "field 3 must be threadsafe or nonthreadsafe, not \"%.80s\"", text[THREADS]);
    entry->nondefault = begins(text[DEFAULT], "nondefault");
    if (!entry->nondefault && !begins(text[DEFAULT], "default"))
        return refuse(problem, "field 4 must be default or nondefault, not \"%.80s\"", text[DEFAULT]);
    if (strpbrk(text[LIBRARY_VERSION], " \t") || fnmatch("*.[0-9]*.[0-9]*", text[LIBRARY_VERSION], 0) != 0)
        return refuse(problem, "field 6 must be the library's version, such as dapl.2.0, not \"%.80s\"",
                      text[LIBRARY_VERSION]);
    entry->kernel = begins(text[VERSION], "k");
    entry->library = text[LIBRARY];
    entry->arguments = text[ARGUMENTS];
    return true;
}

static bool read_tmi_fields(struct fields *fields, struct site_entry *entry, char *problem)
{
    if (fields->count > THREADS && strcasestr(fields->text[THREADS], "threadsafe"))
        return refuse(problem, "a dat.conf entry's version begins with u, as in u%.80s",
                      fields->text[VERSION]);
    /* Arguments typed without their quotes. */
    while (fields->count > TMI_FIELDS && !fields->quoted[TMI_ARGUMENTS] && !fields->quoted[TMI_FIELDS])
        join(fields, TMI_ARGUMENTS);
    if (fields->count < TMI_ARGUMENTS || fields->count > TMI_FIELDS)
        return refuse(problem,
                      "too %s fields: this line has %u, and such an entry has 4 (name, version, library, "
                      "\"arguments\")",
                      fields->count < TMI_ARGUMENTS ? "few" : "many", fields->count);
    entry->library = fields->text[TMI_LIBRARY];
    entry->arguments = fields->count == TMI_FIELDS ? fields->text[TMI_ARGUMENTS] : "";
    return true;
}

static bool read_entry(char *text, struct site_entry *entry, char *problem)
{
    struct fields fields;
    if (!split(text, &fields, problem))
        return false;
    if (fields.count <= VERSION)
        return refuse(problem, "too few fields: neither an entry nor NAME=value; a comment begins with #");
    bool dat = is_dat_version(fields.text[VERSION]);
    if (!dat && !is_version(fields.text[VERSION]))
        return refuse(problem,
                      "field 2 must be a version, such as u2.0 or 1.0, not \"%.80s\"; a setting is "
                      "NAME=value, and a comment begins with #",
                      fields.text[VERSION]);
    if (holds_several_entries(&fields))
        return refuse(problem, "too many fields: several entries are on one line, so the line ends "
                               "(newlines) were lost; put each entry on a line of its own");
    if (fields.count == FIELDS_MAX)
        return refuse(problem, "too many fields: this line has %d or more", FIELDS_MAX);
    *entry = (struct site_entry){.name = fields.text[NAME]};
    if (!(dat ? read_dat_fields : read_tmi_fields)(&fields, entry, problem))
        return false;
    if (!entry->name[0] || strlen(entry->name) > ENTRY_NAME_MAX)
        return refuse(problem, "an entry's name must have 1 to %d bytes", ENTRY_NAME_MAX);
    if (!*skip_blanks((char *)entry->library))
        return refuse(problem, "the entry names no library");
    entry_classify(entry);
    return entry_read_arguments(entry, dat, problem);
}

/* If the line is "[export] NAME = ...", ends the name, puts it in capitals and returns what follows. */
static char *take_setting_name(char *text, const char **name)
{
    if (begins(text, "export") && blank_at(text + strlen("export")))
        text = skip_blanks(text + strlen("export"));
    char *end = text;
    while (isalnum((unsigned char)*end) || *end == '_')
        end++;
    char *equals = skip_blanks(end);
    if (end == text || *equals != '=')
        return NULL;
    *end = '\0';
    for (*name = text; text < end; text++) {
        if (*text >= 'a' && *text <= 'z')
            *text -= 'a' - 'A';
    }
    return equals + 1;
}

static bool read_value(char *text, const char **value, char *problem)
{
    struct fields fields;
    if (!split(text, &fields, problem))
        return false;
    if (fields.count == FIELDS_MAX)
        return refuse(problem, "a value of %d or more words needs quotes", FIELDS_MAX);
    while (fields.count > 1)
        join(&fields, 0);
    *value = fields.count ? fields.text[0] : "";
    return true;
}

/* Ends the line at LF, CR, CR LF or the CR CR LF of a file converted twice; returns its length. */
static size_t cut_line(struct parser *parser)
{
    char *start = parser->next, *end = start;
    while (end < parser->end && *end != '\n' && *end != '\r')
        end++;
    parser->next = end + (begins(end, "\r\r\n") ? 3 : begins(end, "\r\n") ? 2 : 1);
    parser->line++;
    *end = '\0';
    return (size_t)(end - start);
}

enum line_kind parse_line(struct parser *parser, struct line *line)
{
    *parser->end = '\0';
    line->name = NULL;
    while (parser->next < parser->end) {
        char *start = parser->next;
        size_t length = cut_line(parser);
        char *text = skip_blanks(start);
        if (*text == '#' || text == start + length)
            continue;
        if (strlen(start) < length) {
            refuse(line->problem,
                   "the line holds a NUL byte: the file is binary or UTF-16; save it as UTF-8");
            return LINE_PROBLEM;
        }
        if (length > LINE_BYTES_MAX) {
            refuse(line->problem, "the line is too long: the limit is %d bytes", LINE_BYTES_MAX);
            return LINE_PROBLEM;
        }
        char *value = take_setting_name(text, &line->name);
        if (value)
            return read_value(value, &line->value, line->problem) ? LINE_SETTING : LINE_PROBLEM;
        return read_entry(text, &line->entry, line->problem) ? LINE_ENTRY : LINE_PROBLEM;
    }
    return LINE_END;
}
