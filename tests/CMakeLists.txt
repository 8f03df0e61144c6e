pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(NOT CMOCKA_FOUND)
  message(STATUS "Leaving out the tests: cmocka is absent (libcmocka-dev)")
  return()
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_compile_options(-Wno-conversion)
add_compile_definitions(BUILD_DIR="${PROJECT_BINARY_DIR}" SOURCE_DIR="${PROJECT_SOURCE_DIR}")

if(TRANSPORT_SANITIZE)
  # LeakSanitizer guesses where a module's thread-local storage is, and crashes when it guesses wrong.
  set(TRANSPORT_SANITIZER_ENVIRONMENT ASAN_OPTIONS=intercept_tls_get_addr=0)
endif()

# Runs a command as a test, in a network namespace that holds only the loopback device.
# Labels: "mpi" starts an MPI, "vm" boots the virtual machine, "slow" takes over ten seconds,
# "threads" runs under ThreadSanitizer too, "emulated" runs under qemu-user too.
function(transport_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "TIMEOUT;COMMAND;LABELS;ENVIRONMENT")
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 120)
  endif()
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/tests/isolated ${arg_COMMAND})
  list(PREPEND arg_ENVIRONMENT ${TRANSPORT_SANITIZER_ENVIRONMENT})
  set_tests_properties(${name} PROPERTIES
    TIMEOUT ${arg_TIMEOUT} LABELS "${arg_LABELS}" ENVIRONMENT "${arg_ENVIRONMENT}")
endfunction()

# Builds the cmocka program test_NAME from SOURCES and LIBRARIES, and runs it as above.
function(transport_add_cmocka_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "TIMEOUT;SOURCES;LIBRARIES;LABELS;ENVIRONMENT")
  add_executable(test_${name} ${arg_SOURCES})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(test_${name} PRIVATE PkgConfig::CMOCKA ${arg_LIBRARIES})
  transport_add_test(${name} COMMAND $<TARGET_FILE:test_${name}>
    TIMEOUT ${arg_TIMEOUT} LABELS ${arg_LABELS} ENVIRONMENT ${arg_ENVIRONMENT})
endfunction()

set(no_site_file TRANSPORT_CONF=/dev/null)

# Where tests/ofi/install-peers puts its programs.
set(peers "$ENV{XDG_CACHE_HOME}/transport-peers")
if("$ENV{XDG_CACHE_HOME}" STREQUAL "")
  set(peers "$ENV{HOME}/.cache/transport-peers")
endif()

# The usual case: test_NAME.c in this folder, on the library and the harness, with no site file.
# ALSO_WITHOUT_THREAD adds NAME_without_thread, the same program under TRANSPORT_PROGRESS=off.
function(transport_add_library_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg ALSO_WITHOUT_THREAD "" "TIMEOUT;SOURCES;LIBRARIES;LABELS")
  transport_add_cmocka_test(${name} SOURCES test_${name}.c ${arg_SOURCES} LIBRARIES test_support ${arg_LIBRARIES}
    TIMEOUT ${arg_TIMEOUT} LABELS ${arg_LABELS} ENVIRONMENT ${no_site_file})
  if(arg_ALSO_WITHOUT_THREAD)
    transport_add_test(${name}_without_thread COMMAND $<TARGET_FILE:test_${name}>
      TIMEOUT ${arg_TIMEOUT} LABELS ${arg_LABELS} ENVIRONMENT ${no_site_file} TRANSPORT_PROGRESS=off)
  endif()
endfunction()

# The whole library, linked in around a port that leads nowhere. Further arguments are sources.
set(core_layers transport_engine transport_connections transport_registry transport_conf transport_base)
function(transport_add_mock_port name)
  add_library(${name} STATIC
    ${PROJECT_SOURCE_DIR}/tests/support/mock_port.c ${PROJECT_SOURCE_DIR}/api/transport.c ${ARGN})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_compile_definitions(${name} PRIVATE SHM_MODULE="$<TARGET_FILE:transport-shm>"
    $<TARGET_PROPERTY:transport,COMPILE_DEFINITIONS> $<TARGET_PROPERTY:transport_conf,COMPILE_DEFINITIONS>)
  target_link_libraries(${name} PUBLIC PkgConfig::SODIUM Threads::Threads ${CMAKE_DL_LIBS})
  add_dependencies(${name} transport-shm)
endfunction()

transport_add_mock_port(mock_port)
target_link_libraries(mock_port PUBLIC ${core_layers})
transport_optimise(mock_port)

# A test of the core's own functions: test_NAME.c in this folder, on the mock port.
function(transport_add_unit_test name)
  transport_add_cmocka_test(${name} SOURCES test_${name}.c LIBRARIES mock_port LABELS emulated)
  transport_optimise(test_${name})
endfunction()

transport_add_subfolders()
# These benchmarks are built on the harness.
add_subdirectory(${PROJECT_SOURCE_DIR}/bench/providers ${PROJECT_BINARY_DIR}/bench/providers)
