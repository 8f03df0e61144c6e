transport_add_library_test(guest TIMEOUT 300)
transport_add_library_test(scarcity ALSO_WITHOUT_THREAD SOURCES scarcity.c LIBRARIES ${CMAKE_DL_LIBS})
set_target_properties(test_scarcity PROPERTIES ENABLE_EXPORTS ON)

set(turkish ${PROJECT_BINARY_DIR}/tests/locales/tr_TR)
file(MAKE_DIRECTORY ${turkish})
add_custom_command(OUTPUT ${turkish}/LC_CTYPE COMMAND localedef -i tr_TR -f ISO-8859-9 ${turkish})
add_executable(unloader unloader.c)
target_link_libraries(unloader PRIVATE ${CMAKE_DL_LIBS})
transport_add_library_test(habits SOURCES habit.c ${turkish}/LC_CTYPE LIBRARIES m)
if(TRANSPORT_SANITIZE)
  target_compile_definitions(test_habits PRIVATE SANITIZED)
endif()
add_dependencies(test_habits unloader)
transport_add_library_test(sandbox SOURCES habit.c ${PROJECT_SOURCE_DIR}/base/sandbox.c)

foreach(provider shm sockets)
  transport_add_test(example_${provider} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-example $<TARGET_FILE:ping-pong>
    LABELS emulated ENVIRONMENT TRANSPORT_PROVIDERS=${provider})
endforeach()

# What a user gets besides the code. None of it depends on a sanitizer.
if(TARGET man AND NOT TRANSPORT_SANITIZE)
  foreach(scenario moved_tree installed_manual fetched_source samples man_pages completion include_check)
    transport_add_test(release_${scenario} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/release ${scenario} TIMEOUT 300
      ENVIRONMENT BUILD=${PROJECT_BINARY_DIR} CC=${CMAKE_C_COMPILER})
  endforeach()
endif()

set(with_fake_hfi ${PROJECT_SOURCE_DIR}/tests/providers/psm/with-fake-hfi)
set(on_scif_mock LD_LIBRARY_PATH=$<TARGET_FILE_DIR:scif_mock>)

if(TARGET transport-psm)
  add_executable(test_mixed test_mixed.c)
  target_link_libraries(test_mixed PRIVATE test_support)
  transport_add_test(mixed_providers COMMAND ${with_fake_hfi} $<TARGET_FILE:test_mixed>
    ENVIRONMENT ${no_site_file} ${on_scif_mock})
endif()

if(NOT TARGET transportctl)
  return()
endif()

set(sanitizer_flags CFLAGS=$<$<BOOL:$<1:${TRANSPORT_SANITIZE}>>:-fsanitize=${TRANSPORT_SANITIZE}>)
set(release_1_0 c9faa8c)
execute_process(COMMAND git -c safe.directory=* cat-file -e ${release_1_0} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  RESULT_VARIABLE history_is_absent ERROR_QUIET)
if(history_is_absent)
  message(STATUS "The examples of 1.0 are not tested: this copy of the source lacks the git history that holds them")
else()
  transport_add_test(examples_of_1_0 COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/first-release ${PROJECT_BINARY_DIR} ${release_1_0}
    TIMEOUT 300 ENVIRONMENT ${no_site_file} CC=${CMAKE_C_COMPILER} ${sanitizer_flags})
endif()

# ---- Under Open MPI ----

set(jobs)
if(TARGET mca_pml_transport)
  set(jobs spawn)
  if(NOT TRANSPORT_SANITIZE) # a stock program cannot load a sanitized component
    list(APPEND jobs netpipe)
  endif()
endif()
set(for_jobs ASAN_OPTIONS=detect_leaks=0 BUILD=${PROJECT_BINARY_DIR}) # Open MPI leaks at exit
set(mpi_jobs ${CMAKE_CURRENT_SOURCE_DIR}/mpi-jobs)

transport_add_test(installed_example COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/installed-example ${PROJECT_BINARY_DIR} ${jobs}
  LABELS mpi ENVIRONMENT ${for_jobs} ${no_site_file} CC=${CMAKE_C_COMPILER} ${sanitizer_flags})
if(jobs)
  pkg_check_modules(OPENMPI REQUIRED QUIET IMPORTED_TARGET ompi-c)
  transport_add_test(mpi_over_scif COMMAND ${mpi_jobs} scif scif ${jobs}
    LABELS mpi ENVIRONMENT ${for_jobs} ${no_site_file} ${on_scif_mock})
endif()
if(jobs AND NOT TRANSPORT_SANITIZE) # valgrind cannot run a sanitized program
  add_executable(fresh_buffers fresh_buffers.c)
  target_link_libraries(fresh_buffers PRIVATE PkgConfig::OPENMPI)
  transport_add_test(mpi_under_valgrind COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/under-valgrind
    TIMEOUT 300 LABELS mpi ENVIRONMENT ${for_jobs} ${no_site_file})
endif()
if(jobs AND TARGET transport-psm)
  transport_add_test(mpi_over_psm COMMAND ${with_fake_hfi} ${mpi_jobs} psm2 psm ${jobs}
    LABELS mpi ENVIRONMENT ${for_jobs} TRANSPORT_CONF=${PROJECT_SOURCE_DIR}/tests/providers/psm/tmi.conf)
endif()
# Open MPI 5 links the real libpsm2 itself, so the stand-in cannot take its place.
if(jobs AND TARGET transport-psm AND OPENMPI_VERSION VERSION_LESS 5)
  transport_add_test(mpi_over_psm_hosts COMMAND ${with_fake_hfi} ${mpi_jobs} psm psm ${jobs}
    LABELS mpi ENVIRONMENT ${for_jobs} ${no_site_file} LD_LIBRARY_PATH=$<TARGET_FILE_DIR:psm_mock>)
endif()
