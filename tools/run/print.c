/* transportctl run --print: variables, in the language of a script, a module file or an MCA file. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../commands.h"
#include "run.h"

const char *const format_names[FORMAT_COUNT] = {[SH] = "sh", [TCL] = "tcl", [LUA] = "lua", [MCA] = "mca"};

/* The text as one word in which no character is special. */
static const char *quoted(enum format format, const char *text)
{
    const char *quote = format == SH ? "'" : "\"";
    char *word = keep_until_exit(malloc(4 * strlen(text) + 1)), *end = word;
    for (*end = '\0'; *text; text++) {
        if (format == SH && *text == '\'')
            end += sprintf(end, "'\\''");
        else if (format != SH && (iscntrl((unsigned char)*text) || strchr("\"\\", *text)))
            end += sprintf(end, format == TCL ? "\\%03o" : "\\%03u", (unsigned)*text);
        else
            end += sprintf(end, format == TCL && strchr("$[]{}", *text) ? "\\%c" : "%c", *text);
    }
    return text_of("%s%s%s", quote, word, quote);
}

static void print_assignment(enum format format, const char *name, const char *value)
{
    /* Unlike setenv, pushenv puts the earlier value back on unloading. Modules has it from version 5.1. */
    if (format == TCL)
        printf("[expr {[llength [info commands pushenv]] ? \"pushenv\" : \"setenv\"}] %s %s\n", name,
               quoted(TCL, value));
    else
        printf(format == SH ? "export %s=%s\n" : "pushenv(\"%s\", %s)\n", name, quoted(format, value));
}

void print_variables(const struct variable *variables)
{
    for (const struct variable *variable = variables; variable; variable = variable->next)
        print_assignment(SH, variable->name, variable->value);
}

static void print_addition(enum format format, const struct change *change, bool at_front)
{
    const char *name = change->name, *items = at_front ? change->first : change->last;
    const char *word = quoted(format, items), *verb = at_front ? "prepend" : "append";
    char separator = change->separator;
    if (format == TCL) {
        printf("%s-path --delim %c %s %s\n", verb, separator, name, word);
    } else if (format == LUA) {
        printf("%s_path(\"%s\", %s, \"%c\")\n", verb, name, word, separator);
    } else {
        const char *value = at_front ? text_of("%s\"${%s:+%c$%s}\"", word, name, separator, name)
                                     : text_of("\"${%s:+$%s%c}\"%s", name, name, separator, word);
        printf("case \"%c${%s-}%c\" in\n*%c%s%c*) ;;\n*) export %s=%s ;;\nesac\n", separator, name, separator,
               separator, word, separator, name, value);
    }
}

/* An MCA file has no quoting: a value is the rest of its line. */
static int print_parameter(const struct change *change)
{
    const char *value =
        change->first ? list_with(change->first, change->separator, change->last) : change->last;
    if (strpbrk(value, "\r\n"))
        return command_failed("an MCA file cannot hold a path with a line break");
    printf("%s = %s\n", strstr(change->name, "_MCA_") + strlen("_MCA_"), value);
    return EXIT_GOOD;
}

int print_changes(enum format format, const struct change *changes)
{
    printf("%s%s Makes libtransport the default for MPI jobs. TRANSPORT_DISABLE=1 opts a job out.\n",
           format == TCL ? "#%Module1.0\n" : "", format == LUA ? "--" : "#");
    if (format == MCA)
        puts("# For Open MPI 5, put these lines in PMIx's pmix-mca-params.conf too.");
    for (const struct change *change = changes; change->name; change++) {
        if (format == MCA) {
            if (print_parameter(change) != EXIT_GOOD)
                return EXIT_PROBLEM;
        } else if (!change->separator) {
            print_assignment(format, change->name, change->last);
        } else {
            if (change->first)
                print_addition(format, change, true);
            print_addition(format, change, false);
        }
    }
    return EXIT_GOOD;
}

/* eval "$(...)" loses our exit status. An interactive shell is left open. */
static void print_failure(int status, void *unused)
{
    (void)unused;
    if (status)
        printf("case $- in *i*) (exit %d) ;; *) exit %d ;; esac\n", status, status);
}

void print_failure_at_exit(void)
{
    on_exit(print_failure, NULL);
}
