pkg_check_modules(OPENMPI QUIET IMPORTED_TARGET ompi-c>=4.1 ompi-c<4.2)
if(NOT OPENMPI_FOUND)
  message(STATUS "Leaving out the MPI tests: Open MPI 4.1 is absent (libopenmpi-dev)")
  return()
endif()

file(GLOB suite_sources CONFIGURE_DEPENDS suite/*.c)
add_executable(mpi_suite ${suite_sources})
target_link_libraries(mpi_suite PRIVATE PkgConfig::OPENMPI Threads::Threads)

if(NOT TARGET transportctl OR NOT TARGET mca_pml_transport)
  return()
endif()

# Open MPI leaks at exit.
set(environment ASAN_OPTIONS=detect_leaks=0 TRANSPORT_CONF=/dev/null BUILD=${PROJECT_BINARY_DIR})

transport_add_cmocka_test(mpi_packer
  SOURCES test_packer.c ${PROJECT_SOURCE_DIR}/mpi/openmpi/pml/packer.c LIBRARIES PkgConfig::OPENMPI open-pal
  LABELS mpi
  ENVIRONMENT ${environment} OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self
    TMPDIR=${CMAKE_CURRENT_BINARY_DIR}) # its folder in /tmp is named for root, which any user is in a namespace
target_include_directories(test_mpi_packer SYSTEM PRIVATE ${OPENMPI_INTERNAL_HEADERS})

# Runs one function of a script here.
function(add_scenario script)
  list(JOIN ARGN _ name)
  transport_add_test(mpi_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN}
    LABELS mpi ENVIRONMENT ${environment})
endfunction()

foreach(provider shm sockets)
  add_scenario(jobs suite ${provider})
  add_scenario(jobs threads ${provider})
  add_scenario(jobs two_jobs ${provider})
  add_scenario(jobs killed_rank ${provider})
  if(NOT TRANSPORT_SANITIZE) # a stock program cannot load a sanitized component
    add_scenario(jobs netpipe ${provider})
    add_scenario(jobs melt ${provider})
  endif()
endforeach()
if(NOT TRANSPORT_SANITIZE)
  add_scenario(jobs hpcc_with_resets 300)
endif()
add_scenario(jobs two_nodes)
add_scenario(jobs all_to_all 12 3)
add_scenario(jobs starts 3)

foreach(scenario mesh_launchers mesh_misconfigured mesh_slow)
  add_scenario(tools ${scenario})
endforeach()
