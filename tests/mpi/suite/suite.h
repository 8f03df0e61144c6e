/* The project's MPI test program. It uses only standard MPI, and runs on two or more ranks. */
#ifndef SUITE_H
#define SUITE_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK(holds) ((holds) ? (void)0 : fail(__FILE__, __LINE__, #holds))

/* In MPI_COMM_WORLD, seen as a ring. */
extern int rank, ranks, next, previous;
extern char *program;
extern const char *port_file;

_Noreturn void fail(const char *file, int line, const char *what);

/* Zeroed, and never NULL. */
void *allocate(size_t size);

void fill(void *bytes, size_t size, unsigned seed);
bool is_filled(const void *bytes, size_t size, unsigned seed);
int count_in(const MPI_Status *status, MPI_Datatype type);
int class_of(int error);

/* Collective. An MPI may change its algorithms once a communicator has seen some use, so this gives it some.
 */
void warm_up(MPI_Comm comm);

/* Sends a checked message each way between two ranks. */
void exchange(MPI_Comm comm, int peer, int size, unsigned seed);

void test_messages(void);
void test_datatypes(void);
void test_matched_datatypes(void);
void test_communicators(void);
void test_overlapping_idups(void);
void test_graph_tags(void);
void test_unreceived(void);
void test_collectives(void);
void test_all_to_all(void);
void test_repeated_collectives(void);
void test_reduction_types(void);
void test_small_reductions(void);
void test_same_bits(void);
void test_collective_lifetimes(void);
void test_collective_extras(void);
void test_collective_shortage(void);
void test_collective_death(void);
void test_windows(void);
void test_shared_windows(void);
void test_accumulations(void);
void test_pair_accumulations(void);
void test_short_accesses(void);
void test_attachments(void);
void test_early_free(void);
void test_window_extras(void);
void test_window_reuse(void);
void test_window_death(void);
void test_threads(void);
void test_sessions(void);
void test_threaded_session(void);
void test_sessions_alone(void);
void test_spawn(void);
void test_accept(void);
void test_connect(void);
void test_wildcard(void);
void test_short_bsends(void);
void test_device(void);
void test_lock_all(void);
void test_huge(void);
void test_death(void);
void test_mismatch(void);
void test_finalized_peer(void);
void test_late_receiver(void);
void test_unfreed_communicator(void);
void test_unfreed_windows(void);
void run_as_child(MPI_Comm parent);

#endif
