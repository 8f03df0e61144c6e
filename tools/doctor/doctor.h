/* The examinations of transportctl doctor. */
#ifndef TOOLS_DOCTOR_DOCTOR_H
#define TOOLS_DOCTOR_DOCTOR_H

#include <glob.h>

#include "../survey.h"

struct doctor {
    json_t *survey; /* from survey_host() */
    json_t *findings, *passed;
    const char *subject; /* of the examination under way */
};

enum severity {
    NOTE,   /* may cost speed, or matter to some jobs */
    PROBLEM /* will hurt, and makes the exit status 1 */
};

void finding(struct doctor *doctor, enum severity severity, const char *remedy, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
void passed(struct doctor *doctor, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The member of one of the survey's arrays that has this name, or NULL. */
const json_t *surveyed(const struct doctor *doctor, const char *array, const char *name);

/* The first line of folder/file without its newline, or "" if it cannot be read. Returns `line`. */
enum { LINE_SIZE = 4096 };
char *read_line(char line[LINE_SIZE], const char *folder, const char *file);

/* Those that match; globfree() them. */
glob_t paths_like(const char *folder, const char *pattern);

/* Whether this process may run on any CPU of a list such as "0-3,8". */
bool may_run_on(const char *cpu_list);

bool has_rdma_device(void);

void examine_configuration(struct doctor *doctor);
void examine_mpi(struct doctor *doctor);
void examine_intel_mpi(struct doctor *doctor);
void examine_memlock(struct doctor *doctor);
void examine_descriptors(struct doctor *doctor);
void examine_cpus(struct doctor *doctor);
void examine_cross_memory_attach(struct doctor *doctor);
void examine_adapters(struct doctor *doctor);
void examine_libraries(struct doctor *doctor);
void examine_interfaces(struct doctor *doctor);
void examine_backlog(struct doctor *doctor);
void examine_neighbours(struct doctor *doctor);

#endif
