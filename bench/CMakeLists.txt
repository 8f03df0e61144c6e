pkg_check_modules(JANSSON IMPORTED_TARGET jansson)
if(NOT JANSSON_FOUND)
  message(STATUS "Leaving out transport-bench: jansson is absent (libjansson-dev)")
  return()
endif()

add_executable(transport-bench job.c main.c patterns.c)
target_link_libraries(transport-bench PRIVATE transport PkgConfig::JANSSON)
install(TARGETS transport-bench COMPONENT tools)
