/* The store of Hydra (MPICH, Intel MPI) and of srun --mpi=pmi2: lines of PMI-1 on an inherited socket. */
#include "mesh.h"

#include <sodium.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { PIECE = 120 }; /* bytes; in hex they fit the shortest limit on a value, which is 256 */

static FILE *replies;
static char reply[2048], space[300];
static int own_rank;

/* A field of the latest reply; "" if it has none. */
static const char *field(const char *name)
{
    static char value[sizeof reply];
    const char *found = strstr(reply, name);
    found = found ? found + strlen(name) : "";
    snprintf(value, sizeof value, "%.*s", (int)strcspn(found, " \n"), found);
    return value;
}

__attribute__((format(printf, 1, 2))) static bool ask(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int written = vdprintf(fileno(replies), format, arguments);
    va_end(arguments);
    return written > 0 && fgets(reply, sizeof reply, replies) && strtol(field(" rc="), NULL, 10) == 0;
}

/* The last piece holds the NUL. */
static bool put(const char *key, const char *text)
{
    for (size_t size = strlen(text) + 1, offset = 0; offset < size; offset += PIECE) {
        char hex[2 * PIECE + 1];
        sodium_bin2hex(hex, sizeof hex, (const unsigned char *)text + offset, MIN(size - offset, PIECE));
        if (!ask("cmd=put kvsname=%s key=%s-%d-%zu value=%s\n", space, key, own_rank, offset, hex))
            return false;
    }
    return true;
}

static bool fence(void)
{
    return ask("cmd=barrier_in\n");
}

static char *get(int rank, const char *key)
{
    char *text = NULL, *longer;
    for (size_t offset = 0, size; (longer = realloc(text, offset + PIECE)); offset += PIECE) {
        text = longer;
        if (!ask("cmd=get kvsname=%s key=%s-%d-%zu\n", space, key, rank, offset))
            break;
        const char *hex = field(" value=");
        if (sodium_hex2bin((unsigned char *)text + offset, PIECE, hex, strlen(hex), NULL, &size, NULL) != 0 ||
            !size)
            break;
        if (!text[offset + size - 1])
            return text;
    }
    free(text);
    return NULL;
}

static void leave(void)
{
    ask("cmd=finalize\n");
    fclose(replies);
}

bool store_open_pmi(struct store *store)
{
    const char *descriptor = getenv("PMI_FD"), *rank = getenv("PMI_RANK"), *size = getenv("PMI_SIZE");
    if (!descriptor || !rank || !size || !(replies = fdopen((int)strtol(descriptor, NULL, 10), "r")))
        return false;
    if (!ask("cmd=init pmi_version=1 pmi_subversion=1\n") || !ask("cmd=get_my_kvsname\n"))
        return false;
    snprintf(space, sizeof space, "%.*s", (int)sizeof space - 1, field(" kvsname="));
    own_rank = (int)strtol(rank, NULL, 10);
    *store = (struct store){own_rank, (int)strtol(size, NULL, 10), put, fence, get, leave};
    return true;
}
