# The mock of libscif.so.0. It is never installed, and only LD_LIBRARY_PATH leads to it.
add_library(scif_mock SHARED mock/dma.c mock/epoll.c mock/stream.c)
target_include_directories(scif_mock PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(scif_mock PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(scif_mock PROPERTIES OUTPUT_NAME scif SOVERSION 0 C_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/scif-mock)

transport_add_cmocka_test(scif_mock SOURCES test_mock.c LIBRARIES scif_mock test_basics)

set(on_mock LD_LIBRARY_PATH=$<TARGET_FILE_DIR:scif_mock>)
transport_add_cmocka_test(scif SOURCES test_scif.c LIBRARIES test_support scif_mock
  ENVIRONMENT ${no_site_file} ${on_mock})
transport_add_mock_host_test(scif_links scif SOURCES test_links.c LIBRARIES scif_mock ENVIRONMENT ${on_mock})
# The program names nothing in the mock, but must find its epoll_ctl() first.
target_link_options(test_scif_links PRIVATE LINKER:--no-as-needed)

# Only a preloaded mock sees transportctl's epoll_ctl(). A sanitizer's runtime must be loaded first.
if(NOT TRANSPORT_SANITIZE)
  list(APPEND on_mock LD_PRELOAD=$<TARGET_FILE:scif_mock>)
endif()
transport_add_conformance_test(scif ARGUMENTS scif ENVIRONMENT ${on_mock})
transport_add_conformance_test(scif_encrypted ARGUMENTS scif ${when_encrypted} ENVIRONMENT ${on_mock})
