/* The key that psm2_ep_open() takes. The driver lets processes with one key share adapter contexts. Peers
 * need not have the same key: it never travels. */
#ifndef PSM_JOB_KEY_H
#define PSM_JOB_KEY_H

#include <psm2.h>

/* The same for a job's ranks on one host, and different for another job or user. */
void job_key_make(psm2_uuid_t key);

#endif
