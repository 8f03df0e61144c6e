/* The lines of a site file: dat.conf entries, tmi.conf entries and settings, told apart by shape. */
#ifndef CONF_PARSE_H
#define CONF_PARSE_H

#include "conf/entry.h"

enum { LINE_BYTES_MAX = 65536 };

struct parser {
    char *next, *end; /* the text, which is overwritten, as is the byte at `end` */
    unsigned line;
};

enum line_kind { LINE_END, LINE_ENTRY, LINE_SETTING, LINE_PROBLEM };

/* Its strings lie in the parser's text. */
struct line {
    struct site_entry entry;
    const char *name, *value; /* a malformed setting has its name too */
    char problem[PROBLEM_SIZE];
};

/* Reads the next line that is neither blank nor a comment; parser->line is then its number. */
enum line_kind parse_line(struct parser *parser, struct line *line);

#endif
