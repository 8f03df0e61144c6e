pkg_check_modules(OPENMPI QUIET IMPORTED_TARGET ompi-c>=4.1 ompi-c<6)
if(NOT OPENMPI_FOUND)
  message(STATUS "Leaving out the MPI tests: Open MPI 4.1 or 5 is absent (libopenmpi-dev)")
  return()
endif()

file(GLOB suite_sources CONFIGURE_DEPENDS suite/*.c)
add_executable(mpi_suite ${suite_sources})
target_link_libraries(mpi_suite PRIVATE PkgConfig::OPENMPI Threads::Threads ${CMAKE_DL_LIBS})

if(NOT TARGET transportctl OR NOT TARGET mca_pml_transport)
  return()
endif()

# Open MPI leaks at exit.
set(environment ASAN_OPTIONS=detect_leaks=0 TRANSPORT_CONF=/dev/null BUILD=${PROJECT_BINARY_DIR})

set(copying packer.c strided.c strided_describe.c typed_buffer.c)
list(TRANSFORM copying PREPEND ${PROJECT_SOURCE_DIR}/mpi/openmpi/common/)
foreach(name packer strided)
  transport_add_cmocka_test(mpi_${name}
    SOURCES test_${name}.c ${copying} ${PROJECT_SOURCE_DIR}/base/copy.c
    LIBRARIES openmpi_internals open-pal
    LABELS mpi
    ENVIRONMENT ${environment} OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self
      TMPDIR=${CMAKE_CURRENT_BINARY_DIR}) # its folder in /tmp is named for root, which any user is in a namespace
endforeach()

# Runs one function of a script here.
function(add_scenario script)
  list(JOIN ARGN _ name)
  transport_add_test(mpi_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN}
    LABELS mpi ENVIRONMENT ${environment})
endfunction()

add_scenario(jobs encrypted)
foreach(provider shm sockets)
  add_scenario(jobs suite ${provider})
  add_scenario(jobs one_sided ${provider})
  add_scenario(jobs one_sided_without_thread ${provider})
  add_scenario(jobs threads ${provider})
  if(OPENMPI_ompi-c_VERSION VERSION_GREATER_EQUAL 5)
    add_scenario(jobs sessions ${provider})
  endif()
  add_scenario(jobs two_jobs ${provider})
  add_scenario(jobs killed_rank ${provider})
  add_scenario(jobs killed_target ${provider})
  add_scenario(jobs finalizing ${provider})
  if(NOT TRANSPORT_SANITIZE) # a stock program cannot load a sanitized component
    add_scenario(jobs netpipe ${provider})
    add_scenario(jobs melt ${provider})
  endif()
endforeach()
if(NOT TRANSPORT_SANITIZE)
  add_scenario(jobs hpcc_with_resets 300)
endif()
foreach(ranks 1 2 5)
  add_scenario(jobs collectives ${ranks})
endforeach()
add_scenario(jobs collectives 17 3)
add_scenario(jobs collectives_follow_caches)
add_scenario(jobs collective_details)
add_scenario(jobs collectives_after_shortage)
add_scenario(jobs collectives_across_nodes)
add_scenario(jobs unfreed_communicator)
add_scenario(jobs window_reuse)
add_scenario(jobs killed_in_collective)
add_scenario(jobs two_nodes)
add_scenario(jobs all_to_all 12 3)
add_scenario(jobs starts 3)
add_scenario(jobs lock_all_links_few_pairs)
add_scenario(jobs small_dev_shm)

foreach(scenario mesh_launchers mesh_misconfigured mesh_black_hole mesh_slow)
  add_scenario(tools ${scenario})
endforeach()

add_scenario(observing hang)
add_scenario(observing cancelled)
set_tests_properties(mpi_cancelled PROPERTIES SKIP_RETURN_CODE 77)

# The rest preload libraries, or load the components into another Open MPI, which a sanitizer forbids.
if(TRANSPORT_SANITIZE)
  return()
endif()

add_library(other-openmpi-build MODULE other_build.c)
target_link_libraries(other-openmpi-build PRIVATE openmpi_internals)
set_target_properties(other-openmpi-build PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_scenario(jobs misfit)

add_library(fake-yama MODULE fake_yama.c)
target_link_libraries(fake-yama PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(fake-yama PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_scenario(jobs yama)

set(conda_openmpi ${peers}/ompi4-conda)
if(OPENMPI_ompi-c_VERSION VERSION_GREATER_EQUAL 5)
  set(conda_openmpi ${peers}/ompi5)
endif()
if(NOT EXISTS ${conda_openmpi}/bin/mpirun)
  message(STATUS "Leaving out the tests on a CUDA-aware Open MPI: it is absent (tests/ofi/install-peers)")
  return()
endif()

add_library(fake-cuda SHARED fake_cuda.c)
set_target_properties(fake-cuda PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/fake-cuda)
list(APPEND environment CONDA_OPENMPI=${conda_openmpi})
add_scenario(jobs another_build)
add_scenario(jobs device_buffers shm)
add_scenario(jobs device_buffers sockets)
