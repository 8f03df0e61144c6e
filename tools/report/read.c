/* Reading the files in a report's folder, any of which may be cut off, still being written, or not ours. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sodium.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../commands.h"
#include "report.h"

#define SIGNATURE "libtransport report "
static const char MAGIC[] = SIGNATURE "1\t", SUFFIX[] = ".report";
enum { FILE_SIZE_MAX = 256 << 20, HEADER_FIELD = 17, HEADER_LENGTH = sizeof MAGIC - 1 + 4UL * HEADER_FIELD };

void *grow(void *array, size_t count, size_t size)
{
    if ((count & (count - 1)) == 0 && !(array = reallocarray(array, MAX(2 * count, 1), size)))
        exit(command_failed("out of memory"));
    return array;
}

struct route *route_named(struct route **routes, size_t *count, const char *provider)
{
    for (size_t i = 0; i < *count; i++) {
        if (strncmp((*routes)[i].provider, provider, sizeof(*routes)->provider - 1) == 0)
            return &(*routes)[i];
    }
    *routes = grow(*routes, *count, sizeof **routes);
    struct route *route = memset(&(*routes)[(*count)++], 0, sizeof *route);
    snprintf(route->provider, sizeof route->provider, "%s", provider);
    return route;
}

/* ---- Lines. Each function takes the next field; one that is missing reads as empty. ---- */

static const char *take_text(char **line)
{
    return *line ? strsep(line, "\t") : "";
}

static uint64_t take_number(char **line, int base)
{
    return strtoull(take_text(line), NULL, base);
}

static int take_int(char **line)
{
    long number = strtol(take_text(line), NULL, 10);
    return number < 0 || number >= INT_MAX ? -1 : (int)number;
}

static struct volume take_volume(char **line)
{
    uint64_t count = take_number(line, 10);
    return (struct volume){count, take_number(line, 10)};
}

static void read_endpoint(struct endpoint *endpoint, char *line)
{
    endpoint->id = take_number(&line, 16);
    endpoint->process = take_number(&line, 16);
    endpoint->rank = take_int(&line);
    endpoint->size = take_int(&line);
    endpoint->started = take_number(&line, 10);
    endpoint->closed = take_number(&line, 10);
    endpoint->pid = take_int(&line);
    endpoint->host = strdup(take_text(&line));
    free(endpoint->job_name); /* of an earlier line, whose host could not be copied */
    endpoint->job_name = strdup(take_text(&line));
}

static void read_peer(struct endpoint *endpoint, char *line)
{
    struct flow flow = {.id = take_number(&line, 16)};
    flow.rank = take_int(&line);
    struct route *route = route_named(&endpoint->routes, &endpoint->route_count, take_text(&line));
    route->peers++;
    for (size_t i = 0; i < VOLUMES; i++) {
        struct volume volume = take_volume(&line);
        volume_add(&route->volumes[i], volume);
        if (i == SENT || i == ONE_SIDED)
            volume_add(&flow.volume, volume);
    }
    endpoint->flows = grow(endpoint->flows, endpoint->flow_count, sizeof flow);
    endpoint->flows[endpoint->flow_count++] = flow;
}

static void read_size(struct endpoint *endpoint, char *line)
{
    struct route *route = route_named(&endpoint->routes, &endpoint->route_count, take_text(&line));
    uint64_t least = take_number(&line, 10);
    int bits = least ? 64 - __builtin_clzll(least) : 0;
    volume_add(&route->sizes[MIN(bits, SIZE_BITS - 1)], take_volume(&line));
}

static void read_incident(struct endpoint *endpoint, char *line)
{
    json_t *incident = json_pack("{so}", "kind", json_text(take_text(&line)));
    json_object_set_new(incident, "count", json_integer((uint32_t)take_number(&line, 10)));
    json_object_set_new(incident, "peer", json_text(take_text(&line)));
    json_object_set_new(incident, "cause", json_text(take_text(&line)));
    endpoint->incidents = endpoint->incidents ? endpoint->incidents : json_array();
    json_array_append_new(endpoint->incidents, incident);
}

static void read_snapshot(struct endpoint *endpoint, char *text)
{
    for (char *line; (line = strsep(&text, "\n"));) {
        const char *kind = take_text(&line);
        if (strcmp(kind, "peer") == 0)
            read_peer(endpoint, line);
        else if (strcmp(kind, "size") == 0)
            read_size(endpoint, line);
        else if (strcmp(kind, "incident") == 0)
            read_incident(endpoint, line);
        else if (strcmp(kind, "endpoint") == 0 && !endpoint->host)
            read_endpoint(endpoint, line);
    }
}

/* ---- Files ---- */

