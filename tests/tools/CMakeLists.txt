if(NOT TARGET transportctl)
  return()
endif()

transport_add_cmocka_test(tools_commands SOURCES test_commands.c LIBRARIES test_bare_host test_support)
add_library(no-wait MODULE no_wait.c)
target_include_directories(no-wait PRIVATE ${PROJECT_SOURCE_DIR}/api/include)
set_target_properties(no-wait PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-modules)
transport_add_cmocka_test(tools_doctor SOURCES test_doctor.c LIBRARIES test_bare_host)
foreach(command status report)
  transport_add_cmocka_test(tools_${command} SOURCES test_${command}.c
    LIBRARIES test_bare_host test_support PkgConfig::SODIUM)
endforeach()
set_tests_properties(tools_report PROPERTIES LABELS threads)
transport_add_cmocka_test(tools_mesh_judge
  SOURCES test_judge.c ${PROJECT_SOURCE_DIR}/tools/mesh/judge.c ${PROJECT_SOURCE_DIR}/tools/output.c
  LIBRARIES transport PkgConfig::JANSSON)

transport_add_test(verify_command ENVIRONMENT ${no_site_file}
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/verify-command $<TARGET_FILE:transportctl> $<TARGET_FILE:transport-faulty>)

set(verify $<TARGET_FILE:transportctl> verify)
foreach(fault drop reorder corrupt block)
  add_library(example_${fault}s MODULE broken.c)
  target_include_directories(example_${fault}s PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(example_${fault}s PRIVATE FAULT=${fault})
  set_target_properties(example_${fault}s PROPERTIES
    OUTPUT_NAME transport-example LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-modules/${fault}s)
  transport_add_test(verify_catches_${fault} ENVIRONMENT ${no_site_file}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/expect-symptom ${fault}s
            ${verify} $<TARGET_FILE:example_${fault}s> --watchdog 2 --rules connect,once,order,nonblocking)
endforeach()

if(TARGET mpi_suite AND TARGET mca_pml_transport AND TARGET transport-fi)
  set(scenarios settings print_failures refusals job_scripts program_arguments piped_files wrong_mpi
    wrapped_launchers interactive_shell shared_memory monitoring forwarding forwarding_files)
  if(NOT TRANSPORT_SANITIZE) # a stock program cannot load a sanitized provider
    list(APPEND scenarios other_providers)
  endif()
  foreach(scenario ${scenarios})
    # Open MPI leaks at exit.
    transport_add_test(run_${scenario} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-command ${scenario}
      LABELS mpi ENVIRONMENT ASAN_OPTIONS=detect_leaks=0 ${no_site_file} BUILD=${PROJECT_BINARY_DIR})
  endforeach()

  set(mpis debian)
  foreach(mpi ompi5 mpich impi)
    if(TARGET mpi_suite_${mpi})
      list(APPEND mpis ${mpi})
    endif()
  endforeach()
  function(add_site_test name script)
    transport_add_test(${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN} TIMEOUT 300 LABELS mpi
      ENVIRONMENT ASAN_OPTIONS=detect_leaks=0 ${no_site_file} BUILD=${PROJECT_BINARY_DIR} PEERS=${peers})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
  endfunction()
  add_site_test(run_slurm slurm-jobs ${mpis})
  if(NOT TRANSPORT_SANITIZE)
    foreach(mpi ${mpis})
      add_site_test(site_default_${mpi} site-default across_nodes ${mpi})
    endforeach()
    if(TARGET mpi_suite_ompi5)
      add_site_test(site_default_one_node site-default one_node)
    endif()
    foreach(scenario open_mpi_choices installed)
      add_site_test(site_default_${scenario} site-default ${scenario})
    endforeach()
  endif()
  if(EXISTS ${peers}/lmod)
    add_site_test(site_default_formats site-default formats)
  else()
    message(STATUS "Leaving out the test of module files: Lmod is absent (tests/ofi/install-peers)")
  endif()
endif()
