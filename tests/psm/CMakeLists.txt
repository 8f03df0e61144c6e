if(NOT TARGET transport-psm)
  return()
endif()
set(with_fake_hfi ${CMAKE_CURRENT_SOURCE_DIR}/with-fake-hfi)

transport_add_cmocka_test(psm_absent SOURCES test_absent.c LIBRARIES test_traffic ${CMAKE_DL_LIBS}
  ENVIRONMENT TRANSPORT_CONF=/dev/null)

add_executable(test_psm test_psm.c)
target_link_libraries(test_psm PRIVATE test_traffic Threads::Threads)
transport_add_test(psm COMMAND ${with_fake_hfi} $<TARGET_FILE:test_psm> ENVIRONMENT TRANSPORT_CONF=/dev/null)
# Without cross-memory attach, long messages go as they do between hosts: as libpsm2's tagged messages.
transport_add_test(psm_tagged COMMAND ${with_fake_hfi} $<TARGET_FILE:test_psm>
  ENVIRONMENT TRANSPORT_CONF=/dev/null PSM2_KASSIST_MODE=none)

find_library(PSM2_LIBRARY psm2 REQUIRED)
add_executable(psm-bench bench.c)
target_link_libraries(psm-bench PRIVATE test_support ${PSM2_LIBRARY})
