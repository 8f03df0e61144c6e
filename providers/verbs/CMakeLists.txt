pkg_check_modules(IBVERBS IMPORTED_TARGET GLOBAL libibverbs>=1.13)
pkg_check_modules(RDMACM IMPORTED_TARGET librdmacm)
pkg_check_modules(HWLOC hwloc>=2.1)
find_path(UTHASH_INCLUDE_DIR uthash.h)
if(NOT IBVERBS_FOUND OR NOT HWLOC_FOUND OR NOT UTHASH_INCLUDE_DIR)
  message(STATUS "Leaving out verbs-cm and verbs-ucm: they need libibverbs-dev, libhwloc-dev and uthash-dev")
  return()
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME verbs)

# hwloc is not linked: nearness.c loads it on hosts with several adapters.
add_library(verbs_shared OBJECT adapter.c buffers.c bulk.c link.c nearness.c port.c progress.c registration.c
  send.c settings.c window.c)
target_include_directories(verbs_shared PUBLIC ${HWLOC_INCLUDE_DIRS} ${UTHASH_INCLUDE_DIR})
target_link_libraries(verbs_shared PUBLIC PkgConfig::IBVERBS ${CMAKE_DL_LIBS})
set_target_properties(verbs_shared PROPERTIES C_VISIBILITY_PRESET hidden)
transport_optimise(verbs_shared)

transport_add_provider(verbs-ucm ucm.c ucm_address.c)
target_link_libraries(transport-verbs-ucm PRIVATE verbs_shared)
transport_optimise(transport-verbs-ucm)

if(RDMACM_FOUND)
  transport_add_provider(verbs-cm cm.c cm_listener.c)
  target_link_libraries(transport-verbs-cm PRIVATE verbs_shared PkgConfig::RDMACM)
  transport_optimise(transport-verbs-cm)
else()
  message(STATUS "Leaving out verbs-cm: librdmacm is absent (librdmacm-dev)")
endif()
