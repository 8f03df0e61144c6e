#include "engine/observe/report_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptors.h"
#include "base/util.h"

static int create(const char *path)
{
    return descriptor_adopt(open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
}

bool report_file_create(struct report_file *file, const char *folder, int rank, uint64_t id)
{
    char path[PATH_MAX], prefix[24] = "";
    if (rank >= 0)
        snprintf(prefix, sizeof prefix, "rank%d-", rank);
    *file = (struct report_file){.fd = -1};
    errno = ENAMETOOLONG;
    if (snprintf(path, sizeof path, "%s/%s%016" PRIx64 ".report", folder, prefix, id) >= PATH_MAX)
        return false;
    if ((file->fd = create(path)) >= 0 || errno != ENOENT)
        return file->fd >= 0;
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(path, 0777) != 0 && errno != EEXIST)
            return false;
    }
    return (file->fd = create(path)) >= 0;
}

static bool write_all(int fd, const char *bytes, size_t length, off_t offset)
{
    for (size_t done = 0; done < length;) {
        ssize_t written = TEMP_FAILURE_RETRY(pwrite(fd, bytes + done, length - done, offset + (off_t)done));
        if (written <= 0)
            return false;
        done += (size_t)written;
    }
    return true;
}

/* The header's length is fixed, and it is written last. */
enum { HEADER_LENGTH = sizeof "libtransport report 1" + 4 * sizeof "0123456789abcdef" };

static bool write_at(struct report_file *file, const char *text, size_t length, off_t offset)
{
    static const unsigned char key[crypto_shorthash_KEYBYTES];
    char header[HEADER_LENGTH + 1], digits[2 * crypto_shorthash_BYTES + 1];
    unsigned char checksum[crypto_shorthash_BYTES];
    crypto_shorthash(checksum, (const unsigned char *)text, length, key);
    snprintf(header, sizeof header, "libtransport report 1\t%016" PRIu64 "\t%016" PRIu64 "\t%016zu\t%s\n",
             ++file->sequence, clock_read(CLOCK_REALTIME) / MILLISECOND, length,
             sodium_bin2hex(digits, sizeof digits, checksum, sizeof checksum));
    if (!write_all(file->fd, text, length, offset + HEADER_LENGTH) ||
        !write_all(file->fd, header, HEADER_LENGTH, offset))
        return false;
    file->start = offset;
    file->end = offset + HEADER_LENGTH + (off_t)length;
    return true;
}

bool report_file_write(struct report_file *file, const char *text, size_t length, bool last)
{
    off_t size = HEADER_LENGTH + (off_t)length;
    if (descriptor_is_lost(file->fd)) { /* the number may now be that of a file of the program's */
        errno = EBADF;
        return false;
    }
    if (file->end > 0 && size > file->start) {
        if (!write_at(file, text, length, MAX(file->end, size)))
            return false;
        if (!last)
            return true;
    }
    return write_at(file, text, length, 0) && (!last || ftruncate(file->fd, size) == 0);
}

void report_file_close(struct report_file *file)
{
    descriptor_release(file->fd);
}
