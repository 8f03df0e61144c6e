# test_support is the whole harness. A test that must not link the library takes test_basics.
add_library(test_basics STATIC child.c node.c support.c)
target_include_directories(test_basics PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(test_basics PUBLIC PkgConfig::CMOCKA)

add_library(test_support STATIC endpoint.c)
target_link_libraries(test_support PUBLIC test_basics transport)
