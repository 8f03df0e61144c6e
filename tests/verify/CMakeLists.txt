if(NOT TARGET transportctl)
  return()
endif()

foreach(provider shm sockets)
  transport_add_test(verify_${provider} COMMAND $<TARGET_FILE:transportctl> verify ${provider}
    TIMEOUT 300 ENVIRONMENT TRANSPORT_CONF=/dev/null)
endforeach()
