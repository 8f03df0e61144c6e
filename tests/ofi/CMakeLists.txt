if(NOT TARGET transport-fi)
  return()
endif()

add_library(ofi_sides STATIC sides.c)
target_link_libraries(ofi_sides PUBLIC test_basics PkgConfig::LIBFABRIC Threads::Threads)
target_compile_options(ofi_sides PUBLIC -Wno-unused-parameter -Wno-deprecated-declarations)
target_compile_definitions(ofi_sides PUBLIC PROVIDER_FILE="$<TARGET_FILE:transport-fi>")
add_dependencies(ofi_sides transport-fi)

set(use_provider FI_PROVIDER=transport FI_PROVIDER_PATH=$<TARGET_FILE_DIR:transport-fi> TRANSPORT_CONF=/dev/null)

transport_add_cmocka_test(ofi_objects SOURCES test_objects.c LIBRARIES ofi_sides ${CMAKE_DL_LIBS}
  ENVIRONMENT ${use_provider})
foreach(topic messages memory waiting)
  transport_add_cmocka_test(ofi_${topic} SOURCES test_${topic}.c LIBRARIES ofi_sides
    ENVIRONMENT ${use_provider} TRANSPORT_PROVIDERS=shm)
  transport_add_test(ofi_${topic}_sockets COMMAND $<TARGET_FILE:test_ofi_${topic}>
    ENVIRONMENT ${use_provider} TRANSPORT_PROVIDERS=sockets)
endforeach()
transport_add_test(ofi_waiting_without_thread COMMAND $<TARGET_FILE:test_ofi_waiting>
  ENVIRONMENT ${use_provider} TRANSPORT_PROVIDERS=shm TRANSPORT_PROGRESS=off)
set_tests_properties(ofi_waiting ofi_waiting_sockets PROPERTIES LABELS threads)

# Stock programs cannot load a sanitized provider.
if(TRANSPORT_SANITIZE)
  return()
endif()

function(add_job label scenario mpi providers)
  string(REGEX REPLACE ".*," "" slowest ${providers})
  transport_add_test(ofi_${mpi}_${scenario}_${slowest}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/jobs ${scenario} ${mpi} ${providers} ${ARGN}
    LABELS mpi ${label} ENVIRONMENT ${job_environment})
endfunction()

function(add_jobs label scenario mpi)
  foreach(provider shm sockets)
    add_job("${label}" ${scenario} ${mpi} ${provider} ${ARGN})
  endforeach()
endfunction()

add_library(forbid-sleep MODULE forbid_sleep.c)
set_target_properties(forbid-sleep PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# Debian's MPICH is built for UCX alone, which leaves its Open MPI. Version 4.1 is set up by hand, since
# `transportctl run` keeps it off libfabric, where it has a fault with derived datatypes.
if(TARGET mpi_suite)
  set(job_environment BUILD=${PROJECT_BINARY_DIR} ${use_provider})
  add_jobs("" passes debian messages collectives spawn)
  if(OPENMPI_ompi-c_VERSION VERSION_GREATER_EQUAL 5 AND TARGET transportctl)
    add_job("" one_sided debian shm)
    add_job("" one_node debian shm)
    add_job("" never_sleeps debian shm)
  endif()
endif()

set(job_environment BUILD=${PROJECT_BINARY_DIR} PEERS=${peers} TRANSPORT_CONF=/dev/null)
file(GLOB suite_sources CONFIGURE_DEPENDS ../mpi/suite/*.c)

foreach(mpi ompi5 mpich impi)
  # Intel's package has no headers, and MPICH's ABI.
  string(REPLACE impi mpich headers_from ${mpi})
  if(NOT TARGET transportctl OR NOT EXISTS ${peers}/${mpi}/lib/libmpi.so
     OR NOT EXISTS ${peers}/${headers_from}/include/mpi.h)
    message(STATUS "Leaving out the tests on ${mpi}: it is absent (tests/ofi/install-peers)")
    continue()
  endif()
  add_executable(mpi_suite_${mpi} ${suite_sources})
  target_include_directories(mpi_suite_${mpi} SYSTEM PRIVATE ${peers}/${headers_from}/include)
  target_compile_options(mpi_suite_${mpi} PRIVATE $<$<C_COMPILER_ID:GNU>:-Wno-stringop-overflow>)
  target_link_libraries(mpi_suite_${mpi} PRIVATE ${peers}/${mpi}/lib/libmpi.so Threads::Threads)
  target_link_options(mpi_suite_${mpi} PRIVATE LINKER:--allow-shlib-undefined)
  set_target_properties(mpi_suite_${mpi} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_jobs(peers passes ${mpi} messages datatypes matched-datatypes collectives threads sessions spawn)
  add_job(peers finalizing ${mpi} sockets)
  add_jobs(peers one_sided ${mpi})
  add_jobs(peers untuned ${mpi} messages windows)
  add_jobs(peers two_jobs ${mpi})
  add_job(peers hang ${mpi} shm)
  add_job(peers one_node ${mpi} shm)
  add_job(peers two_nodes ${mpi} shm,sockets)
endforeach()

if(TARGET mpi_suite_ompi5)
  add_job(peers never_sleeps ompi5 shm)
  add_job(peers left_to_open_mpi ompi5 shm)
endif()
