/* The settings that both verbs modules have. */
#include <stdlib.h>
#include <string.h>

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
    {"TRANSPORT_VERBS_TRAFFIC_CLASS", TP_SETTING_TEXT, "auto", 0, 0,
     "The traffic class (four times the DSCP) from 0 to 255; on RoCE, auto is the port's own or else 106"},
    {"TRANSPORT_VERBS_SERVICE_LEVEL", TP_SETTING_NUMBER, "0", 0, 15, "The service level of verbs-ucm"},
    {"TRANSPORT_VERBS_MTU", TP_SETTING_NUMBER, "4K", 256, 4096,
     "The largest path MTU, for a switch that carries less than the adapters do"},
    {"TRANSPORT_VERBS_PKEY", TP_SETTING_TEXT, "auto", 0, 0,
     "The partition key of verbs-ucm, such as 0x8001; auto is the first with full membership"},
    {"TRANSPORT_VERBS_GID_INDEX", TP_SETTING_TEXT, "auto", 0, 0,
     "The GID of verbs-ucm; auto prefers RoCE v2, then IPv4, and on InfiniBand uses the LID alone"},
    {0},
};

int port_read_choice(tp_port *outer, const char *name, long most, long *value)
{
    const char *text = outer->host->setting(outer, name);
    char *end;
    *value = strtol(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
    if (strcmp(text, "auto") == 0)
        *value = AUTOMATIC;
    else if (end == text || *end || *value < 0 || *value > most)
        return outer->host->fail(outer, TP_ERR_CONFIG,
                                 "%s is \"%s\"; it must be auto or a number from 0 to %ld", name, text, most);
    return TP_OK;
}

int port_traffic_class(struct verbs_port *port, uint8_t *class)
{
    long chosen;
    int status = port_read_choice(port->outer, "TRANSPORT_VERBS_TRAFFIC_CLASS", UINT8_MAX, &chosen);
    *class = chosen == AUTOMATIC ? port->adapter.traffic_class : (uint8_t)chosen;
    return status;
}
