if(NOT TARGET transportctl)
  return()
endif()

foreach(provider shm sockets)
  transport_add_test(verify_${provider} COMMAND $<TARGET_FILE:transportctl> verify ${provider}
    TIMEOUT 300 ENVIRONMENT TRANSPORT_CONF=/dev/null)
endforeach()

transport_add_test(verify_command
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/command $<TARGET_FILE:transportctl> $<TARGET_FILE:transport-faulty>
  ENVIRONMENT TRANSPORT_CONF=/dev/null)
