# A project of its own: copy this folder anywhere, and build it against an installed libtransport.
cmake_minimum_required(VERSION 3.20)
project(transport-example LANGUAGES C)

find_package(transport 1.0 REQUIRED)

add_library(transport-example MODULE example.c)
target_link_libraries(transport-example PRIVATE transport::provider)
set_target_properties(transport-example PROPERTIES C_VISIBILITY_PRESET hidden)
