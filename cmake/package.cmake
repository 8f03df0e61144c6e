# What lets other projects find an installed libtransport, wherever the tree has been moved: transport.pc,
# and find_package(transport) with transport::transport and the header-only transport::provider.
include(CMakePackageConfigHelpers)

add_library(transport_provider INTERFACE)
add_library(transport::provider ALIAS transport_provider)
set_target_properties(transport_provider PROPERTIES EXPORT_NAME provider)
target_include_directories(transport_provider INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/api/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
install(TARGETS transport_provider EXPORT transport-targets)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/transport)
install(EXPORT transport-targets NAMESPACE transport:: FILE transport-targets.cmake DESTINATION ${package_dir}
  COMPONENT dev)
write_basic_package_version_file(transport-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/transport-config.cmake ${PROJECT_BINARY_DIR}/transport-config-version.cmake
  DESTINATION ${package_dir} COMPONENT dev)

file(RELATIVE_PATH includedir_from_libdir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/transport.pc.in transport.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/transport.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT dev)
