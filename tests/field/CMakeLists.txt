# Faults that users of MPI transports have met in the field, each as a user would see it.
add_library(test_echo STATIC echo.c)
target_link_libraries(test_echo PUBLIC test_support)

foreach(topic routes startup faults guest)
  transport_add_cmocka_test(field_${topic} SOURCES test_${topic}.c LIBRARIES test_echo
    ENVIRONMENT TRANSPORT_CONF=/dev/null TIMEOUT 300)
  add_dependencies(test_field_${topic} transport-shm transport-sockets)
endforeach()
