if(NOT TARGET transportctl)
  message(STATUS "Leaving out the tests of modules: transportctl is not built")
  return()
endif()

add_custom_target(mocks)
function(add_mock name flaw)
  add_library(mock-${name} MODULE mock.c)
  target_compile_definitions(mock-${name} PRIVATE NAME="${name}" FLAW=${flaw})
  set_target_properties(mock-${name} PROPERTIES
    OUTPUT_NAME transport-${name} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-modules/mocks)
  add_dependencies(mocks mock-${name})
endfunction()

foreach(name mock psm verbs-cm verbs-ucm)
  add_mock(${name} NONE)
endforeach()
foreach(name older_minor newer_minor older_major newer_major no_size no_reserve half_bulk other_name
             bad_default no_symbol needs_library)
  string(TOUPPER ${name} flaw)
  add_mock(${name} ${flaw})
endforeach()

transport_add_cmocka_test(entries SOURCES test_entries.c LIBRARIES test_bare_host test_support)
transport_add_library_test(module LIBRARIES transport_registry transport_conf transport_base ${CMAKE_DL_LIBS})
