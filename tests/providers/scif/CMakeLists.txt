# The stand-in for libscif.so.0. It is never installed, and only LD_LIBRARY_PATH leads to it.
add_library(scif_double SHARED double/dma.c double/stream.c)
target_include_directories(scif_double PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(scif_double PRIVATE Threads::Threads)
set_target_properties(scif_double PROPERTIES OUTPUT_NAME scif SOVERSION 0 C_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/scif-double)

transport_add_cmocka_test(scif_double SOURCES test_double.c LIBRARIES scif_double test_basics)

set(on_double LD_LIBRARY_PATH=$<TARGET_FILE_DIR:scif_double>)
transport_add_cmocka_test(scif SOURCES test_scif.c LIBRARIES test_support scif_double
  ENVIRONMENT ${no_site_file} ${on_double})
transport_add_conformance_test(scif ARGUMENTS scif ENVIRONMENT ${on_double})
