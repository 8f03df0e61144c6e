#include "conf/settings.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/boolean.h"
#include "conf/interfaces.h"
#include "conf/text.h"

enum {
    CONF,
    DAT_OVERRIDE,
    TMI_CONFIG,
    PROVIDERS,
    MODULE_PATH,
    INTERFACES,
    ADVERTISE,
    PORT_RANGE,
    RAILS,
    ENCRYPT,
    TIMEOUT,
    UNEXPECTED_LIMIT,
    EAGER_LIMIT,
    RENDEZVOUS,
    PROGRESS,
    LOG,
    DISABLE,
    REPORT,
    SETTING_COUNT
};
enum { TIMEOUT_MAX_S = 1000000 };

const tp_setting library_settings[SETTING_COUNT + 1] = {
    [CONF] = {"TRANSPORT_CONF", TP_SETTING_TEXT, "", 0, 0,
              "The only site files to read, separated by colons. Unset: the installed transport.conf, then "
              "the host's dat.conf and tmi.conf."},
    [DAT_OVERRIDE] = {"DAT_OVERRIDE", TP_SETTING_TEXT, "", 0, 0,
                      "The dat.conf to read in place of the well-known ones."},
    [TMI_CONFIG] = {"TMI_CONFIG", TP_SETTING_TEXT, "", 0, 0,
                    "The tmi.conf to read in place of /etc/tmi.conf."},
    [PROVIDERS] = {"TRANSPORT_PROVIDERS", TP_SETTING_TEXT, "", 0, 0,
                   "The only providers, entries or module paths to use, best first, separated by commas or "
                   "colons. Unset: all that work, in the default order."},
    [MODULE_PATH] = {"TRANSPORT_MODULE_PATH", TP_SETTING_TEXT, "", 0, 0,
                     "Folders searched for provider modules before the installed one, separated by colons."},
    [INTERFACES] =
        {"TRANSPORT_INTERFACES", TP_SETTING_TEXT, "", 0, 0,
         "The only interfaces to use, best first: names, patterns such as ib*, addresses or subnets, "
         "separated by commas. Those from a ^ on are excluded. Unset: any."},
    [ADVERTISE] =
        {"TRANSPORT_ADVERTISE", TP_SETTING_TEXT, "", 0, 0,
         "An IP address at which peers reach this host from outside, as through NAT with the same port "
         "numbers. It goes into the card before the host's own."},
    [PORT_RANGE] = {"TRANSPORT_PORT_RANGE", TP_SETTING_TEXT, "", 0, 0,
                    "The only ports to listen on, as FIRST-LAST. Unset: any."},
    [RAILS] =
        {"TRANSPORT_RAILS", TP_SETTING_NUMBER, "4", 1, 16,
         "The most interfaces or adapters that one large payload is striped over; 1 turns striping off."},
    [ENCRYPT] =
        {"TRANSPORT_ENCRYPT", TP_SETTING_NUMBER, "off", 0, 1,
         "Whether to encrypt and authenticate all that leaves the host. A link is encrypted if either side "
         "asks."},
    [TIMEOUT] = {"TRANSPORT_TIMEOUT", TP_SETTING_TEXT, "30", 0, 0,
                 "Seconds after which a silent network counts as broken."},
    [UNEXPECTED_LIMIT] = {"TRANSPORT_UNEXPECTED_LIMIT", TP_SETTING_NUMBER, "64M", 0, INT64_MAX,
                          "The most memory that an endpoint uses for messages whose receives are not yet "
                          "posted. Beyond it, senders wait."},
    [EAGER_LIMIT] = {"TRANSPORT_EAGER_LIMIT", TP_SETTING_NUMBER_OR_AUTO, "auto", 0, INT64_MAX,
                     "The longest message sent before its receive is known, in bytes; auto leaves it to each "
                     "provider."},
    [RENDEZVOUS] =
        {"TRANSPORT_RENDEZVOUS", TP_SETTING_WORD, "auto", 0, 0,
         "auto, fetch or push: who copies a large message where either side can, the receiver (fetch) or the "
         "sender (push); auto times both."},
    [PROGRESS] = {"TRANSPORT_PROGRESS", TP_SETTING_NUMBER, "on", 0, 1,
                  "Whether a thread connects, sends and receives while the program computes. It sleeps while "
                  "the program polls."},
    [LOG] =
        {"TRANSPORT_LOG", TP_SETTING_WORD, "warn", 0, 0,
         "error, warn, info or debug: what to print on stderr; info adds each peer's route and counters."},
    [DISABLE] =
        {"TRANSPORT_DISABLE", TP_SETTING_NUMBER, "off", 0, 1,
         "Whether an MPI job keeps the MPI's own transport, though libtransport is the site's default. "
         "It is read only from the environment."},
    [REPORT] =
        {"TRANSPORT_REPORT", TP_SETTING_TEXT, "", 0, 0,
         "A folder in which a thread keeps each rank's counters, for `transportctl report`. Unset: none."},
};

