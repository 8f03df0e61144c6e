#include "ucm_address.h"

#include <errno.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { LID_SIZE = 2, IPV4_SIZE = 4, GID_SIZE = 16, HOP_LIMIT = 64, FULL_MEMBER = 0x8000 };

static const uint8_t ipv4_prefix[GID_SIZE - IPV4_SIZE] = {[10] = 0xff, 0xff};

static bool is_ipv4(const union ibv_gid *gid)
{
    return memcmp(gid->raw, ipv4_prefix, sizeof ipv4_prefix) == 0;
}

/* 0 for a GID not to use. Link-local ones are left out: a port that has no other is not set up for RoCE. */
static int rank_gid(tp_port *outer, const struct ibv_gid_entry *entry)
{
    struct sockaddr_in ipv4 = {.sin_family = AF_INET};
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6};
    char interface[IF_NAMESIZE];
    memcpy(&ipv4.sin_addr, entry->gid.raw + sizeof ipv4_prefix, IPV4_SIZE);
    memcpy(&ipv6.sin6_addr, entry->gid.raw, GID_SIZE);
    const struct sockaddr *address =
        is_ipv4(&entry->gid) ? (struct sockaddr *)&ipv4 : (struct sockaddr *)&ipv6;
    if (IN6_IS_ADDR_LINKLOCAL(&ipv6.sin6_addr) || !if_indextoname(entry->ndev_ifindex, interface) ||
        !outer->host->interface_allowed(outer, interface, address))
        return 0;
    return 1 + is_ipv4(&entry->gid) + 2 * (entry->gid_type == IBV_GID_TYPE_ROCE_V2);
}

static long best_roce_gid(struct verbs_port *port)
{
    enum { BEST_RANK = 4 };
    long best = AUTOMATIC;
    int best_rank = 0;
    for (int index = 0; index < MIN(port->attributes.gid_tbl_len, UINT8_MAX + 1) && best_rank < BEST_RANK;
         index++) {
        struct ibv_gid_entry entry;
        if (ibv_query_gid_ex(port->context, port->adapter.number, (uint32_t)index, &entry, 0) != 0)
            continue;
        int rank = rank_gid(port->outer, &entry);
        if (rank > best_rank) {
            best = index;
            best_rank = rank;
        }
    }
    return best;
}

static void append(struct address *address, const void *bytes, uint8_t length)
{
    memcpy(address->bytes + address->length, bytes, length);
    address->length += length;
}

static int choose_gid(struct verbs_port *port, struct local_address *local)
{
    tp_port *outer = port->outer;
    long index = port_number_or_auto(port, "TRANSPORT_VERBS_GID_INDEX");
    if (port->adapter.infiniband) {
        uint16_t lid = htole16(port->attributes.lid);
        append(&local->address, &lid, LID_SIZE);
        if (index == AUTOMATIC && !(port->attributes.flags & IBV_QPF_GRH_REQUIRED))
            return TP_OK;
        index = MAX(index, 0);
    } else if (index == AUTOMATIC && (index = best_roce_gid(port)) == AUTOMATIC) {
        return TP_NONE;
    }
    struct ibv_gid_entry entry;
    if (ibv_query_gid_ex(port->context, port->adapter.number, (uint32_t)index, &entry, 0) != 0)
        return outer->host->fail(outer, TP_ERR_CONFIG,
                                 "%s has no GID %ld; `ibv_devinfo -v` lists the choices for "
                                 "TRANSPORT_VERBS_GID_INDEX",
                                 port->adapter.name, index);
    uint8_t length = !port->adapter.infiniband && is_ipv4(&entry.gid) ? IPV4_SIZE : GID_SIZE;
    append(&local->address, entry.gid.raw + GID_SIZE - length, length);
    local->path.is_global = 1;
    local->path.grh.sgid_index = (uint8_t)index;
    return TP_OK;
}

/* Two limited members of a partition cannot talk to each other. */
static uint16_t first_full_membership(struct verbs_port *port)
{
    for (uint16_t index = 0; index < port->attributes.pkey_tbl_len; index++) {
        __be16 key;
        if (ibv_query_pkey(port->context, port->adapter.number, index, &key) == 0 &&
            be16toh(key) > FULL_MEMBER)
            return index;
    }
    return 0;
}

static int choose_partition(struct verbs_port *port, struct local_address *local)
{
    long key = port_number_or_auto(port, "TRANSPORT_VERBS_PKEY");
    if (key == AUTOMATIC) {
        local->pkey_index = first_full_membership(port);
        return TP_OK;
    }
    int index =
        ibv_get_pkey_index(port->context, port->adapter.number, htobe16((uint16_t)(key | FULL_MEMBER)));
    if (index < 0)
        index =
            ibv_get_pkey_index(port->context, port->adapter.number, htobe16((uint16_t)(key & ~FULL_MEMBER)));
    if (index < 0)
        return port->outer->host->fail(port->outer, TP_ERR_CONFIG,
                                       "%s port %u is not in partition %#lx, which "
                                       "TRANSPORT_VERBS_PKEY names",
                                       port->adapter.name, port->adapter.number, key);
    local->pkey_index = (uint16_t)index;
    return TP_OK;
}

int address_choose(struct verbs_port *port, struct local_address *local)
{
    tp_port *outer = port->outer;
    *local = (struct local_address){
        .path = {.grh = {.hop_limit = HOP_LIMIT, .traffic_class = port_traffic_class(port)},
                 .sl = (uint8_t)outer->host->number(outer, "TRANSPORT_VERBS_SERVICE_LEVEL"),
                 .port_num = port->adapter.number}};
    int status = choose_gid(port, local);
    return status == TP_OK ? choose_partition(port, local) : status;
}

bool address_path(const struct local_address *local, const struct address *far, struct ibv_ah_attr *path)
{
    if (far->length != local->address.length)
        return false;
    *path = local->path;
    size_t gid_length = far->length;
    if (far->length == LID_SIZE || far->length == LID_SIZE + GID_SIZE) {
        path->dlid = (uint16_t)(far->bytes[0] | far->bytes[1] << 8);
        gid_length -= LID_SIZE;
    }
    memcpy(path->grh.dgid.raw, ipv4_prefix, sizeof ipv4_prefix);
    memcpy(path->grh.dgid.raw + GID_SIZE - gid_length, far->bytes + far->length - gid_length, gid_length);
    return true;
}
