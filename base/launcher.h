/* What an MPI launcher has told this process, through the environment. */
#ifndef BASE_LAUNCHER_H
#define BASE_LAUNCHER_H

enum { JOB_NAME_SIZE = 256 };

/* Reads the rank and keeps it for launcher_rank(), because the library's threads must not call getenv(). */
void launcher_read_rank(void);
/* The rank in MPI_COMM_WORLD, or -1 without a launcher. */
int launcher_rank(void);

/* The number of ranks, or -1. */
int launcher_size(void);
/* What the scheduler and the launcher call the job, or "". */
void launcher_job_name(char name[JOB_NAME_SIZE]);

#endif
