/* transportctl status. Its findings are gathered as JSON, which docs/observing.md describes. */
#ifndef TOOLS_STATUS_STATUS_H
#define TOOLS_STATUS_STATUS_H

#include "../output.h"

/* A process's lists of operations, in the order of tp_observation_kind from TP_SEEN_RECEIVE on. */
enum { RECEIVES, PROBES, UNEXPECTED, SENDS, ONE_SIDED, LIST_COUNT };
extern const char *const list_names[LIST_COUNT];

/* gather.c: NULL, with the cause in tp_last_error(), if the process cannot be read. */
json_t *gather_process(int pid);

/* waits.c: names every peer, and adds "waits" and "findings" beside "processes". */
void find_waits(json_t *status);
/* Such as "tag 7, communicator 0", valid until the next call. */
const char *describe_tag(const json_t *operation);

#endif
