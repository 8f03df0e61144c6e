if(NOT TARGET transportctl)
  message(STATUS "Leaving out the tests of site files: transportctl is not built")
  return()
endif()

transport_add_cmocka_test(conf_files SOURCES test_files.c LIBRARIES test_bare_host transport)
transport_add_cmocka_test(conf_settings SOURCES test_settings.c
                          LIBRARIES test_bare_host transport_conf transport_base ${CMAKE_DL_LIBS})
