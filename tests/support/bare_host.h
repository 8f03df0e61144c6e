/* A bare host for each test: empty /etc, /dev, /sys and working folder, and none of our variables. */
#ifndef TESTS_SUPPORT_BARE_HOST_H
#define TESTS_SUPPORT_BARE_HOST_H

#include <jansson.h>

#include "support.h"

#define MOCKS_DIR BUILD_DIR "/test-modules/mocks"

int host_setup(void **state);
int host_teardown(void **state);
#define host_test(function) cmocka_unit_test_setup_teardown(function, host_setup, host_teardown)

/* Makes the folders above it too. */
void write_file(const char *path, const char *text);
void write_bytes(const char *path, const void *bytes, size_t length);

/* A dat.conf line for DAPL's UD connection manager. */
#define UCM(name, device) name " u2.0 nonthreadsafe default libdaploucm.so.2 dapl.2.0 \"" device "\" \"\"\n"

/* An /etc/dat.conf with the entries stale0, stale1, ... on eight devices that no host has. */
void write_stale_dat_conf(unsigned entries);

/* An adapter with one port, as the kernel shows it. `state` is like "4: ACTIVE". */
void add_rdma_device(const char *name, const char *state);

struct outcome {
    int status;
    char *out, *err;
    json_t *json; /* of `out`; NULL if that is not JSON */
};

/* Runs a shell command, which must exit with `status`. transportctl is on its PATH, and $MOCKS is the
 * folder of the mock modules. The outcome lasts until the next run. */
const struct outcome *run(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A command that runs two processes which talk, with the settings put before it. */
#define JOB "sh -c 'transportctl ping --listen 2>server.err | transportctl ping --seconds 0 -'"

/* The member of the latest run's array whose `key` has `part` in it, which must exist. */
const json_t *reported(const char *array, const char *key, const char *part);
const char *text_of(const json_t *object, const char *key);

#define assert_lacks(text, part) assert_int_equal(count_occurrences(text, part), 0)

#endif
