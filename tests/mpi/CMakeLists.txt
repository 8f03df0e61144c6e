pkg_check_modules(OPENMPI QUIET IMPORTED_TARGET ompi-c>=4.1 ompi-c<4.2)
if(NOT OPENMPI_FOUND)
  message(STATUS "Leaving out the MPI tests: Open MPI 4.1 is absent (libopenmpi-dev)")
  return()
endif()

file(GLOB suite_sources CONFIGURE_DEPENDS suite/*.c)
add_executable(mpi_suite ${suite_sources})
target_link_libraries(mpi_suite PRIVATE PkgConfig::OPENMPI Threads::Threads)
