# Runs the conformance suite, `transportctl verify`, as the test verify_NAME.
function(transport_add_conformance_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LAUNCHER;ARGUMENTS;LABELS;ENVIRONMENT")
  if(TARGET transportctl)
    transport_add_test(verify_${name} COMMAND ${arg_LAUNCHER} $<TARGET_FILE:transportctl> verify ${arg_ARGUMENTS}
      TIMEOUT 300 LABELS ${arg_LABELS} ENVIRONMENT ${no_site_file} ${arg_ENVIRONMENT})
  endif()
endfunction()

# The arguments for a short run of it with encryption.
set(when_encrypted --encrypt --small --rules connect,once,exchange,sizes,layouts,allocator,put-get,revoke,crossed,close,killed)

# A cmocka test that drives the provider's module through the mock host, without the library.
function(transport_add_mock_host_test name provider)
  transport_add_cmocka_test(${name} ${ARGN} SOURCES ${PROJECT_SOURCE_DIR}/tests/support/mock_host.c
    LIBRARIES test_basics ${CMAKE_DL_LIBS})
  target_compile_definitions(test_${name} PRIVATE MODULE="$<TARGET_FILE:transport-${provider}>")
  add_dependencies(test_${name} transport-${provider})
endfunction()

transport_add_cmocka_test(chooser SOURCES test_chooser.c)
transport_add_subfolders()
