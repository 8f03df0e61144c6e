transport_add_mock_host_test(sockets sockets SOURCES test_sockets.c LABELS emulated)
target_compile_definitions(test_sockets PRIVATE $<$<BOOL:${CMAKE_CROSSCOMPILING}>:EMULATED>)
transport_add_conformance_test(sockets ARGUMENTS sockets LABELS threads emulated)
transport_add_conformance_test(sockets_encrypted ARGUMENTS sockets ${when_encrypted} LABELS threads emulated)
