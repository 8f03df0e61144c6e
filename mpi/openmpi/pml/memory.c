/* MPI_Alloc_mem from the library's memory, which local peers map and adapters keep registered. */
#include "pml.h"

#include <opal/mca/mpool/mpool.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    PRIORITY = 51,         /* above malloc(), and below huge pages that a hint asks for */
    WORTHWHILE = 64 << 10, /* less is sent no faster from the library's memory */
    TOTAL_MAX = 128 << 20, /* of all blocks: a fork copies them, and they have no huge pages */
    SPARE_MAX = 32 << 20   /* of freed blocks that are kept, since new pages cost more than malloc()'s do */
};

static struct block {
    void *memory;
    size_t size;
    bool in_use;
    void *copy; /* during a fork */
} blocks[TOTAL_MAX / WORTHWHILE];
static size_t block_count, total_size, spare_size;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* ---- Forks: a child does not inherit the library's memory, so it is given a copy of each block ---- */

static void copy_before_fork(void)
{
    pthread_mutex_lock(&lock);
    for (struct block *block = blocks; block < blocks + block_count; block++) {
        block->copy = block->in_use ? mmap(NULL, block->size, PROT_READ | PROT_WRITE,
                                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                                    : MAP_FAILED;
        if (block->copy != MAP_FAILED)
            memcpy(block->copy, block->memory, block->size);
    }
}

static void drop_copies(void)
{
    for (struct block *block = blocks; block < blocks + block_count; block++) {
        if (block->copy != MAP_FAILED)
            munmap(block->copy, block->size);
    }
    pthread_mutex_unlock(&lock);
}

static void put_copies_in_place(void)
{
    for (struct block *block = blocks; block < blocks + block_count; block++) {
        if (block->copy != MAP_FAILED)
            mremap(block->copy, block->size, block->size, MREMAP_MAYMOVE | MREMAP_FIXED, block->memory);
    }
    block_count = spare_size = 0;
    total_size = TOTAL_MAX; /* no more blocks, since the endpoint is the parent's */
    pthread_mutex_unlock(&lock);
}

static void follow_forks(void)
{
    pthread_atfork(copy_before_fork, drop_copies, put_copies_in_place);
}

/* ---- Blocks ---- */

/* The kernel would grant any size, and kill the process later. */
bool pml_allocate(size_t size, void **memory)
{
    return size / (size_t)getpagesize() < (size_t)sysconf(_SC_PHYS_PAGES) &&
           tp_alloc(pml_endpoint, size, memory) == TP_OK;
}

static void free_spares_beyond(size_t most)
{
    for (size_t i = block_count; spare_size > most && i-- > 0;) {
        if (blocks[i].in_use)
            continue;
        tp_free(pml_endpoint, blocks[i].memory);
        spare_size -= blocks[i].size;
        total_size -= blocks[i].size;
        blocks[i] = blocks[--block_count];
    }
}

static struct block *find_block(size_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    for (struct block *block = blocks; spare_size && block < blocks + block_count; block++) {
        if (!block->in_use && block->size >= size && block->size / 2 < size) {
            spare_size -= block->size;
            return block;
        }
    }
    if (size > TOTAL_MAX - total_size + spare_size)
        return NULL;
    free_spares_beyond(TOTAL_MAX - total_size + spare_size - size);
    if (!pml_allocate(size, &blocks[block_count].memory))
        return NULL;
    pthread_once(&once, follow_forks);
    total_size += blocks[block_count].size = size;
    return &blocks[block_count++];
}

/* On NULL, Open MPI calls malloc(). */
static void *allocate(mca_mpool_base_module_t *pool, size_t size, size_t alignment, uint32_t flags)
{
    (void)pool, (void)flags;
    if (size < WORTHWHILE || alignment > (size_t)getpagesize())
        return NULL;
    pthread_mutex_lock(&lock);
    struct block *block = find_block(size);
    if (block)
        block->in_use = true;
    void *memory = block ? block->memory : NULL;
    pthread_mutex_unlock(&lock);
    return memory;
}

static void release(mca_mpool_base_module_t *pool, void *memory)
{
    (void)pool;
    pthread_mutex_lock(&lock);
    for (struct block *block = blocks; pml_endpoint && block < blocks + block_count; block++) {
        if (block->memory == memory) {
            block->in_use = false;
            spare_size += block->size;
            free_spares_beyond(SPARE_MAX);
            break;
        }
    }
    pthread_mutex_unlock(&lock);
}

void pml_memory_close(void)
{
    free_spares_beyond(0);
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
