# Makes an imported target with the headers of the Open MPI that was configured in a folder, and the libmpi
# that was built or installed from it. Sets a variable to its version.
function(import_configured_tree target tree version_variable)
  get_filename_component(tree ${tree} ABSOLUTE BASE_DIR ${CMAKE_SOURCE_DIR})
  if(NOT EXISTS ${tree}/ompi/Makefile OR NOT EXISTS ${tree}/opal/include/opal_config.h)
    message(FATAL_ERROR "TRANSPORT_OPENMPI_TREES: Open MPI's configure has not been run in ${tree}")
  endif()

  # Sets make_NAME to each of these variables, with earlier ones expanded in later ones.
  set(names abs_top_srcdir abs_top_builddir PACKAGE_VERSION prefix exec_prefix libdir CPPFLAGS)
  foreach(name ${names})
    file(STRINGS ${tree}/ompi/Makefile value REGEX "^${name} = " LIMIT_COUNT 1)
    string(REPLACE "${name} = " "" value "${value}")
    string(REPLACE "$(top_" "$(abs_top_" value "${value}")
    foreach(earlier ${names})
      string(REGEX REPLACE "\\$[({]${earlier}[)}]" "${make_${earlier}}" value "${value}")
    endforeach()
    set(make_${name} "${value}")
  endforeach()

  # CPPFLAGS also names the PMIx, hwloc and libevent that Open MPI's headers include.
  string(REGEX MATCHALL " -(I|iquote) *[^ ]+" flags " ${make_CPPFLAGS}")
  list(TRANSFORM flags REPLACE "^ -(I|iquote) *" "")
  set(folders)
  foreach(folder ${tree}/opal/include ${tree}/ompi/include ${tree}/orte/include ${flags})
    if(IS_DIRECTORY ${folder})
      list(APPEND folders ${folder})
    endif()
  endforeach()

  find_library(library mpi PATHS ${make_libdir} ${tree}/ompi/.libs NO_DEFAULT_PATH NO_CACHE)
  if(NOT library)
    message(FATAL_ERROR "TRANSPORT_OPENMPI_TREES: libmpi is neither in ${make_libdir} nor in ${tree}/ompi/.libs: "
      "build or install that Open MPI first")
  endif()
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${folders})
  target_link_libraries(${target} INTERFACE ${library})
  set(${version_variable} ${make_PACKAGE_VERSION} PARENT_SCOPE)
endfunction()
