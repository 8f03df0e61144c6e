# How every target is compiled and where it goes. The build tree has the installed tree's shape, so
# that each part finds the others by relative path in both.
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "Libraries, relative to the prefix")
endif()
include(GNUInstallDirs)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(LIBCRYPTO REQUIRED libcrypto>=1.1.1) # only its headers: it is loaded at run time
find_path(UTHASH_INCLUDE_DIR uthash.h REQUIRED)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})
set(CMAKE_INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
set(TRANSPORT_MODULE_DIR ${CMAKE_INSTALL_LIBDIR}/transport)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wconversion $<$<BOOL:${TRANSPORT_WERROR}>:-Werror>)
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_C_COMPILER_VERSION VERSION_LESS 10)
  # There these warn of sound code, such as `byte |= FLAG` and `{.outer.inner = 1}`.
  add_compile_options(-Wno-conversion -Wno-missing-field-initializers)
endif()
include_directories(${PROJECT_SOURCE_DIR}/api/include)
if(TRANSPORT_SANITIZE)
  add_compile_options(-fsanitize=${TRANSPORT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TRANSPORT_SANITIZE})
endif()

# A small message's path crosses files, so whatever is on it is optimised as a whole.
include(CheckIPOSupported)
check_ipo_supported(RESULT TRANSPORT_IPO)
function(transport_optimise target)
  # A vector load of fields that were just stored one by one waits for every earlier store, the one that
  # carries the previous message included.
  target_compile_options(${target} PRIVATE -fno-plt -fno-semantic-interposition -fno-tree-slp-vectorize)
  if(TRANSPORT_IPO AND NOT TRANSPORT_SANITIZE AND CMAKE_BUILD_TYPE MATCHES Rel)
    set_target_properties(${target} PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
  endif()
endfunction()

# One layer of libtransport.so, as the object library transport_NAME.
function(transport_add_layer name)
  add_library(transport_${name} OBJECT ${ARGN})
  target_include_directories(transport_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  set_target_properties(transport_${name} PROPERTIES C_VISIBILITY_PRESET hidden)
  transport_optimise(transport_${name})
endfunction()

# The module libtransport-NAME.so, as the target transport-NAME. A test's module says NO_INSTALL, and
# goes to test-modules/, off the search path.
function(transport_add_provider name)
  cmake_parse_arguments(PARSE_ARGV 1 arg NO_INSTALL "" "")
  add_library(transport-${name} MODULE ${arg_UNPARSED_ARGUMENTS})
  transport_optimise(transport-${name})
  set(folder ${TRANSPORT_MODULE_DIR})
  if(arg_NO_INSTALL)
    set(folder test-modules)
  else()
    install(TARGETS transport-${name} LIBRARY DESTINATION ${folder})
    # Whatever links the library needs its providers at run time.
    add_dependencies(transport transport-${name})
  endif()
  set_target_properties(transport-${name} PROPERTIES
    C_VISIBILITY_PRESET hidden INSTALL_RPATH "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
endfunction()

# The loader takes $ORIGIN from /proc, which a sandbox may lack. So the run path also names the library's folder
# in full. Only `cmake --install` knows the prefix, and it needs room in the program for the text.
function(transport_install_program target)
  install(TARGETS ${target} COMPONENT tools)
  if(CMAKE_INSTALL_PREFIX MATCHES "^/usr/?$" OR CMAKE_SKIP_RPATH OR CMAKE_SKIP_INSTALL_RPATH)
    return()
  endif()
  string(REPEAT / 1024 room)
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH ${room})
  install(CODE "
    get_filename_component(libraries \"${CMAKE_INSTALL_LIBDIR}\" ABSOLUTE BASE_DIR \"\${CMAKE_INSTALL_PREFIX}\")
    get_filename_component(programs \"${CMAKE_INSTALL_BINDIR}\" ABSOLUTE BASE_DIR \"\${CMAKE_INSTALL_PREFIX}\")
    file(RPATH_CHANGE FILE \"\$ENV{DESTDIR}\${programs}/${target}\" OLD_RPATH ${room} NEW_RPATH \"\${libraries}\")"
    COMPONENT tools)
endfunction()

# Adds each subfolder that has a CMakeLists.txt.
function(transport_add_subfolders)
  file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(list ${lists})
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()
