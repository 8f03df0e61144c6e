transport_add_cmocka_test(shm_bad_ring SOURCES test_bad_ring.c LIBRARIES test_support ENVIRONMENT ${no_site_file})
transport_add_cmocka_test(shm_limits SOURCES test_limits.c LIBRARIES test_support ENVIRONMENT ${no_site_file})
transport_add_conformance_test(shm ARGUMENTS shm LABELS threads emulated)
