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
