#include "conf/interfaces.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <fnmatch.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>

#include "conf/text.h"

enum { ADVERTISED_MAX = 4 };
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
    if (*word == '^')
        word++, length--;
    if (length == 0 || length >= sizeof selector->pattern)
        return false;
    word_copy(text, sizeof selector->pattern, word, length);
    char *slash = strchr(text, '/'), *end;
    if (slash)
        *slash = '\0';
    selector->family = inet_pton(AF_INET, text, selector->address) == 1    ? AF_INET
                       : inet_pton(AF_INET6, text, selector->address) == 1 ? AF_INET6
                                                                           : AF_UNSPEC;
    /* Refuses a mistyped address, another library's syntax, or a shell's. Taken as a name, each would match
     * no interface, and so exclude none. */
    if (selector->family == AF_UNSPEC)
        return !slash && fnmatch("[0-9]*.*.*", text, 0) != 0 && !strchr("^!", *text) && !strpbrk(text, "$=;");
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

/* Excluding eth0 excludes its aliases, such as eth0:1. */
static bool excludes(const struct selector *selector, const char *name, const struct sockaddr *address)
{
    char device[IF_NAMESIZE] = "";
    if (name)
        word_copy(device, sizeof device, name, strcspn(name, ":"));
    return selects(selector, name, address) || (name && selects(selector, device, address));
}

int interfaces_preference(const char *list, const char *name, const struct sockaddr *address)
{
    struct selector selector;
    int place = 0, found = -1;
    bool excluding = false;
    for (size_t length = 0; word_next(&list, &length, separators); place += !excluding) {
        excluding |= *list == '^';
        if (!read_selector(list, length, &selector) || (excluding && excludes(&selector, name, address)))
            return -1;
        if (!excluding && found < 0 && selects(&selector, name, address))
            found = place;
    }
    return place ? found : 0;
}

bool advertised_valid(const char *list)
{
    static const unsigned char unspecified[sizeof(struct in6_addr)];
    unsigned count = 0;
    bool empty = !*list;
    for (size_t length = 0; word_next(&list, &length, separators); count++) {
        struct selector selector = {0};
        if (*list == '^' || memchr(list, '/', length) || length >= INET6_ADDRSTRLEN ||
            !read_selector(list, length, &selector) || selector.family == AF_UNSPEC ||
            memcmp(selector.address, unspecified, sizeof unspecified) == 0)
            return false;
    }
    return empty || (count > 0 && count <= ADVERTISED_MAX);
}
