/* An endpoint's file in TRANSPORT_REPORT. docs/observing.md has the format.
 *
 * Each snapshot has a checksum, and is written beside the one before. So a kill, a full disk or a reader at
 * any moment finds a whole one, and a shared file system sees one creation for each rank, and no renames. */
#ifndef ENGINE_OBSERVE_REPORT_FILE_H
#define ENGINE_OBSERVE_REPORT_FILE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct report_file {
    int fd;
    uint64_t sequence;
    off_t start, end; /* of the latest snapshot */
};

/* Creates the file, and its folder if need be. This and report_file_write() return false with errno set. */
bool report_file_create(struct report_file *file, const char *folder, int rank, uint64_t id);
/* Writes a snapshot. With `last`, the earlier snapshots are removed. */
bool report_file_write(struct report_file *file, const char *text, size_t length, bool last);
void report_file_close(struct report_file *file);

#endif