const tp_setting *setting_named(const tp_setting *declared, const char *name)
{
    const tp_setting *tables[] = {library_settings, declared};
    for (size_t i = 0; i < 2; i++) {
        for (const tp_setting *setting = tables[i]; setting && setting->name; setting++) {
            if (strcmp(setting->name, name) == 0)
                return setting;
        }
    }
    return NULL;
}

bool setting_names_files(const char *name)
{
    const tp_setting *setting = setting_named(NULL, name);
    return setting && setting < &library_settings[PROVIDERS];
}

bool setting_confines(const char *name)
{
    const tp_setting *setting = setting_named(NULL, name);
    return setting == &library_settings[INTERFACES] || setting == &library_settings[PORT_RANGE] ||
           setting == &library_settings[ENCRYPT];
}

/* The index of a word in a list such as "a, b or c", or -1. */
static int word_index(const char *text, const char *list)
{
    size_t length = 0;
    for (int index = 0; word_next(&list, &length, ", ");) {
        if (word_is(list, length, "or"))
            continue;
        if (word_is(list, length, text))
            return index;
        index++;
    }
    return -1;
}

/* Reads a decimal number and the spaces after it, and returns the rest of the text. NULL if there is no
 * digit, or the number overflows. */
static const char *read_digits(const char *text, uint64_t *number)
{
    char *end;
    errno = 0;
    *number = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && errno == 0 ? end + strspn(end, " ") : NULL;
}

static bool read_number(const char *text, uint64_t *number)
{
    const char *unit = read_digits(text, number);
    if (!unit || !*unit)
        return unit;
    int index = word_index(unit, "K KB KiB M MB MiB G GB GiB");
    return index >= 0 && !__builtin_mul_overflow(*number, UINT64_C(1) << (10 * (index / 3 + 1)), number);
}

static bool read_hexadecimal(const char *text, uint64_t *number)
{
    char *end;
    *number = strtoull(text, &end, 16);
    return strncasecmp(text, "0x", 2) == 0 && !*end;
}

bool setting_number(const tp_setting *setting, const char *text, uint64_t *number)
{
    bool may_be_auto = setting->type == TP_SETTING_NUMBER_OR_AUTO;
    int truth = isdigit((unsigned char)*text) ? -1 : boolean_parse(text);
    /* As a number "on" is 1, which nobody means by it here. */
    if (truth == 1 && (may_be_auto || setting == &library_settings[RAILS]))
        return false;
    *number = truth >= 0 ? (uint64_t)truth : TP_SETTING_AUTO;
    if (may_be_auto && strcasecmp(text, "auto") == 0)
        return true;
    return (truth >= 0 || read_number(text, number) || (may_be_auto && read_hexadecimal(text, number))) &&
           *number >= setting->least && *number <= setting->most;
}

/* Not strtod(), whose decimal point follows the program's locale. */
static bool read_seconds(const char *text, unsigned *milliseconds)
{
    uint64_t whole;
    if (!(text = read_digits(text, &whole)) || whole > TIMEOUT_MAX_S)
        return false;
    *milliseconds = (unsigned)whole * 1000;
    if (*text == '.') {
        for (unsigned weight = 100; isdigit((unsigned char)*++text); weight /= 10)
            *milliseconds += weight * (unsigned)(*text - '0');
    }
    return *milliseconds > 0 && (!*text || strcasecmp(text, "s") == 0);
}

