/* What a configuration holds. Private to this layer. */
#ifndef CONF_STORE_H
#define CONF_STORE_H

#include <sys/stat.h>

#include "conf/conf.h"

enum { FILE_BYTES_MAX = 16 << 20, ITEMS_MAX = 100000, PROBLEMS_SHOWN_MAX = 1000 };

/* In rising order of precedence. */
enum origin { FROM_FILE, FROM_ENVIRONMENT, FROM_CALLER };

struct assignment {
    const char *name, *value;
    enum origin origin;
    const char *file;
    unsigned line;
    bool malformed; /* a refused line of a setting_confines() setting, which makes tp_open() fail */
};

/* Text that entries and assignments point into: a site file, or one variable. */
struct source {
    struct source *next;
    dev_t device;
    ino_t inode; /* 0 for a variable */
    char *text;
    char name[];
};

struct conf {
    struct conf_values values;
    struct source *sources;
    struct site_entry *entries;
    struct assignment *assignments;
    size_t entry_count, assignment_count;
};

/* Where problems go: to the visitor, or else into `summary`, for one line in the log. */
struct problems {
    tp_visitor *visit;
    void *state;
    unsigned count;
    char summary[3 * PROBLEM_SIZE];
};

void problem_add(struct problems *problems, const char *file, unsigned line, const char *message);

/* When out of memory, these call error_set() and return NULL or false. */
struct source *store_source(struct conf *conf, const char *name, size_t length);
bool store_assignment(struct conf *conf, struct assignment assignment);

/* Reads the file at the first `length` bytes of `path`. `named_by` is the setting that names it, "" for a
 * file that is being checked, or NULL for a well-known one, which need not exist. */
int store_file(struct conf *conf, const char *path, size_t length, const char *named_by,
               struct problems *problems);

/* The assignment that takes precedence, or NULL if the default applies. */
const struct assignment *store_find(const struct conf *conf, const tp_setting *setting);

/* Whether a variable is a setting, or is nearly spelled like one of the library's. */
bool variable_concerns_us(const char *name);

#endif
