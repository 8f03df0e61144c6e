if(TARGET transport-bench)
  foreach(provider shm sockets)
    transport_add_test(bench_${provider} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-bench $<TARGET_FILE:transport-bench>
      LABELS emulated ENVIRONMENT TRANSPORT_PROVIDERS=${provider})
  endforeach()
endif()
