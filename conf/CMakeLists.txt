transport_add_layer(conf audit.c conf.c entry.c interfaces.c parse.c settings.c store.c text.c)

# The library looks for its site file by relative path, so that the tree can move, and else where it
# was installed, which under the prefix /usr is /etc.
set(shipped ${CMAKE_INSTALL_SYSCONFDIR}/transport.conf)
cmake_path(ABSOLUTE_PATH shipped BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE from_library)
cmake_path(RELATIVE_PATH from_library BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(transport_conf PRIVATE SHIPPED_CONF_FROM_LIBRARY="${from_library}"
                           SHIPPED_CONF="${CMAKE_INSTALL_FULL_SYSCONFDIR}/transport.conf")
set(destination ${CMAKE_INSTALL_SYSCONFDIR})
if(CMAKE_INSTALL_PREFIX MATCHES "^/usr/?$")
  set(destination ${CMAKE_INSTALL_FULL_SYSCONFDIR})
endif()
if(NOT IS_ABSOLUTE ${shipped})
  configure_file(transport.conf ${PROJECT_BINARY_DIR}/${shipped} COPYONLY)
endif()

# Installing again must not undo the administrator's edits.
install(CODE "
  set(folder \"${destination}\")
  if(NOT IS_ABSOLUTE \"\${folder}\")
    set(folder \"\${CMAKE_INSTALL_PREFIX}/\${folder}\")
  endif()
  if(EXISTS \"\$ENV{DESTDIR}\${folder}/transport.conf\")
    message(STATUS \"Keeping: \$ENV{DESTDIR}\${folder}/transport.conf\")
  else()
    file(INSTALL \"${CMAKE_CURRENT_SOURCE_DIR}/transport.conf\" DESTINATION \"\${folder}\")
  endif()")
