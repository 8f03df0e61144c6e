/* An entry binds a name to a provider and a device. */
#ifndef CONF_ENTRY_H
#define CONF_ENTRY_H

#include <transport/provider.h>

enum { ENTRY_NAME_MAX = 255, PROVIDER_NAME_SIZE = 32, DEVICE_SIZE = 256, PROBLEM_SIZE = 512 };
enum { ASKED_MAX = 256 }; /* names in TRANSPORT_PROVIDERS */

struct near_miss;

enum entry_style {
    ENTRY_BUILT_IN, /* a provider by its name alone */
    ENTRY_MODULE,   /* names a libtransport-*.so */
    ENTRY_OLD,      /* names a DAPL or TMI library that one of our providers stands in for */
    ENTRY_FOREIGN   /* names any other library */
};

struct site_entry {
    const char *name, *library, *arguments;
    const char *file; /* NULL if it is from no file */
    unsigned line;
    enum entry_style style;
    bool nondefault, kernel;
    int port; /* -1 if it names none */
    char provider[PROVIDER_NAME_SIZE];
    char device[DEVICE_SIZE];
};

struct built_in {
    const char *name;
    const char *hardware; /* a glob that matches where the fabric is present; NULL if it needs none */
    bool costly;          /* its module links a vendor's library, which is slow to load */
};

/* The providers that need no entry, in their default order. Ends with a NULL name. */
extern const struct built_in built_ins[];

/* NULL if no built-in provider has this name. */
const struct built_in *built_in_named(const char *name);

/* Starts a search for the name that was meant, with the built-in providers as the first candidates. */
struct near_miss built_in_near(const char *name);

/* Sets style and provider from the library's name. */
void entry_classify(struct site_entry *entry);

/* Sets device and port from the arguments, which are "DEVICE PORT" or have device= and port=. */
bool entry_read_arguments(struct site_entry *entry, bool from_dat_conf, char problem[PROBLEM_SIZE]);

/* TP_OK if a job may use the entry, TP_NONE if only when it names the entry, or else an error. */
int entry_standing(const struct site_entry *entry, const char **why);

void entry_report(const struct site_entry *entry, int status, const char *message, tp_visitor *visit,
                  void *state);

#endif
