add_library(transport SHARED transport.c)
add_library(transport::transport ALIAS transport)
target_compile_definitions(transport PRIVATE TRANSPORT_VERSION="${PROJECT_VERSION}")
target_include_directories(transport PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(transport PRIVATE
  transport_engine transport_connections transport_registry transport_conf transport_base
  PkgConfig::SODIUM Threads::Threads ${CMAKE_DL_LIBS})
# Never unloaded: its fork handlers and its modules' threads would outlive it.
target_link_options(transport PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/transport.map LINKER:-z,nodelete)
set_target_properties(transport PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} C_VISIBILITY_PRESET hidden INSTALL_RPATH ""
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/transport.map)

transport_optimise(transport)

install(TARGETS transport EXPORT transport-targets LIBRARY NAMELINK_COMPONENT dev)
install(DIRECTORY include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} COMPONENT dev)
