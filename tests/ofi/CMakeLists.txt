if(NOT TARGET transport-fi)
  return()
endif()

add_library(ofi_sides STATIC sides.c)
target_link_libraries(ofi_sides PUBLIC test_basics PkgConfig::LIBFABRIC Threads::Threads)
target_compile_options(ofi_sides PUBLIC -Wno-unused-parameter)
target_compile_definitions(ofi_sides PUBLIC PROVIDER_FILE="$<TARGET_FILE:transport-fi>")
add_dependencies(ofi_sides transport-fi)

set(use_provider FI_PROVIDER=transport FI_PROVIDER_PATH=$<TARGET_FILE_DIR:transport-fi> TRANSPORT_CONF=/dev/null)

transport_add_cmocka_test(ofi_objects SOURCES test_objects.c LIBRARIES ofi_sides ${CMAKE_DL_LIBS}
  ENVIRONMENT ${use_provider})
foreach(topic messages memory waiting)
  transport_add_cmocka_test(ofi_${topic} SOURCES test_${topic}.c LIBRARIES ofi_sides
    ENVIRONMENT ${use_provider} TRANSPORT_PROVIDERS=shm)
  transport_add_test(ofi_${topic}_sockets COMMAND $<TARGET_FILE:test_ofi_${topic}>
    ENVIRONMENT ${use_provider} TRANSPORT_PROVIDERS=sockets)
endforeach()
