add_executable(ping-pong ping-pong.c)
target_link_libraries(ping-pong PRIVATE transport)
set_target_properties(ping-pong PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
