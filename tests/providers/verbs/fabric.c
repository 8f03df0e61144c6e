#include "fabric.h"

#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

const char *provider;

int open_entry(const char *arguments, const char *const *settings, tp_endpoint **endpoint)
{
    char conf[64];
    int file = memfd_create("site file", MFD_CLOEXEC);
    dprintf(file, "fabric 1.0 libtransport-%s.so \"%s\"\n", provider, arguments);
    snprintf(conf, sizeof conf, "TRANSPORT_CONF=/proc/self/fd/%d", file);
    const char *all[16] = {conf, "TRANSPORT_PROVIDERS=fabric"};
    for (int i = 0; settings && settings[i]; i++)
        all[2 + i] = settings[i];
    int status = tp_open(&(tp_options){.size = sizeof(tp_options), .settings = all}, endpoint);
    close(file);
    return status;
}

tp_endpoint *open_rail(int rail, const char *const *settings)
{
    tp_endpoint *endpoint;
    assert_status(open_entry(rail ? "device=rxe1" : "device=rxe0", settings, &endpoint), TP_OK);
    return endpoint;
}

int restore_profile(void **state)
{
    adapter_profile(NULL);
    adapter_room = 0;
    return support_teardown(state);
}

long rail_counter(int rail, const char *name)
{
    char path[96], text[32];
    snprintf(path, sizeof path, "/sys/class/infiniband/rxe%d/ports/1/hw_counters/%s", rail, name);
    sleep_ms(20); /* the kernel refreshes counters every 10 ms */
    FILE *file = fopen(path, "re");
    assert_non_null(file);
    assert_non_null(fgets(text, sizeof text, file));
    fclose(file);
    return strtol(text, NULL, 10);
}

void raise_rail(void)
{
    shell("ip link set rail1 up; while rdma link show | grep -qv ACTIVE; do sleep 0.1; done");
}

void limit_memlock(size_t bytes)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct capabilities[_LINUX_CAPABILITY_U32S_3];
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}), 0);
    assert_int_equal(syscall(SYS_capget, &header, capabilities), 0);
    capabilities[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
    assert_int_equal(syscall(SYS_capset, &header, capabilities), 0);
}

void assert_first_link(tp_peer *peer)
{
    tp_peer_info info = query_peer(peer);
    assert_string_equal(info.provider, provider);
    assert_int_equal(info.counters.reconnects, 0);
}

void complete_all(tp_endpoint *const *endpoints, int count, int expected)
{
    for (double end = seconds_now() + 4 * PATIENCE_MS / 1e3; expected > 0;) {
        assert_true(seconds_now() < end);
        for (int i = 0; i < count; i++) {
            tp_completion completion;
            if (tp_poll(endpoints[i], &completion, 1) == 1) {
                assert_status_at(completion.status, TP_OK, completion.error, __FILE__, __LINE__);
                expected--;
            }
        }
    }
}

void close_all(tp_endpoint *const *endpoints, int count)
{
    for (int i = 0; i < count; i++) {
        assert_status(tp_close(endpoints[i]), TP_OK);
        for (int other = i + 1; other < count; other++)
            tp_poll(endpoints[other], NULL, 0);
    }
}
