if(CMAKE_CROSSCOMPILING OR NOT TARGET transportctl)
  message(STATUS "Leaving out the man pages: they are made by running transportctl")
  return()
endif()

add_executable(list_settings list_settings.c)
target_link_libraries(list_settings PRIVATE transport_conf transport_base ${CMAKE_DL_LIBS})
set_target_properties(list_settings PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

set(man ${PROJECT_BINARY_DIR}/share/man)
set(pages ${man}/man1/transportctl.1 ${man}/man3/transport.3 ${man}/man5/transport.conf.5)
get_target_property(modules transport MANUALLY_ADDED_DEPENDENCIES)
list(TRANSFORM modules REPLACE .+ "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE module_files)
add_custom_command(OUTPUT ${pages}
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/generate ${man} $<TARGET_FILE:transportctl> $<TARGET_FILE:list_settings>
          ${module_files}
  DEPENDS generate header.awk help.awk transportctl.1.in transport.3.in transport.conf.5.in transportctl list_settings
          ${modules} ${PROJECT_SOURCE_DIR}/api/include/transport.h ${PROJECT_SOURCE_DIR}/examples/ping-pong.c
  VERBATIM)
add_custom_target(man ALL DEPENDS ${pages})

install(DIRECTORY ${man}/man1 ${man}/man5 TYPE MAN COMPONENT tools)
install(DIRECTORY ${man}/man3 TYPE MAN COMPONENT dev)
