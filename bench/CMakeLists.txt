add_executable(transport-scale scale.c)
target_link_libraries(transport-scale PRIVATE transport)

pkg_check_modules(JANSSON IMPORTED_TARGET jansson)
if(NOT JANSSON_FOUND)
  message(STATUS "Leaving out transport-bench: jansson is absent (libjansson-dev)")
  return()
endif()

add_executable(transport-bench blocking.c job.c main.c messages.c native.c overlap.c patterns.c trials.c)
target_link_libraries(transport-bench PRIVATE transport PkgConfig::JANSSON)
transport_install_program(transport-bench)
transport_optimise(transport-bench)

# The compare scripts build these sources against whichever peers are installed. This only keeps them checked.
pkg_check_modules(BENCH_PEERS QUIET IMPORTED_TARGET libfabric ucx ompi-c)
if(BENCH_PEERS_FOUND AND TRANSPORT_TESTS)
  add_library(bench_peers OBJECT many_ranks/collective.c peers/libfabric.c peers/mpi.c peers/mpi_patterns.c
                                 peers/plain.c peers/ucx.c)
  target_link_libraries(bench_peers PRIVATE PkgConfig::BENCH_PEERS)
endif()
