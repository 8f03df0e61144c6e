if(TARGET transportctl)
  transport_add_cmocka_test(tools_commands SOURCES test_commands.c LIBRARIES test_bare_host test_support)
  transport_add_cmocka_test(tools_doctor SOURCES test_doctor.c LIBRARIES test_bare_host)
  transport_add_cmocka_test(tools_mesh_judge
    SOURCES test_judge.c ${PROJECT_SOURCE_DIR}/tools/mesh/judge.c ${PROJECT_SOURCE_DIR}/tools/report.c
    LIBRARIES transport PkgConfig::JANSSON)
endif()
