/* Processes from outside MPI_COMM_WORLD. */
#include <stdio.h>
#include <unistd.h>

#include "suite.h"

/* Every rank talks to every rank of the other job; both go in rising order, so none waits in a circle. */
static void work_together(MPI_Comm other, bool high)
{
    int remote_size, one = 1, sum;
    MPI_Comm merged;
    MPI_Comm_remote_size(other, &remote_size);
    for (int peer = 0; peer < remote_size; peer++) {
        exchange(other, peer, 8, rank + peer);
        exchange(other, peer, 300000, rank + peer);
    }
    MPI_Intercomm_merge(other, high, &merged);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, merged);
    CHECK(sum == ranks + remote_size);
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(&other);
}

void run_as_child(MPI_Comm parent)
{
    work_together(parent, true);
}

void test_spawn(void)
{
    MPI_Comm children;
    MPI_Comm_spawn(program, (char *[]){"spawn", NULL}, 2, MPI_INFO_NULL, 0, WORLD, &children,
                   MPI_ERRCODES_IGNORE);
    work_together(children, false);
}

void test_accept(void)
{
    char port[MPI_MAX_PORT_NAME] = "", draft[4096];
    MPI_Comm clients;
    if (rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        snprintf(draft, sizeof draft, "%s.draft", port_file);
        FILE *file = fopen(draft, "w");
        CHECK(file && fputs(port, file) >= 0 && fclose(file) == 0 && rename(draft, port_file) == 0);
    }
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &clients);
    work_together(clients, false);
    if (rank == 0)
        MPI_Close_port(port);
}

void test_connect(void)
{
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm servers;
    while (access(port_file, R_OK) != 0)
        usleep(10000);
    FILE *file = fopen(port_file, "r");
    CHECK(file && fgets(port, sizeof port, file) && fclose(file) == 0);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &servers);
    work_together(servers, true);
}
