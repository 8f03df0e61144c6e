transport_add_library_test(copy SOURCES ${PROJECT_SOURCE_DIR}/base/copy.c)
transport_add_library_test(descriptors)
transport_add_library_test(log)
transport_add_library_test(memory_watch LIBRARIES transport_base)
