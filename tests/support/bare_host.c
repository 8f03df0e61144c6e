#include "bare_host.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const emptied[] = {"/etc", "/sys/class", "/sys/bus", "/sys/fs/cgroup", "/dev"};
static const char folder_template[] = "/tmp/transport-test-XXXXXX";
static char folder[sizeof folder_template];
static struct outcome outcome;

static void forget_our_variables(void)
{
    for (size_t i = 0; environ[i];) {
        char *name = strndup(environ[i], strcspn(environ[i], "="));
        if (strstr(name, "TRANSPORT_") || strstr(name, "I_MPI_") || !strcmp(name, "DAT_OVERRIDE") ||
            !strcmp(name, "TMI_CONFIG"))
            unsetenv(name);
        else
            i++;
        free(name);
    }
}

static void keep_device(int dev, const char *name)
{
    char from[64], to[64];
    snprintf(from, sizeof from, "/proc/self/fd/%d/%s", dev, name);
    snprintf(to, sizeof to, "/dev/%s", name);
    write_file(to, "");
    assert_int_equal(mount(from, to, NULL, MS_BIND, NULL), 0);
}

int host_setup(void **state)
{
    (void)state;
    assert_int_equal(unshare(CLONE_NEWNS), 0);
    assert_int_equal(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
    assert_non_null(mkdtemp(memcpy(folder, folder_template, sizeof folder)));
    assert_int_equal(mount("tmpfs", folder, "tmpfs", 0, NULL), 0);
    assert_int_equal(chdir(folder), 0);
    int dev = open("/dev", O_PATH | O_CLOEXEC);
    for (size_t i = 0; i < sizeof emptied / sizeof *emptied; i++)
        assert_int_equal(mount("tmpfs", emptied[i], "tmpfs", 0, "mode=755"), 0);
    keep_device(dev, "null");
    keep_device(dev, "zero");
    keep_device(dev, "full");
    keep_device(dev, "urandom");
    close(dev);
    forget_our_variables();
    setenv("PATH", BUILD_DIR "/bin:/usr/bin:/bin:/usr/sbin:/sbin", 1);
    setenv("MOCKS", MOCKS_DIR, 1);
    return 0;
}

static void forget_outcome(void)
{
    free(outcome.out);
    free(outcome.err);
    json_decref(outcome.json);
    outcome = (struct outcome){0};
}

int host_teardown(void **state)
{
    support_teardown(state);
    forget_outcome();
    for (size_t i = 0; i < sizeof emptied / sizeof *emptied; i++)
        umount2(emptied[i], MNT_DETACH);
    return chdir("/") || umount2(folder, MNT_DETACH) || rmdir(folder);
}

void write_bytes(const char *path, const void *bytes, size_t length)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        char *above = strndup(path, slash - path);
        mkdir(above, 0755);
        free(above);
    }
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, length, file), length);
    assert_int_equal(fclose(file), 0);
}

void write_file(const char *path, const char *text)
{
    write_bytes(path, text, strlen(text));
}

void write_stale_dat_conf(unsigned entries)
{
    FILE *file = fopen("/etc/dat.conf", "we");
    assert_non_null(file);
    for (unsigned i = 0; i < entries; i++)
        fprintf(file, UCM("stale%u", "absent%u 1"), i, i % 8);
    fclose(file);
}

void add_rdma_device(const char *name, const char *state)
{
    const char *files[][2] = {{"state", state},
                              {"phys_state", *state == '1' ? "2: Polling" : "5: LinkUp"},
                              {"link_layer", "InfiniBand"},
                              {"rate", "100 Gb/sec (4X EDR)"}};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "/sys/class/infiniband/%s/ports/1/%s", name, files[i][0]);
        write_file(path, files[i][1]);
    }
}

static char *read_file(const char *path)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    assert_int_equal(fstat(fd, &status), 0);
    char *text = calloc(1, status.st_size + 1);
    assert_int_equal(read(fd, text, status.st_size), status.st_size);
    close(fd);
    return text;
}

const struct outcome *run(int status, const char *format, ...)
{
    char command[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    setenv("COMMAND", command, 1);
    forget_outcome();
    int ended = system("timeout 60 sh -c \"$COMMAND\" >run.out 2>run.err </dev/null");
    outcome = (struct outcome){WEXITSTATUS(ended), read_file("run.out"), read_file("run.err"), NULL};
    outcome.json = json_loads(outcome.out, 0, NULL);
    if (outcome.status != status)
        fail_msg("%s\nexited with %d, not %d:\n%s\n%.600s", command, outcome.status, status, outcome.err,
                 outcome.out);
    return &outcome;
}

const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "(null)";
}

const json_t *reported(const char *array, const char *key, const char *part)
{
    const json_t *all = json_object_get(outcome.json, array);
    for (size_t i = 0; i < json_array_size(all); i++) {
        if (strstr(text_of(json_array_get(all, i), key), part))
            return json_array_get(all, i);
    }
    fputs(outcome.out, stderr);
    fail_msg("no member of %s has \"%s\" in its %s", array, part, key);
    return NULL;
}
