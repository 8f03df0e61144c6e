include(${CMAKE_CURRENT_LIST_DIR}/transport-targets.cmake)
