#include "conf/interfaces.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "conf/text.h"

static const char separators[] = ", \t";

struct selector {
    char pattern[64];
    int family; /* AF_UNSPEC: it is a pattern for names */
    unsigned char address[sizeof(struct in6_addr)];
    unsigned long bits;
};

static bool read_selector(const char *word, size_t length, struct selector *selector)
{
    char *text = selector->pattern;
    if (length >= sizeof selector->pattern)
        return false;
    word_copy(text, sizeof selector->pattern, word, length);
    char *slash = strchr(text, '/'), *end;
    if (slash)
        *slash = '\0';
    selector->family = inet_pton(AF_INET, text, selector->address) == 1    ? AF_INET
                       : inet_pton(AF_INET6, text, selector->address) == 1 ? AF_INET6
                                                                           : AF_UNSPEC;
    /* Refuses a mistyped address, or another library's syntax for exclusion. Taken as a name, either would
     * match no interface and give no error. */
    if (selector->family == AF_UNSPEC)
        return !slash && fnmatch("[0-9]*.*.*", text, 0) != 0 && !strchr("^!", *text);
    unsigned long most = selector->bits = selector->family == AF_INET ? 32 : 128;
    if (!slash)
        return true;
    selector->bits = strtoul(slash + 1, &end, 10);
    return isdigit((unsigned char)slash[1]) && !*end && selector->bits <= most;
}

static bool selects(const struct selector *selector, const char *name, const struct sockaddr *address)
{
    if (selector->family == AF_UNSPEC)
        return name && fnmatch(selector->pattern, name, 0) == 0;
    if (!address || address->sa_family != selector->family)
        return false;
    const unsigned char *bytes = selector->family == AF_INET
                                     ? (const void *)&((const struct sockaddr_in *)address)->sin_addr
                                     : (const void *)&((const struct sockaddr_in6 *)address)->sin6_addr;
    size_t whole = selector->bits / 8, rest = selector->bits % 8;
    return memcmp(bytes, selector->address, whole) == 0 &&
           (rest == 0 || (bytes[whole] ^ selector->address[whole]) >> (8 - rest) == 0);
}

bool interfaces_valid(const char *list)
{
    struct selector selector;
    bool empty = !*list, any = false;
    for (size_t length = 0; word_next(&list, &length, separators); any = true) {
        if (!read_selector(list, length, &selector))
            return false;
    }
    return empty || any;
}

bool interfaces_allow(const char *list, const char *name, const struct sockaddr *address)
{
    struct selector selector;
    if (!*list)
        return true;
    for (size_t length = 0; word_next(&list, &length, separators);) {
        if (read_selector(list, length, &selector) && selects(&selector, name, address))
            return true;
    }
    return false;
}
