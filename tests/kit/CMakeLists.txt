add_library(test_traffic STATIC traffic.c)
target_link_libraries(test_traffic PUBLIC test_support)

transport_add_provider(example NO_INSTALL ${PROJECT_SOURCE_DIR}/examples/provider/example.c)
target_compile_options(transport-example PRIVATE -Wconversion)

set(with_fake_hfi ${PROJECT_SOURCE_DIR}/tests/psm/with-fake-hfi)
set(no_site_file TRANSPORT_CONF=/dev/null)
set(on_scif_double LD_LIBRARY_PATH=$<TARGET_FILE_DIR:scif_double>)

if(TARGET transport-psm)
  add_executable(test_mixed test_mixed.c)
  target_link_libraries(test_mixed PRIVATE test_support)
  transport_add_test(mixed_providers COMMAND ${with_fake_hfi} $<TARGET_FILE:test_mixed>
    ENVIRONMENT ${no_site_file} ${on_scif_double})
endif()

if(NOT TARGET transportctl)
  return()
endif()
set(verify $<TARGET_FILE:transportctl> verify)

transport_add_test(verify_example COMMAND ${verify} $<TARGET_FILE:transport-example>
  TIMEOUT 300 ENVIRONMENT ${no_site_file})
transport_add_test(verify_scif COMMAND ${verify} scif TIMEOUT 300 ENVIRONMENT ${no_site_file} ${on_scif_double})
if(TARGET transport-psm)
  transport_add_test(verify_psm COMMAND ${with_fake_hfi} ${verify} psm
    TIMEOUT 300 LABELS slow ENVIRONMENT ${no_site_file})
  transport_add_test(verify_psm_tagged
    COMMAND ${with_fake_hfi} ${verify} psm --rules exchange,sizes,truncation,layouts,put-get,deregister,killed
    ENVIRONMENT ${no_site_file} PSM2_KASSIST_MODE=none)
endif()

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
  LABELS mpi ENVIRONMENT ${for_jobs} ${no_site_file} CC=${CMAKE_C_COMPILER}
  CFLAGS=$<$<BOOL:$<1:${TRANSPORT_SANITIZE}>>:-fsanitize=${TRANSPORT_SANITIZE}>)
if(jobs)
  transport_add_test(mpi_over_scif COMMAND ${mpi_jobs} scif scif ${jobs}
    LABELS mpi ENVIRONMENT ${for_jobs} ${no_site_file} ${on_scif_double})
endif()
if(jobs AND TARGET transport-psm)
  transport_add_test(mpi_over_psm COMMAND ${with_fake_hfi} ${mpi_jobs} psm2 psm ${jobs}
    LABELS mpi ENVIRONMENT ${for_jobs} TRANSPORT_CONF=${PROJECT_SOURCE_DIR}/tests/psm/tmi.conf)
endif()
