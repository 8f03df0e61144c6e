# The whole library, linked in around a port that leads nowhere.
function(add_puppet name)
  add_library(${name} STATIC ${PROJECT_SOURCE_DIR}/tests/fuzz/puppet.c ${PROJECT_SOURCE_DIR}/api/transport.c ${ARGN})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_compile_definitions(${name} PRIVATE SHM_MODULE="$<TARGET_FILE:transport-shm>"
    $<TARGET_PROPERTY:transport,COMPILE_DEFINITIONS> $<TARGET_PROPERTY:transport_conf,COMPILE_DEFINITIONS>)
  target_link_libraries(${name} PUBLIC PkgConfig::SODIUM Threads::Threads ${CMAKE_DL_LIBS})
  add_dependencies(${name} transport-shm)
endfunction()

set(layers transport_engine transport_registry transport_ports transport_conf transport_base)
add_puppet(puppet)
target_link_libraries(puppet PUBLIC ${layers})
transport_add_cmocka_test(formats SOURCES test_formats.c LIBRARIES puppet LABELS emulated)
transport_optimise(puppet)
transport_optimise(test_formats)

# Each test is a short, seeded run. For a long one:
#   tests/isolated build/tests/bin/fuzz_frames -max_total_time=600 CORPUS_FOLDER
if(CMAKE_C_COMPILER_ID STREQUAL Clang AND TRANSPORT_SANITIZE MATCHES address)
  foreach(layer ${layers})
    get_target_property(folder ${layer} SOURCE_DIR)
    get_target_property(files ${layer} SOURCES)
    list(TRANSFORM files PREPEND ${folder}/)
    list(APPEND sources ${files})
  endforeach()
  add_puppet(fuzzed_puppet ${sources})
  target_compile_options(fuzzed_puppet PUBLIC -fsanitize=fuzzer)
  target_link_options(fuzzed_puppet INTERFACE -fsanitize=fuzzer)
  foreach(name card frames handshake)
    add_executable(fuzz_${name} fuzz_${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE fuzzed_puppet)
    transport_add_test(fuzz_${name} COMMAND $<TARGET_FILE:fuzz_${name}> -seed=1 -runs=3000 -len_control=0 -max_len=400)
  endforeach()

  file(GLOB sources ${PROJECT_SOURCE_DIR}/conf/*.c ${PROJECT_SOURCE_DIR}/registry/module.c
       ${PROJECT_SOURCE_DIR}/registry/plan.c)
  add_executable(fuzz_site_file fuzz_site_file.c ${sources})
  target_compile_definitions(fuzz_site_file PRIVATE $<TARGET_PROPERTY:transport_conf,COMPILE_DEFINITIONS>)
  target_compile_options(fuzz_site_file PRIVATE -fsanitize=fuzzer)
  target_link_options(fuzz_site_file PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzz_site_file PRIVATE transport_base ${CMAKE_DL_LIBS})
  transport_add_test(fuzz_site_file COMMAND $<TARGET_FILE:fuzz_site_file> -seed=1 -runs=3000
                     -dict=${CMAKE_CURRENT_SOURCE_DIR}/site_file.dict)
endif()
