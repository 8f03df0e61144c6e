transport_add_provider(example NO_INSTALL ${PROJECT_SOURCE_DIR}/examples/provider/example.c)
target_compile_options(transport-example PRIVATE -Wconversion)
transport_add_conformance_test(example ARGUMENTS $<TARGET_FILE:transport-example>)
