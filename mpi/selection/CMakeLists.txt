# The modules of a site default. Every launcher and MPI of the site loads them, so they are never sanitized.
# The sources follow the named arguments.
function(add_selection_module target folder file component)
  add_library(${target} MODULE ${ARGN} choice.c)
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
  target_compile_options(${target} PRIVATE -fno-sanitize=all)
  target_link_options(${target} PRIVATE -fno-sanitize=all LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file} PREFIX "" C_VISIBILITY_PRESET hidden
    INSTALL_RPATH "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${TRANSPORT_MODULE_DIR}/${folder})
  install(TARGETS ${target} LIBRARY DESTINATION ${TRANSPORT_MODULE_DIR}/${folder} COMPONENT ${component})
endfunction()

add_selection_module(openmpi-default openmpi-default mca_hook_transport openmpi openmpi.c openmpi_forward.c)
add_module_link(${TRANSPORT_MODULE_DIR}/openmpi-default/mca_schizo_transport.so mca_hook_transport.so openmpi)

if(TARGET transport-fi)
  add_selection_module(ofi-default ofi-default libtransport-default-fi ofi libfabric.c)
  target_include_directories(ofi-default SYSTEM PRIVATE ${LIBFABRIC_INCLUDE_DIRS})
  target_compile_options(ofi-default PRIVATE -Wno-unused-parameter) # libfabric's tables fix the signatures
  # The providers that libfabric, or Intel's version of it, lists before those that it does not know.
  set(displaced cxi efa gni mlx net opx psm psm2 psm3 shm sockets tcp ucx udp usnic verbs)
  list(JOIN displaced "\",\"" names)
  target_compile_definitions(ofi-default PRIVATE DISPLACED_PROVIDERS="${names}")
  foreach(name ${displaced})
    add_module_link(${TRANSPORT_MODULE_DIR}/ofi-default/libtransport-over-${name}-fi.so libtransport-default-fi.so ofi)
  endforeach()
endif()
