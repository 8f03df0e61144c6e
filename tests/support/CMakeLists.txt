# test_support is the whole harness. A test that must not link the library takes test_basics.
add_library(test_basics STATIC child.c node.c process_state.c support.c)
target_include_directories(test_basics PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(test_basics PUBLIC PkgConfig::CMOCKA)

add_library(test_support STATIC
  crowd.c echo.c endpoint.c faults.c pair.c provider_checks.c traffic.c user.c violation.c)
target_link_libraries(test_support PUBLIC test_basics transport Threads::Threads)

transport_add_provider(faulty NO_INSTALL faulty.c)
target_compile_definitions(transport-faulty PRIVATE REAL_MODULES="${PROJECT_BINARY_DIR}/${TRANSPORT_MODULE_DIR}")
target_link_libraries(transport-faulty PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(test_support transport-faulty)

if(TARGET transportctl)
  add_library(test_bare_host STATIC bare_host.c)
  target_link_libraries(test_bare_host PUBLIC test_basics PkgConfig::JANSSON)
  target_compile_definitions(test_bare_host PUBLIC LIBRARY_DIR="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
  add_dependencies(test_bare_host transportctl transport-shm transport-sockets mocks)
endif()
