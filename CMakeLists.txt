cmake_minimum_required(VERSION 3.20)

file(STRINGS api/include/transport.h version_lines REGEX "^#define TP_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts . version)
project(transport VERSION ${version} LANGUAGES C
        DESCRIPTION "Messages and remote memory access under an MPI runtime")

# CMake sets this itself from 3.21.
string(COMPARE EQUAL ${PROJECT_SOURCE_DIR} ${CMAKE_SOURCE_DIR} PROJECT_IS_TOP_LEVEL)

option(TRANSPORT_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TRANSPORT_WERROR "Make warnings errors" OFF)
set(TRANSPORT_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

include(cmake/conventions.cmake)

foreach(part base conf registry connections engine api providers mpi tools)
  add_subdirectory(${part})
endforeach()
include(cmake/package.cmake)

# A project that embeds this one has no use for these, and may have targets of the same names.
if(PROJECT_IS_TOP_LEVEL OR TRANSPORT_TESTS)
  foreach(part bench examples docs/man)
    add_subdirectory(${part})
  endforeach()
endif()
if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(packaging)
endif()

if(TRANSPORT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
