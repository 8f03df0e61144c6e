/* The variables by which old Intel MPI chose a fabric, and their equivalents here. */
#include <string.h>

#include "base/boolean.h"
#include "doctor.h"

/* Our providers for one of its fabrics or devices, or NULL. */
static const char *providers_for(const char *fabric, size_t length)
{
    static const char *const pairs[][2] = {
        {"shm", "shm"},
        {"tcp", "sockets"},
        {"sock", "sockets"},
        {"ssm", "shm,sockets"},
        {"tmi", "psm"},
        {"dapl", "verbs-ucm,verbs-cm"},
        {"ofa", "verbs-ucm,verbs-cm"},
        {"rdma", "verbs-ucm,verbs-cm"},
        {"rdssm", "shm,verbs-ucm,verbs-cm"},
    };
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        if (strlen(pairs[i][0]) == length && strncasecmp(pairs[i][0], fabric, length) == 0)
            return pairs[i][1];
    }
    return NULL;
}

/* Each of these writes the remedy for a value, and returns false if there is nothing to carry over. */
typedef bool translation(const char *value, char remedy[LINE_SIZE]);

/* The list ends with sockets, or a node without that adapter could reach no other. */
static void advise_providers(const char *first, const char *rest, char *remedy)
{
    snprintf(remedy, LINE_SIZE, "set TRANSPORT_PROVIDERS=%s%s%s", first, rest,
             strstr(rest, "sockets") ? "" : ",sockets");
}

static bool translate_fabric_list(const char *value, const char *first, char *remedy)
{
    char list[256];
    size_t start = (size_t)snprintf(list, sizeof list, "%s", first), used = start;
    for (size_t length; (length = strcspn(value, ":, ")), *value; value += length + (value[length] != '\0')) {
        const char *providers = providers_for(value, length);
        if (providers && !strstr(list, providers) && used < sizeof list / 2)
            used += (size_t)sprintf(list + used, "%s%s", used ? "," : "", providers);
    }
    advise_providers("", list, remedy);
    return used > start;
}

static bool translate_fabrics(const char *value, char *remedy)
{
    return !strcasestr(value, "ofi") && translate_fabric_list(value, "", remedy);
}

static bool translate_fabrics_list(const char *value, char *remedy)
{
    return translate_fabric_list(value, "shm", remedy);
}

static bool translate_provider(const char *value, char *remedy)
{
    advise_providers("shm,", value, remedy);
    return true;
}

static bool translate_device(const char *value, char *remedy)
{
    const char *entry = strchr(value, ':');
    if (!entry || !entry[1])
        return translate_fabric_list(value, "", remedy);
    bool with_shm = strncasecmp(value, "rdssm:", strlen("rdssm:")) == 0;
    advise_providers(with_shm ? "shm," : "", entry + 1, remedy);
    return true;
}

static bool translate_fallback(const char *value, char *remedy)
{
    snprintf(remedy, LINE_SIZE, "%s",
             boolean_parse(value) == 1
                 ? "fallback is the default: leave TRANSPORT_PROVIDERS unset, or end it with sockets"
                 : "list only the wanted providers in TRANSPORT_PROVIDERS, which turns fallback off");
    return true;
}

static bool translate_ud(const char *value, char *remedy)
{
    return boolean_parse(value) == 1 && translate_provider("verbs-ucm", remedy);
}

static bool translate_netmask(const char *value, char *remedy)
{
    bool kind = strcmp(value, "ib") == 0 || strcmp(value, "eth") == 0;
    snprintf(remedy, LINE_SIZE, "set TRANSPORT_INTERFACES=%s%s", value, kind ? "*" : "");
    for (char *colon; (colon = strchr(remedy, ':'));)
        *colon = ',';
    return true;
}

static bool translate_eager(const char *value, char *remedy)
{
    snprintf(remedy, LINE_SIZE, "set TRANSPORT_EAGER_LIMIT=%s", value);
    return true;
}

void examine_intel_mpi(struct doctor *doctor)
{
    static const struct {
        const char *name, *ours;
        translation *translate;
    } variables[] = {
        {"I_MPI_DEVICE", "TRANSPORT_PROVIDERS", translate_device},
        {"I_MPI_FABRICS", "TRANSPORT_PROVIDERS", translate_fabrics},
        {"I_MPI_FABRICS_LIST", "TRANSPORT_PROVIDERS", translate_fabrics_list},
        {"I_MPI_DAPL_PROVIDER", "TRANSPORT_PROVIDERS", translate_provider},
        {"I_MPI_DAPL_PROVIDER_LIST", "TRANSPORT_PROVIDERS", translate_provider},
        {"I_MPI_DAPL_UD", "TRANSPORT_PROVIDERS", translate_ud},
        {"I_MPI_DAPL_UD_PROVIDER", "TRANSPORT_PROVIDERS", translate_provider},
        {"I_MPI_TMI_PROVIDER", "TRANSPORT_PROVIDERS", translate_provider},
        {"I_MPI_FALLBACK", "TRANSPORT_PROVIDERS", translate_fallback},
        {"I_MPI_FALLBACK_DEVICE", "TRANSPORT_PROVIDERS", translate_fallback},
        {"I_MPI_TCP_NETMASK", "TRANSPORT_INTERFACES", translate_netmask},
        {"I_MPI_EAGER_THRESHOLD", "TRANSPORT_EAGER_LIMIT", translate_eager},
    };
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        const char *value = getenv(variables[i].name);
        char remedy[LINE_SIZE];
        if (!value || !*value)
            continue;
        bool carries = variables[i].translate(value, remedy);
        bool replaced =
            strcmp(member(surveyed(doctor, "settings", variables[i].ours), "origin"), "default") != 0;
        if (!carries)
            snprintf(remedy, sizeof remedy, "nothing to carry over: %s makes that choice here",
                     variables[i].ours);
        finding(doctor, carries && !replaced ? PROBLEM : NOTE, remedy,
                "%s=%s is a setting of Intel MPI, which libtransport does not read", variables[i].name,
                value);
    }
}
