#include "route.h"

#include <string.h>

enum { PORT_SIZE = 2 };

/* The byte before an address. */
enum { IS_V6 = 0x80, LESS_PREFERRED = 0x40, INCOMPLETE = 0x20, SPEED_MASK = 0x1f };

/* In Mb/s. Those in between are rounded down. */
static const uint32_t SPEEDS[SPEED_MASK + 1] = {0,     10,     100,    1000,   2500,   5000,
                                                10000, 20000,  25000,  40000,  50000,  56000,
                                                80000, 100000, 200000, 400000, 800000, 1600000};

static unsigned speed_code(uint32_t speed)
{
    unsigned code = 0;
    while (SPEEDS[code + 1] && SPEEDS[code + 1] <= speed)
        code++;
    return code;
}

struct offer {
    const union address *address;
    uint32_t speed;
    unsigned preference;
    bool has_default_route, chosen;
};

static unsigned list_offers(const struct interfaces *interfaces, struct offer *offers)
{
    unsigned count = 0;
    for (; count < interfaces->advertised_count; count++)
        offers[count] = (struct offer){.address = &interfaces->advertised[count]};
    for (unsigned i = 0; i < interfaces->offered_count; i++) {
        const struct local_address *local = interfaces->offered[i];
        offers[count++] = (struct offer){&local->address, local->interface->speed, 1 + local->preference,
                                         local->interface->has_default_route, false};
    }
    return count;
}

/* Chooses what fits: the best, the default route's, the best of the other family, and then by rank. */
static void choose(struct offer *offers, unsigned count, size_t room)
{
    enum { BEST, DEFAULT_ROUTE, OTHER_FAMILY, THE_REST };
    bool has_family[2] = {false, false}, has_default_route = false;
    for (int pass = BEST; pass <= THE_REST; pass++) {
        for (struct offer *offer = offers; offer < offers + count; offer++) {
            bool v6 = address_is_v6(offer->address), routable = !address_is_link_local(offer->address);
            bool wanted = pass == BEST            ? !has_family[0] && !has_family[1]
                          : pass == DEFAULT_ROUTE ? routable && offer->has_default_route && !has_default_route
                          : pass == OTHER_FAMILY  ? routable && !has_family[v6]
                                                  : true;
            if (offer->chosen || !wanted || 1 + address_ip_size(offer->address) > room)
                continue;
            offer->chosen = has_family[v6] = true;
            has_default_route |= offer->has_default_route;
            room -= 1 + address_ip_size(offer->address);
        }
    }
}

int route_write(const struct interfaces *interfaces, unsigned char *bytes, size_t room)
{
    struct offer offers[ADVERTISED_MAX + OFFERED_MAX];
    unsigned count = list_offers(interfaces, offers);
    choose(offers, count, room > PORT_SIZE ? room - PORT_SIZE : 0);
    size_t length = PORT_SIZE;
    bool incomplete = interfaces->more_than_offered;
    const struct offer *previous = NULL;
    for (const struct offer *offer = offers; offer < offers + count; offer++) {
        const union address *address = offer->address;
        incomplete |= !offer->chosen && !address_is_link_local(address) && !address_is_loopback(address);
        if (!offer->chosen)
            continue;
        bytes[length++] =
            (unsigned char)((address_is_v6(address) ? IS_V6 : 0) |
                            (previous && offer->preference > previous->preference ? LESS_PREFERRED : 0) |
                            speed_code(offer->speed));
        memcpy(bytes + length, address_ip(address), address_ip_size(address));
        length += address_ip_size(address);
        previous = offer;
    }
    if (!previous)
        return -1;
    uint16_t number = htole16(interfaces->port_number);
    memcpy(bytes, &number, sizeof number);
    if (incomplete)
        bytes[PORT_SIZE] |= INCOMPLETE;
    return (int)length;
}

bool route_read(const unsigned char *bytes, size_t length, struct route *route)
{
    if (length <= PORT_SIZE)
        return false;
    route->incomplete = bytes[PORT_SIZE] & INCOMPLETE;
    route->count = 0;
    unsigned preference = 0;
    for (size_t at = PORT_SIZE; at < length && route->count < OFFERED_MAX;) {
        unsigned description = bytes[at++];
        struct far_address *far = &route->addresses[route->count++];
        memset(far, 0, sizeof *far);
        far->address.any.sa_family = description & IS_V6 ? AF_INET6 : AF_INET;
        far->speed = SPEEDS[description & SPEED_MASK];
        far->preference = preference += (description & LESS_PREFERRED) != 0;
        size_t size = address_ip_size(&far->address);
        if (size > length - at)
            return false;
        memcpy(address_ip(&far->address), bytes + at, size);
        address_set_port(&far->address, (uint16_t)(bytes[0] | bytes[1] << 8));
        at += size;
    }
    return true;
}
