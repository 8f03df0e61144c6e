/* The list of open endpoints. It lies in the library's initialised data, where another process finds it by
 * its magic. So it costs no descriptor, file or thread, and is there while the process is stopped. */
#include <errno.h>
#include <stdlib.h>

#include "base/process_memory.h"
#include "engine/endpoint.h"

enum { DATA_SIZE_MAX = 16 << 20 };

static struct directory directory = {.magic = "libtransport endpoints", .address = &directory};
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

__attribute__((constructor)) static void record_layout(void)
{
    const uint32_t layout[] = {TP_VERSION_MAJOR,
                               TP_VERSION_MINOR,
                               TP_VERSION_PATCH,
                               (uint32_t)connection_size(),
                               sizeof(struct port),
                               sizeof(tp_endpoint),
                               sizeof(tp_peer),
                               sizeof(struct peer_state),
                               sizeof(struct peer_summary),
                               sizeof(struct request),
                               sizeof(tp_message)};
    _Static_assert(sizeof layout == sizeof directory.layout, "struct directory must hold the whole layout");
    memcpy(directory.layout, layout, sizeof layout);
}

static void forget_parents_endpoints(void)
{
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    LIST_INIT(&directory.endpoints);
}

__attribute__((constructor)) static void follow_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parents_endpoints);
}

void directory_add(tp_endpoint *endpoint)
{
    pthread_mutex_lock(&mutex);
    LIST_INSERT_HEAD(&directory.endpoints, endpoint, in_directory);
    pthread_mutex_unlock(&mutex);
}

void directory_remove(tp_endpoint *endpoint)
{
    pthread_mutex_lock(&mutex);
    LIST_REMOVE(endpoint, in_directory);
    pthread_mutex_unlock(&mutex);
}

bool directory_has(const unsigned char *identity)
{
    pthread_mutex_lock(&mutex);
    const tp_endpoint *endpoint = LIST_FIRST(&directory.endpoints);
    while (endpoint && memcmp(endpoint->context.identity, identity, TP_IDENTITY_SIZE) != 0)
        endpoint = LIST_NEXT(endpoint, in_directory);
    pthread_mutex_unlock(&mutex);
    return endpoint;
}

/* `mapping` is a line of /proc/PID/maps. */
static bool find_in_mapping(int memory, const char *mapping, struct directory *found)
{
    char *rest;
    uintptr_t start = strtoul(mapping, &rest, 16), size = strtoul(rest + 1, &rest, 16) - start;
    const char *file = strrchr(rest, '/');
    if (strncmp(rest, " rw-p", 5) != 0 || !file || !strstr(file, "/libtransport") || size > DATA_SIZE_MAX)
        return false;
    char *data = malloc(size);
    bool readable = data && process_read(memory, (void *)start, data, size), is_found = false;
    for (size_t at = 0; readable && !is_found && at + sizeof *found <= size;
         at += _Alignof(struct directory)) {
        memcpy(found, data + at, sizeof *found);
        is_found = (uintptr_t)found->address == start + at &&
                   memcmp(found->magic, directory.magic, sizeof found->magic) == 0;
    }
    free(data);
    return is_found;
}

int directory_find(int pid, int memory, struct directory *found)
{
    char path[32], *line = NULL;
    snprintf(path, sizeof path, "/proc/%d/maps", pid);
    FILE *maps = fopen(path, "re");
    if (!maps)
        return error_set(TP_ERR_SYSTEM, "cannot read %s: %m", path);
    bool is_found = false;
    for (size_t size = 0; !is_found && getline(&line, &size, maps) > 0;)
        is_found = find_in_mapping(memory, line, found);
    free(line);
    fclose(maps);
    if (!is_found)
        return error_set(
            TP_ERR_ABSENT,
            "process %d has not loaded libtransport 1.1 or later: name a rank, not its launcher, "
            "of a job that runs on libtransport",
            pid);
    if (memcmp(found->layout, directory.layout, sizeof found->layout) != 0)
        return error_set(
            TP_ERR_UNSUPPORTED,
            "process %d runs another build of libtransport (%u.%u.%u): use the transportctl that "
            "came with it",
            pid, found->layout[0], found->layout[1], found->layout[2]);
    if (LIST_EMPTY(&found->endpoints))
        return error_set(
            TP_ERR_ABSENT,
            "process %d has no endpoint open: it is before MPI_Init or in MPI_Finalize, or its MPI "
            "has chosen another transport",
            pid);
    return TP_OK;
}
