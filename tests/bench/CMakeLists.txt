foreach(provider shm sockets)
  transport_add_test(example_${provider} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-example $<TARGET_FILE:ping-pong>
    ENVIRONMENT TRANSPORT_PROVIDERS=${provider})
  if(TARGET transport-bench)
    transport_add_test(bench_${provider} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-bench $<TARGET_FILE:transport-bench>
      ENVIRONMENT TRANSPORT_PROVIDERS=${provider})
  endif()
endforeach()
