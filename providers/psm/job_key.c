#include "job_key.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>
#include <uthash.h>

static uint32_t hash_of_job_names(void)
{
    static const char *const names[] = {"PMIX_NAMESPACE", "SLURM_JOB_ID", "SLURM_STEP_ID", "PMI_PORT"};
    uint32_t combined = 0;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const char *value = getenv(names[i]);
        unsigned hash = 0;
        if (value)
            HASH_VALUE(value, strlen(value), hash);
        combined = combined * 31 + hash;
    }
    return combined;
}

/* Hydra names no job in the environment, but its one proxy on a host makes every rank's PMI socket. */
static uint32_t launcher_pid(void)
{
    const char *fd = getenv("PMI_FD");
    struct ucred launcher = {0};
    if (fd)
        getsockopt((int)strtol(fd, NULL, 10), SOL_SOCKET, SO_PEERCRED, &launcher,
                   &(socklen_t){sizeof launcher});
    return (uint32_t)launcher.pid;
}

void job_key_make(psm2_uuid_t key)
{
    uint32_t parts[4] = {getuid(), hash_of_job_names(), launcher_pid(), 0};
    memcpy(key, parts, sizeof parts);
    /* To spread processes over adapters, libpsm2 keeps a private file that is named by the XOR of the key's
     * bytes, and that stays behind. The last byte makes that name the same for all of a user's jobs. */
    uint8_t last = (uint8_t)getuid();
    for (size_t i = 0; i < sizeof parts; i++)
        last ^= key[i];
    key[sizeof parts - 1] = last;
}
