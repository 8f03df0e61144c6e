# What the engine and the registry promise beyond the conformance suite.
transport_add_cmocka_test(engine SOURCES test_engine.c LIBRARIES test_support
  ENVIRONMENT TRANSPORT_CONF=/dev/null)
add_dependencies(test_engine transport-shm transport-sockets)
transport_add_cmocka_test(engine_corners SOURCES test_corners.c LIBRARIES test_support Threads::Threads
  ENVIRONMENT TRANSPORT_CONF=/dev/null)
