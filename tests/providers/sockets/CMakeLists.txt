transport_add_cmocka_test(sockets SOURCES test_sockets.c host.c LIBRARIES test_basics ${CMAKE_DL_LIBS}
  LABELS emulated)
target_compile_definitions(test_sockets PRIVATE MODULE="$<TARGET_FILE:transport-sockets>")
add_dependencies(test_sockets transport-sockets)
target_compile_definitions(test_sockets PRIVATE $<$<BOOL:${CMAKE_CROSSCOMPILING}>:EMULATED>)
transport_add_conformance_test(sockets ARGUMENTS sockets LABELS threads emulated)
