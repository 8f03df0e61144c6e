/* The kernel's limits that a job with many hosts meets. */
#include <stdlib.h>

#include "doctor.h"

enum { BACKLOG_AMPLE = 1024, NEIGHBOURS_USUAL = 1024 };

/* -1 if this network namespace does not show it. */
static long read_sysctl(const char *folder, const char *file)
{
    char line[LINE_SIZE];
    return *read_line(line, folder, file) ? strtol(line, NULL, 10) : -1;
}

void examine_backlog(struct doctor *doctor)
{
    long limit = read_sysctl("/proc/sys/net/core", "somaxconn");
    if (limit >= BACKLOG_AMPLE)
        passed(doctor, "%ld connections may wait for a rank (net.core.somaxconn)", limit);
    else if (limit >= 0)
        finding(doctor, NOTE, "sysctl net.core.somaxconn=4096, and keep that in /etc/sysctl.d",
                "net.core.somaxconn is %ld: when more ranks than that connect to one at once, the rest have "
                "to try again, which can take seconds",
                limit);
}

struct neighbour_table {
    const char *family, *statistics;
    unsigned long entries, overflows;
};

/* After a heading, each CPU has a line of hexadecimal numbers. The first is the whole table's entries, and
 * the thirteenth counts the entries that this CPU could not add. */
static void read_statistics(struct neighbour_table *table)
{
    enum { TABLE_FULLS_COLUMN = 12 };
    FILE *file = fopen(table->statistics, "re");
    if (!file)
        return;
    char line[LINE_SIZE];
    for (bool heading = true; fgets(line, sizeof line, file); heading = false) {
        char *next = line;
        for (int column = 0; !heading && column <= TABLE_FULLS_COLUMN; column++) {
            unsigned long number = strtoul(next, &next, 16);
            table->entries = column == 0 ? number : table->entries;
            table->overflows += column == TABLE_FULLS_COLUMN ? number : 0;
        }
    }
    fclose(file);
}

static void examine_table(struct doctor *doctor, struct neighbour_table table)
{
    char folder[64], remedy[256];
    snprintf(folder, sizeof folder, "/proc/sys/net/%s/neigh/default", table.family);
    long limit = read_sysctl(folder, "gc_thresh3");
    if (limit < 0)
        return;
    read_statistics(&table);
    snprintf(
        remedy, sizeof remedy,
        "set the sysctl net.%s.neigh.default.gc_thresh3 to twice the number of addresses on the cluster's "
        "networks, and gc_thresh1 and gc_thresh2 to half of that",
        table.family);
    if (table.entries >= (unsigned long)(limit - limit / 10))
        finding(doctor, PROBLEM, remedy,
                "the %s neighbour table holds %lu of at most %ld hosts, and packets to any beyond that are "
                "dropped",
                table.family, table.entries, limit);
    else if (table.overflows > 0)
        finding(doctor, NOTE, remedy,
                "the %s neighbour table, of %ld hosts, has overflowed %lu times since boot", table.family,
                limit, table.overflows);
    else if (limit < NEIGHBOURS_USUAL)
        finding(doctor, NOTE, remedy, "the %s neighbour table has room for only %ld hosts", table.family,
                limit);
    else
        passed(doctor, "the %s table has room for %ld hosts; a job with more needs a higher gc_thresh3",
               table.family, limit);
}

void examine_neighbours(struct doctor *doctor)
{
    examine_table(doctor, (struct neighbour_table){"ipv4", .statistics = "/proc/net/stat/arp_cache"});
    examine_table(doctor, (struct neighbour_table){"ipv6", .statistics = "/proc/net/stat/ndisc_cache"});
}
