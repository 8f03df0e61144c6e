# Makes a symbolic link in the build tree, and installs it. LINK is relative to both.
function(add_module_link link target component)
  get_filename_component(folder ${link} DIRECTORY)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  file(CREATE_LINK ${target} ${PROJECT_BINARY_DIR}/${link} SYMBOLIC)
  install(FILES ${PROJECT_BINARY_DIR}/${link} DESTINATION ${folder} COMPONENT ${component})
endfunction()

transport_add_subfolders()
