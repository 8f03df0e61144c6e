pkg_check_modules(OPENMPI QUIET IMPORTED_TARGET ompi-c>=4.1 ompi-c<4.2)
find_path(OPENMPI_INTERNAL_HEADERS ompi/mca/pml/pml.h HINTS ${OPENMPI_INCLUDE_DIRS} PATH_SUFFIXES openmpi)
if(NOT OPENMPI_FOUND OR NOT OPENMPI_INTERNAL_HEADERS)
  message(STATUS "Leaving out the Open MPI components: Open MPI 4.1's internal headers are absent (libopenmpi-dev)")
  return()
endif()

# The component mca_FRAMEWORK_transport.so, as the target of that name.
function(transport_add_openmpi_component framework)
  set(target mca_${framework}_transport)
  set(folder ${TRANSPORT_MODULE_DIR}/openmpi)
  add_library(${target} MODULE ${ARGN})
  target_include_directories(${target} SYSTEM PRIVATE ${OPENMPI_INTERNAL_HEADERS})
  target_link_libraries(${target} PRIVATE PkgConfig::OPENMPI)
  # Open MPI's inline free lists use a 16-byte compare-and-swap.
  target_compile_options(${target} PRIVATE $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-mcx16>)
  transport_optimise(${target})
  target_link_options(${target} PRIVATE LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES
    PREFIX "" C_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN/../.."
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  install(TARGETS ${target} LIBRARY DESTINATION ${folder} COMPONENT openmpi)
endfunction()

transport_add_openmpi_component(pml pml/component.c pml/packer.c pml/receive.c pml/request.c pml/send.c pml/wait.c)
target_link_libraries(mca_pml_transport PRIVATE transport)
transport_add_openmpi_component(osc osc/access.c osc/component.c osc/epoch.c osc/serve.c osc/transfer.c)
