/* A libFuzzer target: any bytes as a site file, checked and then loaded as a job would load them. */
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "conf/conf.h"
#include "registry/plan.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool truth)
{
    if (!truth)
        abort();
}

static void inspect(const tp_fact *fact, void *problems)
{
    const char *texts[] = {fact->name,    fact->message, fact->provider,
                           fact->library, fact->device,  fact->value};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        require(!texts[i] || !strpbrk(texts[i], "\r\n"));
    require(fact->file && (fact->line > 0 || fact->kind == TP_FACT_FILE));
    if (fact->kind == TP_FACT_ENTRY)
        require(*fact->name && *fact->library && fact->port >= -1 && fact->port <= UINT16_MAX);
    *(unsigned *)problems += fact->kind == TP_FACT_PROBLEM;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = memfd_create("site.conf", MFD_CLOEXEC);
    require(write(fd, data, size) == (ssize_t)size);
    char setting[64];
    snprintf(setting, sizeof setting, "TRANSPORT_CONF=/proc/self/fd/%d", fd);
    unsigned problems = 0;
    int status = conf_check(strchr(setting, '/'), NULL, 0, inspect, &problems);
    require(status == (problems ? TP_ERR_CONFIG : TP_OK));

    /* No line, however wrong, keeps a job from loading the rest. */
    struct conf *conf;
    require(conf_load((const char *[]){setting, NULL}, inspect, &problems, &conf) == TP_OK);
    const struct conf_values *values = conf_values(conf);
    require(values->timeout_ms > 0 && values->first_port <= values->last_port);
    conf_interface_allowed(conf, "ib0", (struct sockaddr *)&(struct sockaddr_in){.sin_family = AF_INET});
    conf_interface_allowed(conf, "ib0", (struct sockaddr *)&(struct sockaddr_in6){.sin6_family = AF_INET6});
    struct plan plan;
    require(plan_make(&plan, conf) != TP_OK || (plan.planned > 0 && plan.planned <= plan.count));
    plan_free(&plan);
    conf_free(conf);
    close(fd);
    return 0;
}
