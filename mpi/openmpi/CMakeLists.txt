set(TRANSPORT_OPENMPI_TREES "" CACHE STRING
  "Folders in which a site's Open MPI 4.1 or 5 was configured; each gets components in place of the system's")

set(longest_prefix 400)
string(REPEAT / ${longest_prefix} room_for_prefix)

# Builds the components against an imported target, unless that series has them already. The target is
# mca_pml_transportSUFFIX.
function(add_components openmpi version suffix)
  if(version MATCHES "^4\\.1\\.")
    set(folder ${TRANSPORT_MODULE_DIR}/openmpi)
  elseif(version MATCHES "^5\\.")
    set(folder ${TRANSPORT_MODULE_DIR}/openmpi5)
  else()
    message(FATAL_ERROR "The components are for Open MPI 4.1 and 5, not ${version}")
  endif()
  if(folder IN_LIST component_folders)
    message(STATUS "Passing over Open MPI ${version}: ${folder} is taken by an earlier one")
    return()
  endif()
  set(component_folders ${component_folders} ${folder} PARENT_SCOPE)
  message(STATUS "Building ${folder} for Open MPI ${version}")

  # The components share one endpoint, so they are one file with a name for each framework.
  set(target mca_pml_transport${suffix})
  file(GLOB sources CONFIGURE_DEPENDS common/*.c coll/*.c osc/*.c pml/*.c)
  add_library(${target} MODULE ${sources} ../idup/idup.c ${PROJECT_SOURCE_DIR}/base/copy.c)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE ${openmpi} transport PkgConfig::SODIUM ${CMAKE_DL_LIBS})
  # Open MPI's inline free lists use a 16-byte compare-and-swap.
  target_compile_options(${target} PRIVATE $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-mcx16>)
  target_compile_options(${target} PRIVATE -fopenmp-simd) # only the pragma: no threads, and no library
  # Some kernels have no vector form, and under a sanitizer none has.
  target_compile_options(${target} PRIVATE $<$<C_COMPILER_ID:Clang>:-Wno-pass-failed>)
  # A loop of one vector runs at half speed where it crosses a cache line.
  set_source_files_properties(common/reduce.c PROPERTIES COMPILE_OPTIONS -falign-loops=64)
  transport_optimise(${target})
  target_link_options(${target} PRIVATE LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME mca_pml_transport PREFIX "" C_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN/../..:${room_for_prefix}"
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  install(TARGETS ${target} LIBRARY DESTINATION ${folder} COMPONENT openmpi)
  # Through a link in Open MPI's own folder, $ORIGIN leads nowhere. The prefix is known only on installing.
  install(CODE "
    set(libraries [[${CMAKE_INSTALL_LIBDIR}]])
    get_filename_component(libraries \"\${libraries}\" ABSOLUTE BASE_DIR \"\${CMAKE_INSTALL_PREFIX}\")
    set(path [[$ORIGIN/../..]])
    string(LENGTH \"\${libraries}\" length)
    if(NOT CMAKE_INSTALL_PREFIX STREQUAL /usr AND length LESS_EQUAL ${longest_prefix})
      string(APPEND path \":\${libraries}\")
    endif()
    file(RPATH_CHANGE FILE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${folder}/mca_pml_transport.so\"
      OLD_RPATH [[$ORIGIN/../..:${room_for_prefix}]] NEW_RPATH \"\${path}\")"
    COMPONENT openmpi)
  foreach(framework coll mpool osc)
    add_module_link(${folder}/mca_${framework}_transport.so mca_pml_transport.so openmpi)
  endforeach()
  foreach(framework hook schizo)
    add_module_link(${folder}/mca_${framework}_transport.so ../openmpi-default/mca_hook_transport.so openmpi)
  endforeach()
endfunction()

include(configured_tree.cmake)
set(number 0)
foreach(tree ${TRANSPORT_OPENMPI_TREES})
  math(EXPR number "${number} + 1")
  import_configured_tree(openmpi_tree${number} ${tree} version)
  add_components(openmpi_tree${number} ${version} _tree${number})
endforeach()

pkg_check_modules(OPENMPI QUIET IMPORTED_TARGET ompi-c>=4.1 ompi-c<6)
find_path(OPENMPI_INTERNAL_HEADERS ompi/mca/pml/pml.h PATHS ${OPENMPI_INCLUDE_DIRS} PATH_SUFFIXES openmpi
  NO_DEFAULT_PATH)
if(OPENMPI_FOUND AND OPENMPI_INTERNAL_HEADERS)
  add_library(openmpi_internals INTERFACE IMPORTED GLOBAL)
  target_link_libraries(openmpi_internals INTERFACE PkgConfig::OPENMPI)
  target_include_directories(openmpi_internals INTERFACE
    ${OPENMPI_INTERNAL_HEADERS} ${CMAKE_CURRENT_SOURCE_DIR}/missing_headers)
  if(OPENMPI_ompi-c_VERSION VERSION_GREATER_EQUAL 5)
    pkg_check_modules(OPENMPI_PMIX QUIET pmix)
    target_include_directories(openmpi_internals INTERFACE ${OPENMPI_PMIX_INCLUDE_DIRS})
  endif()
  add_components(openmpi_internals ${OPENMPI_ompi-c_VERSION} "")
  # `transportctl run` knows by its checksum the libmpi that came with these headers.
  find_library(OPENMPI_LIBMPI mpi PATHS ${OPENMPI_LIBRARY_DIRS} NO_DEFAULT_PATH)
  if(TARGET mca_pml_transport AND OPENMPI_LIBMPI)
    file(SHA256 ${OPENMPI_LIBMPI} checksum)
    set_property(GLOBAL PROPERTY FITTING_LIBMPI_SHA256 ${checksum})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${OPENMPI_LIBMPI})
  endif()
elseif(NOT TRANSPORT_OPENMPI_TREES)
  message(STATUS "Leaving out the Open MPI components: the internal headers of Open MPI 4.1 or 5 are absent "
    "(libopenmpi-dev, or TRANSPORT_OPENMPI_TREES)")
endif()
