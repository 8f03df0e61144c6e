if(NOT TARGET transport-verbs-cm)
  return()
endif()

set(verbs ${PROJECT_SOURCE_DIR}/providers/verbs)
transport_add_cmocka_test(verbs_choice LIBRARIES test_basics PkgConfig::IBVERBS ${CMAKE_DL_LIBS}
  SOURCES test_choice.c ${verbs}/adapter.c ${verbs}/nearness.c ${verbs}/settings.c ${verbs}/ucm_address.c)

add_library(adapter_profile SHARED profile.c)
target_link_libraries(adapter_profile PRIVATE ${CMAKE_DL_LIBS})

add_library(verbs_harness STATIC bare.c fabric.c)
target_link_libraries(verbs_harness PUBLIC test_support adapter_profile ${CMAKE_DL_LIBS})
target_compile_definitions(verbs_harness PRIVATE MODULE_DIR="$<TARGET_FILE_DIR:transport-verbs-cm>")
add_dependencies(verbs_harness transport-verbs-cm transport-verbs-ucm transport-sockets)
foreach(program test_connecting test_links test_registration test_scale test_traffic)
  add_executable(verbs_${program} ${program}.c)
  target_link_libraries(verbs_${program} PRIVATE verbs_harness)
endforeach()

# The guest has no network, and the first boot fetches its kernel, so these run outside tests/isolated.
function(add_vm_test name)
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/tests/support/vm/rdma-vm
    --show ${PROJECT_SOURCE_DIR} --show ${PROJECT_BINARY_DIR} --
    env ${TRANSPORT_SANITIZER_ENVIRONMENT} ${CMAKE_CURRENT_SOURCE_DIR}/in-guest ${PROJECT_BINARY_DIR} ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 LABELS "vm;slow" PROCESSORS 2)
endfunction()

set(parts links connecting traffic registration)
if(TRANSPORT_SANITIZE) # the whole suite would double this test's time
  list(APPEND parts rdma_rules)
else()
  list(APPEND parts conformance scale)
endif()
if(TARGET mca_pml_transport AND NOT TRANSPORT_SANITIZE)
  list(APPEND parts netpipe profiles)
endif()
add_vm_test(verbs ${parts})
