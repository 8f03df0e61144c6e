/* The parts of `transportctl mesh`. */
#ifndef TOOLS_MESH_MESH_H
#define TOOLS_MESH_MESH_H

#include "../clock.h"
#include "../commands.h"
#include "../output.h"

/* ---- pmi.c and pmix.c ---- */

/* The launcher's key-value store. Using it, and not an MPI, reaches even a node that has no route. */
struct store {
    int rank, ranks;
    bool (*put)(const char *key, const char *text);
    bool (*fence)(void);                     /* a barrier, after which all that was put can be got */
    char *(*get)(int rank, const char *key); /* for free(); NULL if it fails */
    void (*close)(void);
};

/* False if this process was not started by such a launcher. */
bool store_open_pmi(struct store *store);
bool store_open_pmix(struct store *store);

/* ---- measure.c ---- */

/* Tries a round trip with every other node that has a "card", all at once, so that silent nodes cost one
 * timeout in all. This node is at `place` in `nodes`. Returns the errors, by the other node's name. */
json_t *try_pairs(tp_endpoint *endpoint, const json_t *nodes, size_t place, double timeout);

/* Both nodes of a pair call it, one as the leader. The leader gets {"provider", "latency_us",
 * "bandwidth_gbs", "fell_back", "detail"}; either may get {"error"}. */
json_t *measure_pair(tp_endpoint *endpoint, const char *card, bool leads, double timeout);

/* ---- judge.c ---- */

/* `nodes` holds {"name", "configuration"} and perhaps "error" and "overridden", whose keys are the settings
 * that are not at their default. `pairs` holds what was measured, with the places "from" < "to" in `nodes`.
 * Returns {"node", "kind", "message"} for each thing that is wrong. */
json_t *judge(const json_t *nodes, const json_t *pairs);

static inline double figure(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

#endif
