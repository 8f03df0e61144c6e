/* The settings that both verbs modules have. */
#include "datapath.h"

const tp_setting port_settings[] = {
    {"TRANSPORT_VERBS_MEMORY", TP_SETTING_NUMBER, "32M", 16 << 10, 1 << 30,
     "The most registered buffers that a verbs entry grows to, in bytes; fewer under a low memlock limit"},
    {"TRANSPORT_VERBS_CACHE", TP_SETTING_NUMBER, "1G", 0, UINT64_C(1) << 50,
     "The most memory whose registration is kept between transfers; at most a quarter of the memlock limit"},
    {"TRANSPORT_VERBS_RELAXED_ORDERING", TP_SETTING_NUMBER, "on", 0, 1,
     "Whether an adapter's writes to memory may pass each other on PCIe, which is faster on many CPUs"},
    {"TRANSPORT_VERBS_PACKET_SIZE", TP_SETTING_NUMBER, "16K", PACKET_MIN, 64 << 10, "Bytes in each buffer"},
    {"TRANSPORT_VERBS_REGISTER_MIN", TP_SETTING_NUMBER, "256K", 0, UINT64_MAX,
     "The shortest transfer worth registering its memory for at once; a shorter one must be repeated"},
    {"TRANSPORT_VERBS_RETRY_MS", TP_SETTING_NUMBER, "7000", 1, 3600000,
     "The least time for which the adapter retransmits to a silent peer before the link counts as broken"},
    {"TRANSPORT_VERBS_TRAFFIC_CLASS", TP_SETTING_NUMBER_OR_AUTO, "auto", 0, UINT8_MAX,
     "The traffic class (four times the DSCP); on RoCE, auto is the port's own or else 106"},
    {"TRANSPORT_VERBS_SERVICE_LEVEL", TP_SETTING_NUMBER, "0", 0, 15, "The service level of verbs-ucm"},
    {"TRANSPORT_VERBS_MTU", TP_SETTING_NUMBER, "4K", 256, 4096,
     "The largest path MTU, for a switch that carries less than the adapters do"},
    {"TRANSPORT_VERBS_PKEY", TP_SETTING_NUMBER_OR_AUTO, "auto", 0, UINT16_MAX,
     "The partition key of verbs-ucm, such as 0x8001; auto is the first with full membership"},
    {"TRANSPORT_VERBS_GID_INDEX", TP_SETTING_NUMBER_OR_AUTO, "auto", 0, UINT8_MAX,
     "The GID of verbs-ucm; auto prefers RoCE v2, then IPv4, and on InfiniBand uses the LID alone"},
    {0},
};

long port_number_or_auto(const struct verbs_port *port, const char *name)
{
    uint64_t number = port->outer->host->number(port->outer, name);
    return number == TP_SETTING_AUTO ? AUTOMATIC : (long)number;
}

uint8_t port_traffic_class(const struct verbs_port *port)
{
    long chosen = port_number_or_auto(port, "TRANSPORT_VERBS_TRAFFIC_CLASS");
    return chosen == AUTOMATIC ? port->adapter.traffic_class : (uint8_t)chosen;
}
