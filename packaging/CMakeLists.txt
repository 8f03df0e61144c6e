# Debian packages and RPMs, one for each install component, so that a fabric's or an MPI's libraries come only
# with the package that needs them. Configure with the prefix /usr, as `./dev package` does.
if(TARGET transportctl)
  install(FILES transportctl.bash RENAME transportctl COMPONENT tools
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endif()
file(GLOB manual ${PROJECT_SOURCE_DIR}/docs/*.md ${PROJECT_SOURCE_DIR}/docs/*.png)
install(FILES ${manual} DESTINATION ${CMAKE_INSTALL_DOCDIR}/docs COMPONENT tools)
install(FILES ../README.md ../CHANGELOG.md ../LICENSE TYPE DOC COMPONENT tools OPTIONAL)
install(FILES ../examples/ping-pong.c DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples COMPONENT dev)
install(DIRECTORY ../examples/provider DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples COMPONENT dev)

set(CPACK_GENERATOR)
find_program(DPKG_SHLIBDEPS dpkg-shlibdeps)
find_program(RPMBUILD rpmbuild)
if(DPKG_SHLIBDEPS OR NOT RPMBUILD)
  list(APPEND CPACK_GENERATOR DEB)
endif()
if(RPMBUILD)
  list(APPEND CPACK_GENERATOR RPM)
endif()
set(CPACK_PACKAGE_CONTACT "The libtransport authors")
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/tidy-staging.cmake)
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

set(CPACK_RPM_COMPONENT_INSTALL ON)
set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_LICENSE BSD-3-Clause)
set(CPACK_RPM_PACKAGE_GROUP "System Environment/Libraries")
set(CPACK_RPM_PACKAGE_RELOCATABLE OFF)
set(CPACK_PACKAGE_RELOCATABLE OFF)
set(CPACK_RPM_SPEC_MORE_DEFINE "%define _build_id_links none")
set(CPACK_RPM_LIBRARY_USER_FILELIST "%config(noreplace) /etc/transport.conf")
# Folders that belong to the system's own packages.
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION
  /usr/${CMAKE_INSTALL_LIBDIR}/cmake /usr/${CMAKE_INSTALL_LIBDIR}/pkgconfig
  /usr/share/bash-completion /usr/share/bash-completion/completions
  /usr/share/licenses /usr/share/man /usr/share/man/man1 /usr/share/man/man3 /usr/share/man/man5)

set(library libtransport${PROJECT_VERSION_MAJOR})
set(same_library "${library} (= ${PROJECT_VERSION})")

# The fields are Debian's, and DEPENDS adds to what dpkg-shlibdeps finds. rpmbuild finds its own.
function(describe_package component name description)
  string(REGEX REPLACE "[0-9]+$" "" rpm_name ${name})
  string(REGEX REPLACE "-dev$" -devel rpm_name ${rpm_name})
  set(CPACK_RPM_${component}_PACKAGE_NAME ${rpm_name} PARENT_SCOPE)
  set(CPACK_RPM_${component}_PACKAGE_DESCRIPTION ${description} PARENT_SCOPE)
  if(NOT component STREQUAL LIBRARY)
    set(CPACK_RPM_${component}_PACKAGE_REQUIRES "libtransport = ${PROJECT_VERSION}" PARENT_SCOPE)
  endif()
  set(fields DEPENDS RECOMMENDS SUGGESTS SECTION)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "${fields}" "")
  set(CPACK_DEBIAN_${component}_PACKAGE_NAME ${name} PARENT_SCOPE)
  set(CPACK_DEBIAN_${component}_DESCRIPTION ${description} PARENT_SCOPE)
  foreach(field ${fields})
    set(CPACK_DEBIAN_${component}_PACKAGE_${field} ${arg_${field}} PARENT_SCOPE)
  endforeach()
endfunction()

describe_package(LIBRARY ${library} "The library, with the providers shm, sockets, psm and scif."
  RECOMMENDS "libssl3 | libssl3t64" SUGGESTS "libtransport-tools, libtransport-verbs, libpsm2-2")
describe_package(DEV libtransport-dev "Headers, pkg-config and CMake files, the API's man page and examples."
  DEPENDS ${same_library} SECTION libdevel)
describe_package(TOOLS libtransport-tools "transportctl, transport-bench and the manual."
  DEPENDS ${same_library} SUGGESTS "libtransport-openmpi, libtransport-ofi" SECTION net)
describe_package(VERBS libtransport-verbs "The providers for InfiniBand and RoCE adapters."
  DEPENDS "${same_library}, ibverbs-providers" RECOMMENDS libhwloc15)
# The components fit only the series of Open MPI for which they were built.
set(same_openmpi)
if(OPENMPI_ompi-c_VERSION MATCHES "^([0-9]+)\\.([0-9]+)")
  math(EXPR next_minor "${CMAKE_MATCH_2} + 1")
  set(same_openmpi ", openmpi-bin (>= ${CMAKE_MATCH_0}), openmpi-bin (<< ${CMAKE_MATCH_1}.${next_minor})")
endif()
describe_package(OPENMPI libtransport-openmpi "The components through which the system's Open MPI runs on it."
  DEPENDS "${same_library}${same_openmpi}" RECOMMENDS libtransport-tools)
describe_package(OFI libtransport-ofi "The libfabric provider, for MPICH, Intel MPI and other builds of Open MPI 5."
  DEPENDS ${same_library} RECOMMENDS libtransport-tools)

function(add_control_file name line)
  set(file ${CMAKE_CURRENT_BINARY_DIR}/${name})
  file(WRITE ${file} "${line}\n")
  set(CPACK_DEBIAN_LIBRARY_PACKAGE_CONTROL_EXTRA ${CPACK_DEBIAN_LIBRARY_PACKAGE_CONTROL_EXTRA} ${file} PARENT_SCOPE)
endfunction()

add_control_file(conffiles /etc/transport.conf)
add_control_file(shlibs "libtransport ${PROJECT_VERSION_MAJOR} ${library} (>= ${PROJECT_VERSION})")
add_control_file(triggers "activate-noawait ldconfig")

file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/ldconfig "/sbin/ldconfig\n")
set(CPACK_RPM_LIBRARY_POST_INSTALL_SCRIPT_FILE ${CMAKE_CURRENT_BINARY_DIR}/ldconfig)
set(CPACK_RPM_LIBRARY_POST_UNINSTALL_SCRIPT_FILE ${CMAKE_CURRENT_BINARY_DIR}/ldconfig)

include(CPack)
