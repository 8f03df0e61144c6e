/* ompi/op/op.h includes this header, which Debian does not install, for an inline function that
 * we never call. */
#define OMPI_INT_2_FINT(value) ((MPI_Fint)(value))
