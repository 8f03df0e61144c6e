if(NOT TARGET transportctl)
  message(STATUS "Leaving out the tests of site files: transportctl is not built")
  return()
endif()

add_library(test_bare_host STATIC host.c)
target_link_libraries(test_bare_host PUBLIC test_basics PkgConfig::JANSSON)
target_compile_definitions(test_bare_host PUBLIC LIBRARY_DIR="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
add_dependencies(test_bare_host transportctl transport-shm transport-sockets)

function(add_mock name flaw)
  add_library(mock-${name} MODULE mock.c)
  target_compile_definitions(mock-${name} PRIVATE NAME="${name}" FLAW=${flaw})
  set_target_properties(mock-${name} PROPERTIES
    OUTPUT_NAME transport-${name} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-modules/mocks)
  add_dependencies(test_bare_host mock-${name})
endfunction()

foreach(name mock psm verbs-cm verbs-ucm)
  add_mock(${name} NONE)
endforeach()
foreach(name older_minor newer_minor older_major newer_major no_size no_reserve half_bulk other_name
             bad_default no_symbol needs_library)
  string(TOUPPER ${name} flaw)
  add_mock(${name} ${flaw})
endforeach()

transport_add_cmocka_test(conf_files SOURCES test_files.c LIBRARIES test_bare_host transport)
transport_add_cmocka_test(conf_settings SOURCES test_settings.c
                          LIBRARIES test_bare_host transport_conf transport_base ${CMAKE_DL_LIBS})
transport_add_cmocka_test(conf_entries SOURCES test_entries.c LIBRARIES test_bare_host test_support)

# The test is a short, seeded run. For a long one:
#   build/tests/bin/fuzz_site_file -dict=tests/conf/site_file.dict -max_total_time=600
if(CMAKE_C_COMPILER_ID STREQUAL Clang AND TRANSPORT_SANITIZE MATCHES address)
  file(GLOB sources ${PROJECT_SOURCE_DIR}/conf/*.c ${PROJECT_SOURCE_DIR}/registry/module.c
       ${PROJECT_SOURCE_DIR}/registry/plan.c)
  add_executable(fuzz_site_file fuzz_site_file.c ${sources})
  target_compile_definitions(fuzz_site_file PRIVATE $<TARGET_PROPERTY:transport_conf,COMPILE_DEFINITIONS>)
  target_compile_options(fuzz_site_file PRIVATE -fsanitize=fuzzer)
  target_link_options(fuzz_site_file PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzz_site_file PRIVATE transport_base ${CMAKE_DL_LIBS})
  transport_add_test(conf_fuzz COMMAND $<TARGET_FILE:fuzz_site_file> -seed=1 -runs=3000
                     -dict=${CMAKE_CURRENT_SOURCE_DIR}/site_file.dict)
endif()