static bool read_port_range(const char *text, struct conf_values *values)
{
    uint64_t first = 0, last = 0;
    if (*text) {
        text = read_digits(text, &first);
        last = first;
        if (text && (*text == '-' || *text == ':'))
            text = read_digits(text + 1 + strspn(text + 1, " "), &last);
        if (!text || *text || first == 0 || first > last || last > UINT16_MAX)
            return false;
    }
    values->first_port = (uint16_t)first;
    values->last_port = (uint16_t)last;
    return true;
}

/* NULL if the value is good, and otherwise a description of what it should be. */
static const char *read_text(const tp_setting *setting, const char *text, struct conf_values *values)
{
    if (setting == &library_settings[INTERFACES] && !interfaces_valid(text))
        return "interface names or subnets, separated by commas, such as ib0,10.1.0.0/16 or ^docker0";
    if (setting == &library_settings[ADVERTISE] && !advertised_valid(text))
        return "an IP address without a port, such as 192.0.2.7, or up to four with commas";
    if (setting == &library_settings[PORT_RANGE] && !read_port_range(text, values))
        return "FIRST-LAST within 1-65535, such as 40000-40999";
    if (setting == &library_settings[TIMEOUT] && !read_seconds(text, &values->timeout_ms))
        return "a number of seconds from 0.001 to 1000000";
    if (setting == &library_settings[REPORT])
        values->report_folder = text;
    return NULL;
}

/* A word's value is its place in the list that begins the help. */
static bool read_word(const tp_setting *setting, const char *text, struct conf_values *values,
                      char problem[PROBLEM_SIZE])
{
    const char *help = setting->help ? setting->help : "";
    char words[PROBLEM_SIZE / 2];
    word_copy(words, sizeof words, help, strcspn(help, ":"));
    bool is_log = setting == &library_settings[LOG];
    int index = word_index(is_log && strcasecmp(text, "warning") == 0 ? "warn" : text, words);
    if (index < 0)
        return refuse(problem, "%s must be %s, not \"%.80s\"", setting->name, words, text);
    if (is_log)
        values->log_level = (tp_log_level)index;
    if (setting == &library_settings[RENDEZVOUS])
        values->rendezvous = (unsigned)index;
    return true;
}

bool setting_read(const tp_setting *setting, const char *text, struct conf_values *values,
                  char problem[PROBLEM_SIZE])
{
    if (setting->type == TP_SETTING_WORD)
        return read_word(setting, text, values, problem);
    bool may_be_auto = setting->type == TP_SETTING_NUMBER_OR_AUTO;
    if (setting->type != TP_SETTING_NUMBER && !may_be_auto) {
        const char *expected = read_text(setting, text, values);
        return !expected || refuse(problem, "%s must be %s, not \"%.80s\"", setting->name, expected, text);
    }
    uint64_t number;
    if (!setting_number(setting, text, &number))
        return refuse(problem, "%s must be %sa whole number from %" PRIu64 " to %" PRIu64 "%s, not \"%.80s\"",
                      setting->name, may_be_auto ? "auto or " : "", setting->least, setting->most,
                      setting->most == 1      ? " (off or on)"
                      : setting->most >= 1024 ? ", with an optional K, M or G"
                                              : "",
                      text);
    if (setting == &library_settings[UNEXPECTED_LIMIT])
        values->unexpected_limit = number;
    if (setting == &library_settings[EAGER_LIMIT])
        values->eager_limit = number;
    if (setting == &library_settings[RAILS])
        values->rails = (unsigned)number;
    if (setting == &library_settings[ENCRYPT])
        values->encrypt = number;
    if (setting == &library_settings[PROGRESS])
        values->progress_thread = number;
    return true;
}

bool setting_accepts(const tp_setting *setting, const char *text, char problem[PROBLEM_SIZE])
{
    struct conf_values unused;
    return setting_read(setting, text, &unused, problem);
}
