set(no_site_file TRANSPORT_CONF=/dev/null)

transport_add_cmocka_test(arguments SOURCES test_arguments.c LIBRARIES test_support ENVIRONMENT ${no_site_file})
transport_add_cmocka_test(footprint SOURCES test_footprint.c LIBRARIES test_support PkgConfig::SODIUM
  ENVIRONMENT ${no_site_file})
transport_add_cmocka_test(huge SOURCES test_huge.c LIBRARIES test_support TIMEOUT 400 ENVIRONMENT ${no_site_file})
transport_add_cmocka_test(edges_and_threads SOURCES test_edges.c LIBRARIES test_support Threads::Threads
  ENVIRONMENT ${no_site_file})
