if(NOT TARGET transport-psm)
  return()
endif()
set(with_fake_hfi ${CMAKE_CURRENT_SOURCE_DIR}/with-fake-hfi)

transport_add_cmocka_test(psm_absent SOURCES test_absent.c LIBRARIES test_support ${CMAKE_DL_LIBS}
  ENVIRONMENT ${no_site_file})

add_executable(test_psm test_psm.c)
target_link_libraries(test_psm PRIVATE test_support Threads::Threads)
transport_add_test(psm COMMAND ${with_fake_hfi} $<TARGET_FILE:test_psm> ENVIRONMENT ${no_site_file})
# Without cross-memory attach, long messages go as they do between hosts: as libpsm2's tagged messages.
transport_add_test(psm_tagged COMMAND ${with_fake_hfi} $<TARGET_FILE:test_psm>
  ENVIRONMENT ${no_site_file} PSM2_KASSIST_MODE=none)

transport_add_conformance_test(psm LAUNCHER ${with_fake_hfi} ARGUMENTS psm LABELS slow)
transport_add_conformance_test(psm_tagged LAUNCHER ${with_fake_hfi} ENVIRONMENT PSM2_KASSIST_MODE=none
  ARGUMENTS psm --rules exchange,sizes,truncation,layouts,put-get,deregister,killed)

# The mock of libpsm2.so.2. It is never installed, and only LD_LIBRARY_PATH leads to it.
add_library(psm_mock SHARED mock/fabric.c mock/library.c)
target_link_libraries(psm_mock PRIVATE Threads::Threads)
target_include_directories(psm_mock SYSTEM PUBLIC ${PSM2_INCLUDE_DIR})
set_target_properties(psm_mock PROPERTIES OUTPUT_NAME psm2 SOVERSION 2 C_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/psm-mock)
set(on_mock LD_LIBRARY_PATH=$<TARGET_FILE_DIR:psm_mock>)

add_executable(test_psm_hosts test_hosts.c)
target_link_libraries(test_psm_hosts PRIVATE test_support)
add_executable(test_psm_links test_links.c ${PROJECT_SOURCE_DIR}/tests/support/mock_host.c)
target_link_libraries(test_psm_links PRIVATE test_basics ${CMAKE_DL_LIBS})
target_compile_definitions(test_psm_links PRIVATE MODULE="$<TARGET_FILE:transport-psm>")
foreach(name psm_hosts psm_links)
  target_include_directories(test_${name} SYSTEM PRIVATE ${PSM2_INCLUDE_DIR} ${UTHASH_INCLUDE_DIR})
  add_dependencies(test_${name} psm_mock transport-psm)
  transport_add_test(${name} COMMAND ${with_fake_hfi} $<TARGET_FILE:test_${name}>
    ENVIRONMENT ${no_site_file} ${on_mock})
endforeach()
transport_add_conformance_test(psm_hosts LAUNCHER ${with_fake_hfi} ARGUMENTS psm ENVIRONMENT ${on_mock})
transport_add_conformance_test(psm_encrypted LAUNCHER ${with_fake_hfi} ARGUMENTS psm ${when_encrypted}
  ENVIRONMENT ${on_mock})
