if(TARGET transport-bench)
  foreach(provider shm sockets)
    transport_add_test(bench_${provider} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-bench $<TARGET_FILE:transport-bench>
      LABELS emulated ENVIRONMENT TRANSPORT_PROVIDERS=${provider})
  endforeach()
endif()

transport_add_test(bench_incast COMMAND $<TARGET_FILE:transport-scale> incast 150 0 ENVIRONMENT ${no_site_file})
transport_add_test(bench_clients COMMAND $<TARGET_FILE:transport-scale> clients 50 ENVIRONMENT ${no_site_file})
