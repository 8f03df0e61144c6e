#include "connections/incidents.h"

#include <stdio.h>
#include <string.h>

void incidents_add(struct incidents *incidents, enum incident_kind kind, const char *peer, const char *cause)
{
    if (!incidents)
        return;
    struct incident *incident = incidents->by_kind[kind], *last = incident + CAUSES_MAX - 1;
    while (incident < last && incident->count &&
           strncmp(incident->cause, cause, sizeof incident->cause - 1) != 0)
        incident++;
    if (incident->count++ > 0)
        return;
    snprintf(incident->peer, sizeof incident->peer, "%s", peer);
    snprintf(incident->cause, sizeof incident->cause, "%s", incident == last ? "other causes" : cause);
}
