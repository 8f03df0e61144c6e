/* MPI_Alloc_mem from the library's memory, which local peers map and adapters keep registered. */
#include "pml.h"

#include <opal/mca/mpool/mpool.h>
#include <unistd.h>

enum {
    PRIORITY = 51,            /* above malloc(), and below huge pages that a hint asks for */
    WORTHWHILE = 64 << 10,    /* less is sent no faster from the library's memory */
    SPARES = 8,               /* freed blocks that are kept, since new pages cost more than malloc()'s do */
    SPARE_SIZE_MAX = 32 << 20 /* from here on malloc() takes new pages too */
};

struct block {
    void *memory;
    size_t size;
};

static opal_mutex_t lock = OPAL_MUTEX_STATIC_INIT;
static opal_hash_table_t sizes;     /* of the blocks in use */
static struct block spares[SPARES]; /* newest first */

/* The kernel would grant any size, and kill the process later. */
bool pml_allocate(size_t size, void **memory)
{
    return size / (size_t)getpagesize() < (size_t)sysconf(_SC_PHYS_PAGES) &&
           tp_alloc(pml_endpoint, size, memory) == TP_OK;
}

static struct block take_spare(size_t size)
{
    for (size_t i = 0; i < SPARES; i++) {
        struct block spare = spares[i];
        if (spare.size >= size && spare.size / 2 < size) {
            memmove(&spares[i], &spares[i + 1], (SPARES - 1 - i) * sizeof *spares);
            spares[SPARES - 1] = (struct block){0};
            return spare;
        }
    }
    return (struct block){NULL, size};
}

static void keep_spare(struct block block)
{
    tp_free(pml_endpoint, spares[SPARES - 1].memory);
    memmove(&spares[1], &spares[0], (SPARES - 1) * sizeof *spares);
    spares[0] = block;
    size_t total = 0;
    for (struct block *spare = spares; spare < spares + SPARES; spare++) {
        if (total + spare->size <= SPARE_SIZE_MAX) {
            total += spare->size;
        } else {
            tp_free(pml_endpoint, spare->memory);
            *spare = (struct block){0};
        }
    }
}

/* On NULL, Open MPI calls malloc(). */
static void *allocate(mca_mpool_base_module_t *pool, size_t size, size_t alignment, uint32_t flags)
{
    (void)pool, (void)flags;
    if (size < WORTHWHILE || alignment > (size_t)getpagesize())
        return NULL;
    OPAL_THREAD_LOCK(&lock);
    struct block block = take_spare(size);
    if (block.memory || pml_allocate(size, &block.memory))
        opal_hash_table_set_value_uint64(&sizes, (uintptr_t)block.memory, (void *)(uintptr_t)block.size);
    OPAL_THREAD_UNLOCK(&lock);
    return block.memory;
}

static void release(mca_mpool_base_module_t *pool, void *memory)
{
    (void)pool;
    void *size = NULL;
    if (!pml_endpoint)
        return;
    OPAL_THREAD_LOCK(&lock);
    opal_hash_table_get_value_uint64(&sizes, (uintptr_t)memory, &size);
    opal_hash_table_remove_value_uint64(&sizes, (uintptr_t)memory);
    if (size)
        keep_spare((struct block){memory, (uintptr_t)size});
    else
        tp_free(pml_endpoint, memory);
    OPAL_THREAD_UNLOCK(&lock);
}

int pml_memory_open(void)
{
    OBJ_CONSTRUCT(&sizes, opal_hash_table_t);
    return opal_hash_table_init(&sizes, 64);
}

void pml_memory_close(void)
{
    for (struct block *spare = spares; spare < spares + SPARES; spare++) {
        tp_free(pml_endpoint, spare->memory);
        *spare = (struct block){0};
    }
    OBJ_DESTRUCT(&sizes);
}

static int rate_hints(const char *hints, int *priority, mca_mpool_base_module_t **module)
{
    static mca_mpool_base_module_t pool = {.mpool_alloc = allocate, .mpool_free = release};
    *priority = PRIORITY;
    *module = &pool;
    return pml_endpoint && !hints ? OPAL_SUCCESS : OPAL_ERR_NOT_AVAILABLE;
}

OMPI_DECLSPEC mca_mpool_base_component_t mca_mpool_transport_component = {
    .mpool_version = {MPOOL_INTERFACE_VERSION, COMPONENT_NAME_AND_VERSION},
    .mpool_query = rate_hints,
};
