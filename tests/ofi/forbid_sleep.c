/* Preloaded into ranks: a job that calls sleep() fails. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

unsigned sleep(unsigned seconds)
{
    fprintf(stderr, "sleep(%u) was called\n", seconds);
    abort();
}