/* Returns the latest whole snapshot, ended in place with a NUL, or NULL. `bytes` ends with a NUL too. */
static char *latest_snapshot(char *bytes, size_t size, uint64_t *time)
{
    static const unsigned char key[crypto_shorthash_KEYBYTES];
    char *end = bytes + size, *latest = NULL;
    uint64_t latest_sequence = 0, latest_length = 0;
    for (char *header = bytes; (header = memmem(header, (size_t)(end - header), MAGIC, sizeof MAGIC - 1)) &&
                               end - header >= HEADER_LENGTH;
         header++) {
        char *field = header + sizeof MAGIC - 1, *text = header + HEADER_LENGTH;
        char digits[2 * crypto_shorthash_BYTES + 1];
        unsigned char checksum[crypto_shorthash_BYTES];
        uint64_t sequence = strtoull(field, NULL, 10), length = strtoull(field + 2L * HEADER_FIELD, NULL, 10);
        if (sequence <= latest_sequence || length > (size_t)(end - text))
            continue;
        crypto_shorthash(checksum, (unsigned char *)text, length, key);
        sodium_bin2hex(digits, sizeof digits, checksum, sizeof checksum);
        if (memcmp(digits, field + 3L * HEADER_FIELD, sizeof digits - 1) != 0)
            continue;
        latest = text;
        latest_sequence = sequence;
        latest_length = length;
        *time = strtoull(field + HEADER_FIELD, NULL, 10);
    }
    if (latest)
        latest[latest_length] = '\0';
    return latest;
}

static void endpoint_free(struct endpoint *endpoint)
{
    free(endpoint->host); // NOLINT(clang-analyzer-unix.Malloc): each is freed once
    free(endpoint->job_name);
    free(endpoint->routes);
    free(endpoint->flows);
    json_decref(endpoint->incidents);
}

/* These two return what is wrong with the file, or NULL. */
static const char *read_contents(char *bytes, size_t size, struct endpoint *endpoint)
{
    bytes[size] = '\0';
    char *snapshot = latest_snapshot(bytes, size, &endpoint->changed);
    if (snapshot)
        read_snapshot(endpoint, snapshot);
    if (endpoint->host && endpoint->job_name)
        return NULL;
    endpoint_free(endpoint);
    if (size == 0)
        return "it is empty: the file system was full, or the rank has only just started";
    if (strncmp(bytes, SIGNATURE, sizeof SIGNATURE - 1) == 0 && size >= sizeof MAGIC &&
        strncmp(bytes, MAGIC, sizeof MAGIC - 1) != 0)
        return "it is in another release's format";
    return "it is cut off, damaged, or not a report";
}

static const char *read_file(int fd, struct endpoint *endpoint)
{
    struct stat facts;
    if (fd < 0 || fstat(fd, &facts) != 0)
        return strerror(errno);
    if (!S_ISREG(facts.st_mode) || facts.st_size > FILE_SIZE_MAX)
        return "it is not a report";
    char *bytes = malloc((size_t)facts.st_size + 1);
    ssize_t size = bytes ? read(fd, bytes, (size_t)facts.st_size) : -1;
    const char *problem = size < 0 ? strerror(errno) : read_contents(bytes, (size_t)size, endpoint);
    free(bytes);
    return problem;
}

static int by_id(const void *a, const void *b)
{
    return COMPARE(((const struct endpoint *)a)->id, ((const struct endpoint *)b)->id);
}

/* Of a file and its copy, the later counts. */
static void sort_and_drop_copies(struct folder *folder)
{
    struct endpoint *endpoints = folder->endpoints;
    size_t kept = 1;
    qsort(endpoints, folder->count, sizeof *endpoints, by_id);
    for (size_t i = 1; i < folder->count; i++) {
        if (endpoints[i].id != endpoints[kept - 1].id) {
            endpoints[kept++] = endpoints[i];
        } else if (endpoints[i].changed > endpoints[kept - 1].changed) {
            endpoint_free(&endpoints[kept - 1]);
            endpoints[kept - 1] = endpoints[i];
        } else {
            endpoint_free(&endpoints[i]);
        }
    }
    folder->count = kept;
}

bool folder_read(const char *path, struct folder *folder, json_t *problems)
{
    DIR *directory = opendir(path);
    if (!directory)
        return false;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        const char *suffix = strrchr(entry->d_name, '.');
        if (!suffix || strcmp(suffix, SUFFIX) != 0)
            continue;
        struct endpoint endpoint = {0};
        int fd = openat(dirfd(directory), entry->d_name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        const char *problem = read_file(fd, &endpoint);
        if (fd >= 0)
            close(fd);
        if (problem) {
            json_array_append_new(problems,
                                  json_pack("{so ss}", "file", json_text(entry->d_name), "message", problem));
            continue;
        }
        folder->endpoints = grow(folder->endpoints, folder->count, sizeof endpoint);
        folder->endpoints[folder->count++] = endpoint;
    }
    closedir(directory);
    if (folder->count > 0)
        sort_and_drop_copies(folder);
    return true;
}

struct endpoint *folder_find(const struct folder *folder, uint64_t id)
{
    return bsearch(&(struct endpoint){.id = id}, folder->endpoints, folder->count, sizeof(struct endpoint),
                   by_id);
}

void folder_free(struct folder *folder)
{
    for (size_t i = 0; i < folder->count; i++)
        endpoint_free(&folder->endpoints[i]);
    free(folder->endpoints);
}
