/* The store of Open MPI's launchers and of srun --mpi=pmix. */
#include "mesh.h"

#include <pmix.h>
#include <stdlib.h>

static pmix_proc_t self;

static bool put(const char *key, const char *text)
{
    pmix_value_t value = {.type = PMIX_STRING, .data.string = (char *)text};
    pmix_key_t name;
    snprintf(name, sizeof name, "%s", key);
    return PMIx_Put(PMIX_GLOBAL, name, &value) == PMIX_SUCCESS && PMIx_Commit() == PMIX_SUCCESS;
}

static bool fence(void)
{
    pmix_info_t collect = {.key = PMIX_COLLECT_DATA, .value = {.type = PMIX_BOOL, .data.flag = true}};
    return PMIx_Fence(NULL, 0, &collect, 1) == PMIX_SUCCESS;
}

static pmix_value_t *get_value(pmix_rank_t rank, const char *key)
{
    pmix_proc_t owner = self;
    pmix_value_t *value;
    pmix_key_t name;
    owner.rank = rank;
    snprintf(name, sizeof name, "%s", key);
    return PMIx_Get(&owner, name, NULL, 0, &value) == PMIX_SUCCESS ? value : NULL;
}

static char *get(int rank, const char *key)
{
    pmix_value_t *value = get_value((pmix_rank_t)rank, key);
    char *text = value && value->type == PMIX_STRING ? value->data.string : NULL;
    free(value);
    return text;
}

static void leave(void)
{
    PMIx_Finalize(NULL, 0);
}

bool store_open_pmix(struct store *store)
{
    if (!getenv("PMIX_NAMESPACE") || PMIx_Init(&self, NULL, 0) != PMIX_SUCCESS)
        return false;
    pmix_value_t *size = get_value(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE);
    *store = (struct store){(int)self.rank, size ? (int)size->data.uint32 : 0, put, fence, get, leave};
    free(size);
    return store->ranks > 0;
}
